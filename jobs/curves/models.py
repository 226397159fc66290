from django.db import models
from django.utils import timezone
from django.utils.functional import cached_property

from accounts.models import User
from jobs.curves import sources
from jobs.models import Job


class Watch(models.Model):
    """This says when a job's logs and files are next read for metrics, and what its owner has been told."""

    job = models.OneToOneField(Job, on_delete=models.CASCADE, primary_key=True, related_name="curve_watch")
    due_at = models.DateTimeField(null=True, default=timezone.now, db_index=True, help_text="Null once all is read.")
    seen_at = models.DateTimeField(null=True, help_text="When a page or a program last asked for its curves.")
    problem = models.TextField(blank=True, help_text="Why the latest reading failed.")
    told_of_nan = models.BooleanField(default=False)
    told_of_pace = models.BooleanField(default=False)

    def __str__(self) -> str:
        return f"Watch of {self.pk}"


class RunCurves(models.Model):
    """These are the curves of a job, or of one task of an array."""

    owner = models.ForeignKey(User, on_delete=models.CASCADE, related_name="+")
    job = models.ForeignKey(Job, on_delete=models.CASCADE, related_name="curves", db_index=False)
    task = models.CharField(max_length=32, blank=True)
    state = models.JSONField(default=dict, help_text="A `sources.Run`.")
    results = models.JSONField(default=dict, help_text="Each metric's last value, which is null for NaN.")
    unread_bytes = models.PositiveBigIntegerField(default=0)
    doubted_files = models.PositiveIntegerField(default=0, help_text="Another job may have written so many files.")
    needed_seconds = models.FloatField(null=True, help_text="The run time that its pace gives, if beyond its limit.")
    read_at = models.DateTimeField(null=True)
    read_to_end_of = models.DateTimeField(null=True, help_text="The run's end, once all up to that has been read.")
    is_cut_off = models.BooleanField(default=False, help_text="Another job wrote over its end before that was read.")
    is_closed = models.BooleanField(default=False, help_text="No late write is expected any more.")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["job", "task"], name="one_set_of_curves_per_run")]

    def __str__(self) -> str:
        return f"Curves of {self.job_id} {self.task}"

    @cached_property
    def run(self) -> sources.Run:
        return sources.RUN.validate_python(self.state)
