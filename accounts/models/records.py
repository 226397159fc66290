"""These models store the audit trail and users' problem reports, which admins read."""

from django.db import models
from django.urls import reverse
from django.utils import timezone

from accounts.models.people import User


class AuditEvent(models.Model):
    """The database refuses to change or delete a row. Names are kept as they were at the time."""

    at = models.DateTimeField(default=timezone.now, db_index=True)
    action = models.CharField(max_length=40, db_index=True)
    actor = models.ForeignKey(User, null=True, on_delete=models.PROTECT, related_name="+")
    actor_label = models.TextField()
    subject = models.ForeignKey(User, on_delete=models.PROTECT, related_name="audit_events")
    subject_label = models.TextField()
    detail = models.TextField(blank=True)

    class Meta:
        ordering = ["-pk"]

    def __str__(self) -> str:
        return self.action


class ProblemReport(models.Model):
    user = models.ForeignKey(User, on_delete=models.PROTECT, related_name="reports")
    text = models.TextField()
    job = models.TextField(blank=True, help_text="The job's name, number, cluster and state, as text.")
    script = models.TextField(blank=True)
    log_tail = models.TextField(blank=True)
    created_at = models.DateTimeField(default=timezone.now)
    answer = models.TextField(blank=True)
    closed_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ["-pk"]

    def __str__(self) -> str:
        return " ".join(self.text[:200].split())[:80]

    def get_absolute_url(self) -> str:
        return reverse("accounts:report", args=[self.pk])
