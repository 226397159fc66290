"""These models store assignments and lab hours."""

from django.db import models
from django.utils.dates import WEEKDAYS

from courses.models.course import Course, Member
from jobs.models import JobTemplate


class Assignment(models.Model):
    """An assignment takes its title, form and locks, and whether it is published, from its template."""

    course = models.ForeignKey(Course, on_delete=models.CASCADE, related_name="assignments")
    template = models.OneToOneField(JobTemplate, on_delete=models.PROTECT, related_name="assignment")
    slug = models.CharField(max_length=64)
    instructions = models.TextField(blank=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["course", "slug"], name="one_assignment_per_folder")]
        ordering = ["pk"]

    def __str__(self) -> str:
        return self.template.title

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


class HandOut(models.Model):
    """A hand-out notes the starter files that a person last got, to tell a corrected file from an edited one."""

    assignment = models.ForeignKey(Assignment, on_delete=models.CASCADE, related_name="hand_outs")
    member = models.ForeignKey(Member, on_delete=models.CASCADE, related_name="+")
    digests = models.JSONField(help_text="Each file's SHA-256, by its path.")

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
