"""An admin does one thing to many jobs. Each is looked at before and after, as it would be alone."""

import time
from collections import defaultdict
from collections.abc import Collection

from django.core.exceptions import PermissionDenied
from django.urls import reverse
from django.utils.text import capfirst
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from accounts import people
from accounts.models import User
from accounts.notices import notify
from clusters.models import QueueEntry
from clusters.site import Cluster
from core.outcomes import Outcome
from monitor import admin_actions
from monitor.queue import Row
from schedulers.errors import SchedulerError, Unavailable
from schedulers.types import Action, State

TIME_LIMIT_SECONDS = 45  # No job is begun after this, so that the report comes before a proxy gives up on the page.


def apply(
    by: User, cluster: Cluster, record_ids: Collection[int], action: Action, reason: str, minutes: int = 0
) -> tuple[list[Outcome], list[int]]:
    """Return what became of each job, and the ids of those that were not tried."""
    if not by.is_admin:
        raise PermissionDenied
    viewer, deadline = people.as_viewer(by, cluster), time.monotonic() + TIME_LIMIT_SECONDS
    entries = QueueEntry.objects.filter(cluster=cluster.name, record_id__in=record_ids)
    rows = [Row(viewer, entry) for entry in entries]
    gone = set(record_ids) - {row.record.record_id for row in rows}
    outcomes = [Outcome(str(key), "unchanged", _("It had left the queue.")) for key in sorted(gone)]
    untried, obstacle, news = [], "", defaultdict(list)
    for row in _in_order(rows):
        job, number = row.status, admin_actions.job_number(row.status)
        subject = f"{number} · {job.user} · {job.name[:80]}"
        if obstacle:
            outcomes.append(Outcome(subject, "untried", obstacle))
            untried.append(row.record.record_id)
            continue
        try:
            seen = admin_actions.carry_out(by, cluster, job, action, reason, minutes, tell_owner=False)
        except SchedulerError as error:
            outcomes.append(Outcome(subject, "unchanged", str(error)))
            if isinstance(error, Unavailable):
                untried.append(row.record.record_id)
                obstacle = _("The cluster had stopped answering.")
        else:
            is_confirmed = seen != admin_actions.unconfirmed_words(action)
            outcomes.append(Outcome(subject, "done" if is_confirmed else "unconfirmed", f"{capfirst(seen)}."))
            if not row.is_own:
                news[job.user].append(f"{number} ({job.name[:80]}): {seen}")
        if not obstacle and time.monotonic() > deadline:
            obstacle = _("The others took all of the time that one request has.")
    for login, lines in news.items():
        _tell_owner(login, cluster, lines, reason)
    return outcomes, untried


def _in_order(rows: list[Row]) -> list[Row]:
    """Return each array once, so that no task gets its extra time twice.

    Waiting jobs come first, or they would start in the place of each one that is cancelled.
    """
    arrays = {row.status.job_id: row for row in rows if row.is_several}
    single = [row for row in rows if row.status.job_id not in arrays]
    return sorted([*arrays.values(), *single], key=lambda row: row.status.state is not State.QUEUED)


def _tell_owner(login: str, cluster: Cluster, lines: list[str], reason: str) -> None:
    if owner := people.with_login(login):
        subject = ngettext("An admin has changed %d job of yours", "An admin has changed %d jobs of yours", len(lines))
        path = f"{reverse('monitor:queue')}?cluster={cluster.name}&show=mine"
        notify(owner, subject % len(lines), "\n".join([reason, "", *lines]), path=path)
