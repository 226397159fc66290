"""These models store a student's question to a course's staff, and the thread that follows."""

from django.db import models
from django.urls import reverse
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from accounts.models import ProblemReport, User
from courses.models.course import Course
from courses.models.teaching import Assignment
from jobs.models import Job


class Question(models.Model):
    class State(models.TextChoices):
        WAITING = "waiting", _("Waiting for staff")
        ANSWERED = "answered", _("Answered")
        PASSED = "passed", _("Passed to the admins")
        CLOSED = "closed", _("Closed")

    course = models.ForeignKey(Course, on_delete=models.CASCADE, related_name="questions")
    asker = models.ForeignKey(User, on_delete=models.PROTECT, related_name="questions")
    assignment = models.ForeignKey(Assignment, null=True, on_delete=models.SET_NULL, related_name="+")
    job = models.ForeignKey(Job, null=True, on_delete=models.SET_NULL, related_name="+")
    subject = models.CharField(max_length=80, help_text="The start of its first message.")
    state = models.CharField(max_length=16, choices=State, default=State.WAITING)
    created_at = models.DateTimeField(default=timezone.now)
    changed_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["-changed_at", "-pk"]

    def __str__(self) -> str:
        return self.subject

    def get_absolute_url(self) -> str:
        return reverse("courses:question", args=[self.course_id, self.pk])

    @property
    def is_open(self) -> bool:
        return self.state in (self.State.WAITING, self.State.ANSWERED)


class QuestionPost(models.Model):
    """A post is one step of a thread: something that was said, or the closing or passing on of the question."""

    class Kind(models.TextChoices):
        SAID = "said"
        PASSED = "passed"
        CLOSED = "closed"

    question = models.ForeignKey(Question, on_delete=models.CASCADE, related_name="posts")
    author = models.ForeignKey(User, on_delete=models.PROTECT, related_name="+")
    kind = models.CharField(max_length=16, choices=Kind, default=Kind.SAID)
    text = models.TextField(blank=True)
    report = models.ForeignKey(ProblemReport, null=True, on_delete=models.SET_NULL, related_name="+")
    at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        return f"Post {self.pk} of {self.question}"
