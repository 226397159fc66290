"""This module provisions the accounts that are due, notes each step's outcome, and retries later if one fails."""

import logging
from contextlib import ExitStack
from datetime import timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import F
from django.template.loader import render_to_string
from django.urls import reverse
from django.utils import timezone
from django.utils.translation import gettext as _

from accounts import audit, connecting, linking, people
from accounts.models import Account, Role, User, Withdrawal
from accounts.notices import notify, notify_role
from accounts.provisioning import MAX_AT_ONCE, steps, withdrawals
from accounts.provisioning.helper_client import NameTaken
from clusters.models import ClusterState
from clusters.site import Cluster
from core import leases, live
from core.live import topics
from schedulers.errors import SchedulerError

logger = logging.getLogger(__name__)

FIRST_RETRY, LAST_RETRY = timedelta(seconds=10), timedelta(hours=1)
LAST_RETRY_OF_WITHDRAWAL = timedelta(minutes=1)
FAILURES_BEFORE_ALERT = 3
Outcomes = dict[str, str | None]


def run_due() -> None:
    """Take one of the few slots, and work through what is due. The last slot takes no retries, which may hang again."""
    for slot in range(MAX_AT_ONCE):
        with leases.hold(f"provision-slot:{slot}") as is_held:
            if is_held:
                while _run_next(takes_retries=slot < MAX_AT_ONCE - 1):
                    pass
                return


def _run_next(*, takes_retries: bool) -> bool:
    """Provision one account, and return whether there was one. A person, or a cluster that is down, gets one slot."""
    due = Account.objects.due() if takes_retries else Account.objects.due().filter(failed_at=None)
    down = set(ClusterState.objects.exclude(error="").values_list("name", flat=True))
    busy = leases.held("provision-")
    free = due.exclude(cluster__in=[name for name in down if f"provision-cluster:{name}" in busy])
    first_in_line = free.order_by("failures", "due_at")[:50]
    for account_id, user_id, cluster_name in first_in_line.values_list("pk", "user", "cluster"):
        names = [f"provision-person:{user_id}", *[f"provision-cluster:{cluster_name}"] * (cluster_name in down)]
        with ExitStack() as stack:
            if busy.isdisjoint(names) and all(stack.enter_context(leases.hold(name)) for name in names):
                # These are read first, so that the steps start from a state that includes each of them.
                pending = list(Withdrawal.objects.filter(account=account_id).values_list("pk", flat=True))
                if account := due.select_related("user").filter(pk=account_id).first():
                    _provision(account, pending)
                    return True
    return False


def _provision(account: Account, withdrawal_ids: list[int]) -> None:
    row, cluster = Account.objects.filter(pk=account.pk), settings.SITE.cluster(account.cluster)
    if cluster is None or not cluster.takes_requests:
        row.update(due_at=None)
        account.withdrawals.all().delete()
        linking.finish_unlinking(account.user)
        live.announce(topics.person(account.user_id), topics.ACCOUNTS, topics.DESK)
        return
    outcomes = _run_steps(account, cluster)
    faults = [error for error in outcomes.values() if error]
    unfinished = {step for step in steps.of(account.user, cluster) if outcomes.get(step) != ""}
    with transaction.atomic():
        user = people.locked(account.user)
        live.announce(topics.person(user.pk), topics.ACCOUNTS, *[topics.DESK] * bool(faults or account.failures))
        row.update(failures=F("failures") + 1 if faults else 0)
        is_reported = withdrawals.settle(account, withdrawal_ids, unfinished, "\n".join(faults))
        if faults:
            longest = LAST_RETRY_OF_WITHDRAWAL if account.withdrawals.exists() else LAST_RETRY
            now, pause = timezone.now(), min(FIRST_RETRY * 2 ** min(account.failures, 12), longest)
            row.filter(changes=account.changes).update(due_at=now + pause, failed_at=now)
        else:
            row.filter(changes=account.changes).update(due_at=None, failed_at=None)
            account.drifts.filter(mended_at=None).update(mended_at=timezone.now())
        can_work = unfinished <= {"keys"} and user.cluster_username == account.user.cluster_username
        if user.is_being_unlinked:
            linking.finish_unlinking(user)
        elif can_work and row.filter(is_ready=False).update(is_ready=True):
            _welcome(user, cluster, keys_fault=outcomes.get("keys") or "")
        if faults and account.failures + 1 == FAILURES_BEFORE_ALERT and not is_reported:
            subject = _("The account of %(name)s on %(cluster)s needs help") % {"name": user, "cluster": cluster.label}
            notify_role([Role.ADMIN], subject, "\n".join(faults), path=reverse("accounts:person", args=[user.pk]))


def _run_steps(account: Account, cluster: Cluster) -> Outcomes:
    row, user = Account.objects.filter(pk=account.pk), account.user
    outcomes: Outcomes = {}
    while todo := [(name, step) for name, step in steps.of(user, cluster).items() if name not in outcomes]:
        name, step = todo[0]
        try:
            if account.is_made or not steps.is_as_made(name, user, cluster):
                step(user, cluster)
            outcomes[name] = ""
        except SchedulerError as error:
            outcomes[name] = str(error)[:1000]
            if isinstance(error, NameTaken):
                _give_up_name(account)
        except Exception:  # If it escaped, this account would stay first in line for good.
            logger.exception("Step %s of account %s failed", name, account.pk)
            outcomes[name] = _("The portal itself failed. Its log says why.")
        is_made = (name, outcomes[name]) == ("account" if cluster.supports.login_node else "name", "")
        if is_made and row.filter(is_made=False, user__cluster_username=user.cluster_username).update(is_made=True):
            audit.record("account.set_up", None, user, f"{user.cluster_username} on {cluster.name}")
        shown = {key: outcomes.get(key, account.steps.get(key)) for key in steps.of(user, cluster)}
        row.update(steps=shown)
        live.announce(topics.person(account.user_id), topics.ACCOUNTS)
        if outcomes[name] and name in steps.FIRST:
            break
    return outcomes


def _give_up_name(account: Account) -> None:
    """Stop acting under the name. A name that the portal chose and has yet to use is chosen again."""
    Account.objects.filter(pk=account.pk).update(is_ready=False)
    User.objects.filter(pk=account.user_id, account_existed=False).exclude(accounts__is_made=True).update(
        cluster_username=""
    )


def _welcome(user: User, cluster: Cluster, *, keys_fault: str) -> None:
    if not user.standing_access and people.cluster_for(user, cluster.name):
        context = {"to": connecting.directions(user, cluster), "keys_fault": keys_fault}
        body = render_to_string("accounts/welcome.txt", context).strip()
        new_job = reverse("jobs:new", query={"cluster": cluster.name})
        path = reverse("accounts:connect") if cluster.supports.login_node else new_job
        notify(user, _("Your account on %s is ready") % cluster.label, body, path=path)
