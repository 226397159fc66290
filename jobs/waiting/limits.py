"""Works out whose limit keeps a job waiting, and which of its owner's jobs count against it.

Slurm gives the same reason, such as AssocGrpGRES, for a person's own limit, for their group's, and for a job that is
over either by itself. So the limits and the queue are compared here. Other people's jobs are never named or counted.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from django.db.models import Sum
from django.utils.text import capfirst
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from accounts import limits
from clusters import gpus
from clusters.models import QueueEntry
from clusters.site import Cluster
from clusters.snapshots import STATUS
from jobs import amounts, reasons, wording
from jobs.models import Job
from jobs.shell import options
from jobs.waiting.others import MOST_LISTED, Other, Wait, find, listed, of_own
from schedulers.types import Association, JobStatus, State

GPUS, JOBS = "gres/gpu", "jobs"
_TRES = {"GRES": GPUS, "Cpu": "cpu", "Mem": "mem", "Memory": "mem", "Jobs": JOBS}
# These are Slurm's limits on what runs at once. Those on one job, and budgets, depend on no other job.
_AT_ONCE = re.compile(rf"(Assoc|QOS|)(Grp|Max)({'|'.join(_TRES)})(PerUser|PerAccount|)(?:Limit)?")
_MOST_READ = 500


def held_in_the_portal(job: Job) -> Wait | None:
    """Add the job that `concurrent_gpus.require_room` named when it kept this one back."""
    numbers = re.findall(r"” \(#([0-9]+)\)", job.note)[-1:]
    mine = Job.objects.live().filter(owner=job.owner_id, cluster=job.cluster, remote_id__in=numbers)
    other = mine.for_lists().select_related("session").first()
    return Wait(wording.explanation(job), [of_own(other)], stopping_helps=True) if other else None


def explain(job: Job, cluster: Cluster) -> Wait | None:
    """Return None for a reason that is no such limit, and where nothing can be added to its general explanation."""
    if not (found := _AT_ONCE.fullmatch(job.reason)):
        return None
    owner, bound, resource, counted = found.groups()
    tres = _TRES[resource]
    waiting = next((record for record in job.statuses if record.state is State.QUEUED), None)
    if waiting is None or not _amount(waiting, tres):  # A GRES need not be a GPU.
        return None
    entries = QueueEntry.objects.filter(cluster=job.cluster, user=job.login, state=State.RUNNING)
    entries = entries if owner == "QOS" else entries.filter(account=job.account)
    running = [STATUS.validate_python(status) for status in entries.values_list("status", flat=True)[:_MOST_READ]]
    case = _Case(job, limits.of(job.owner, cluster), waiting, running)
    if owner == "QOS":
        return case.of_qos(tres, is_own=counted == "PerUser")
    if counted == "PerAccount":
        return case.of_group(tres)
    return case.of_own(tres, running) if bound == "Max" else case.of_association(tres)


@dataclass(frozen=True)
class _Case:
    job: Job
    rights: limits.Entitlement
    waiting: JobStatus
    running: list[JobStatus]  # These are the owner's own.

    def of_association(self, tres: str) -> Wait | None:
        for key, most in self._own_limits(tres).items():
            held, asked = sum(_amount(run, key) for run in self.running), _amount(self.waiting, key)
            if asked > most:
                text = _("It asks for %(asked)s, and you may use %(most)s at once. Cancel it and ask for less.")
                return Wait(text % {"asked": self._count(key, asked), "most": self._count(key, most)})
            if held + asked > most:
                return self.of_own(key, self.running, most)
        if self._is_group_full(tres):
            return self.of_group(tres)
        holders = self._holders(tres, self.running)
        return Wait(reasons.explain(self.job.reason), holders[:MOST_LISTED], stopping_helps=True) if holders else None

    def of_qos(self, tres: str, *, is_own: bool) -> Wait | None:
        sharing = self._in_same_qos(tres)
        if is_own:
            return self.of_own(tres, sharing)
        text = _("Jobs of this kind share one limit on %s, and this one does not fit in what is left of it.")
        return self._shared(text % _noun(tres), self._holders(tres, sharing))

    def of_own(self, key: str, running: list[JobStatus], most: int | None = None) -> Wait | None:
        if not (holders := self._holders(key, running)):
            return None
        held, count = sum(_amount(run, key) for run in running), len(holders)
        words = {"jobs": capfirst(listed(holders)), "held": self._count(key, held), "what": _noun(key)}
        words |= {"most": self._count(key, most or 0), "asked": self._count(key, _amount(self.waiting, key))}
        if key == JOBS:
            text = ngettext(
                "%(jobs)s is running, and you may run no more jobs at once.",
                "%(jobs)s are running, and you may run no more jobs at once.",
                count,
            )
        elif most is None:
            text = ngettext(
                "%(jobs)s holds %(held)s, and your limit on %(what)s leaves no room for %(asked)s more.",
                "%(jobs)s hold %(held)s, and your limit on %(what)s leaves no room for %(asked)s more.",
                count,
            )
        elif key == GPUS and most == held == 1:
            text = _("%(jobs)s holds your one GPU.")
        else:
            text = ngettext(
                "%(jobs)s holds %(held)s. You may use %(most)s at once, and this one needs %(asked)s.",
                "%(jobs)s hold %(held)s. You may use %(most)s at once, and this one needs %(asked)s.",
                count,
            )
        then = ngettext("This one can start when that ends.", "This one can start when enough of them end.", count)
        return Wait(f"{text % words} {then}", holders[:MOST_LISTED], stopping_helps=True)

    def of_group(self, tres: str) -> Wait:
        group = self.rights.course_title(self.job.account) or _("your group")
        text = _("Everyone in %(group)s shares one limit on %(what)s, and this job does not fit in what is left of it.")
        return self._shared(text % {"group": group, "what": _noun(tres)}, self._holders(tres, self.running))

    def _shared(self, text: str, holders: Sequence[Other]) -> Wait:
        sentences = [text, _("It can start when other jobs end, unless it is over that limit by itself.")]
        sentences += [_("That limit also counts %s.") % listed(holders)] if holders else []
        return Wait(" ".join(sentences), holders[:MOST_LISTED], stopping_helps=True)

    def _holders(self, key: str, running: list[JobStatus]) -> list[Other]:
        """Return the jobs that hold some of it. An array's own running tasks count, but are not offered to stop."""
        numbers = list(dict.fromkeys(run.job_id for run in running if _amount(run, key)))
        own_runs = Other(self.job.remote_id, _("the running part of this sweep"))
        found = find(self.job.owner, self.rights.cluster, numbers)
        return [own_runs if other.number == self.job.remote_id else other for other in found]

    def _association(self) -> Association | None:
        fitting = [r for r in self._rows if r.account == self.job.account and r.partition in ("", self.job.partition)]
        return max(fitting, key=lambda row: row.partition, default=None)

    def _own_limits(self, tres: str) -> dict[str, int]:
        """Return the person's own limits by TRES. The grant's stands in until Slurm's have been read."""
        if association := self._association():
            return {key: most for key, most in association.limits.group_tres.items() if _is_of(key, tres)}
        allowance = self.rights.allowances.get(self.job.account)
        return {GPUS: allowance.gpus} if tres == GPUS and allowance and allowance.gpus is not None else {}

    def _is_group_full(self, tres: str) -> bool:
        """Say whether the account, or one above it, has such a limit. Slurm's reason outlasts a job's end a little."""
        catalog = self.rights.inventory.catalog
        accounts = {row.account: row for row in catalog.by_user.get("", [])}
        own = accounts.pop(self.job.account, None)
        if own and tres == GPUS and "jobs" not in catalog.private and (most := own.limits.group_tres.get(GPUS)):
            entries = QueueEntry.objects.filter(cluster=self.job.cluster, account=own.account, state=State.RUNNING)
            if (entries.aggregate(held=Sum("gpu_count"))["held"] or 0) + _amount(self.waiting, GPUS) > most:
                return True
            own = accounts.pop(own.parent, None)
        while own:
            if any(_is_of(key, tres) for key in own.limits.group_tres):
                return True
            own = accounts.pop(own.parent, None)
        return False

    def _in_same_qos(self, tres: str) -> list[JobStatus]:
        """Return the owner's running jobs under the QoS that has the limit. The queue's records name no QoS."""
        catalog = self.rights.inventory.catalog
        of_partition = {partition.name: partition.qos for partition in catalog.partitions}
        defaults = {row.account: row.default_qos or (row.qos[0] if len(row.qos) == 1 else "") for row in self._rows}
        mine = Job.with_shell.live().filter(owner=self.job.owner_id, cluster=self.job.cluster)
        sent = mine.filter(remote_id__in={run.job_id for run in self.running})
        named = {other.remote_id: options.request_of(other).text("qos").lower() for other in [self.job, *sent]}

        def names(run: JobStatus) -> set[str]:
            own = named.get(run.job_id) or defaults.get(run.account) or "normal"
            return {own, of_partition.get(run.partition) or own}

        possible = names(self.waiting)
        limiting = {name for name, qos in catalog.qos.items() if any(_is_of(key, tres) for key in qos.tres)}
        return [run for run in self.running if names(run) & (possible & limiting or possible)]

    @property
    def _rows(self) -> list[Association]:
        return self.rights.inventory.catalog.by_user.get(self.job.login, [])

    def _count(self, key: str, amount: int) -> str:
        if kind := key.partition(":")[2]:
            known = next((name for name in self.waiting.gpus if name.lower() == kind), kind)
            return gpus.describe(self.rights.cluster, known).count_of(amount)
        if key == "mem":
            return _("%s of memory") % amounts.format_memory(amount)
        if key == "cpu":
            return ngettext("%d CPU core", "%d CPU cores", amount) % amount
        return ngettext("%d GPU", "%d GPUs", amount) % amount


def _is_of(key: str, tres: str) -> bool:
    return key.partition(":")[0] == tres


def _amount(record: JobStatus, key: str) -> int:
    """Return how much of a TRES a job holds or asks for. Slurm writes a GPU's type in lower case there."""
    tres, _colon, kind = key.partition(":")
    if tres == GPUS:
        return sum(count for name, count in record.gpus.items() if kind in ("", name.lower()))
    return {"cpu": record.cpus, "mem": record.memory_mib, JOBS: 1}[tres] or 0


def _noun(key: str) -> str:
    return {GPUS: _("GPUs"), "cpu": _("CPU cores"), "mem": _("memory"), JOBS: _("running jobs")}[key.partition(":")[0]]
