"""These models store learning platforms, who is who on them, and what each course has sent there."""

from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from accounts.models import User
from courses.models import Assignment, Course, Member

URL_LENGTH = 1000


class ToolKey(models.Model):
    """The one row is in the database, so that every process signs with the same key, and a restore keeps it."""

    pem = models.TextField(blank=True, help_text="The private key. Empty until it is made.")

    def __str__(self) -> str:
        return "The portal's LTI key"


class Platform(models.Model):
    """Its issuer, client id and addresses never change, or an admin could sign launches for the people it knows."""

    name = models.CharField(max_length=100)
    issuer = models.CharField(max_length=255)
    client_id = models.CharField(max_length=255)
    login_url = models.CharField(max_length=URL_LENGTH)
    oauth_url = models.CharField(max_length=URL_LENGTH, help_text="It gives access tokens.")
    keys_url = models.CharField(max_length=URL_LENGTH)
    audience = models.CharField(max_length=255, blank=True, help_text="Of a request for a token, if not `oauth_url`.")
    deployments = models.JSONField(default=list)
    hosts = models.JSONField(default=list, help_text="The origins that the portal may call for it.")
    is_on = models.BooleanField(default=True)
    refused_deployment = models.CharField(max_length=255, blank=True, help_text="Of the last signed launch refused.")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["issuer", "client_id"], name="one_platform_per_client")]
        ordering = ["name", "pk"]

    def __str__(self) -> str:
        return self.name


class RegistrationLink(models.Model):
    digest = models.CharField(max_length=64, unique=True)
    maker = models.ForeignKey(User, on_delete=models.CASCADE, related_name="+")
    name = models.CharField(max_length=100)
    hosts = models.JSONField(help_text="The origins that the platform may have.")
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        return self.name


class Launch(models.Model):
    """A launch whose signature has been checked. The row outlives its use, so that its nonce is not taken twice."""

    platform = models.ForeignKey(Platform, on_delete=models.CASCADE, related_name="+")
    nonce = models.CharField(max_length=64, unique=True)
    digest = models.CharField(max_length=64, unique=True, help_text="Of the ticket that its browser was given.")
    message = models.JSONField(null=True, help_text="Null once the launch is over.")
    relay = models.CharField(max_length=64, blank=True, help_text="What the frame that opened its window asks for.")
    may_sign_in = models.BooleanField(default=True)
    created_at = models.DateTimeField(default=timezone.now, db_index=True)

    def __str__(self) -> str:
        return f"Launch from {self.platform}"


class Identity(models.Model):
    """Someone has shown that this person on the platform and this user are both theirs."""

    platform = models.ForeignKey(Platform, on_delete=models.CASCADE, related_name="identities")
    sub = models.CharField(max_length=255)
    user = models.ForeignKey(User, on_delete=models.CASCADE, related_name="lti_identities")

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["platform", "sub"], name="one_person_per_sub"),
            models.UniqueConstraint(fields=["platform", "user"], name="one_sub_per_person"),
        ]

    def __str__(self) -> str:
        return f"{self.user} on {self.platform}"


class Link(models.Model):
    """A link joins a course to one on a platform."""

    course = models.OneToOneField(Course, on_delete=models.CASCADE, related_name="lti_link")
    platform = models.ForeignKey(Platform, on_delete=models.CASCADE, related_name="links")
    deployment = models.CharField(max_length=255)
    context_id = models.CharField(max_length=255)
    title = models.CharField(max_length=255, blank=True)
    has_course_roles = models.BooleanField(help_text="The platform gives roles in the course, not just on the campus.")

    roster_url = models.CharField(max_length=URL_LENGTH, blank=True)
    follows_roster = models.BooleanField(default=True)
    roster_due_at = models.DateTimeField(null=True, default=timezone.now)
    roster_read_at = models.DateTimeField(null=True)
    roster_report = models.TextField(blank=True)
    roster_fault = models.TextField(blank=True)

    columns_url = models.CharField(max_length=URL_LENGTH, blank=True)
    scopes = models.JSONField(default=list, help_text="What the platform allows in its gradebook.")
    marks_due_at = models.DateTimeField(default=timezone.now)
    marks_failures = models.PositiveIntegerField(default=0, help_text="In a row.")
    marks_fault = models.TextField(blank=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["platform", "deployment", "context_id"], name="one_link_per_context")
        ]

    def __str__(self) -> str:
        return f"{self.title or self.context_id} on {self.platform}"


class Enrolment(models.Model):
    """An enrolment says who a member is in the platform's course. It directs their marks, and never a sign-in."""

    link = models.ForeignKey(Link, on_delete=models.CASCADE, related_name="enrolments")
    member = models.ForeignKey(Member, on_delete=models.CASCADE, related_name="lti_enrolments")
    sub = models.CharField(max_length=255)
    is_from_platform = models.BooleanField(default=False, help_text="Only such a member is dropped with the roster.")
    missing_since = models.DateTimeField(null=True)
    was_dropped = models.BooleanField(default=False, help_text="With the roster, so they may come back with it.")

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["link", "sub"], name="one_member_per_sub"),
            models.UniqueConstraint(fields=["member"], name="one_sub_per_member"),
        ]

    def __str__(self) -> str:
        return f"{self.member} in {self.link}"


class Column(models.Model):
    """A column of the platform's gradebook, which LTI calls a line item, takes one assignment's marks."""

    link = models.ForeignKey(Link, on_delete=models.CASCADE, related_name="columns")
    assignment = models.ForeignKey(Assignment, on_delete=models.CASCADE, related_name="+")
    url = models.CharField(max_length=URL_LENGTH, blank=True, help_text="Empty until the platform has named it.")
    resource_link_id = models.CharField(max_length=255, blank=True)
    terms = models.JSONField(help_text="The full mark and the due time that the platform was last given.")
    fault = models.TextField(blank=True)
    retry_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["link", "assignment", "url"], name="one_column_per_address")]
        ordering = ["assignment", "pk"]

    def __str__(self) -> str:
        return str(self.assignment)


class SentMark(models.Model):
    """A row holds what a column should show for one student, and whether the platform has taken it."""

    class State(models.TextChoices):
        WAITING = "waiting", _("Waiting")
        SENT = "sent", _("Sent")
        REFUSED = "refused", _("Refused")

    column = models.ForeignKey(Column, on_delete=models.CASCADE, related_name="marks")
    member = models.ForeignKey(Member, on_delete=models.CASCADE, related_name="sent_marks")
    sub = models.CharField(max_length=255, blank=True, help_text="Empty while it is not known who they are there.")
    score = models.JSONField(null=True, help_text="Null if the mark is taken back.")
    state = models.CharField(max_length=16, choices=State, default=State.WAITING)
    was_tried = models.BooleanField(default=False, help_text="The platform may have a mark, whatever it answered.")
    failures = models.PositiveIntegerField(default=0)
    fault = models.TextField(blank=True)
    retry_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["column", "member", "sub"], name="one_sent_mark_per_student")]

    def __str__(self) -> str:
        return f"{self.column} for {self.member}"
