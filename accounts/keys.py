"""These functions add, remove and expire a person's SSH keys."""

from datetime import date

from django.core.exceptions import ValidationError
from django.db import transaction
from django.utils import timezone
from django.utils.translation import gettext as _

from accounts import audit, key_formats, people
from accounts.models import SshKey, User, Withdrawal
from accounts.notices import notify
from accounts.provisioning import schedule_provisioning, withdrawals

MAX_KEYS = 20


@transaction.atomic
def add(user: User, text: str, *, label: str = "", expires_on: date | None = None) -> SshKey:
    """Add a key. Adding one that the user already has is no error, and changes nothing."""
    parsed = key_formats.parse(label if key_formats.is_private(label) else text)
    if expires_on and expires_on < timezone.localdate():
        raise ValidationError(_("The expiry date has passed. Pick a later one, or leave it empty."))
    people.locked(user)
    fields = {"user": user, "line": parsed.line, "label": label or parsed.comment, "expires_on": expires_on}
    key, created = SshKey.objects.get_or_create(fingerprint=parsed.fingerprint, defaults=fields)
    if key.user != user:
        raise ValidationError(_("Another person has added this key. Keys cannot be shared: make one of your own."))
    if key.has_expired:
        raise ValidationError(_("You have this key, and it has expired. Remove it first, or make a new one."))
    if created:
        if user.keys.count() > MAX_KEYS:
            raise ValidationError(_("You can have %d keys. Remove one that you no longer use.") % MAX_KEYS)
        withdrawals.cancel(user, Withdrawal.Kind.KEY, key.fingerprint)
        _report_change(key, "key.added", user, _("An SSH key was added"), _("If you did not add it, remove it now."))
    return key


@transaction.atomic
def remove(key: SshKey, *, by: User) -> None:
    if SshKey.objects.filter(pk=key.pk).delete()[0]:
        _report_change(key, "key.removed", by, _("An SSH key was removed"), _withdraw(key))


def expire_due() -> None:
    due = SshKey.objects.filter(has_expired=False, expires_on__lt=timezone.localdate())
    for key in due.select_related("user"):
        with transaction.atomic():
            if due.filter(pk=key.pk).update(has_expired=True):
                advice = f"{_withdraw(key)} {_('Add a new one to go on using ssh.')}"
                _report_change(key, "key.expired", None, _("An SSH key has expired"), advice)


def _withdraw(key: SshKey) -> str:
    """Start taking the key off the clusters, and return what to tell its owner meanwhile."""
    if labels := withdrawals.start(key.user, Withdrawal.Kind.KEY, key.fingerprint):
        return _("The portal is taking it off %s, and will tell you if it cannot.") % ", ".join(labels)
    return _("The portal no longer offers it for signing in.")


def _report_change(key: SshKey, action: str, actor: User | None, subject: str, advice: str) -> None:
    detail = f"{key.fingerprint} ({key})"
    audit.record(action, actor, key.user, detail)
    notify(key.user, subject, f"{detail}\n\n{advice}", path="/keys/")
    schedule_provisioning(key.user)
