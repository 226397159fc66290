"""This module keeps a restore from giving back what was taken from people after the backup was made.

The database that is about to be replaced says what that was. It may be of any release, so only columns that every
release has are read from it. Nothing here gives anyone more than the backup does, but where one thing took the place
of another, such as a password, the later one is kept.
"""

from dataclasses import dataclass
from datetime import datetime
from typing import Any
from uuid import UUID

from allauth.account.models import EmailAddress
from allauth.mfa.models import Authenticator
from allauth.socialaccount.models import SocialAccount
from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from accounts import addresses, administering, audit, linking
from accounts.models import Account, ApiToken, AuditEvent, Grant, Role, SshKey, User
from accounts.provisioning import schedule_provisioning
from jobs.webhooks.models import Webhook
from operations.personal import erasing

_TERMS_ACTIONS = {"grant.changed", "request.approved"}  # A renewal can be approved on narrower terms.
_SIGN_IN_ACTIONS = {
    "password.changed",
    "second_factor.added",
    "second_factor.removed",
    "second_factor.reset",
    "address.changed",
    "provider.disconnected",
}
_REVOKING = {"person.suspended", "role.changed", "grant.withdrawn", "key.removed", "token.revoked", "webhook.removed"}
_REVOKING |= _TERMS_ACTIONS | _SIGN_IN_ACTIONS
_FACTOR_COLUMNS = ("type", "data", "created_at", "last_used_at")
_REPEATED = "restore.revoked"  # After one restore, this event stands for those, should there be a second.
_ACTIONS = {*_REVOKING, _REPEATED, "person.erased", "account.unlinked"}


@dataclass(frozen=True)
class PersonSnapshot:
    """This holds what one person has in the database that is replaced, and what they lost since the backup."""

    user: dict[str, Any]
    first_event_at: datetime
    actions: set[str]
    working_username: str
    keys: list[str]
    tokens: list[str]
    webhooks: list[UUID]
    grants: dict[datetime, dict[str, Any]]  # The key is the creation time, since a restore may reuse ids.
    factors: list[dict[str, Any]]
    providers: list[tuple[str, str]]
    has_confirmed_address: bool


def read(since: datetime) -> list[PersonSnapshot]:
    actions: dict[int, set[str]] = {}
    events = AuditEvent.objects.filter(at__gte=since, action__in=_ACTIONS)
    for user_id, action in events.values_list("subject", "action"):
        actions.setdefault(user_id, set()).update(_REVOKING if action == _REPEATED else {action})
    # The trail has no event for a recovery code that is spent, or for a new set of them.
    codes = Authenticator.objects.filter(Q(last_used_at__gte=since) | Q(created_at__gte=since), type="recovery_codes")
    for user_id in codes.values_list("user", flat=True):
        actions.setdefault(user_id, set()).add("second_factor.removed")
    return [_snapshot(user_id, names) for user_id, names in actions.items()]


def _snapshot(user_id: int, actions: set[str]) -> PersonSnapshot:
    ready = Account.objects.filter(user=user_id, is_ready=True)
    columns = ("pk", "date_joined", "is_active", "role", "standing_access", "password", "email")
    grants = Grant.objects.filter(user=user_id).values("created_at", "ended_at", *Grant.FIELDS)
    return PersonSnapshot(
        user=dict(User.objects.values(*columns).get(pk=user_id)),
        first_event_at=AuditEvent.objects.filter(subject=user_id).values_list("at", flat=True).earliest("pk"),
        actions=actions,
        working_username=ready.values_list("user__cluster_username", flat=True).first() or "",
        keys=list(SshKey.objects.filter(user=user_id).values_list("fingerprint", flat=True)),
        tokens=list(ApiToken.objects.filter(user=user_id).values_list("digest", flat=True)),
        webhooks=list(Webhook.objects.filter(owner=user_id).values_list("pk", flat=True)),
        grants={grant["created_at"]: grant for grant in grants},
        factors=list(Authenticator.objects.filter(user=user_id).order_by("created_at").values(*_FACTOR_COLUMNS)),
        providers=list(SocialAccount.objects.filter(user=user_id).values_list("provider", "uid")),
        has_confirmed_address=EmailAddress.objects.filter(user=user_id, primary=True, verified=True).exists(),
    )


@transaction.atomic
def repeat(snapshots: list[PersonSnapshot]) -> int:
    """Apply the later revocations to the restored database, and return how many people that changed."""
    count = 0
    for snapshot in snapshots:
        # An id alone may be someone else's, in the backup of another portal. Release 0.1.0 erased the time of joining.
        is_same = Q(date_joined=snapshot.user["date_joined"]) | Q(audit_events__at=snapshot.first_event_at)
        person = User.objects.filter(is_same, pk=snapshot.user["pk"]).first()
        if person is None or person.is_erased:
            continue
        if "person.erased" in snapshot.actions:
            audit.record("person.erased", None, erasing.wipe(person), "Again, after a restore.")
            count += 1
        elif revoked := _revoke_again(person, snapshot):
            audit.record(_REPEATED, None, person, f"Taken again after a restore: {', '.join(revoked)}.")
            schedule_provisioning(person)
            count += 1
    return count


def _revoke_again(person: User, snapshot: PersonSnapshot) -> list[str]:
    later, actions, row = snapshot.user, snapshot.actions, User.objects.filter(pk=person.pk)
    revoked: dict[str, object] = {}
    if "person.suspended" in actions and person.is_active and not later["is_active"]:
        administering.apply_suspension(person)
        revoked["sign-in"] = True
    if "role.changed" in actions and Role.values.index(later["role"]) < Role.values.index(person.role):
        revoked[f"the role {person.role}"] = row.update(role=later["role"])
    if "grant.withdrawn" in actions:
        ended = [made for made, grant in snapshot.grants.items() if grant["ended_at"]]
        revoked["grants"] = person.grants.filter(created_at__in=ended, ended_at=None).update(ended_at=timezone.now())
        if person.standing_access and not later["standing_access"]:
            revoked["standing access"] = row.update(standing_access=False)
    if actions & _TERMS_ACTIONS:
        revoked["wider terms"] = _narrow_grants(person, snapshot)
    if actions & _SIGN_IN_ACTIONS:
        revoked |= _keep_later_sign_in(person, snapshot)
    if "webhook.removed" in actions:
        revoked["webhooks"] = Webhook.objects.filter(owner=person).exclude(pk__in=snapshot.webhooks).delete()[0]
    if "key.removed" in actions:
        revoked["SSH keys"] = person.keys.exclude(fingerprint__in=snapshot.keys).delete()[0]
    if actions & {"token.revoked", "person.suspended"}:
        revoked["API tokens"] = ApiToken.objects.filter(user=person).exclude(digest__in=snapshot.tokens).delete()[0]
    person.refresh_from_db()
    if (
        "account.unlinked" in actions
        and person.cluster_username != snapshot.working_username
        and linking.can_unlink(person)
    ):
        linking.unlink(person, by=None)
        revoked["the link to a Unix account"] = True
    return [name for name, happened in revoked.items() if happened]


def tighter(one: Any, other: Any) -> Any:
    """Return the lower of two limits, where None is no limit."""
    return min((limit for limit in (one, other) if limit is not None), default=None)


def _narrow_grants(person: User, snapshot: PersonSnapshot) -> int:
    count = 0
    for grant in person.grants.filter(created_at__in=list(snapshot.grants), is_enrolment=False):
        later = snapshot.grants[grant.created_at]
        terms = {name: tighter(grant.terms[name], later[name]) for name in ("gpus", "hours", "ends_on")}
        terms |= {name: later[name] for name in ("slurm_account", "qos")}
        if terms != grant.terms:
            count += person.grants.filter(pk=grant.pk).update(**terms)
    return count


def _keep_later_sign_in(person: User, snapshot: PersonSnapshot) -> dict[str, object]:
    password, email = snapshot.user["password"], snapshot.user["email"]
    revoked: dict[str, object] = {
        "a password": User.objects.filter(pk=person.pk).exclude(password=password).update(password=password)
    }
    factors = Authenticator.objects.filter(user=person).order_by("created_at")
    if [factor.data for factor in factors] != [factor["data"] for factor in snapshot.factors]:
        factors.delete()
        Authenticator.objects.bulk_create(Authenticator(user=person, **factor) for factor in snapshot.factors)
        revoked["second factors"] = True
    for provider in SocialAccount.objects.filter(user=person):
        if (provider.provider, provider.uid) not in snapshot.providers:
            revoked[f"sign-in with {provider.provider}"] = provider.delete()
    if snapshot.has_confirmed_address and email.lower() != person.email.lower():
        _replace_address(person, email.lower())
        revoked["a mail address"] = True
    return revoked


def _replace_address(person: User, email: str) -> None:
    """Replace their address, since whoever reads the old one could otherwise reset the password."""
    EmailAddress.objects.filter(Q(user=person) | Q(email=email)).delete()
    addresses.take_from_others(email, person)
    EmailAddress.objects.create(user=person, email=email, verified=True, primary=True)
    User.objects.filter(pk=person.pk).update(email=email)
