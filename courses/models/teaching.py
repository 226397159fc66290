"""These models store assignments, their corrections, reserved nodes, and periods of short sessions."""

from datetime import datetime, timedelta

from django.db import models
from django.urls import reverse
from django.utils import timezone
from django.utils.dates import WEEKDAYS
from django.utils.translation import gettext_lazy as _

from courses.models.course import Course, Member
from jobs.models import JobTemplate


class AssignmentQuerySet(models.QuerySet["Assignment"]):
    def open_to_students(self) -> "AssignmentQuerySet":
        return self.filter(template__is_published=True).exclude(rules__opens_at__gt=timezone.now())


class Assignment(models.Model):
    """An assignment takes its title, form and locks, and whether it is published, from its template."""

    class Kind(models.TextChoices):
        JOB = "job", _("A batch job")
        NOTEBOOK = "notebook", _("A notebook in JupyterLab")
        FILES = "files", _("Nothing: only files to work on and hand in")

    course = models.ForeignKey(Course, on_delete=models.CASCADE, related_name="assignments")
    template = models.OneToOneField(JobTemplate, on_delete=models.PROTECT, related_name="assignment")
    slug = models.CharField(max_length=64)
    instructions = models.TextField(blank=True)
    kind = models.CharField(max_length=16, choices=Kind, default=Kind.JOB)
    notebook = models.CharField(max_length=1000, blank=True, help_text="The starter file that a notebook opens.")
    revision = models.PositiveIntegerField(default=0, help_text="That of its latest correction.")

    objects = AssignmentQuerySet.as_manager()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["course", "slug"], name="one_assignment_per_folder")]
        ordering = ["pk"]

    def __str__(self) -> str:
        return self.template.title

    def get_absolute_url(self) -> str:
        return reverse("courses:assignment", args=[self.course_id, self.pk])

    @property
    def is_notebook(self) -> bool:
        return self.kind == self.Kind.NOTEBOOK

    @property
    def folder(self) -> str:
        """Return its folder in a student's home. A job that runs there counts for it, however it was sent."""
        return f"{self.course.account}/{self.slug}"

    @property
    def takes_hand_ins(self) -> bool:
        return hasattr(self, "rules")


class StarterFile(models.Model):
    assignment = models.ForeignKey(Assignment, on_delete=models.CASCADE, related_name="files")
    path = models.CharField(max_length=1000)  # The path of an empty folder ends in a slash.
    content = models.BinaryField()
    is_program = models.BooleanField(default=False)
    first_digest = models.CharField(max_length=64, blank=True, help_text="Of its first version, if it has had several.")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["assignment", "path"], name="one_starter_file_per_path")]
        ordering = ["path"]

    def __str__(self) -> str:
        return self.path


class Correction(models.Model):
    """A correction is a change to the starter files, or a note, for the students who had started by then."""

    assignment = models.ForeignKey(Assignment, on_delete=models.CASCADE, related_name="corrections")
    revision = models.PositiveIntegerField()
    summary = models.TextField(blank=True, help_text="The portal's words on what changed.")
    note = models.TextField(blank=True, help_text="The staff's.")
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["assignment", "revision"], name="one_correction_per_revision")]
        ordering = ["-revision"]

    def __str__(self) -> str:
        return f"Correction {self.revision} to {self.assignment}"


class HandOut(models.Model):
    """A hand-out notes the starter files that a person last got, to tell a corrected file from an edited one."""

    assignment = models.ForeignKey(Assignment, on_delete=models.CASCADE, related_name="hand_outs")
    member = models.ForeignKey(Member, on_delete=models.CASCADE, related_name="hand_outs")
    digests = models.JSONField(help_text="Each file's SHA-256, by its path.")
    revision = models.PositiveIntegerField(default=0, help_text="That of the latest correction that they have.")
    retry_at = models.DateTimeField(default=timezone.now, help_text="When to try to deliver a later one.")
    trouble = models.TextField(blank=True, help_text="Why that last failed.")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["assignment", "member"], name="one_hand_out_per_person")]

    def __str__(self) -> str:
        return f"{self.assignment} to {self.member}"


class LabHour(models.Model):
    course = models.ForeignKey(Course, on_delete=models.CASCADE, related_name="labs")
    weekday = models.PositiveSmallIntegerField(help_text="Monday is 0.")
    starts = models.TimeField(help_text="In the course's zone.")
    minutes = models.PositiveIntegerField()
    partition = models.CharField(max_length=64)
    nodes = models.PositiveIntegerField()

    class Meta:
        ordering = ["weekday", "starts"]

    def __str__(self) -> str:
        return f"{WEEKDAYS[self.weekday]} {self.starts:%H:%M}"


class Evening(models.Model):
    """An evening reserves nodes once, at any time of day, out of the same allowance as the weekly labs."""

    course = models.ForeignKey(Course, on_delete=models.CASCADE, related_name="evenings")
    starts_at = models.DateTimeField()
    minutes = models.PositiveIntegerField()
    partition = models.CharField(max_length=64)
    nodes = models.PositiveIntegerField()

    class Meta:
        ordering = ["starts_at"]

    def __str__(self) -> str:
        return f"{self.starts_at.astimezone(self.course.clock):%Y-%m-%d %H:%M}"

    @property
    def ends_at(self) -> datetime:
        return self.starts_at + timedelta(minutes=self.minutes)


class ShortSessions(models.Model):
    """In this period, no session that is charged to the course lasts longer than these minutes."""

    course = models.ForeignKey(Course, on_delete=models.CASCADE, related_name="short_sessions")
    starts_at = models.DateTimeField()
    ends_at = models.DateTimeField()
    minutes = models.PositiveIntegerField()

    class Meta:
        ordering = ["starts_at"]

    def __str__(self) -> str:
        return f"{self.minutes} min from {self.starts_at:%Y-%m-%d %H:%M %Z} to {self.ends_at:%Y-%m-%d %H:%M %Z}"

    @property
    def has_begun(self) -> bool:
        return self.starts_at <= timezone.now()
