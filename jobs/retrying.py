"""Runs an ended job again, as it was or corrected so that it may do better."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from django.utils.translation import gettext as _

from clusters.models import QueueEntry
from jobs import amounts, logs, presets, submission, summary, wording
from jobs.checks import body
from jobs.checks.problem import Draft
from jobs.checks.review import Proposal
from jobs.fitting import Fit
from jobs.legs import planning
from jobs.models import Job
from jobs.shell import options
from jobs.sizing import headroom
from schedulers.errors import Refused
from schedulers.slurm import editing, values
from schedulers.slurm.render import grid_point
from schedulers.slurm.unrender import read_grid
from schedulers.types import State

_LOCK_OF = {"time": "time", "mem": "size", "cpus-per-task": "size", "partition": "place", "nodelist": "place"}


@dataclass(frozen=True)
class Retry:
    label: str
    script: str
    changes: frozenset[str] = frozenset()  # These are keys of `presets.LOCKS`.


@dataclass(frozen=True)
class Task:
    index: int
    state: State
    values: list[tuple[str, str]]  # It pairs each parameter of the sweep with its value in this run.
    has_log: bool
    is_suspended: bool
    diagnosis: dict[str, Any] | None

    @property
    def state_label(self) -> str:
        return str(wording.STATES[self.state])


def unchanged(job: Job) -> str:
    """Return the script without its dependencies on jobs that have ended.

    Slurm soon forgets a job that has ended, and a condition that such a job did not meet can never be met.
    """
    script = options.script_to_copy(job)
    if not (asked := _dependency(job)):
        return script
    ended, kept = ended_dependencies(job), []
    for condition in re.split("[,?]", asked):
        kind, *jobs = condition.split(":")
        live = [job_id for job_id in jobs if re.split("[_+]", job_id)[0] not in ended]
        if live or not jobs:  # "singleton" names no job.
            kept.append(":".join([kind, *live]))
    left = ("?" if "?" in asked else ",").join(kept)
    return editing.set_options(script, {"dependency": left or None}) if ended else script


def _dependency(job: Job) -> str:
    return options.request_of(job).text("dependency") if job.supports.batch_scripts else ""


def ended_dependencies(job: Job) -> list[str]:
    """Return the ids of the jobs that it waited for, and that another run of it will not wait for."""
    named = list(dict.fromkeys(re.findall(r":([0-9]{1,12})", _dependency(job))))
    if job.started_at or not named:
        return named
    queued = QueueEntry.objects.filter(cluster=job.cluster, job_id__in=named[:500]).values_list("job_id", flat=True)
    sent = Job.objects.live().filter(cluster=job.cluster, remote_id__in=named[:500]).values_list("remote_id", flat=True)
    live = {*map(str, queued), *sent}
    return [job_id for job_id in named if job_id not in live]


def typed_again(job: Job) -> dict[str, Any]:
    """Return the job's form as it was filled in, without a wait for a job that has ended."""
    return (job.typed or {}) | ({"after": [""]} if ended_dependencies(job) else {})


def template_of(job: Job) -> str:
    return str(next(iter((job.typed or {}).get("template", [])), "")) or job.template


def locks(job: Job) -> tuple[str, ...]:
    """Return what the template or assignment that the job came from does not let its owner change."""
    preset = presets.find(job.owner, key) if (key := template_of(job)) else None
    return preset.locks if preset else ()


def run_again(job: Job, how: str, key: str) -> Job:
    """Send the job once more: `corrected`, in `legs`, with only its `failed` tasks, or as it was. Raises Refused."""
    if not options.can_run_again(job):
        raise Refused(
            _("It was sent from a shell, with arguments or options that the portal cannot repeat. Edit a copy.")
        )
    script, typed = unchanged(job), typed_again(job) or None
    if make_retry := {"corrected": corrected, "legs": in_legs, "failed": failed_tasks}.get(how):
        if (retry := make_retry(job)) is None:
            raise Refused(_("That change is no longer possible. Edit a copy instead."))
        script, typed = retry.script, None
    return submission.request_job(
        user=job.owner,
        cluster_name=job.cluster,
        script=script,
        key=f"{job.pk}:{how}:{key}",
        folder=job.folder,
        typed=typed,
        account=job.account,
        allow_unmovable=True,  # Whatever the script holds is stored already.
        template=template_of(job),
    )


def tasks(job: Job) -> list[Task]:
    grid = read_grid(job.script) if job.is_array else ()
    with_output = {run.task for run in logs.tasks_with_output(job)}
    return [
        Task(
            index,
            record.state,
            grid_point(grid, index),
            has_log=record.task in with_output,
            is_suspended=record.is_suspended,
            diagnosis=job.task_diagnoses.get(str(index)),
        )
        for index, record in summary.by_task(job.statuses).items()
    ]


def failed_tasks(job: Job) -> Retry | None:
    """Return a retry of an array's tasks that failed or were cancelled, but for those that were stopped one by one.

    One whose output shows an error failed, whatever its exit code.
    """
    if job.from_shell or not (job.is_final and job.is_array):
        return None
    stopped = set(job.events.filter(kind="run_stopped").values_list("reason", flat=True))
    failed, cancelled = [], []
    for task in tasks(job):
        if task.diagnosis or task.state not in (State.COMPLETED, State.CANCELLED):
            failed.append(task.index)
        elif task.state is State.CANCELLED and str(task.index) not in stopped:
            cancelled.append(task.index)
    if not (again := sorted(failed + cancelled)):
        return None
    _indices, percent, at_once = Draft(job.script).request.text("array").partition("%")
    script = editing.set_options(unchanged(job), {"array": ",".join(map(str, again)) + percent + at_once})
    label = _("Run the unfinished ones again (%d)") if cancelled else _("Run the failed ones again (%d)")
    return Retry(label % len(again), script)


def corrected(job: Job) -> Retry | None:
    """Return the best retry, or None if the remedy is in the user's code, is locked or is beyond their limits."""
    remedies = _remedies(job)
    locked = set(locks(job)) if remedies else set()
    return next((remedy for remedy in remedies if locked.isdisjoint(remedy.changes)), None)


def in_legs(job: Job) -> Retry | None:
    """Return a retry that keeps going, for a job that ran out of a time that is not locked."""
    has_run_out = (job.diagnosis or {}).get("cause") == "time-limit" and not job.was_cut_short
    if job.from_shell or not (has_run_out and job.config and job.supports.batch_scripts) or "time" in locks(job):
        return None
    only_failed = failed_tasks(job)
    draft = Draft(only_failed.script if only_failed else unchanged(job))
    fit = Proposal(job.owner, job.config, draft.text).fit(draft.request)
    offer = planning.offer(draft.text, fit, draft.request.minutes or job.time_limit_minutes)
    return Retry(*offer, frozenset({"time"})) if offer else None


def barring_locks(job: Job) -> list[str]:
    """Return the titles of the locks that the best remedy would break."""
    if not (job.diagnosis and (locked := locks(job))):
        return []
    return [str(presets.LOCKS[lock][0]) for remedy in _remedies(job)[:1] for lock in locked if lock in remedy.changes]


def locks_on(names: Iterable[str]) -> frozenset[str]:
    """Return the locks that cover these sbatch options. Those that the table does not name are about GPUs."""
    return frozenset(_LOCK_OF.get(name, "gpu") for name in names)


def _remedies(job: Job) -> list[Retry]:
    """Return the retries that fit the owner's limits, the best first."""
    if job.from_shell or not (job.diagnosis and job.config and job.supports.batch_scripts):
        return []
    only_failed = failed_tasks(job)
    draft = Draft(only_failed.script if only_failed else unchanged(job))
    fit = Proposal(job.owner, job.config, draft.text).fit(draft.request)
    remedies: list[Retry | None] = []
    match job.diagnosis["cause"]:
        case "time-limit" if not job.was_cut_short:
            remedies = [_more_time(job, draft, fit)]
        case "host-out-of-memory" | "shared-memory-too-small":
            remedies = [_more_memory(job, draft, fit)]
        case "gpu-out-of-memory":
            remedies = _larger_gpus(job, draft, fit)
        case "no-gpu-visible" if not job.gpus:
            remedies = [_changed(draft, _("Run again with a GPU"), fit.moved_to(None, 1))]
        case "mig-multi-gpu":
            for card in (stock.type for stock in fit.stocks if not stock.type.is_slice):
                label = _("Run again on %s") % card.count_of(fit.gpu_count)
                remedies.append(_changed(draft, label, fit.moved_to(card.slurm_name, fit.gpu_count)))
        case "conda-not-initialised" if command := body.unhooked_activation(draft):
            if (fix := body.missing_hook(draft, command).fix) and fix.edit:
                remedies = [Retry(_("Run again with the conda hook"), fix.edit(), frozenset({"command"}))]
    return [remedy for remedy in remedies if remedy]


def _changed(draft: Draft, label: str, changes: editing.Changes | None) -> Retry | None:
    if not changes:
        return None
    differing = (name for name, value in changes.items() if (value or "") != draft.request.text(name))
    return Retry(label, editing.set_options(draft.text, changes), locks_on(differing))


def _more_time(job: Job, draft: Draft, fit: Fit) -> Retry | None:
    had = job.time_limit_minutes or draft.request.minutes or 0
    minutes = min(headroom.more_minutes(had), fit.most_minutes or amounts.MAX_MINUTES)
    label = _("Run again with %s") % amounts.format_limit(minutes)
    return _changed(draft, label, {"time": values.format_minutes(minutes)} if minutes > had > 0 else None)


def _more_memory(job: Job, draft: Draft, fit: Fit) -> Retry | None:
    had = draft.request.mib("mem") or (job.memory_mib or 0) // max(len(values.expand_hosts(job.nodes)), 1)
    seen = max((reading["peak_mib"] or 0 for reading in job.usage or []), default=0)
    wanted = headroom.more_memory(had, seen)
    mib = min(wanted, fit.most_memory_mib or wanted)
    label = _("Run again with %s of memory") % amounts.format_memory(mib)
    return _changed(draft, label, {"mem": values.format_mib(mib)} if mib > had > 0 else None)


def _larger_gpus(job: Job, draft: Draft, fit: Fit) -> list[Retry | None]:
    sizes = {stock.type.slurm_name: stock.type.memory_gb for stock in fit.stocks}
    had = max((sizes.get(name) or 0 for name in job.gpus), default=0)
    had = had or max((kind.memory_gb or 0 for kind in fit.gpu_types), default=0)
    retries = []
    for kind in (stock.type for stock in fit.stocks if had and (stock.type.memory_gb or 0) > had):
        label = _("Run again on %(title)s, with %(size)d GB") % {"title": kind.title, "size": kind.memory_gb}
        retries.append(_changed(draft, label, fit.moved_to(kind.slurm_name, fit.gpu_count)))
    return retries
