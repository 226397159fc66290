"""These models store an assignment's grader, and each run of it on a hand-in."""

from django.db import models
from django.utils import timezone

from courses.models.handing_in import Submission
from courses.models.teaching import Assignment


class Grader(models.Model):
    assignment = models.OneToOneField(Assignment, on_delete=models.CASCADE, related_name="grader")

    def __str__(self) -> str:
        return f"Grader of {self.assignment}"


class GradingRun(models.Model):
    """A regrade is a new run. A hand-in's result is its latest run that is graded or failed."""

    class State(models.TextChoices):
        WAITING = "waiting"
        RUNNING = "running"
        GRADED = "graded"
        FAILED = "failed"  # It gave no result, and the cluster was not at fault.

    submission = models.ForeignKey(Submission, on_delete=models.CASCADE, related_name="runs")
    state = models.CharField(max_length=16, choices=State, default=State.WAITING)
    created_at = models.DateTimeField(default=timezone.now)
    score = models.FloatField(null=True, help_text="With the hidden tests.")
    results = models.JSONField(null=True, help_text="The grader's results.json, once checked.")
    figure = models.FloatField(null=True, help_text="What the scorer made of the hand-in's output.")
    seconds = models.FloatField(null=True, help_text="How long the timed command took, as seen from outside it.")
    gpu_type = models.CharField(max_length=64, blank=True)

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        return f"Grading of {self.submission}"
