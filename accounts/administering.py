"""An admin changes other people with these functions. None can change themselves, so one admin always remains."""

from typing import Any

from allauth.mfa.models import Authenticator
from django.conf import settings
from django.core.exceptions import PermissionDenied, ValidationError
from django.db import transaction
from django.urls import reverse
from django.utils.translation import gettext as _

from accounts import applying, audit, grants, linking, signed_in
from accounts.models import ApiToken, Grant, Role, SignInLink, User, Withdrawal
from accounts.notices import notify
from accounts.provisioning import schedule_provisioning, withdrawals


@transaction.atomic
def set_role(person: User, role: str, *, by: User) -> None:
    person = lock_other_person(person, by)
    if role not in Role.values:
        raise ValidationError(_("Pick a role from the list."))
    if role != person.role:
        audit.record("role.changed", by, person, f"{person.role} to {role}")
        _update(person, role=role)
        notify(person, _("Your role is now: %s") % Role(role).label, _("%s changed it.") % by)


@transaction.atomic
def suspend(person: User, reason: str, *, by: User) -> None:
    person = lock_other_person(person, by)
    if not reason:
        raise ValidationError(_("Give a reason. The person will read it."))
    if person.is_active:
        apply_suspension(person)
        audit.record("person.suspended", by, person, reason)
        notify(person, _("Your account is suspended"), f"{reason}\n\n{_('Your files are kept.')}")


def apply_suspension(person: User) -> None:
    """Carry out a suspension, inside a transaction."""
    _update(person, is_active=False)
    _revoke_credentials(person)
    withdrawals.start(person, Withdrawal.Kind.SUSPENSION)
    schedule_provisioning(person)


@transaction.atomic
def restore(person: User, *, by: User) -> None:
    person = lock_other_person(person, by)
    if not person.is_active:
        _revoke_credentials(person)  # The suspension may have missed a sign-in that began at the same moment.
        _update(person, is_active=True)
        withdrawals.cancel(person, Withdrawal.Kind.SUSPENSION)
        audit.record("person.restored", by, person)
        body = _(
            "You can sign in again. The suspension signed out your browsers and revoked your API tokens for good. "
            "For the command line or a script, make a new token under Profile."
        )
        notify(person, _("Your account is restored"), body)
        schedule_provisioning(person)


def _revoke_credentials(person: User) -> None:
    signed_in.sign_out_everywhere(person)
    for model in (ApiToken, SignInLink):
        model.objects.filter(user=person).delete()


@transaction.atomic
def link_account(person: User, username: str, *, by: User) -> None:
    linking.propose(lock_other_person(person, by), username, by=by)


@transaction.atomic
def unlink_account(person: User, *, by: User) -> None:
    linking.unlink(lock_other_person(person, by), by=by)


@transaction.atomic
def reset_second_factor(person: User, *, by: User) -> None:
    person = lock_other_person(person, by)
    Authenticator.objects.filter(user=person).delete()
    signed_in.sign_out_everywhere(person)  # Else whoever has the lost device could set up the next factor.
    audit.record("second_factor.reset", by, person)
    notify(person, _("Your second factor was reset"), _("Set up a new one when you next sign in."))


@transaction.atomic
def end_standing_access(person: User, *, by: User) -> None:
    person = lock_other_person(person, by)
    _update(person, standing_access=False)
    audit.record("grant.withdrawn", by, person, "Standing access")
    withdrawals.start(person, Withdrawal.Kind.GRANT, _("standing use"))
    schedule_provisioning(person)


@transaction.atomic
def give_grant(person: User, terms: dict[str, Any], *, by: User) -> Grant:
    """Give access with no request and no vote. The terms include the cluster and the title."""
    grant = Grant(user=lock_other_person(person, by), **terms)
    cluster = settings.SITE.cluster(grant.cluster)
    if cluster is None or not cluster.takes_requests:
        raise ValidationError(_("The portal gives no access to this cluster."))
    if not grant.user.is_active:
        raise ValidationError(_("They are suspended. Restore them first."))
    if not applying.has_accepted_policy(grant.user):
        page = settings.BASE_URL + reverse("accounts:policy")
        raise ValidationError(_("They have not accepted the usage policy. Ask them to do so at %s first.") % page)
    if Grant.objects.active().filter(user=person, cluster=grant.cluster, title__iexact=grant.title).exists():
        raise ValidationError(_("They have this access already. Change its terms on their page."))
    grants.start(grant)
    audit.record("grant.given", by, grant.user, f"{grant.title} on {grant.cluster}: {grant.summary}")
    notify(grant.user, _("You have been given access: %s") % grant.title, grant.summary, path=grants.PAGE)
    return grant


@transaction.atomic
def change_grant(grant: Grant, terms: dict[str, Any], *, by: User) -> None:
    lock_other_person(grant.user, by)
    grants.change(grant, terms, by=by)


@transaction.atomic
def end_grant(grant: Grant, *, by: User) -> None:
    lock_other_person(grant.user, by)
    grants.end(grant, by=by)


def lock_other_person(person: User, admin: User) -> User:
    if person == admin:
        raise ValidationError(_("You cannot do this to yourself. Another admin must."))
    # Both rows are locked, so that two admins cannot suspend each other at the same moment.
    rows = User.objects.select_for_update(no_key=True).filter(pk__in=[person.pk, admin.pk]).order_by("pk")
    locked = {user.pk: user for user in rows}
    if not (locked[admin.pk].is_admin and locked[admin.pk].is_active):
        raise PermissionDenied
    if locked[person.pk].is_erased:
        raise ValidationError(_("This person was erased, which cannot be undone. They can sign up anew."))
    return locked[person.pk]


def _update(person: User, **changes: Any) -> None:
    vars(person).update(changes)
    person.save(update_fields=list(changes))
