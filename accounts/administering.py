"""What an admin can do to a person. Never to themselves, which also means that one admin always remains."""

from typing import Any

from allauth.mfa.models import Authenticator
from django.core.exceptions import PermissionDenied, ValidationError
from django.db import IntegrityError, transaction
from django.utils.translation import gettext as _

from accounts import audit, grants
from accounts.models import ApiToken, Grant, Role, SignInLink, User
from accounts.notices import notify
from accounts.provisioning import changed
from schedulers.shell.ssh import USERNAME


@transaction.atomic
def set_role(person: User, role: str, *, by: User) -> None:
    person = _other(person, by)
    if role not in Role.values:
        raise ValidationError(_("Pick a role from the list."))
    if role != person.role:
        audit.record("role.changed", by, person, f"{person.role} to {role}")
        _save(person, role=role)
        notify(person, _("Your role is now: %s") % Role(role).label, _("%s changed it.") % by)


@transaction.atomic
def suspend(person: User, reason: str, *, by: User) -> None:
    person = _other(person, by)
    if not reason:
        raise ValidationError(_("Give a reason. The person will read it."))
    if person.is_active:
        _save(person, is_active=False)
        for secrets in (ApiToken, SignInLink):
            secrets.objects.filter(user=person).delete()
        audit.record("person.suspended", by, person, reason)
        notify(person, _("Your account is suspended"), f"{reason}\n\n{_('Your files are kept.')}")
        changed(person)


@transaction.atomic
def restore(person: User, *, by: User) -> None:
    person = _other(person, by)
    if not person.is_active:
        _save(person, is_active=True)
        audit.record("person.restored", by, person)
        notify(person, _("Your account is restored"), _("You can sign in again."))
        changed(person)


@transaction.atomic
def link_account(person: User, username: str, *, by: User) -> None:
    """The admin vouches that an existing Unix account is this person's."""
    person = _other(person, by)
    if not can_link(person):
        raise ValidationError(_("They already have the account %s.") % person.cluster_username)
    if not USERNAME.fullmatch(username):
        raise ValidationError(_("That is not a Unix user name. Use letters, digits, and . _ - only."))
    try:
        with transaction.atomic():
            _save(person, cluster_username=username, account_existed=True)
    except IntegrityError:
        raise ValidationError(_("The account %s is linked to another person.") % username) from None
    audit.record("account.linked", by, person, username)
    changed(person)


def can_link(person: User) -> bool:
    return not person.standing_access and not person.accounts.filter(is_made=True).exists()


@transaction.atomic
def reset_second_factor(person: User, *, by: User) -> None:
    person = _other(person, by)
    Authenticator.objects.filter(user=person).delete()
    audit.record("second_factor.reset", by, person)
    notify(person, _("Your second factor was reset"), _("Set up a new one when you next sign in."))


@transaction.atomic
def end_standing_access(person: User, *, by: User) -> None:
    person = _other(person, by)
    _save(person, standing_access=False)
    audit.record("grant.withdrawn", by, person, "Standing access")
    changed(person)


@transaction.atomic
def change_grant(grant: Grant, terms: dict[str, Any], *, by: User) -> None:
    _other(grant.user, by)
    grants.change(grant, terms, by=by)


@transaction.atomic
def end_grant(grant: Grant, *, by: User) -> None:
    _other(grant.user, by)
    grants.end(grant, by=by)


def _other(person: User, admin: User) -> User:
    if person == admin:
        raise ValidationError(_("You cannot do this to yourself. Another admin must."))
    # Both are held, so that two admins cannot suspend each other at the same moment.
    both = User.objects.select_for_update(no_key=True).filter(pk__in=[person.pk, admin.pk]).order_by("pk")
    now = {user.pk: user for user in both}
    if not (now[admin.pk].is_admin and now[admin.pk].is_active):
        raise PermissionDenied
    return now[person.pk]


def _save(person: User, **changes: Any) -> None:
    vars(person).update(changes)
    person.save(update_fields=list(changes))
