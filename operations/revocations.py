"""Keeps a restore from giving back what was taken from people after the backup was made.

The database that is about to be replaced says what that was. It may be of any release, so only columns that every
release has are read from it. Nothing here ever gives anyone more than the backup does.
"""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from accounts import administering, audit, linking
from accounts.models import Account, ApiToken, AuditEvent, Grant, Role, SshKey, User
from accounts.provisioning import changed
from operations.personal import erasing

_LOSSES = {"person.suspended", "role.changed", "grant.withdrawn", "key.removed", "token.revoked"}
_REPEATED = "restore.revoked"  # After one restore, this event stands for those, should there be a second.
_ACTIONS = {*_LOSSES, _REPEATED, "person.erased", "account.unlinked"}


@dataclass(frozen=True)
class Standing:
    """What one person has in the database that is replaced, and which kinds of thing they lost since the backup."""

    user: dict[str, Any]
    first_event_at: datetime
    actions: set[str]
    working_username: str
    keys: list[str]
    tokens: list[str]
    ended_grants: list[datetime]  # By when each was made, since ids may have been given again after a restore.


def read(since: datetime) -> list[Standing]:
    actions: dict[int, set[str]] = {}
    for user_id, action in AuditEvent.objects.filter(at__gte=since, action__in=_ACTIONS).values_list(
        "subject", "action"
    ):
        actions.setdefault(user_id, set()).update(_LOSSES if action == _REPEATED else {action})
    return [_standing(user_id, names) for user_id, names in actions.items()]


def _standing(user_id: int, actions: set[str]) -> Standing:
    ready = Account.objects.filter(user=user_id, is_ready=True)
    return Standing(
        user=dict(User.objects.values("pk", "date_joined", "is_active", "role", "standing_access").get(pk=user_id)),
        first_event_at=AuditEvent.objects.filter(subject=user_id).values_list("at", flat=True).earliest("pk"),
        actions=actions,
        working_username=ready.values_list("user__cluster_username", flat=True).first() or "",
        keys=list(SshKey.objects.filter(user=user_id).values_list("fingerprint", flat=True)),
        tokens=list(ApiToken.objects.filter(user=user_id).values_list("digest", flat=True)),
        ended_grants=list(
            Grant.objects.filter(user=user_id).exclude(ended_at=None).values_list("created_at", flat=True)
        ),
    )


@transaction.atomic
def repeat(standings: list[Standing]) -> int:
    """Take it from them again in the restored database, and return how many people that concerned."""
    count = 0
    for standing in standings:
        # An id alone may be someone else's, in the backup of another portal. Release 0.1.0 erased the time of joining.
        is_same = Q(date_joined=standing.user["date_joined"]) | Q(audit_events__at=standing.first_event_at)
        person = User.objects.filter(is_same, pk=standing.user["pk"]).first()
        if person is None or person.is_erased:
            continue
        if "person.erased" in standing.actions:
            audit.record("person.erased", None, erasing.wipe(person), "Again, after a restore.")
            count += 1
        elif taken := _take_again(person, standing):
            audit.record(_REPEATED, None, person, f"Taken again after a restore: {', '.join(taken)}.")
            changed(person)
            count += 1
    return count


def _take_again(person: User, standing: Standing) -> list[str]:
    later, actions, row = standing.user, standing.actions, User.objects.filter(pk=person.pk)
    taken: dict[str, object] = {}
    if "person.suspended" in actions and person.is_active and not later["is_active"]:
        administering.shut_out(person)
        taken["sign-in"] = True
    if "role.changed" in actions and Role.values.index(later["role"]) < Role.values.index(person.role):
        taken[f"the role {person.role}"] = row.update(role=later["role"])
    if "grant.withdrawn" in actions:
        ended = person.grants.filter(created_at__in=standing.ended_grants, ended_at=None)
        taken["grants"] = ended.update(ended_at=timezone.now())
        if person.standing_access and not later["standing_access"]:
            taken["standing access"] = row.update(standing_access=False)
    if "key.removed" in actions:
        taken["SSH keys"] = person.keys.exclude(fingerprint__in=standing.keys).delete()[0]
    if actions & {"token.revoked", "person.suspended"}:
        taken["API tokens"] = ApiToken.objects.filter(user=person).exclude(digest__in=standing.tokens).delete()[0]
    person.refresh_from_db()
    if (
        "account.unlinked" in actions
        and person.cluster_username != standing.working_username
        and linking.can_unlink(person)
    ):
        linking.unlink(person, by=None)
        taken["the link to a Unix account"] = True
    return [name for name, happened in taken.items() if happened]
