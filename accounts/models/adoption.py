"""These models store what the portal has read of a cluster that had users before it."""

from django.db import models

from accounts.models.people import User


class Adoption(models.Model):
    """A cluster has a row here while it is adopted."""

    cluster = models.CharField(max_length=64, primary_key=True)
    is_asked = models.BooleanField(default=False, help_text="An admin began it, and not the site file.")
    projects = models.JSONField(default=list, help_text="As they were last read.")
    warnings = models.JSONField(default=list)
    read_at = models.DateTimeField(null=True)
    due_at = models.DateTimeField(null=True, help_text="When to read the cluster again.")
    error = models.TextField(blank=True, help_text="Why the latest reading failed.")
    history_hours = models.PositiveIntegerField(default=96, help_text="How much past usage the next call asks for.")

    def __str__(self) -> str:
        return self.cluster


class ResidentQuerySet(models.QuerySet["Resident"]):
    def admitted(self) -> "ResidentQuerySet":
        return self.filter(obstacle="")

    def held_by(self, user: User) -> "ResidentQuerySet":
        """Select the accounts that give the user access. A name that the portal chose may be someone else's there."""
        is_linked = user.account_existed and user.own_username
        return self.admitted().filter(username=user.cluster_username) if is_linked else self.none()


class Resident(models.Model):
    """A resident is a Unix account that the cluster has of its own. Whoever is linked to it gets its access."""

    cluster = models.CharField(max_length=64)
    username = models.CharField(max_length=64)
    uid = models.PositiveBigIntegerField(
        null=True, help_text="It stays while someone is linked, to show a reused name."
    )
    name = models.CharField(max_length=150, blank=True)
    accounts = models.JSONField(default=list, help_text="The Slurm accounts in which it may submit.")
    reasons = models.JSONField(default=list, help_text="What gives it access.")
    obstacle = models.CharField(max_length=200, blank=True, help_text="Why it has no access.")
    is_privileged = models.BooleanField(default=False, help_text="It has an admin's rights, in Unix or in Slurm.")
    doubt = models.CharField(max_length=200, blank=True, help_text="Why a like name does not show whose it is.")

    objects = ResidentQuerySet.as_manager()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["username", "cluster"], name="one_resident_per_name")]
        ordering = ["username", "cluster"]

    def __str__(self) -> str:
        return f"{self.username} on {self.cluster}"


class ListedPerson(models.Model):
    """This is what the latest list that an admin brought says about a Unix account."""

    cluster = models.CharField(max_length=64)
    username = models.CharField(max_length=64)
    name = models.CharField(max_length=150, blank=True)
    email = models.CharField(max_length=254, blank=True, db_index=True, help_text="Only a command sets it.")
    projects = models.JSONField(default=list)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["cluster", "username"], name="one_listing_per_name")]

    def __str__(self) -> str:
        return f"{self.username} on {self.cluster}"
