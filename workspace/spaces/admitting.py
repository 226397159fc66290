"""Tell a cluster who belongs in each space, and note whom it has let in."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, NamedTuple

from django.db import transaction
from django.db.models import F
from django.urls import reverse
from django.utils import timezone
from django.utils.translation import gettext as _

from accounts.models import Role
from accounts.notices import notify_role
from clusters import snapshots
from clusters.site import Cluster
from core import live
from core.live import topics
from schedulers.errors import SchedulerError
from workspace.spaces import folders
from workspace.spaces.models import Access, Space

RESEND_AFTER, RETRY_AFTER = timedelta(minutes=30), timedelta(seconds=30)
FAILURES_BEFORE_ALERT = 3
BATCH = 100


class Person(NamedTuple):
    id: int
    login: str
    mark: str


@dataclass(frozen=True)
class People:
    staff: list[Person] = field(default_factory=list)
    members: list[Person] = field(default_factory=list)
    readers: list[str] = field(default_factory=list)  # These Unix accounts can read the materials, and no more.


def admit(cluster: Cluster, wanted: Mapping[Space, People]) -> None:
    """Send each space's people when they have changed, and otherwise twice an hour, which undoes changes by hand."""
    now = timezone.now()
    due = [
        space
        for space, people in wanted.items()
        if space.sent != _digest(cluster, people) or not now < space.send_at <= now + RESEND_AFTER
    ]
    due.sort(key=lambda space: space.parent_id is not None)  # A team's folder lies in its course's.
    for start in range(0, len(due), BATCH):
        batch = due[start : start + BATCH]
        # If this worker dies before it has noted the answer, the next must not trust the old hash.
        Space.objects.filter(pk__in=[space.pk for space in batch]).update(send_at=now)
        try:
            answers = folders.set_people(cluster, [_request(space, wanted[space]) for space in batch])
        except SchedulerError as error:
            answers = {space.name: {"error": str(error)} for space in batch}
        _note(cluster, {space: wanted[space] for space in batch}, answers)


def _request(space: Space, people: People) -> dict[str, Any]:
    return {
        "name": space.name,
        "owner": space.mark.hex,
        "staff": {person.login: person.mark for person in people.staff},
        "members": {person.login: person.mark for person in people.members},
        "readers": people.readers,
    }


def _digest(cluster: Cluster, people: People) -> str:
    return hashlib.sha256(repr((folders.root(cluster), people)).encode()).hexdigest()


@transaction.atomic
def _note(cluster: Cluster, sent: Mapping[Space, People], answers: dict[str, Any]) -> None:
    now, alerts = timezone.now(), []
    step = 0 if snapshots.state(cluster).error else 1  # The admins hear elsewhere that a whole cluster is down.
    for space, people in sent.items():
        answer, row, digest = answers[space.name], Space.objects.filter(pk=space.pk), _digest(cluster, people)
        fault = _fault(answer)
        pause = min(RETRY_AFTER * 2 ** min(space.failures // 10, 10), RESEND_AFTER) if fault else RESEND_AFTER
        row.update(sent=digest, send_at=now + pause, fault=fault, failures=F("failures") + step if fault else 0)
        if "error" not in answer:
            row.update(path=f"{folders.root(cluster)}/{space.name}")
            if _note_accesses(space, people, {*answer["left_out"], *answer["unknown"]}):
                row.update(tend_at=now)
        if fault and step and space.failures + 1 == FAILURES_BEFORE_ALERT:
            alerts.append(f"{space}: {fault}")
    if alerts:
        advice = _("Those who have left may still get in, and those who have joined may not. Run gpu-portal doctor.")
        subject, body = _("Shared spaces on %s need help") % cluster.label, "\n".join([advice, "", *alerts[:10]])
        notify_role([Role.ADMIN], subject, body, path=reverse("home"))
    live.announce(topics.spaces(cluster.name))


def _fault(answer: dict[str, Any]) -> str:
    if fault := answer.get("error") or answer.get("fault"):
        return str(fault)[:1000]
    if answer["left_out"]:
        message = _("This file system cannot name so many people in one ACL. Left out: %d.")
        return message % len(answer["left_out"])
    if answer["unknown"]:
        return _("The helper does not know these accounts: %s.") % ", ".join(answer["unknown"][:10])
    return ""


def _note_accesses(space: Space, people: People, outside: set[str]) -> bool:
    """Store who is in the space now, and return whether that has changed."""
    wanted = {
        (person.id, is_staff)
        for is_staff, group in ((True, people.staff), (False, people.members))
        for person in group
        if person.login not in outside
    }
    present = set(space.accesses.values_list("user", "is_staff"))
    space.accesses.filter(user__in=[user_id for user_id, _is_staff in present - wanted]).delete()
    Access.objects.bulk_create(
        Access(space=space, user_id=user_id, is_staff=is_staff) for user_id, is_staff in wanted - present
    )
    return present != wanted
