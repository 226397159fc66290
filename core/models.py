import uuid

from django.db import models
from django.utils import timezone


class Lease(models.Model):
    """A process's claim on a piece of work. See `core.leases`."""

    name = models.CharField(max_length=200, primary_key=True)
    token = models.UUIDField()
    renewed_at = models.DateTimeField()

    def __str__(self) -> str:
        return self.name


class SentForm(models.Model):
    """A form that has been acted on, or is being. See `core.once`."""

    digest = models.CharField(max_length=64, primary_key=True, help_text="Of its key, its address and its fields.")
    act = models.UUIDField(default=uuid.uuid4)
    is_resumable = models.BooleanField(default=False, help_text="Its view stores `act` with what it makes.")
    location = models.CharField(
        max_length=500, blank=True, db_index=True, help_text="Where it led. Empty until its view has ended."
    )
    has_arrived = models.BooleanField(default=False, help_text="The page that it led to has been shown.")
    created_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return self.digest


class Topic(models.Model):
    """When something that pages show last changed. See `core.live`."""

    name = models.CharField(max_length=300, primary_key=True)
    version = models.BigIntegerField(default=0, db_index=True)
    announced_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return self.name
