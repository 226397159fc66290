from django.db import models
from django.utils import timezone

from accounts.models import User
from jobs.models import Job


class Run(models.Model):
    """A run holds the results of one job, or of one uploaded log."""

    cluster = models.CharField(max_length=64)
    gpu_type = models.CharField(max_length=200, blank=True)
    node = models.CharField(max_length=200, blank=True)
    job = models.OneToOneField(Job, null=True, on_delete=models.PROTECT, help_text="Null for an uploaded log.")
    plan = models.JSONField(default=dict, help_text="The form that started it.")
    is_read = models.BooleanField(default=False, db_index=True)
    measured_at = models.DateTimeField(default=timezone.now)
    device = models.CharField(max_length=100, blank=True)
    on_gpu = models.BooleanField(default=False)
    driver = models.CharField(max_length=100, blank=True)
    versions = models.JSONField(default=dict)

    class Meta:
        ordering = ["-measured_at", "-pk"]

    def __str__(self) -> str:
        return f"{self.node} {self.measured_at}"


class Result(models.Model):
    run = models.ForeignKey(Run, on_delete=models.CASCADE, related_name="results")
    metric = models.CharField(max_length=32, db_index=True)
    median = models.FloatField()
    low = models.FloatField()
    high = models.FloatField()
    repeats = models.PositiveIntegerField()
    is_correct = models.BooleanField(null=True, help_text="Null where the program does not check its results.")

    def __str__(self) -> str:
        return self.metric


class Schedule(models.Model):
    cluster = models.CharField(max_length=64)
    owner = models.ForeignKey(User, on_delete=models.CASCADE)
    plan = models.JSONField()
    every_days = models.PositiveIntegerField()
    due_at = models.DateTimeField()

    def __str__(self) -> str:
        return f"{self.cluster} every {self.every_days} days"
