import uuid
from datetime import timedelta

from django.conf import settings
from django.db import models
from django.urls import reverse
from django.utils import timezone
from django.utils.functional import cached_property

from accounts.models import User
from clusters.site import Cluster
from clusters.snapshots import STATUS
from schedulers.capabilities import BY_KIND, Capabilities, JobKind
from schedulers.errors import SchedulerError
from schedulers.types import LIVE_STATES, JobStatus, State

MARKER_PREFIX = "gpu-portal:"


def is_short_of(run_time: timedelta | None, limit_minutes: int | None) -> bool:
    """Return whether a run ended before its limit. Slurm says TIMEOUT too when a budget or reservation runs out."""
    return bool(run_time is not None and limit_minutes and run_time.total_seconds() < 60 * limit_minutes - 10)


class JobQuerySet(models.QuerySet["Job"]):
    def visible_to(self, user: User) -> "JobQuerySet":
        return self.filter(owner=user)

    def live(self) -> "JobQuerySet":
        return self.filter(state__in=LIVE_STATES)

    def waiting(self) -> "JobQuerySet":
        return self.live().exclude(state=State.RUNNING)

    def unsent(self) -> "JobQuerySet":
        return self.filter(state__in=(State.NEW, State.SUBMITTING))

    def for_lists(self) -> "JobQuerySet":
        return self.defer("script", "typed", "records", "usage", "earlier_runs", "task_diagnoses", "origin")

    def with_known_logs(self) -> "JobQuerySet":
        """Leave out the jobs from a shell that nobody has opened."""
        return self.exclude(from_shell=True, origin__isnull=True)


_JobManager = models.Manager.from_queryset(JobQuerySet)


class PortalJobManager(_JobManager["Job"]):
    def get_queryset(self) -> JobQuerySet:
        return JobQuerySet(self.model, using=self._db).filter(from_shell=False)


class Job(models.Model):
    """`Job.objects` and `user.jobs` hold the jobs that the portal sent, and `Job.with_shell` also those from a shell.

    So nothing that sends, limits or stops jobs reaches one from a shell unless it asks to.
    """

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    owner = models.ForeignKey(User, on_delete=models.PROTECT, related_name="jobs")
    request_key = models.CharField(max_length=64)
    cluster = models.CharField(max_length=64)
    login = models.CharField(max_length=64)
    name = models.CharField(max_length=200)
    script = models.TextField()
    kind = models.CharField(max_length=16, default=JobKind.SLURM.value, help_text="The language of its script.")
    purpose = models.CharField(max_length=16, blank=True, help_text="Set for a session or a benchmark.")
    is_sampled = models.BooleanField(default=False, help_text="It records its own use of GPUs, CPUs and memory.")
    code_digest = models.CharField(max_length=40, blank=True, help_text="Of the upload that is sent with it.")
    folder = models.TextField(blank=True)
    git_commit = models.CharField(max_length=64, blank=True, help_text="Of its code, when it was sent.")
    git_is_clean = models.BooleanField(null=True, help_text="Its code had no changes beyond that commit.")
    default_account = models.CharField(max_length=200, blank=True, help_text="To charge, as its script names none.")
    typed = models.JSONField(null=True, help_text="The job form as it was filled in. Null for a pasted script.")
    template = models.CharField(max_length=64, blank=True, help_text="For a retry, the template whose locks hold.")
    mail_events = models.JSONField(default=list)
    needs_checks = models.BooleanField(default=False, help_text="The login node must be looked at before it is sent.")
    cancel_if_waiting = models.BooleanField(default=False, help_text="The wish to cancel lapses if it has started.")

    state = models.CharField(max_length=16, default=State.NEW.value)
    remote_id = models.CharField(max_length=32, blank=True)
    task_counts = models.JSONField(default=dict, help_text="For an array, how many tasks are in each state.")
    records = models.JSONField(default=list, help_text="The scheduler's latest records: one, or one per array task.")
    reason = models.TextField(blank=True, help_text="The scheduler's own word.")
    note = models.TextField(blank=True, help_text="The portal's own words on a delay, a doubt or a refusal.")
    cancel_error = models.TextField(blank=True, help_text="Why the latest try to cancel it failed.")
    cancel_note = models.TextField(blank=True, help_text="Why it was cancelled, if that was not its owner's wish.")
    refusal = models.JSONField(null=True, help_text="If the job was refused: the field at fault and Slurm's words.")
    account = models.CharField(max_length=200, blank=True)
    partition = models.TextField(blank=True)
    nodes = models.TextField(blank=True)
    gpus = models.JSONField(default=dict)
    gpu_fraction = models.FloatField(default=1, help_text="The part of each of those GPUs that it holds.")
    shards = models.PositiveIntegerField(default=0, help_text="Slurm's shares of a GPU, which `gpus` leaves out.")
    cpus = models.PositiveIntegerField(null=True)
    memory_mib = models.PositiveBigIntegerField(null=True)
    time_limit_minutes = models.PositiveBigIntegerField(null=True)
    total_minutes = models.PositiveIntegerField(
        null=True, help_text="Set if it keeps going: the most for all its legs."
    )
    exit_code = models.IntegerField(null=True)
    signal = models.IntegerField(null=True)
    place = models.PositiveIntegerField(null=True, help_text="In its partition's queue, from 1.")
    diagnosis = models.JSONField(null=True, help_text="What its state and log show to have gone wrong.")
    task_diagnoses = models.JSONField(default=dict, help_text="The same by index, for an array's faulty tasks.")
    usage = models.JSONField(null=True, help_text="What accounting says that each record used. Null until read.")
    examine_at = models.DateTimeField(null=True, db_index=True, help_text="Set until its log has been read.")

    from_shell = models.BooleanField(default=False, help_text="It was sent without the portal, which only shows it.")
    origin = models.JSONField(null=True, help_text="What Slurm says of how it was sent. Null until it is opened.")
    is_examined = models.BooleanField(default=False, help_text="It is from a shell, and was opened after its end.")
    queue_digest = models.CharField(max_length=32, blank=True, help_text="Set while one from a shell is in the queue.")

    # Lists show the time used without reading `records`. An array is timed by its longest task.
    is_suspended = models.BooleanField(default=False)
    uncounted_seconds = models.FloatField(default=0, help_text="Since started_at: paused, or before that task began.")
    clock_stopped_at = models.DateTimeField(null=True, help_text="Set if that task stopped before the job's end.")
    earlier_runs = models.JSONField(default=dict, help_text="Seconds used before each requeue, by submit time.")
    earlier_seconds = models.FloatField(default=0, help_text="The sum of those runs that are over.")

    created_at = models.DateTimeField(default=timezone.now)
    claimed_at = models.DateTimeField(null=True)
    handed_over_at = models.DateTimeField(null=True, help_text="When its sending could no longer be called off.")
    submitted_at = models.DateTimeField(null=True)
    expected_at = models.DateTimeField(null=True)
    started_at = models.DateTimeField(null=True)
    ended_at = models.DateTimeField(null=True)
    missing_since = models.DateTimeField(null=True)
    cancel_asked_at = models.DateTimeField(null=True)
    retry_at = models.DateTimeField(default=timezone.now)

    objects = PortalJobManager()
    with_shell = _JobManager()

    opening_error: SchedulerError | None = None  # Why Slurm could not be asked about it for this request.
    notice = ""  # What the portal changed as this request submitted it.

    class Meta:
        constraints = [models.UniqueConstraint(fields=["owner", "request_key"], name="one_job_per_request")]
        indexes = [
            models.Index(fields=["state", "cluster"]),
            models.Index(fields=["owner", "-created_at"]),
            models.Index(fields=["ended_at"]),
            models.Index(fields=["account", "ended_at"]),
            models.Index(fields=["purpose"], name="jobs_by_purpose"),
            models.Index(fields=["cluster", "remote_id"], name="jobs_by_remote_id"),
            models.Index(fields=["cluster"], condition=~models.Q(queue_digest=""), name="shell_jobs_in_the_queue"),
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
    def awaits_diagnosis(self) -> bool:
        return self.from_shell and self.is_final and not self.is_examined

    @property
    def config(self) -> Cluster | None:
        """Return the job's cluster, or None once that has left the site file."""
        return settings.SITE.cluster(self.cluster)

    @property
    def supports(self) -> Capabilities:
        """Return what holds for jobs of its kind, also after its cluster has left the site file."""
        return BY_KIND[JobKind(self.kind)]

    @cached_property
    def statuses(self) -> list[JobStatus]:
        return [STATUS.validate_python(record) for record in self.records]

    @property
    def is_array(self) -> bool:
        return bool(self.task_counts)

    @property
    def keeps_going(self) -> bool:
        """Return whether a next leg follows when it reaches its time limit."""
        return self.total_minutes is not None

    @property
    def between_legs(self) -> list[JobStatus]:
        """Return the records that wait for a next leg, or were cancelled as they did.

        Slurm gives an array's task a record of its own when it is about to start.
        """
        idle = (run for run in self.statuses if run.state is State.QUEUED or not run.started_at)
        return [run for run in idle if self.earlier_runs or run.task.isdecimal()] if self.keeps_going else []

    @property
    def run_time(self) -> timedelta | None:
        """Return the time that counts against the limit: that of the latest run, or of an array's longest task."""
        end = self.clock_stopped_at or self.ended_at or (None if self.is_final else timezone.now())
        if not (self.started_at and end):
            return None
        return max(end - self.started_at - timedelta(seconds=self.uncounted_seconds), timedelta())

    @property
    def earlier_time(self) -> timedelta:
        return timedelta(seconds=self.earlier_seconds)

    @property
    def time_used(self) -> timedelta | None:
        """Return the run time, with that of the runs before a requeue."""
        return self.earlier_time + (self.run_time or timedelta()) if self.earlier_seconds else self.run_time

    @property
    def time_limit(self) -> timedelta | None:
        return timedelta(minutes=self.time_limit_minutes) if self.time_limit_minutes else None

    @property
    def was_cut_short(self) -> bool:
        is_early = is_short_of(self.run_time, self.time_limit_minutes)
        return self.state == State.TIMEOUT and self.supports.accounts and is_early

    @property
    def time_left(self) -> timedelta | None:
        """Return the time until the limit. An array has none, since each task has the limit to itself."""
        if self.is_final or self.ended_at or self.is_array or self.run_time is None or self.time_limit is None:
            return None
        return max(self.time_limit - self.run_time, timedelta())


class JobEvent(models.Model):
    """A line of the job's timeline."""

    job = models.ForeignKey(Job, on_delete=models.CASCADE, related_name="events")
    kind = models.CharField(max_length=16)
    at = models.DateTimeField(default=timezone.now)
    actor = models.ForeignKey(User, null=True, on_delete=models.SET_NULL, related_name="+")
    reason = models.TextField(blank=True)

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        return self.kind


class ShellCursor(models.Model):
    """This says that a person's jobs from a shell are listed, and how far into a cluster's history."""

    owner = models.ForeignKey(User, on_delete=models.CASCADE, related_name="+")
    cluster = models.CharField(max_length=64)
    login = models.CharField(max_length=64)
    run_number = models.BigIntegerField(default=0, help_text="That of the last past run that has been taken in.")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["cluster", "login"], name="one_shell_cursor_per_login")]

    def __str__(self) -> str:
        return f"{self.login}@{self.cluster}"


class Secret(models.Model):
    """This says that a person has, or once had, a secret of this name on a cluster. The value is only there."""

    owner = models.ForeignKey(User, on_delete=models.CASCADE, related_name="secrets")
    cluster = models.CharField(max_length=64)
    name = models.CharField(max_length=64)
    changed_at = models.DateTimeField(default=timezone.now)
    is_deleted = models.BooleanField(default=False, help_text="The row stays, as a sign that logs need masking.")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["owner", "cluster", "name"], name="one_secret_per_name")]
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name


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
