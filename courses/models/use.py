"""These models store what courses have used, summed by the day, so that a report never reads single jobs."""

from django.db import models

from courses.models.course import Course


class DailyUse(models.Model):
    KEY = ("course_id", "day", "login", "assignment", "gpu_type")
    SUMS = ("gpu_seconds", "cpu_seconds", "jobs", "failures", "wait_seconds", "cpu_worked", "cpu_measured")

    course = models.ForeignKey(Course, on_delete=models.CASCADE, related_name="+", db_index=False)
    day = models.DateField(help_text="In the course's zone.")
    login = models.CharField(max_length=200)
    assignment = models.CharField(max_length=64, blank=True, help_text="Its slug.")
    gpu_type = models.CharField(max_length=200, blank=True)
    gpu_seconds = models.BigIntegerField(default=0, help_text="Unweighed, so that a corrected share corrects the past.")
    cpu_seconds = models.BigIntegerField(default=0)
    jobs = models.PositiveIntegerField(default=0, help_text="Started on this day.")
    failures = models.PositiveIntegerField(default=0, help_text="Of those jobs.")
    wait_seconds = models.FloatField(default=0, help_text="Of those jobs.")
    cpu_worked = models.FloatField(default=0, help_text="Seconds in which cores were busy.")
    cpu_measured = models.FloatField(default=0, help_text="The cpu_seconds of the jobs that cpu_worked is known for.")

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["course", "day", "login", "assignment", "gpu_type"], name="one_use_per_day")
        ]
        indexes = [models.Index(fields=["course", "login"])]

    def __str__(self) -> str:
        return f"{self.login} on {self.day}"


class Ledger(models.Model):
    """A ledger notes how far a cluster's past runs have been summed, by their numbers, which only grow."""

    cluster = models.CharField(max_length=64, primary_key=True)
    summed_to = models.BigIntegerField(default=0)
    measured_to = models.BigIntegerField(default=0)

    def __str__(self) -> str:
        return self.cluster
