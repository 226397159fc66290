"""Keeps a Job for each job that someone sent from a shell, from the queue and the history that the poller has read.

It makes no call, and writes only for the jobs that have changed. Only the poller calls it, in its turn for the queue.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from datetime import timedelta

from clusters import snapshots
from clusters.models import PastRun
from clusters.site import Cluster
from jobs.models import MARKER_PREFIX, Job
from jobs.shell import cursors, rows
from schedulers.slurm.records import CLOCK_SKEW
from schedulers.types import JobStatus, State

BATCH = 500  # A poll takes on so many changed jobs, and so many past runs. The rest are left for the next.

Key = tuple[str, str]  # A login and a job's id.


@dataclass
class _Holder:
    """One of the jobs that have had an id, with its records."""

    job: Job | None = None
    known: list[JobStatus] = field(default_factory=list)
    past: list[JobStatus] = field(default_factory=list)
    listed: list[JobStatus] = field(default_factory=list)

    def owns(self, record: JobStatus) -> bool:
        return any(_is_same_job(own, record) for part in (self.known, self.past, self.listed) for own in part)


def update(cluster: Cluster, queue: list[JobStatus], places: Mapping[str, int]) -> None:
    if cluster.supports.direct_use and (owners := cursors.owners(cluster)):
        listing = _Listing(cluster, owners, queue, places)
        listing.store(listing.changed_in_queue())
        for keys in cursors.advance(cluster, BATCH):
            listing.store(keys)


class _Listing:
    def __init__(
        self, cluster: Cluster, owners: dict[str, int], queue: list[JobStatus], places: Mapping[str, int]
    ) -> None:
        self._cluster, self._owners, self._places = cluster, owners, places
        self._listed: dict[Key, list[JobStatus]] = {}
        for record in queue:
            if record.user in owners and _may_be_from_a_shell(record):
                self._listed.setdefault((record.user, record.job_id), []).append(record)

    def changed_in_queue(self) -> list[Key]:
        """Return the jobs that have come, changed or gone. Whoever has many of those waits for those who have few."""
        watched = Job.with_shell.filter(cluster=self._cluster.name).exclude(queue_digest="").order_by()
        changed, stored = set(), set()
        for login, job_id, digest, origin in watched.values_list("login", "remote_id", "queue_digest", "origin"):
            stored.add(key := (login, job_id))
            if digest != self._digest(self._listed.get(key, []), is_open=bool(origin)):
                changed.add(key)
        changed |= self._listed.keys() - stored
        counts = Counter(login for login, _job_id in changed)
        return sorted(changed, key=lambda key: (counts[key[0]], -int(key[1])))[:BATCH]

    def store(self, keys: Collection[Key]) -> None:
        new = []
        for (login, job_id), holders in self._holders(keys).items():
            for holder in holders:
                job = holder.job
                if job is None:
                    job = rows.new(self._cluster, self._owners[login], holder.past, holder.listed)
                    job.queue_digest = self._digest(holder.listed, is_open=False)
                    new.append(job)
                elif job.from_shell:
                    digest = self._digest(holder.listed, is_open=bool(job.origin))
                    rows.update(job, holder.past, holder.listed, digest, self._places.get(job_id))
        rows.add(new)

    def _holders(self, keys: Collection[Key]) -> dict[Key, list[_Holder]]:
        """Share all the records under these ids out among the jobs that have had them, the portal's own included."""
        found: dict[Key, list[_Holder]] = {key: [] for key in keys}
        name, ids = self._cluster.name, {job_id for _login, job_id in keys}
        for job in Job.with_shell.filter(cluster=name, remote_id__in=ids).defer("script", "typed"):
            if (key := (job.login, job.remote_id)) in found:
                found[key].append(_Holder(job, rows.known_records(job)))
        past = defaultdict(list)
        for run in self._past_runs(ids, [holder.job for holders in found.values() for holder in holders if holder.job]):
            past[run.user, run.job_id].append(run)
        for key, holders in found.items():
            for record in self._listed.get(key, []):
                _holder_of(record, holders).listed.append(record)
            # Backwards in time, so that each run of a requeued job joins the one after it.
            for run in sorted(past[key], key=lambda run: run.submitted_at or 0, reverse=True):
                _holder_of(run, holders).past.insert(0, run)
        return found

    def _past_runs(self, ids: set[str], jobs: list[Job]) -> list[JobStatus]:
        """Return the past runs under these ids, and those of these jobs' components.

        Accounting has each component of a heterogeneous job that never started as a job of its own, so the
        queue's records say whose it is.
        """
        name = self._cluster.name
        rows = PastRun.objects.filter(cluster=name, job_id__in=ids | {part.record_id for part in _components(jobs)})
        runs = [snapshots.STATUS.validate_python(status) for status in rows.values_list("status", flat=True)]
        runs = list(filter(_may_be_from_a_shell, runs))
        sent = {run.submitted_at for run in runs if run.submitted_at and not run.started_at}
        moments = sent | {moment - timedelta(seconds=1) for moment in sent}
        owners = {self._owners.get(run.user) for run in runs}
        beside = Job.with_shell.filter(cluster=name, owner__in=owners, created_at__in=moments).only("records")
        leads = {(part.user, part.record_id, part.submitted_at): part.job_id for part in _components([*jobs, *beside])}
        return [replace(run, job_id=leads.get((run.user, run.record_id, run.submitted_at), run.job_id)) for run in runs]

    def _digest(self, records: list[JobStatus], *, is_open: bool) -> str:
        """Sum up what pages show. Only an open job has its place and expected start, which keep changing."""
        if not records:
            return ""
        shown: list[object] = [is_open and self._places.get(records[0].job_id)]
        for job in records:
            started_at = job.started_at if is_open or job.state is not State.QUEUED else None
            shown += [moment and moment.timestamp() for moment in (job.submitted_at, started_at, job.ended_at)]
            shown += [job.record_id, job.task, job.state.value, job.reason, job.name, job.account, job.partition]
            shown += [job.nodes, job.gpus, job.cpus, job.memory_mib, job.time_limit_minutes, job.suspended_seconds]
        return hashlib.blake2b(ascii(shown).encode(), digest_size=16).hexdigest()


def _components(jobs: list[Job]) -> list[JobStatus]:
    """Return the records of heterogeneous jobs, but for the first of each."""
    return [record for job in jobs for record in job.statuses if record.record_id != record.job_id and not record.task]


def _may_be_from_a_shell(record: JobStatus) -> bool:
    """The portal's own can lack the marker too, where accounting keeps no comments or a plugin replaces them."""
    return MARKER_PREFIX not in record.comment and record.submitted_at is not None


def _holder_of(record: JobStatus, holders: list[_Holder]) -> _Holder:
    if (holder := next((holder for holder in holders if holder.owns(record)), None)) is None:
        holders.append(holder := _Holder())
    return holder


def _is_same_job(one: JobStatus, other: JobStatus) -> bool:
    """Tell a job from an earlier one with its id. A requeue gives a new submit time too, but leaves no gap."""

    def begins_before_end(first: JobStatus, second: JobStatus) -> bool:
        return not (first.submitted_at and second.ended_at) or first.submitted_at <= second.ended_at + CLOCK_SKEW

    is_unbroken = begins_before_end(one, other) and begins_before_end(other, one)
    return one.submitted_at == other.submitted_at or (one.name[:200] == other.name[:200] and is_unbroken)
