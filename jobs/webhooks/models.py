"""These tables were released under the label of the API, whose migrations therefore manage them."""

import uuid

from django.db import models
from django.utils import timezone

from accounts.models import User


class Webhook(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    owner = models.ForeignKey(User, on_delete=models.CASCADE, related_name="webhooks")
    url = models.CharField(max_length=1000)
    events = models.JSONField(default=list, help_text="Empty for all.")
    secret = models.CharField(max_length=64)
    created_at = models.DateTimeField(default=timezone.now)
    failures = models.PositiveIntegerField(default=0, help_text="In a row.")
    fault = models.CharField(max_length=300, blank=True, help_text="Of the latest attempt.")
    retry_at = models.DateTimeField(default=timezone.now, help_text="Nothing is sent to it before this.")

    class Meta:
        app_label = "api"
        ordering = ["created_at"]

    def __str__(self) -> str:
        return self.url


class Delivery(models.Model):
    """A message that is stored with the event that it reports, and sent by a worker."""

    class State(models.TextChoices):
        WAITING = "waiting"
        DELIVERED = "delivered"
        ABANDONED = "abandoned"

    webhook = models.ForeignKey(Webhook, on_delete=models.CASCADE, related_name="deliveries")
    message_id = models.UUIDField(default=uuid.uuid4)
    event = models.CharField(max_length=32)
    body = models.TextField()
    state = models.CharField(max_length=16, choices=State, default=State.WAITING, db_index=True)
    attempts = models.PositiveIntegerField(default=0)
    created_at = models.DateTimeField(default=timezone.now, db_index=True)

    class Meta:
        app_label = "api"
        ordering = ["-pk"]

    def __str__(self) -> str:
        return self.event
