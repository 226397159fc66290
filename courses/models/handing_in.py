"""These models store an assignment's rules for handing in, a course's teams, and what was handed in."""

import uuid
from datetime import datetime

from django.db import models
from django.urls import reverse

from courses.models.course import Course, Member
from courses.models.teaching import Assignment


class HandInPolicy(models.Model):
    """A policy holds what applies to all of a course's assignments."""

    course = models.OneToOneField(Course, on_delete=models.CASCADE, related_name="+")
    grace_days = models.PositiveIntegerField(default=0, help_text="Each student's late days that cost nothing.")
    team_size = models.PositiveIntegerField(null=True, help_text="Null if only the staff form teams.")

    def __str__(self) -> str:
        return f"Policy of {self.course}"

    @classmethod
    def of(cls, course: Course) -> "HandInPolicy":
        return cls.objects.filter(course=course).first() or cls(course=course)


class HandInRules(models.Model):
    """An assignment with no rules is only run, and never handed in."""

    assignment = models.OneToOneField(Assignment, on_delete=models.CASCADE, related_name="rules")
    opens_at = models.DateTimeField(null=True, blank=True)
    due_at = models.DateTimeField(null=True, blank=True)
    closes_at = models.DateTimeField(null=True, blank=True)
    points = models.FloatField(default=100, help_text="The full mark.")
    by_team = models.BooleanField(default=False)
    late_percent = models.FloatField(default=0, help_text="Of the mark, for each day that has begun.")
    max_grace_days = models.PositiveIntegerField(null=True, blank=True, help_text="Null for all that are left.")
    attempts = models.PositiveIntegerField(null=True, blank=True, help_text="Null for no limit.")
    wanted = models.JSONField(default=list, help_text="Patterns of the files that go. With none, all do.")
    required = models.JSONField(default=list, help_text="Patterns that must each match a file.")

    def __str__(self) -> str:
        return f"Rules of {self.assignment}"


class Extension(models.Model):
    """A team's extension is one for each of its members, so that nobody gains one by joining the team."""

    assignment = models.ForeignKey(Assignment, on_delete=models.CASCADE, related_name="extensions")
    member = models.ForeignKey(Member, on_delete=models.CASCADE, related_name="extensions")
    due_at = models.DateTimeField(null=True)
    extra_attempts = models.PositiveIntegerField(default=0)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["assignment", "member"], name="one_extension_per_person")]
        ordering = ["pk"]

    def __str__(self) -> str:
        return f"{self.assignment} for {self.member}"


class Team(models.Model):
    course = models.ForeignKey(Course, on_delete=models.CASCADE, related_name="teams")
    name = models.CharField(max_length=100)
    members = models.ManyToManyField(Member, related_name="teams")
    space = models.OneToOneField("spaces.Space", null=True, blank=True, on_delete=models.PROTECT, related_name="+")
    invited = models.ManyToManyField(Member, related_name="team_invitations")

    def __str__(self) -> str:
        return self.name


class Submission(models.Model):
    """A hand-in waits for its copy until it has either `frozen_at` or `failed_at`."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    assignment = models.ForeignKey(Assignment, on_delete=models.PROTECT, related_name="submissions")
    sender = models.ForeignKey(Member, on_delete=models.PROTECT, related_name="+")
    is_sender_erased = models.BooleanField(default=False, help_text="`sender` is then another of its authors.")
    team = models.ForeignKey(Team, null=True, on_delete=models.SET_NULL, related_name="submissions")
    authors = models.ManyToManyField(Member, related_name="submissions", help_text="As the team was at the click.")
    key = models.CharField(max_length=64, blank=True, help_text="Of the form or the API call that made it.")
    is_upload = models.BooleanField(default=False)
    is_trial = models.BooleanField(default=False, help_text="One of the staff sent it, to try the grader.")
    handed_in_at = models.DateTimeField(help_text="The moment of the click.")
    frozen_at = models.DateTimeField(null=True, help_text="Set once the portal has its copy.")
    uses_attempt = models.BooleanField(default=True, help_text="A fault of the cluster gives the attempt back.")

    collect_at = models.DateTimeField(null=True, db_index=True, help_text="When a worker next tries to copy it.")
    failed_at = models.DateTimeField(null=True, help_text="Set if it will never have a copy.")
    is_superseded = models.BooleanField(default=False, help_text="It failed only because another stands for it.")
    fault = models.TextField(blank=True, help_text="Why it has no copy, or none yet.")

    files = models.JSONField(default=list, help_text="Each one's path, size, sha256 and is_program.")
    left_out = models.JSONField(default=dict, help_text="The reason, by path.")
    sha256 = models.CharField(max_length=64, blank=True, help_text="Of the zip.")
    changed = models.JSONField(default=list, help_text="The files and folders that changed between click and copy.")
    changed_at = models.DateTimeField(null=True, help_text="When the last of those files did.")
    first_click_at = models.DateTimeField(null=True, help_text="Of the hand-in that this upload stands in for.")
    is_excused = models.BooleanField(default=False, help_text="An instructor lets it count from the first click.")

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["assignment", "sender", "key"], condition=~models.Q(key=""), name="one_hand_in_per_key"
            )
        ]
        ordering = ["handed_in_at"]

    def __str__(self) -> str:
        return f"{self.assignment} from {self.sender}"

    def get_absolute_url(self) -> str:
        return reverse("courses:submission", args=[self.assignment.course_id, self.pk])

    @property
    def is_waiting(self) -> bool:
        return not (self.frozen_at or self.failed_at)

    @property
    def changed_files(self) -> list[str]:
        """With none of these, `changed_at` is when the sender's own login last held up the copy."""
        return [path for path in self.changed if not path.endswith("/")]

    @property
    def is_in_doubt(self) -> bool:
        """Say whether its files may be newer than the click that the student made."""
        return bool(self.changed_at or self.first_click_at) and not self.is_excused

    @property
    def counts_from(self) -> datetime:
        """Return the moment by which its lateness is judged."""
        if self.is_excused:
            return self.first_click_at or self.handed_in_at
        return self.changed_at or self.handed_in_at


class FrozenCopy(models.Model):
    submission = models.OneToOneField(Submission, on_delete=models.CASCADE, related_name="copy")
    archive = models.BinaryField(help_text="A zip, with paths below the assignment's folder.")

    def __str__(self) -> str:
        return f"Copy of {self.submission}"
