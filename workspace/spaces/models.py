"""These models store a shared folder on a cluster, and who has been let into it."""

import posixpath
import uuid
from dataclasses import dataclass
from urllib.parse import urlencode

from django.conf import settings
from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from accounts.models import User
from clusters.site import Cluster
from jobs.models import Job

KINDS = {"venv": _("Python venv"), "conda": _("Conda"), "image": _("Image"), "model": _("Model"), "data": _("Data")}


@dataclass(frozen=True)
class Item:
    """An item is something in a space's materials that the forms offer."""

    kind: str
    path: str

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def label(self) -> str:
        return str(KINDS[self.kind])

    @property
    def is_environment(self) -> bool:
        return self.kind in ("venv", "conda")

    @property
    def query(self) -> str:
        """Return the fields that choose it in the job form. Data and models have none, and go in the command."""
        if self.is_environment:
            return urlencode({"environment_kind": self.kind, "environment": self.path})
        return urlencode({"container": self.path}) if self.kind == "image" else ""


class SpaceQuerySet(models.QuerySet["Space"]):
    def open_to(self, user: User) -> "SpaceQuerySet":
        return self.filter(accesses__user=user)

    def offered_to(self, user: User) -> "SpaceQuerySet":
        """Select the spaces for a person's shortcuts and forms. Staff are in every team's, and are spared those."""
        own = models.Q(parent=None) | models.Q(accesses__is_staff=False)
        return self.filter(own & models.Q(accesses__user=user)).order_by("-pk")


class Space(models.Model):
    cluster = models.CharField(max_length=64)
    name = models.CharField(max_length=100, help_text="Of its folder.")
    title = models.CharField(max_length=200)
    path = models.TextField(blank=True, help_text="Empty until the folder exists.")
    parent = models.ForeignKey("self", null=True, on_delete=models.PROTECT, related_name="+", help_text="Of a team's.")
    mark = models.UUIDField(default=uuid.uuid4, help_text="Its course's, by which the helper knows the folder.")

    sent = models.CharField(max_length=64, blank=True, help_text="The hash of what the cluster was last told.")
    send_at = models.DateTimeField(default=timezone.now, help_text="When to tell it again, though nothing changed.")
    fault = models.TextField(blank=True, help_text="Why its people are not yet the right ones.")
    failures = models.PositiveIntegerField(default=0)

    tend_at = models.DateTimeField(default=timezone.now, help_text="When to mend, measure and list it again.")
    tend_fault = models.TextField(blank=True)
    measured_at = models.DateTimeField(null=True)
    used_bytes = models.BigIntegerField(null=True)
    quota_bytes = models.BigIntegerField(null=True, help_text="Null unless the site's hook gave one.")
    free_bytes = models.BigIntegerField(null=True, help_text="On its file system.")
    contents = models.JSONField(default=list, help_text="The kind of each item, and its path in the materials.")
    builds = models.ManyToManyField(Job, related_name="+", help_text="The jobs that are adding to its materials.")

    objects = SpaceQuerySet.as_manager()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["cluster", "name"], name="one_space_per_folder")]

    def __str__(self) -> str:
        return self.title

    @property
    def config(self) -> Cluster | None:
        return settings.SITE.cluster(self.cluster)

    @property
    def materials(self) -> str:
        """Return the part that staff fill, and that the others can only read."""
        return f"{self.path}/materials" if self.path else ""

    @property
    def shared(self) -> str:
        """Return the part in which all of its people can write."""
        return f"{self.path}/shared" if self.path else ""

    @property
    def items(self) -> list[Item]:
        return [Item(item["kind"], f"{self.materials}/{item['path']}") for item in self.contents]

    @property
    def environments(self) -> list[Item]:
        return [item for item in self.items if item.is_environment]

    @property
    def other_items(self) -> list[Item]:
        return [item for item in self.items if not item.is_environment]


class Access(models.Model):
    """An access says that the cluster has let a person into a space."""

    space = models.ForeignKey(Space, on_delete=models.CASCADE, related_name="accesses")
    user = models.ForeignKey(User, on_delete=models.CASCADE, related_name="+")
    is_staff = models.BooleanField(help_text="They can write in its materials.")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["space", "user"], name="one_access_per_person")]

    def __str__(self) -> str:
        return f"{self.user} in {self.space}"
