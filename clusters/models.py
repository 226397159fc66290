from datetime import timedelta

from django.db import models
from django.utils import timezone

STALE_AFTER = timedelta(seconds=90)


class ClusterState(models.Model):
    """The latest snapshot of a cluster, and the poller's bookkeeping."""

    name = models.CharField(max_length=64, primary_key=True)
    nodes = models.JSONField(default=list)
    catalog = models.JSONField(default=dict)
    queue_at = models.DateTimeField(null=True)
    nodes_at = models.DateTimeField(null=True)
    catalog_at = models.DateTimeField(null=True)
    catalog_due_at = models.DateTimeField(default=timezone.now)
    allocations_changed = models.BooleanField(default=False)
    error = models.TextField(blank=True)
    failed_at = models.DateTimeField(null=True)
    poll_early = models.BooleanField(default=False)
    leased_until = models.DateTimeField(default=timezone.now)
    calls_left = models.FloatField(null=True)
    calls_counted_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return self.name

    @property
    def is_stale(self) -> bool:
        return bool(self.error) or (self.queue_at is not None and timezone.now() - self.queue_at > STALE_AFTER)


class QueueEntry(models.Model):
    """A waiting or running job, whoever sent it and however."""

    cluster = models.CharField(max_length=64)
    record_id = models.BigIntegerField()
    status = models.JSONField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["cluster", "record_id"], name="one_queue_entry_per_record")]
        ordering = ["record_id"]

    def __str__(self) -> str:
        return f"{self.cluster}/{self.record_id}"


class Login(models.Model):
    """What the login node says of a user."""

    cluster = models.CharField(max_length=64)
    username = models.CharField(max_length=64)
    home = models.TextField(blank=True)
    groups = models.JSONField(default=list)
    due_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["cluster", "username"], name="one_login_per_cluster_and_name")]

    def __str__(self) -> str:
        return f"{self.username}@{self.cluster}"
