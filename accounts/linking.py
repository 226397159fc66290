"""This module links a person to a Unix account that was there before the portal, and undoes a mistaken link.

An admin's word is not enough for a link, since the person may be a second sign-in of the admin's own. Nor is a second
admin's, since one admin can make another. The person proves that the account is theirs, or a command on the server
vouches for it.
"""

from django.conf import settings
from django.core.exceptions import ValidationError
from django.db import transaction
from django.urls import reverse
from django.utils.translation import gettext as _

from accounts import audit, people
from accounts.models import User
from accounts.notices import notify
from accounts.provisioning import ownership, schedule_provisioning
from schedulers.shell.ssh import USERNAME


def can_link(person: User) -> bool:
    """Return whether they can be linked. An account that the portal made for them stays theirs."""
    return not person.standing_access and (person.account_existed or not person.accounts.filter(is_made=True).exists())


def can_unlink(person: User) -> bool:
    return not person.standing_access and (bool(person.claimed_username) or _is_linked(person))


def propose(person: User, username: str, *, by: User) -> None:
    """Ask the person, whose row the caller holds, to prove that the account is theirs. An earlier link is undone."""
    _validate_link(person, username)
    if not any(cluster.supports.login_node for cluster in settings.SITE.clusters):
        raise ValidationError(_("There is no login node on which to prove it. Use gpu-portal unix-account."))
    if username == person.claimed_username:
        return
    if _is_linked(person):
        unlink(person, by=by)
    if not person.is_being_unlinked:
        person.cluster_username = ""  # The portal may have chosen a name that it has yet to use.
    person.claimed_username = username
    person.save(update_fields=["cluster_username", "claimed_username"])
    audit.record("account.proposed", by, person, username)
    body = _(
        "%(admin)s is linking you to the Unix account %(name)s. To show that it is yours, sign in to it with ssh as "
        "you always do, and run this:\n\n    %(command)s\n\nThen open My access in the portal."
    )
    details = {"admin": by, "name": username, "command": ownership.proof_command(person)}
    notify(person, _("Show that the account %s is yours") % username, body % details, path=reverse("accounts:access"))
    schedule_provisioning(person)


@transaction.atomic
def link_by_command(person: User, username: str) -> None:
    person = people.locked(person)
    _validate_link(person, username)
    if person.cluster_username and person.account_existed:
        message = _("They are linked to %s. Undo that with --unlink, and wait until their page shows no username.")
        raise ValidationError(message % person.cluster_username)
    person.cluster_username, person.account_existed, person.claimed_username = username, True, ""
    if person.unlinked_username == username:
        person.unlinked_username = ""
    person.save()
    audit.record("account.linked", None, person, f"{username}, by a command on the server")
    schedule_provisioning(person)


@transaction.atomic
def unlink(person: User, *, by: User | None) -> None:
    """Take the account from the person at once. The caller must have locked the person's row.

    Workers then end their jobs and sessions under that name, and clean up on each cluster.
    """
    if person.standing_access:
        raise ValidationError(_("They have standing access under that name. End it first, on their page."))
    if not can_unlink(person):
        raise ValidationError(_("They are linked to no account."))
    name, was_linked = person.claimed_username or person.cluster_username, _is_linked(person)
    audit.record("account.unlinked", by, person, name)
    person.claimed_username = ""
    if was_linked:
        person.unlinked_username = name
        person.accounts.update(is_ready=False, failures=0, steps={"unlink": None})
        body = _(
            "The portal no longer acts for you under that name, and ends the jobs and sessions that you started there. "
            "If it is yours after all, tell an admin."
        )
        notify(person, _("Your link to the account %s is undone") % name, body, path=reverse("accounts:access"))
    person.save(update_fields=["claimed_username", "unlinked_username"])
    schedule_provisioning(person)
    finish_unlinking(person)
    person.refresh_from_db()


@transaction.atomic
def finish_unlinking(person: User) -> None:
    """Free the name, if every cluster is done. The person is then set up like someone new."""
    person = people.locked(person)
    managed = [cluster.name for cluster in settings.SITE.clusters if cluster.takes_requests]
    accounts = person.accounts.filter(cluster__in=managed)
    if person.is_being_unlinked and all(account.steps == {"unlink": ""} for account in accounts):
        person.cluster_username, person.account_existed = "", False
        person.save(update_fields=["cluster_username", "account_existed"])
        person.accounts.all().delete()
        schedule_provisioning(person)


def _is_linked(person: User) -> bool:
    return bool(person.cluster_username) and person.account_existed and not person.is_being_unlinked


def _validate_link(person: User, username: str) -> None:
    if not can_link(person) or (_is_linked(person) and username == person.cluster_username):
        raise ValidationError(_("They already have the account %s.") % person.cluster_username)
    if not USERNAME.fullmatch(username):
        raise ValidationError(_("That is not a Unix user name. Use letters, digits, and . _ - only."))
    if User.with_services.filter(cluster_username=username).exclude(pk=person.pk).exists():
        raise ValidationError(_("The account %s is linked to another person.") % username)
