"""Holds jobs in the portal until there is room for them, and lets them go in the order in which they came.

Neither cluster does this well. Ray fails a job that has waited 15 minutes, and Kubernetes tries the jobs that a quota
keeps back in no order and ever more seldom.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from functools import cache, partial

from django.conf import settings
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from accounts import limits
from accounts.models import User
from clusters import snapshots
from clusters.site import Cluster
from core import live
from core.live import topics
from jobs.models import Job
from jobs.workloads import quotas
from schedulers.errors import Unavailable
from schedulers.types import State

# A held job is not tried again for this long, unless `release` sees that its turn has come.
RECHECK_AFTER = timedelta(seconds=10)
_NOTES = {
    "own": _("It waits until its owner's earlier jobs leave room in the GPUs that they may use at once."),
    "course": _("It waits until the course's earlier jobs leave room in the GPUs that it may use at once."),
    "quota": _("It waits until earlier jobs leave room in the quota of cores and memory."),
    "cluster": _("It waits until earlier jobs leave room on the cluster."),
}


@dataclass(frozen=True)
class Pool:
    """Something that jobs draw on together, such as one person's GPUs or a cluster's cores."""

    scope: str  # It is a key of _NOTES.
    resource: str  # It is gpus, cpus or memory_mib.
    owner: User | None = None
    account: str = ""
    gpu_type: str = ""


def require_turn(job: Job, cluster: Cluster) -> None:
    """Raise Unavailable while the job, which a worker has claimed, has to wait."""
    if note := next((note for waiting, note in _unsent_jobs(cluster, claimed=job) if waiting == job), ""):
        raise Unavailable(note)


def release() -> None:
    """Make the held jobs whose turn has come due at once, and postpone the others."""
    notes = [str(note) for note in _NOTES.values()]
    for cluster in (cluster for cluster in settings.SITE.clusters if not cluster.supports.keeps_order):
        held = Job.objects.filter(cluster=cluster.name, state=State.NEW, note__in=notes)
        if not held.exists():
            continue
        by_note, changed = defaultdict(list), set()
        for job, note in _unsent_jobs(cluster):
            by_note[note].append(job.pk)
            if job.note in notes and job.note != note:
                changed.add(topics.jobs(job.owner_id))
        for note, keys in by_note.items():
            delay = RECHECK_AFTER if note else timedelta()
            held.filter(pk__in=keys).update(note=note, retry_at=timezone.now() + delay)
        if changed:
            live.announce(*changed, topics.queue(cluster.name))


def _unsent_jobs(cluster: Cluster, claimed: Job | None = None) -> Iterator[tuple[Job, str]]:
    """Yield each unsent job, oldest first, with why it must wait, or with "" if it may go."""
    jobs = Job.objects.live().filter(cluster=cluster.name).for_lists().select_related("owner")

    def is_unsent(job: Job) -> bool:
        """Return whether the job counts as unsent. Of two claimed at once, the later one allows for the other."""
        if job.state == State.SUBMITTING and job.claimed_at and claimed and claimed.claimed_at:
            return job.pk == claimed.pk or job.claimed_at > claimed.claimed_at
        return job.state == State.NEW

    size_of, closed, used = cache(partial(_size_of, cluster)), set[Pool](), defaultdict[Pool, float](float)
    for job in sorted(jobs.order_by("created_at"), key=is_unsent):
        needs = _needs(job, cluster)
        if is_unsent(job):
            # A job that is larger than a whole pool goes when that is empty, and is then refused with the reason.
            full = (pool for pool in needs if used[pool] and round(used[pool] + needs[pool], 4) > size_of(pool))
            if pool := next((pool for pool in needs if pool in closed), None) or next(full, None):
                closed.add(pool)  # No later job overtakes it there.
                yield job, str(_NOTES[pool.scope])
                continue
            yield job, ""
        for pool, amount in needs.items():
            used[pool] += amount


def _needs(job: Job, cluster: Cluster) -> dict[Pool, float]:
    """Return the job's needs, narrowest pool first, so that one that waits for its owner's limit holds up nobody."""
    gpus = sum(job.gpus.values()) * job.gpu_fraction
    others = {"cpus": job.cpus or 0, "memory_mib": job.memory_mib or 0}
    needs: dict[Pool, float] = {Pool("own", "gpus", job.owner, job.account): gpus}
    if job.account:
        needs[Pool("course", "gpus", account=job.account)] = gpus
    if cluster.supports.pods:
        owner = None if job.account else job.owner
        needs |= {Pool("quota", name, owner, job.account): amount for name, amount in others.items()}
    elif cluster.ray and not cluster.ray.autoscaling:  # One that can grow must see the job to do so.
        needs |= {Pool("cluster", "gpus", gpu_type=kind): gpus for kind in [*job.gpus, ""]}
        needs |= {Pool("cluster", name): amount for name, amount in others.items()}
    return {pool: amount for pool, amount in needs.items() if amount}


def _size_of(cluster: Cluster, pool: Pool) -> float:
    """Return how large a pool is. One with no known limit is endless."""
    size: float | None = None
    if pool.scope == "own" and pool.owner:
        allowance = limits.of(pool.owner, cluster).allowances.get(pool.account)
        size = allowance.gpus if allowance else None
    elif pool.scope == "course":
        size = quotas.gpus_of_course(cluster, pool.account)
    elif pool.scope == "quota":
        size = getattr(quotas.room_in_namespace(cluster, pool.account), pool.resource)
    elif nodes := snapshots.inventory(cluster).nodes:
        usable = [node for node in nodes if node.usable]
        gpus = (count for node in usable for kind, count in node.gpus.items() if pool.gpu_type in ("", kind))
        size = sum(gpus if pool.resource == "gpus" else (getattr(node, pool.resource) for node in usable))
    return float("inf") if size is None else size
