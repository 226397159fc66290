"""These models store what a person has on a cluster."""

from typing import Any

from django.conf import settings
from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from accounts.key_formats import KINDS
from accounts.models.people import User

STEPS = {
    "name": _("Username"),
    "account": _("Account and home folder"),
    "login": _("Sign-in over SSH"),
    "slurm": _("Slurm account and limits"),
    "keys": _("SSH keys"),
    "unlink": _("Undoing the link"),
}


class SshKeyQuerySet(models.QuerySet["SshKey"]):
    def usable(self) -> "SshKeyQuerySet":
        return self.filter(has_expired=False).exclude(expires_on__lt=timezone.localdate())


class SshKey(models.Model):
    user = models.ForeignKey(User, on_delete=models.CASCADE, related_name="keys")
    line = models.TextField(help_text="The type and the key, with no comment and no option.")
    fingerprint = models.CharField(max_length=64, unique=True)
    label = models.CharField(max_length=100, blank=True)
    expires_on = models.DateField(null=True, help_text="The last day, in UTC.")
    has_expired = models.BooleanField(default=False, help_text="The expiry has been acted on.")
    created_at = models.DateTimeField(default=timezone.now)

    objects = SshKeyQuerySet.as_manager()

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        return self.label or self.kind

    @property
    def kind(self) -> str:
        return KINDS[self.line.partition(" ")[0]]


class AccountQuerySet(models.QuerySet["Account"]):
    def due(self) -> "AccountQuerySet":
        """Select accounts with work to do. A failed one waits for its retry, unless the clock was set back."""
        now = timezone.now()
        has_waited = models.Q(failed_at=None) | models.Q(due_at__lte=now) | models.Q(failed_at__gt=now)
        return self.filter(has_waited, due_at__isnull=False)


class Account(models.Model):
    """An account records how far a cluster has been brought into line with a person's grants and keys."""

    user = models.ForeignKey(User, on_delete=models.PROTECT, related_name="accounts")
    cluster = models.CharField(max_length=64)
    is_ready = models.BooleanField(default=False, help_text="The Unix account is known to be this person's.")
    is_made = models.BooleanField(default=False, help_text="It has existed under its name, which therefore stays.")
    steps = models.JSONField(default=dict, help_text="By step: empty if it is done, else why it failed.")
    changes = models.PositiveIntegerField(default=0, help_text="Counts up, so a worker sees a change made as it works.")
    failures = models.PositiveIntegerField(default=0)
    due_at = models.DateTimeField(null=True, db_index=True, help_text="Null when there is nothing to do.")
    failed_at = models.DateTimeField(null=True, help_text="Of the last try, unless something has changed since.")

    objects = AccountQuerySet.as_manager()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["user", "cluster"], name="one_account_per_cluster")]
        ordering = ["pk"]

    def __str__(self) -> str:
        return f"{self.user} on {self.cluster}"

    @property
    def progress(self) -> list[dict[str, Any]]:
        """List the steps. In `steps`, one not yet reached is null, and one that the site does without is absent."""
        steps = self.steps or dict.fromkeys(("name", "account"))
        return [{"label": STEPS[key], "done": steps[key] == "", "error": steps[key]} for key in STEPS if key in steps]

    @property
    def cluster_label(self) -> str:
        cluster = settings.SITE.cluster(self.cluster)
        return cluster.label if cluster else self.cluster

    @property
    def keys_fault(self) -> str:
        """Return why the keys could not be written: their own step failed, or the one that it needs."""
        return (self.steps.get("account") or self.steps["keys"] or "") if "keys" in self.steps else ""


class Withdrawal(models.Model):
    """A withdrawal is a key or access that the portal has taken away, and that works until the cluster confirms it."""

    class Kind(models.TextChoices):
        KEY = "key"
        GRANT = "grant"
        SUSPENSION = "suspension"

    account = models.ForeignKey(Account, on_delete=models.CASCADE, related_name="withdrawals")
    kind = models.CharField(max_length=16, choices=Kind)
    what = models.CharField(max_length=150, blank=True, help_text="The key's fingerprint, or the grant's title.")
    is_reported = models.BooleanField(default=False, help_text="People have been told that it failed.")

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        messages = {
            "key": _("The SSH key %(what)s may still work on %(cluster)s."),
            "grant": _("The access for %(what)s may still work from a terminal on %(cluster)s."),
            "suspension": _("The suspension is not yet fully in force on %(cluster)s."),
        }
        return messages[self.kind] % {"what": self.what, "cluster": self.account.cluster_label}

    @property
    def steps(self) -> set[str]:
        """Return the account's steps that carry out this withdrawal."""
        return {"keys", "unlink"} if self.kind == self.Kind.KEY else {"login", "slurm", "keys", "unlink"}


class Drift(models.Model):
    """A drift is a difference that the reconciler found between a cluster and the portal's records."""

    account = models.ForeignKey(Account, on_delete=models.CASCADE, related_name="drifts")
    text = models.TextField()
    found_at = models.DateTimeField(default=timezone.now)
    mended_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ["-pk"]

    def __str__(self) -> str:
        return self.text
