"""List the queue and its history, as one viewer may search and sort them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from django.core.paginator import Page, Paginator
from django.db.models import Q, QuerySet
from django.urls import reverse
from django.utils import timezone
from django.utils.functional import cached_property
from django.utils.translation import gettext_lazy as _

from accounts.limits import course_limits
from clusters import snapshots
from clusters.models import PastRun, QueueEntry, Record
from clusters.privacy import Viewer
from jobs import reasons, timing, wording
from jobs.models import MARKER_PREFIX, Job
from schedulers.types import JobStatus, State

PAGE_SIZE = 25
TABS = {"all": _("All"), "mine": _("Mine"), "running": _("Running"), "pending": _("Pending"), "history": _("History")}
_STATES = {"running": State.RUNNING, "pending": State.QUEUED}
_ENDINGS = {"WAS_REQUEUED": _("Requeued"), "WAS_RESIZED": _("Resized"), "PREEMPTED": _("Preempted")}
_SORTS = {"job": "job_id", "gpus": "gpu_count", "user": "user", "name": "name"}


@dataclass(frozen=True)
class Row:
    viewer: Viewer
    record: Record
    tasks: int = 1

    @cached_property
    def status(self) -> JobStatus:
        return snapshots.STATUS.validate_python(self.record.status)

    @property
    def is_named(self) -> bool:
        return self.viewer.knows(self.status.user)

    @property
    def is_own(self) -> bool:
        return self.record.user == self.viewer.login

    @cached_property
    def course(self) -> str:
        return course_limits.course_title(self.record.cluster, self.status.account)

    @property
    def is_several(self) -> bool:
        return bool(self.status.task) and not self.status.task.isdecimal()

    @property
    def key(self) -> str:
        """Return a key that is the same from one poll to the next, so that the page keeps the row's focus."""
        return self.record.key if isinstance(self.record, PastRun) else self.status.record_id

    @property
    def number(self) -> str:
        if self.tasks > 1:
            return self.status.job_id
        return f"{self.status.job_id}_{self.status.task[:30]}" if self.status.task else self.status.record_id

    @property
    def url(self) -> str:
        if self.tasks > 1:
            return f"?cluster={self.record.cluster}&job={self.record.job_id}"
        if isinstance(self.record, PastRun):
            return f"{reverse('monitor:past_run', args=[self.record.pk])}?cluster={self.record.cluster}"
        return f"{reverse('monitor:entry', args=[self.record.record_id])}?cluster={self.record.cluster}"

    @property
    def portal_url(self) -> str:
        if not self.is_own:
            return ""
        if found := re.search(rf"{MARKER_PREFIX}([0-9a-f]{{32}})", self.status.comment):
            return reverse("jobs:detail", args=[UUID(found[1])])
        same = {"cluster": self.record.cluster, "login": self.record.user, "remote_id": self.status.job_id}
        sent = Job.with_shell.filter(**same, created_at__lte=self.status.submitted_at or timezone.now())
        return job.get_absolute_url() if (job := sent.only("pk").first()) else ""

    @property
    def state_words(self) -> str:
        if self.status.is_suspended:
            return str(wording.SUSPENDED)
        return str(_ENDINGS.get(self.status.reason) or wording.STATES[self.status.state])

    @property
    def state_class(self) -> str:
        return "warning" if self.status.is_suspended else self.status.state

    @property
    def reason_words(self) -> str:
        if self.status.is_suspended:
            return str(wording.PAUSED)
        if not self.viewer.cluster.supports.reason_codes:
            return self.status.reason
        return reasons.explain(self.status.reason) if self.status.state is State.QUEUED else ""

    @property
    def gpu_words(self) -> str:
        status, cluster, counts = self.status, self.viewer.cluster, self.status.gpus
        if cluster.supports.batch_scripts and not status.state.is_final:
            counts = wording.with_sole_type(counts, status.partition, snapshots.inventory(cluster, self.viewer.state))
        return wording.gpu_words(cluster, counts, status.gpu_fraction, sum(status.shards.values()))

    @property
    def time_used(self) -> timedelta | None:
        # The pause of a suspended job is known only up to when the queue was read.
        read_at = self.viewer.state.queue_at if self.status.is_suspended else None
        return timing.run_time(self.status, read_at or timezone.now())

    @property
    def frees_at(self) -> datetime | None:
        status = self.status
        if status.state is not State.RUNNING or status.is_suspended:
            return None
        start, minutes = status.started_at, status.time_limit_minutes
        return start + timedelta(minutes=minutes, seconds=status.suspended_seconds) if start and minutes else None


def sorts(viewer: Viewer) -> list[str]:
    """Return the orders on offer. An order by name would give away the names that are not shown."""
    return [key for key in _SORTS if viewer.level != "anonymous" or key not in ("user", "name")]


def page(viewer: Viewer, asked: Mapping[str, str]) -> tuple["Page[Any]", list[Row]]:
    show, job = asked.get("show", "all"), _number(asked.get("job", ""))
    is_past = show == "history"
    records: QuerySet[Any] = PastRun.objects.all() if is_past else QueueEntry.objects.all()
    filters = _filters(viewer, asked) & (Q(job_id=job) if job else Q())
    folds = not (is_past or job or _is_a_task(viewer, asked.get("q", "")))
    records = viewer.visible(records).filter(
        filters, Q(folded__gt=0) if folds else Q(), Q(state=_STATES[show]) if show in _STATES else Q()
    )
    sort = asked.get("sort", "")
    if sort.lstrip("-") in sorts(viewer):
        sign = "-" * sort.startswith("-")
        records = records.order_by(sign + _SORTS[sort.lstrip("-")], f"{sign}record_id")
    else:
        records = records.order_by(*(["-ended_at", "-pk"] if is_past else ["-state", "-priority", "record_id"]))
    pages = Paginator(records, PAGE_SIZE)
    if folds and not filters and viewer.level != "hidden":  # The poller counts once for all viewers.
        counts = viewer.state.queue_counts
        pages.count = counts.get(_STATES[show], 0) if show in _STATES else sum(counts.values())
    found = pages.get_page(asked.get("page"))
    return found, [Row(viewer, record, record.folded if folds else 1) for record in found]


def unfolded(viewer: Viewer, asked: Mapping[str, str]) -> QuerySet[QueueEntry]:
    """Return every entry that fits the search, with each running task by itself. `user` is a whole username."""
    exact = {"user": asked.get("user"), "state": _STATES.get(asked.get("show", ""))}
    entries = viewer.visible(QueueEntry.objects.all()).filter(_filters(viewer, asked))
    return entries.filter(**{name: value for name, value in exact.items() if value})


def held_back(viewer: Viewer, asked: Mapping[str, str]) -> tuple[list[Job], int]:
    """Return the first of the jobs that the portal has yet to send, in their order, and how many there are."""
    if asked.get("show") in ("running", "history") or asked.get("job"):
        return [], 0
    jobs = Job.objects.unsent().filter(cluster=viewer.cluster.name)
    if viewer.level == "hidden" or asked.get("show") == "mine" or asked.get("own"):
        jobs = jobs.filter(login=viewer.login)
    if partition := asked.get("partition"):
        jobs = jobs.filter(partition=partition)
    for word in asked.get("q", "").split()[:5]:
        named = Q(name__icontains=word) | Q(login__icontains=word)
        jobs = jobs.filter(named if viewer.level == "named" else named & Q(login=viewer.login))
    first = list(jobs.for_lists().order_by("created_at")[:PAGE_SIZE])
    return first, len(first) if len(first) < PAGE_SIZE else jobs.count()


def _is_a_task(viewer: Viewer, search: str) -> bool:
    """Say whether a search names a task by its own id, which its array's row may stand for."""
    number = _number(search.strip().lstrip("#"))
    return bool(number) and viewer.visible(QueueEntry.objects.filter(record_id=number)).exclude(job_id=number).exists()


def _filters(viewer: Viewer, asked: Mapping[str, str]) -> Q:
    wanted = Q(user=viewer.login) if asked.get("show") == "mine" or asked.get("own") else Q()
    if partition := asked.get("partition"):
        wanted &= Q(partition=partition) | Q(
            partition__contains=",", partition__regex=rf"(^|,){re.escape(partition)}(,|$)"
        )
    for word in asked.get("q", "").split()[:5]:
        named = Q(name__icontains=word) | Q(user__icontains=word)
        number = _number(word.lstrip("#").partition("_")[0])
        wanted &= (
            (named if viewer.level == "named" else named & Q(user=viewer.login))
            | Q(job_id=number)
            | Q(record_id=number)
        )
    return wanted


def _number(text: str) -> int:
    return int(text) if re.fullmatch("[0-9]{1,12}", text) else 0
