"""A job that has ended, mended so that it may do better."""

from dataclasses import dataclass
from datetime import timedelta

from django.utils.translation import gettext as _

from jobs import amounts, summary
from jobs.checks import body
from jobs.checks.problem import Draft
from jobs.checks.review import Proposal
from jobs.fitting import Fit
from jobs.models import Job
from schedulers.slurm import editing, values
from schedulers.slurm.render import grid_point
from schedulers.slurm.unrender import read_grid
from schedulers.types import State


@dataclass(frozen=True)
class Retry:
    label: str
    script: str


@dataclass(frozen=True)
class Task:
    index: int
    state: State
    values: list[tuple[str, str]]  # Each parameter of the sweep, with its value in this run.
    has_log: bool


def unchanged(job: Job) -> str:
    """A dependency that was met once is dropped: Slurm soon forgets the job that it names."""
    return editing.set_options(job.script, {"dependency": None}) if job.started_at and job.is_batch else job.script


def tasks(job: Job) -> list[Task]:
    grid = read_grid(job.script) if job.is_batch else ()
    return [
        Task(index, each.state, grid_point(grid, index), each.state is not State.QUEUED and bool(each.started_at))
        for index, each in summary.by_task(job.statuses).items()
    ]


def failed_tasks(job: Job) -> Retry | None:
    failed = [each.index for each in tasks(job) if each.state is not State.COMPLETED]
    if not (job.is_final and failed):
        return None
    _indices, percent, at_once = Draft(job.script).request.text("array").partition("%")
    script = editing.set_options(unchanged(job), {"array": ",".join(map(str, failed)) + percent + at_once})
    return Retry(_("Run the failed ones again (%d)") % len(failed), script)


def corrected(job: Job) -> Retry | None:
    """None where the cure is in the user's code, or the job already has the most that it can have."""
    if not (job.diagnosis and job.config and job.config.has_shell):
        return None
    only_failed = failed_tasks(job)
    draft = Draft(only_failed.script if only_failed else unchanged(job))
    fit = Proposal(job.owner, job.config, draft.text).fit(draft.request)
    match job.diagnosis["cause"]:
        case "time-limit":
            return _longer(job, draft, fit)
        case "host-out-of-memory" | "shared-memory-too-small":
            return _more_memory(job, draft, fit)
        case "gpu-out-of-memory":
            return _larger_gpu(job, draft, fit)
        case "no-gpu-visible" if not job.gpus:
            return _changed(draft, _("Run again with a GPU"), fit.moved_to(None, 1))
        case "mig-multi-gpu":
            cards = (each.type for each in fit.stocks if not each.type.is_slice)
            moves = (
                _changed(
                    draft,
                    _("Run again on %s") % each.count_of(fit.gpu_count),
                    fit.moved_to(each.slurm_name, fit.gpu_count),
                )
                for each in cards
            )
            return next(filter(None, moves), None)
        case "conda-not-initialised" if command := body.unhooked_activation(draft):
            fix = body.missing_hook(draft, command).fix
            return Retry(_("Run again with the conda hook"), fix.edit()) if fix and fix.edit else None
    return None


def _changed(draft: Draft, label: str, changes: editing.Changes | None) -> Retry | None:
    return Retry(label, editing.set_options(draft.text, changes)) if changes else None


def _longer(job: Job, draft: Draft, fit: Fit) -> Retry | None:
    had = job.time_limit_minutes or draft.request.minutes or 0
    minutes = min(max(2 * had, 10), fit.most_minutes or amounts.MAX_MINUTES)
    label = _("Run again with %s") % amounts.say_time(timedelta(minutes=minutes))
    return _changed(draft, label, {"time": values.format_minutes(minutes)} if minutes > had > 0 else None)


def _more_memory(job: Job, draft: Draft, fit: Fit) -> Retry | None:
    had = draft.request.mib("mem") or (job.memory_mib or 0) // max(len(values.expand_hosts(job.nodes)), 1)
    seen = max((each["peak_mib"] or 0 for each in job.usage or []), default=0)
    wanted = -(-max(2 * had, seen * 3 // 2) // 1024) * 1024
    mib = min(wanted, fit.most_memory_mib or wanted)
    label = _("Run again with %s of memory") % amounts.say_memory(mib)
    return _changed(draft, label, {"mem": values.format_mib(mib)} if mib > had > 0 else None)


def _larger_gpu(job: Job, draft: Draft, fit: Fit) -> Retry | None:
    sizes = {each.type.slurm_name: each.type.memory_gb for each in fit.stocks}
    had = max((sizes.get(name) or 0 for name in job.gpus), default=0) or max(
        (each.memory_gb or 0 for each in fit.gpu_types), default=0
    )
    for kind in (each.type for each in fit.stocks if had and (each.type.memory_gb or 0) > had):
        label = _("Run again on %(title)s, with %(size)d GB") % {"title": kind.title, "size": kind.memory_gb}
        if retry := _changed(draft, label, fit.moved_to(kind.slurm_name, fit.gpu_count)):
            return retry
    return None
