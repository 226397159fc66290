"""These models store an assignment's rules for handing in, a course's teams, and what was handed in."""

import uuid

from django.db import models

from courses.models.course import Course, Member
from courses.models.teaching import Assignment


class HandInRules(models.Model):
    """An assignment with no rules is only run, and never handed in."""

    assignment = models.OneToOneField(Assignment, on_delete=models.CASCADE, related_name="rules")
    opens_at = models.DateTimeField(null=True, blank=True)
    due_at = models.DateTimeField(null=True, blank=True)
    closes_at = models.DateTimeField(null=True, blank=True)
    points = models.FloatField(default=100, help_text="The full mark.")
    by_team = models.BooleanField(default=False)

    def __str__(self) -> str:
        return f"Rules of {self.assignment}"


class Team(models.Model):
    course = models.ForeignKey(Course, on_delete=models.CASCADE, related_name="teams")
    name = models.CharField(max_length=100)
    members = models.ManyToManyField(Member, related_name="teams")
    space = models.OneToOneField("spaces.Space", null=True, blank=True, on_delete=models.PROTECT, related_name="+")

    def __str__(self) -> str:
        return self.name


class Submission(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    assignment = models.ForeignKey(Assignment, on_delete=models.PROTECT, related_name="submissions")
    sender = models.ForeignKey(Member, on_delete=models.PROTECT, related_name="+")
    team = models.ForeignKey(Team, null=True, on_delete=models.SET_NULL, related_name="submissions")
    authors = models.ManyToManyField(Member, related_name="submissions", help_text="As the team was at the click.")
    handed_in_at = models.DateTimeField(help_text="The moment of the click.")
    frozen_at = models.DateTimeField(null=True, help_text="Set once the portal has its copy.")
    uses_attempt = models.BooleanField(default=True, help_text="A fault of the cluster gives the attempt back.")

    class Meta:
        ordering = ["handed_in_at"]

    def __str__(self) -> str:
        return f"{self.assignment} from {self.sender}"


class FrozenCopy(models.Model):
    submission = models.OneToOneField(Submission, on_delete=models.CASCADE, related_name="copy")
    archive = models.BinaryField(help_text="A zip, with paths below the assignment's folder.")

    def __str__(self) -> str:
        return f"Copy of {self.submission}"
