from django.db import models
from django.utils import timezone


class Announcement(models.Model):
    cluster = models.CharField(max_length=64)
    text = models.CharField(max_length=500)
    created_at = models.DateTimeField(default=timezone.now)
    ends_at = models.DateTimeField()

    class Meta:
        ordering = ["-created_at"]

    def __str__(self) -> str:
        return self.text


class IdleSpell(models.Model):
    """An idle spell is a period in which a job's GPUs were seen to do nothing."""

    cluster = models.CharField(max_length=64)
    record_id = models.BigIntegerField()
    started_at = models.DateTimeField(help_text="The job's start, which tells it from another with its id.")
    user = models.CharField(max_length=200)
    account = models.CharField(max_length=200)
    name = models.CharField(max_length=200)
    gpus = models.JSONField()
    since = models.DateTimeField()
    until = models.DateTimeField()

    class Meta:
        indexes = [models.Index(fields=["cluster", "record_id"]), models.Index(fields=["cluster", "until"])]

    def __str__(self) -> str:
        return f"{self.cluster}/{self.record_id}"
