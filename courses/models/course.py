"""These models store a course or a research project, its people, and their requests for more hours."""

import uuid
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

from django.conf import settings
from django.db import models
from django.urls import reverse
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from accounts.models import Grant, User
from clusters.site import Cluster
from schedulers.capabilities import SLURM, Capabilities


class Course(models.Model):
    class Kind(models.TextChoices):
        COURSE = "course", _("Course")
        PROJECT = "project", _("Project")

    class State(models.TextChoices):
        ASKED = "asked", _("Waiting for an admin")
        APPROVED = "approved", _("Approved")
        DECLINED = "declined", _("Declined")

    kind = models.CharField(max_length=16, choices=Kind)
    title = models.CharField(max_length=100)
    term = models.CharField(max_length=40, blank=True)
    purpose = models.TextField(blank=True)
    cluster = models.CharField(max_length=64)
    lead = models.ForeignKey(User, on_delete=models.PROTECT, related_name="led_courses")
    state = models.CharField(max_length=16, choices=State, default=State.ASKED)
    answer = models.TextField(blank=True, help_text="The admin's reason for declining.")
    starts_on = models.DateField()
    ends_on = models.DateField()
    closed_at = models.DateTimeField(null=True, blank=True, help_text="When an admin ended it, whatever its days.")
    zone = models.CharField(max_length=64, default="UTC", help_text="Of its days and its lab hours.")

    gpu_hours = models.PositiveIntegerField(help_text="The budget. A slice counts as its share of a card.")
    member_hours = models.FloatField(null=True, blank=True, help_text="Each student's budget. Null for none.")
    gpus = models.PositiveIntegerField(help_text="At once, for each member.")
    all_gpus = models.PositiveIntegerField(null=True, blank=True, help_text="At once, for all of them together.")
    job_hours = models.PositiveIntegerField(null=True, blank=True, help_text="The longest job.")
    lab_nodes = models.PositiveIntegerField(default=0, help_text="The most that a lab hour may reserve.")
    lab_hours = models.PositiveIntegerField(default=0, help_text="The most that may be reserved in a week.")

    mark = models.UUIDField(default=uuid.uuid4, unique=True)
    account = models.CharField(max_length=64, unique=True)
    is_ready = models.BooleanField(default=False, help_text="Its Slurm account exists.")
    handed_over_at = models.DateTimeField(null=True, blank=True, help_text="Its Slurm account is older than this.")
    handed_back_at = models.DateTimeField(null=True, blank=True)
    sent = models.CharField(max_length=64, blank=True, help_text="The hash of what the cluster was last told.")
    send_at = models.DateTimeField(default=timezone.now, help_text="When to tell it again, though nothing changed.")
    fault = models.TextField(blank=True)
    space = models.OneToOneField("spaces.Space", null=True, blank=True, on_delete=models.PROTECT, related_name="+")
    grader_login = models.CharField(max_length=64, blank=True, help_text="The Unix account that its grading runs as.")

    used_hours = models.FloatField(default=0)
    counted = models.CharField(max_length=64, blank=True, help_text="The hash of what its use was last counted from.")
    told = models.CharField(max_length=64, blank=True, help_text="The latest warning about the budget.")
    join_secret = models.CharField(max_length=64, blank=True, db_index=True)
    join_needs_approval = models.BooleanField(default=True)
    mails_weekly = models.BooleanField(default=True)
    mailed_on = models.DateField(null=True)

    class Meta:
        ordering = ["-ends_on", "title", "pk"]

    def __str__(self) -> str:
        return f"{self.title}, {self.term}" if self.term else self.title

    def get_absolute_url(self) -> str:
        return reverse("courses:home", args=[self.pk])

    @property
    def config(self) -> Cluster | None:
        return settings.SITE.cluster(self.cluster)

    @property
    def supports(self) -> Capabilities:
        return self.config.supports if self.config else SLURM

    @property
    def clock(self) -> ZoneInfo:
        return ZoneInfo(self.zone)

    @property
    def today(self) -> date:
        return timezone.localdate(timezone=self.clock)

    @property
    def counts_from(self) -> datetime:
        """Return the moment from which its account's jobs are its own."""
        return self.handed_over_at or datetime(1970, 1, 1, tzinfo=UTC)

    @property
    def lapses_on(self) -> date:
        return self.ends_on + timedelta(days=settings.SITE.access.grace_days)

    @property
    def is_open(self) -> bool:
        return self.state == self.State.APPROVED and not self.closed_at and timezone.localdate() <= self.lapses_on

    @property
    def people_who_ask(self) -> list[int]:
        return list(self.members.filter(state="asking").order_by("pk").values_list("pk", flat=True))

    @property
    def is_course(self) -> bool:
        return self.kind == self.Kind.COURSE

    @property
    def is_spent(self) -> bool:
        return self.used_hours >= self.gpu_hours


class Member(models.Model):
    class Role(models.TextChoices):
        STUDENT = "student", _("Student or member")
        ASSISTANT = "assistant", _("Teaching assistant")
        INSTRUCTOR = "instructor", _("Instructor or lead")

    class State(models.TextChoices):
        INVITED = "invited", _("Invited")
        ASKING = "asking", _("Asks to join")
        ACTIVE = "active", _("Enrolled")
        DROPPED = "dropped", _("Dropped")

    course = models.ForeignKey(Course, on_delete=models.CASCADE, related_name="members")
    email = models.CharField(max_length=254, db_index=True, help_text="As on the roster, in lower case.")
    name = models.CharField(max_length=150, blank=True)
    section = models.CharField(max_length=100, blank=True)
    role = models.CharField(max_length=16, choices=Role, default=Role.STUDENT)
    state = models.CharField(max_length=16, choices=State, default=State.INVITED)
    user = models.ForeignKey(User, null=True, on_delete=models.PROTECT, related_name="memberships")
    grant = models.OneToOneField(Grant, null=True, on_delete=models.PROTECT, related_name="member")
    is_due = models.BooleanField(default=False, db_index=True, help_text="Their grant has yet to follow a change.")
    invite_at = models.DateTimeField(null=True, db_index=True, help_text="Set until the invitation has gone.")
    invite_error = models.TextField(blank=True, help_text="Why the mail server last did not take the invitation.")
    extra_hours = models.FloatField(default=0)
    used_hours = models.FloatField(default=0)
    told = models.CharField(max_length=64, blank=True, help_text="The latest warning about the budget.")

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["course", "email"], condition=~models.Q(email=""), name="one_member_per_address"
            ),
            models.UniqueConstraint(fields=["course", "user"], name="one_member_per_person"),
        ]
        ordering = ["name", "email", "pk"]

    def __str__(self) -> str:
        return self.name or self.email

    @property
    def is_staff(self) -> bool:
        return self.role != self.Role.STUDENT

    @property
    def budget(self) -> float | None:
        """Return the member's own budget in GPU hours. Staff have none, and draw on the course's alone."""
        hours = self.course.member_hours
        return None if hours is None or self.is_staff else hours + self.extra_hours

    @property
    def hours_left(self) -> float:
        of_course = self.course.gpu_hours - self.course.used_hours
        return max(of_course if self.budget is None else min(of_course, self.budget - self.used_hours), 0)

    @property
    def is_spent(self) -> bool:
        return self.budget is not None and self.used_hours >= self.budget


class TopUp(models.Model):
    """A top-up is an open request for more hours: a student's, to the instructors, or with no member the course's."""

    course = models.ForeignKey(Course, on_delete=models.CASCADE, related_name="top_ups")
    member = models.OneToOneField(Member, null=True, on_delete=models.CASCADE, related_name="top_up")
    asker = models.ForeignKey(User, on_delete=models.PROTECT, related_name="+")
    hours = models.PositiveIntegerField()
    reason = models.CharField(max_length=500, blank=True)

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        return f"{self.hours} h for {self.member or self.course}"
