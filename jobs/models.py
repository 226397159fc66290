import uuid
from datetime import timedelta
from functools import cached_property

from django.conf import settings
from django.db import models
from django.urls import reverse
from django.utils import timezone

from accounts.models import User
from clusters.site import Cluster
from clusters.snapshots import STATUS
from schedulers.types import LIVE_STATES, JobStatus, State

MARKER_PREFIX = "gpu-portal:"


class JobQuerySet(models.QuerySet["Job"]):
    def visible_to(self, user: User) -> "JobQuerySet":
        return self.filter(owner=user)

    def live(self) -> "JobQuerySet":
        return self.filter(state__in=LIVE_STATES)

    def waiting(self) -> "JobQuerySet":
        return self.live().exclude(state=State.RUNNING)

    def for_lists(self) -> "JobQuerySet":
        return self.defer("script", "typed", "records", "usage")


class Job(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    owner = models.ForeignKey(User, on_delete=models.PROTECT, related_name="jobs")
    request_key = models.CharField(max_length=64)
    cluster = models.CharField(max_length=64)
    login = models.CharField(max_length=64)
    name = models.CharField(max_length=200)
    script = models.TextField()
    folder = models.TextField(blank=True)
    typed = models.JSONField(null=True, help_text="The job form as it was filled in. Null for a pasted script.")
    mail_events = models.JSONField(default=list)

    state = models.CharField(max_length=16, default=State.NEW.value)
    remote_id = models.CharField(max_length=32, blank=True)
    task_counts = models.JSONField(default=dict, help_text="For an array, how many tasks are in each state.")
    records = models.JSONField(default=list, help_text="The scheduler's latest records: one, or one per array task.")
    reason = models.TextField(blank=True, help_text="The scheduler's own word.")
    note = models.TextField(blank=True, help_text="The portal's own words on a delay, a doubt or a refusal.")
    refusal = models.JSONField(null=True, help_text="If the job was refused: the field at fault and Slurm's words.")
    account = models.CharField(max_length=200, blank=True)
    partition = models.TextField(blank=True)
    nodes = models.TextField(blank=True)
    gpus = models.JSONField(default=dict)
    cpus = models.PositiveIntegerField(null=True)
    memory_mib = models.PositiveBigIntegerField(null=True)
    time_limit_minutes = models.PositiveBigIntegerField(null=True)
    exit_code = models.IntegerField(null=True)
    signal = models.IntegerField(null=True)
    place = models.PositiveIntegerField(null=True, help_text="In its partition's queue, from 1.")
    diagnosis = models.JSONField(null=True, help_text="What its state and log show to have gone wrong.")
    usage = models.JSONField(null=True, help_text="What accounting says that each record used. Null until read.")
    examine_at = models.DateTimeField(null=True, db_index=True, help_text="Set until its log has been read.")

    created_at = models.DateTimeField(default=timezone.now)
    claimed_at = models.DateTimeField(null=True)
    submitted_at = models.DateTimeField(null=True)
    expected_at = models.DateTimeField(null=True)
    started_at = models.DateTimeField(null=True)
    ended_at = models.DateTimeField(null=True)
    missing_since = models.DateTimeField(null=True)
    cancel_asked_at = models.DateTimeField(null=True)
    retry_at = models.DateTimeField(default=timezone.now)

    objects = JobQuerySet.as_manager()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["owner", "request_key"], name="one_job_per_request")]
        indexes = [
            models.Index(fields=["state", "cluster"]),
            models.Index(fields=["owner", "-created_at"]),
            models.Index(fields=["ended_at"]),
            models.Index(fields=["account", "ended_at"]),
        ]
        ordering = ["-created_at"]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("jobs:detail", args=[self.pk])

    @property
    def marker(self) -> str:
        return f"{MARKER_PREFIX}{self.pk.hex}"

    @property
    def is_final(self) -> bool:
        return State(self.state).is_final

    @property
    def config(self) -> Cluster | None:
        """None once the cluster has left the site file."""
        return settings.SITE.cluster(self.cluster)

    @property
    def is_batch(self) -> bool:
        """Its script is for sbatch, and not the YAML of Ray or Kubernetes."""
        return self.config.has_shell if self.config else self.script.startswith("#!")

    @cached_property
    def statuses(self) -> list[JobStatus]:
        return [STATUS.validate_python(record) for record in self.records]

    @property
    def time_used(self) -> timedelta | None:
        end = self.ended_at if self.is_final else timezone.now()
        return max(end - self.started_at, timedelta()) if self.started_at and end else None

    @property
    def time_limit(self) -> timedelta | None:
        return timedelta(minutes=self.time_limit_minutes) if self.time_limit_minutes else None

    @property
    def time_left(self) -> timedelta | None:
        if self.is_final or self.time_used is None or self.time_limit is None:
            return None
        return max(self.time_limit - self.time_used, timedelta())


class JobEvent(models.Model):
    """A line of the job's timeline."""

    job = models.ForeignKey(Job, on_delete=models.CASCADE, related_name="events")
    kind = models.CharField(max_length=16)
    at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        return self.kind


class JobTemplate(models.Model):
    """A filled-in job form, kept for later."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    owner = models.ForeignKey(User, on_delete=models.CASCADE, related_name="job_templates")
    title = models.CharField(max_length=100)
    description = models.CharField(max_length=300, blank=True)
    typed = models.JSONField()
    is_published = models.BooleanField(default=False)
    account = models.CharField(max_length=64, blank=True, help_text="Set for an assignment, to its course's.")
    locked = models.JSONField(default=list, help_text="The fields that people who start from it cannot change.")

    class Meta:
        ordering = ["title"]

    def __str__(self) -> str:
        return self.title
