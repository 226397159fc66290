"""These models store an assignment's grader, and each run of it on a hand-in."""

from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from courses.models.course import Course
from courses.models.handing_in import Submission
from courses.models.teaching import Assignment
from jobs.models import Job


class CourseGrading(models.Model):
    """This notes how far the cluster is set up for a course's grading. A course gets one with its first grader."""

    course = models.OneToOneField(Course, on_delete=models.CASCADE, related_name="+")
    sent = models.CharField(max_length=64, blank=True, help_text="The hash of the limits that its account last got.")
    tidied = models.CharField(max_length=64, blank=True, help_text="The hash of the folders that were last kept.")
    renewed_at = models.DateTimeField(null=True, help_text="When both were last made to hold, whatever the hashes.")
    looked_at = models.DateTimeField(null=True)
    fault = models.TextField(blank=True)
    told_at = models.DateTimeField(null=True, help_text="When its staff were last told of a fault.")

    def __str__(self) -> str:
        return f"Grading in {self.course}"


class Retried(models.Model):
    """This is work for a job, which is tried again while the cluster fails it."""

    job = models.ForeignKey(Job, null=True, on_delete=models.SET_NULL, related_name="+", help_text="The latest.")
    faults = models.PositiveIntegerField(default=0)
    fault = models.TextField(blank=True, help_text="Why the latest try gave nothing.")
    retry_at = models.DateTimeField(default=timezone.now)

    class Meta:
        abstract = True


class Grader(Retried):
    """A job prepares a grader once, in a folder that each run then reads."""

    class State(models.TextChoices):
        WAITING = "waiting", _("Waiting to be prepared")
        PREPARING = "preparing", _("Being prepared")
        READY = "ready", _("Ready")
        BROKEN = "broken", _("Broken")

    assignment = models.OneToOneField(Assignment, on_delete=models.CASCADE, related_name="grader")
    version = models.PositiveIntegerField(default=1, help_text="It counts the changes that can alter a result.")
    file_name = models.CharField(max_length=200, blank=True)
    has_setup = models.BooleanField(default=False)
    gives_time = models.BooleanField(default=False, help_text="It has the programs that time a hand-in.")
    gives_figure = models.BooleanField(default=False, help_text="The second of them also gives a figure.")

    partition = models.CharField(max_length=200, blank=True)
    gpu_type = models.CharField(max_length=64, blank=True, help_text="The type's key. Empty for no GPU.")
    cpus = models.PositiveIntegerField(default=2)
    memory_mib = models.PositiveBigIntegerField(default=8192)
    minutes = models.PositiveIntegerField(default=10, help_text="For each of its programs.")
    environment = models.CharField(max_length=500, blank=True, help_text="A path below the course's materials.")
    runs_setup = models.BooleanField(default=False)
    at_once = models.PositiveIntegerField(null=True, blank=True, help_text="Null for the course's share.")

    state = models.CharField(max_length=16, choices=State, default=State.WAITING)
    folder = models.TextField(blank=True, help_text="Where it is prepared, below the grading account's home.")
    setup_output = models.TextField(blank=True)

    def __str__(self) -> str:
        return f"Grader of {self.assignment}"

    @property
    def programs(self) -> int:
        return 3 if self.gives_time else 1


class GraderZip(models.Model):
    grader = models.OneToOneField(Grader, on_delete=models.CASCADE, related_name="zip")
    archive = models.BinaryField()

    def __str__(self) -> str:
        return f"Zip of {self.grader}"


class GradingRun(Retried):
    """A regrade is a new run. A hand-in's result is its latest run that is graded or failed."""

    class State(models.TextChoices):
        WAITING = "waiting"
        RUNNING = "running"
        GRADED = "graded"
        FAILED = "failed"  # It gave no result, and the cluster was not at fault.

    OPEN = (State.WAITING, State.RUNNING)

    submission = models.ForeignKey(Submission, on_delete=models.CASCADE, related_name="runs")
    state = models.CharField(max_length=16, choices=State, default=State.WAITING, db_index=True)
    is_regrade = models.BooleanField(default=False)
    grader_version = models.PositiveIntegerField(default=0)
    created_at = models.DateTimeField(default=timezone.now)
    sent_at = models.DateTimeField(null=True)
    ended_at = models.DateTimeField(null=True)
    score = models.FloatField(null=True, help_text="With the hidden tests.")
    results = models.JSONField(null=True, help_text="The grader's results.json, once checked.")
    reason = models.TextField(blank=True, help_text="Why it failed, in words that a student may see.")
    output = models.TextField(blank=True, help_text="What run_autograder printed.")
    figure = models.FloatField(null=True, help_text="What the scorer made of the hand-in's output.")
    seconds = models.FloatField(null=True, help_text="How long the timed command took, as seen from outside it.")
    gpu_type = models.CharField(max_length=64, blank=True)
    entry_reason = models.TextField(blank=True, help_text="Why it has no figure and no time. A student may see this.")
    staff_output = models.TextField(blank=True, help_text="What only staff may see of how it went.")

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        return f"Grading of {self.submission}"
