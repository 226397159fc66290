"""This module keeps a restore from giving back a learning platform, a course's link or a person's connection."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db import transaction

from accounts import audit
from accounts.models import AuditEvent, User
from courses.lti.models import Identity, Link, Platform

_REPEATED = "lti.restricted"
_ACTIONS = ("lti.platform_changed", "lti.platform_removed", "lti.unlinked", "lti.disconnected", _REPEATED)
_IDENTITY = ("platform__issuer", "platform__client_id", "sub", "user")
_LINK = ("platform__issuer", "platform__client_id", "deployment", "context_id", "course__mark")


@dataclass(frozen=True)
class Snapshot:
    """This is what the database that the restore replaces still has."""

    platforms: dict[tuple[str, str], Any]
    identities: set[tuple[Any, ...]]
    links: set[tuple[Any, ...]]
    actor_id: int


def read(since: datetime) -> Snapshot | None:
    event = AuditEvent.objects.filter(at__gte=since, action__in=_ACTIONS).values_list("subject", flat=True).first()
    if event is None:
        return None
    platforms = Platform.objects.values("issuer", "client_id", "is_on", "deployments", "hosts")
    return Snapshot(
        {(platform["issuer"], platform["client_id"]): platform for platform in platforms},
        set(Identity.objects.values_list(*_IDENTITY)),
        set(Link.objects.values_list(*_LINK)),
        event,
    )


@transaction.atomic
def repeat(later: Snapshot | None) -> int:
    """Take away again what is gone from the later database, and return how many things that was."""
    if later is None:
        return 0
    links = [row[0] for row in Link.objects.values_list("pk", *_LINK) if row[1:] not in later.links]
    people = [row[0] for row in Identity.objects.values_list("pk", *_IDENTITY) if row[1:] not in later.identities]
    Link.objects.filter(pk__in=links).delete()
    Identity.objects.filter(pk__in=people).delete()
    count = len(links) + len(people) + sum(_restrict(platform, later) for platform in Platform.objects.all())
    if count and (subject := User.objects.filter(pk=later.actor_id).first() or User.objects.first()):
        audit.record(_REPEATED, None, subject, f"Taken again after a restore: {count} platforms, links or connections.")
    return count


def _restrict(platform: Platform, later: Snapshot) -> bool:
    row, kept = Platform.objects.filter(pk=platform.pk), later.platforms.get((platform.issuer, platform.client_id))
    if kept is None:
        return bool(row.delete()[0])
    wanted: dict[str, object] = {"is_on": platform.is_on and kept["is_on"]}
    wanted |= {
        name: [each for each in getattr(platform, name) if each in kept[name]] for name in ("deployments", "hosts")
    }
    return any(getattr(platform, name) != value for name, value in wanted.items()) and bool(row.update(**wanted))
