import uuid
from typing import TYPE_CHECKING, ClassVar

from django.apps import apps
from django.conf import settings
from django.contrib.auth.models import AbstractUser, UserManager
from django.db import models
from django.db.models.functions import Lower
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from clusters.site import Cluster

if TYPE_CHECKING:
    from accounts.limits import Entitlement


class Role(models.TextChoices):
    STUDENT = "student", _("Student")
    INSTRUCTOR = "instructor", _("Instructor")
    REVIEWER = "reviewer", _("Reviewer")
    ADMIN = "admin", _("Admin")


REVIEWING_ROLES = (Role.REVIEWER, Role.ADMIN)
SERVICE_PREFIX = "service:"  # No name that a person signs in with has a colon.


class PeopleManager(UserManager["User"]):
    use_in_migrations = False

    def get_queryset(self) -> models.QuerySet["User"]:
        return super().get_queryset().exclude(username__startswith=SERVICE_PREFIX)


class ServiceManager(models.Manager["User"]):
    def get_queryset(self) -> models.QuerySet["User"]:
        return super().get_queryset().filter(username__startswith=SERVICE_PREFIX)


class User(AbstractUser):
    first_name = None  # type: ignore[assignment]
    last_name = None  # type: ignore[assignment]
    name = models.CharField(max_length=150, blank=True)
    role = models.CharField(max_length=16, choices=Role, default=Role.STUDENT)
    # This is not `username`, so that nothing a person types or an identity provider sends can pick a Unix account.
    cluster_username = models.CharField(max_length=64, blank=True)
    account_existed = models.BooleanField(default=False, help_text="The Unix account was linked, not made.")
    claimed_username = models.CharField(max_length=64, blank=True, help_text="To be linked once they prove it theirs.")
    unlinked_username = models.CharField(max_length=64, blank=True, help_text="It was linked to them by mistake.")
    uid = models.PositiveIntegerField(null=True, unique=True, help_text="Set where the portal picks it, for LDAP.")
    mark = models.UUIDField(default=uuid.uuid4, unique=True, help_text="Put on what is made for them on a cluster.")
    standing_access = models.BooleanField(default=False, help_text="May use every cluster with no grant.")
    accepted_policy = models.CharField(max_length=64, blank=True, help_text="The hash of the text.")

    objects: ClassVar[PeopleManager] = PeopleManager()
    services = ServiceManager()  # See accounts/provisioning/service_accounts.py.
    with_services = models.Manager["User"]()

    # `needs_cluster` sets these on the user of one request, so that its parts do not each look them up.
    open_clusters: list[Cluster] | None = None
    entitlements: "dict[str, Entitlement] | None" = None

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["cluster_username"],
                condition=~models.Q(cluster_username=""),
                name="one_person_per_unix_account",
            ),
            models.UniqueConstraint(Lower("email"), condition=~models.Q(email=""), name="one_person_per_address"),
        ]

    def __str__(self) -> str:
        return self.name or self.email or self.username

    @property
    def is_admin(self) -> bool:
        return self.role == Role.ADMIN

    @property
    def is_service(self) -> bool:
        return self.username.startswith(SERVICE_PREFIX)

    @property
    def is_reviewer(self) -> bool:
        return self.role in REVIEWING_ROLES

    @property
    def second_factors(self) -> list[int]:
        return list(
            apps.get_model("mfa.Authenticator").objects.filter(user=self).order_by("pk").values_list("pk", flat=True)
        )

    @property
    def pseudonym(self) -> str:
        """Return the name that erasure leaves. No Unix name has a colon."""
        return f"erased:{self.pk}"

    @property
    def is_erased(self) -> bool:
        return self.username == self.pseudonym

    @property
    def is_being_unlinked(self) -> bool:
        """Return whether their link is being undone. They keep the name until every cluster has been cleaned up."""
        return bool(self.cluster_username) and self.cluster_username == self.unlinked_username

    @property
    def own_username(self) -> str:
        """Return their Unix name, which is empty from the moment that a link to it is undone."""
        return "" if self.is_being_unlinked else self.cluster_username

    def get_full_name(self) -> str:
        return self.name

    def get_short_name(self) -> str:
        return self.name


class Secret(models.Model):
    """Only a secret's hash is stored. The secret itself is shown once."""

    user = models.ForeignKey(settings.AUTH_USER_MODEL, on_delete=models.CASCADE)
    digest = models.CharField(max_length=64, unique=True)
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        abstract = True


class ApiToken(Secret):
    name = models.CharField(max_length=100)
    scopes = models.JSONField(help_text="Such as jobs:read.")
    expires_at = models.DateTimeField()
    used_at = models.DateTimeField(null=True, help_text="To the minute.")
    is_vouched = models.BooleanField(help_text="It was made behind a second factor, or on the server.")

    class Meta:
        ordering = ["-pk"]

    def __str__(self) -> str:
        return self.name

    @property
    def has_expired(self) -> bool:
        return self.expires_at <= timezone.now()

    def allows(self, scope: str) -> bool:
        return scope in self.scopes or scope.replace(":read", ":write") in self.scopes


class SignInLink(Secret):
    def __str__(self) -> str:
        return f"Sign-in link of {self.user}"


class Notice(models.Model):
    """A notice is a message to a user. It is written with the change that it reports, and a worker mails it."""

    user = models.ForeignKey(User, on_delete=models.CASCADE, related_name="notices")
    subject = models.CharField(max_length=255)
    body = models.TextField()
    path = models.CharField(max_length=255, blank=True)
    created_at = models.DateTimeField(default=timezone.now)
    is_read = models.BooleanField(default=False)
    mail_due_at = models.DateTimeField(null=True, db_index=True)
    mail_error = models.TextField(blank=True, help_text="Why the mail server last did not take it.")

    class Meta:
        ordering = ["-created_at", "-pk"]

    def __str__(self) -> str:
        return self.subject
