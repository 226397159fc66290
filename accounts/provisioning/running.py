"""Works through the accounts that are due, notes each step's outcome, and tries again later if one fails."""

from datetime import timedelta

from django.conf import settings
from django.db import transaction
from django.template.loader import render_to_string
from django.urls import reverse
from django.utils import timezone
from django.utils.translation import gettext as _

from accounts import audit, connecting, people
from accounts.models import Account, Role, User
from accounts.notices import notify, notify_role
from accounts.provisioning import MAX_AT_ONCE, steps
from accounts.provisioning.helper_client import NameTaken
from clusters.models import ClusterState
from clusters.site import Cluster
from schedulers.errors import SchedulerError

LEASE = timedelta(minutes=5)  # Longer than any one step. It is taken anew after each.
FIRST_RETRY, LAST_RETRY = timedelta(seconds=10), timedelta(hours=1)
TELL_ADMINS_AFTER = 3


def run_due() -> None:
    while Account.objects.filter(leased_until__gt=timezone.now()).count() < MAX_AT_ONCE:
        due = Account.objects.filter(due_at__lte=timezone.now(), leased_until__lte=timezone.now())
        # A cluster that is down gets one thread, and the others the rest.
        down = ClusterState.objects.exclude(error="").values("name")
        tried = Account.objects.filter(cluster__in=down, leased_until__gt=timezone.now()).values("cluster")
        account = due.exclude(cluster__in=tried).order_by("due_at").first()
        if account is None:
            return
        if due.filter(pk=account.pk).update(leased_until=timezone.now() + LEASE):
            _run(Account.objects.select_related("user").get(pk=account.pk))


def _run(account: Account) -> None:
    row, cluster = Account.objects.filter(pk=account.pk), settings.SITE.cluster(account.cluster)
    if cluster is None or not cluster.takes_requests:
        row.update(due_at=None, leased_until=timezone.now())
        return
    outcomes = _take_steps(account, cluster)
    faults = [error for error in outcomes.values() if error]
    failures = account.failures + 1 if faults else 0
    pause = min(FIRST_RETRY * 2 ** min(account.failures, 12), LAST_RETRY)
    with transaction.atomic():
        row.update(failures=failures, leased_until=timezone.now())
        row.filter(changes=account.changes).update(due_at=timezone.now() + pause if faults else None)
        if not faults:
            account.drifts.filter(mended_at=None).update(mended_at=timezone.now())
        can_work = all(error == "" for step, error in outcomes.items() if step != "keys")
        if can_work and row.filter(is_ready=False).update(is_ready=True):
            _welcome(account.user, cluster)
        if failures == TELL_ADMINS_AFTER:
            subject = _("The account of %(name)s on %(cluster)s needs help")
            subject %= {"name": account.user, "cluster": cluster.label}
            notify_role(
                [Role.ADMIN], subject, "\n".join(faults), path=reverse("accounts:person", args=[account.user_id])
            )


def _take_steps(account: Account, cluster: Cluster) -> dict[str, str | None]:
    row, user = Account.objects.filter(pk=account.pk), account.user
    outcomes: dict[str, str | None] = {}
    while todo := [each for each in steps.of(user, cluster).items() if each[0] not in outcomes]:
        name, step = todo[0]
        try:
            if account.is_made or not steps.is_as_made(name, user, cluster):
                step(user, cluster)
            outcomes[name] = ""
        except SchedulerError as error:
            outcomes[name] = str(error)[:1000]
            if isinstance(error, NameTaken):
                _give_up_name(account)
        is_made = (name, outcomes[name]) == ("account" if cluster.has_shell else "name", "")
        if is_made and row.filter(is_made=False).update(is_made=True):
            audit.record("account.set_up", None, user, f"{user.cluster_username} on {cluster.name}")
        shown = {each: outcomes.get(each, account.steps.get(each)) for each in steps.of(user, cluster)}
        row.update(steps=shown, leased_until=timezone.now() + LEASE)
        if outcomes[name] and name in steps.FIRST:
            break
    return outcomes


def _give_up_name(account: Account) -> None:
    """The portal stops acting under it. A name that it chose and has yet to use is chosen again."""
    Account.objects.filter(pk=account.pk).update(is_ready=False)
    User.objects.filter(pk=account.user_id, account_existed=False).exclude(accounts__is_made=True).update(
        cluster_username=""
    )


def _welcome(user: User, cluster: Cluster) -> None:
    if not user.standing_access and people.cluster_for(user, cluster.name):
        body = render_to_string("accounts/welcome.txt", {"to": connecting.directions(user, cluster)}).strip()
        path = reverse("accounts:connect") if cluster.has_shell else f"{reverse('jobs:new')}?cluster={cluster.name}"
        notify(user, _("Your account on %s is ready") % cluster.label, body, path=path)
