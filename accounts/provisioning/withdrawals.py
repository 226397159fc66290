"""This module follows a removed key, an ended grant or a suspension until each cluster confirms it."""

from django.conf import settings
from django.db import transaction
from django.db.models import QuerySet
from django.urls import reverse
from django.utils.translation import gettext as _

from accounts.models import Account, Role, User, Withdrawal
from accounts.notices import notify, notify_role
from clusters.site import Cluster

Kind = Withdrawal.Kind


def start(user: User, kind: str, what: str = "", *, only_on: str = "") -> list[str]:
    """Record a withdrawal on each cluster where the helper has work to do for it, and return their labels."""
    labels = []
    for account in user.accounts.filter(is_made=True):
        cluster = settings.SITE.cluster(account.cluster)
        config = cluster.provisioning if cluster and only_on in ("", cluster.name) else None
        if config and config.helper and (kind != Kind.KEY or config.write_authorized_keys):
            account.withdrawals.get_or_create(kind=kind, what=what)
            labels.append(account.cluster_label)
    return labels


def cancel(user: User, kind: str, what: str = "") -> None:
    """Drop a pending withdrawal, because the person has been given the key or the access again."""
    pending(user).filter(kind=kind, what=what).delete()


def pending(user: User) -> QuerySet[Withdrawal]:
    return Withdrawal.objects.filter(account__user=user).select_related("account")


def settle(account: Account, withdrawal_ids: list[int], unfinished_steps: set[str], fault: str) -> bool:
    """Report each failure once, and then its end. Return whether the admins know that the account fails."""
    is_reported = False
    for withdrawal in account.withdrawals.filter(pk__in=withdrawal_ids):
        if withdrawal.steps.isdisjoint(unfinished_steps):
            if withdrawal.is_reported:
                _report(withdrawal, _("Now withdrawn on %s") % account.cluster_label, _completion_message(withdrawal))
            withdrawal.delete()
            continue
        if not withdrawal.is_reported:
            body = f"{withdrawal} {_('The portal keeps trying, and will tell you when it is done.')}\n\n{fault}"
            _report(withdrawal, _("Not yet withdrawn on %s") % account.cluster_label, body)
            account.withdrawals.filter(pk=withdrawal.pk).update(is_reported=True)
        is_reported = True
    return is_reported


@transaction.atomic
def report_own_copies(user: User, cluster: Cluster, fingerprints: list[str]) -> None:
    """Report removed keys that still work because they are also in the user's own lines, which the helper leaves."""
    for withdrawal in pending(user).filter(account__cluster=cluster.name, kind=Kind.KEY, what__in=set(fingerprints)):
        body = _(
            "The portal has taken out its own line for the key %s, but ~/.ssh/authorized_keys has another, which the "
            "portal did not write. Delete that line to stop the key."
        )
        _report(withdrawal, _("Still works on %s") % cluster.label, body % withdrawal.what)
        withdrawal.delete()


def _completion_message(withdrawal: Withdrawal) -> str:
    messages = {
        Kind.KEY: _("The SSH key %(what)s is now off %(cluster)s."),
        Kind.GRANT: _("The access for %(what)s is now closed on %(cluster)s."),
        Kind.SUSPENSION: _("The suspension is now in force on %(cluster)s."),
    }
    return messages[Kind(withdrawal.kind)] % {"what": withdrawal.what, "cluster": withdrawal.account.cluster_label}


def _report(withdrawal: Withdrawal, subject: str, body: str) -> None:
    """Notify the admins and a key's owner. Someone who has lost their access is not told that it still works."""
    user = withdrawal.account.user
    is_key = withdrawal.kind == Kind.KEY
    subject = f"{subject}: {_('an SSH key') if is_key else _('access')}"
    if is_key:
        notify(user, subject, body, path=reverse("accounts:keys"))
    path = reverse("accounts:person", args=[user.pk])
    notify_role(
        [Role.ADMIN],
        _("%(subject)s of %(name)s") % {"subject": subject, "name": user},
        body,
        path=path,
        but=user if is_key else None,
    )
