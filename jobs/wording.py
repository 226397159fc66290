"""Puts a job's state and reasons into plain words."""

import signal

from django.utils.translation import gettext, ngettext
from django.utils.translation import gettext_lazy as _

from clusters import gpus
from clusters.site import Cluster
from clusters.snapshots import Inventory
from jobs import reasons
from jobs.models import Job
from schedulers.slurm import legs
from schedulers.types import State

STATES = {
    State.NEW: _("Waiting to be sent"),
    State.SUBMITTING: _("Sending"),
    State.QUEUED: _("Queued"),
    State.RUNNING: _("Running"),
    State.COMPLETED: _("Completed"),
    State.FAILED: _("Failed"),
    State.CANCELLED: _("Cancelled"),
    State.TIMEOUT: _("Out of time"),
    State.OUT_OF_MEMORY: _("Out of memory"),
    State.UNKNOWN: _("Outcome unknown"),
}
SUSPENDED = _("Suspended")
PAUSED = _("It is paused until the scheduler resumes it. The pause does not count as time used.")
EVENTS = {
    **{state.value: words for state, words in STATES.items()},
    "created": _("Submitted"),
    "queued": _("Accepted by the cluster"),
    "started": _("Started"),
    "requeued": _("Put back in the queue"),
    "cancel_asked": _("Asked to cancel"),
    "spared": _("Not cancelled, since it had started"),
    "run_stopped": _("Asked to stop a run"),
    "legs_begin_anew": _("Its legs seemed to begin anew"),
    "legs_repeated": _("The portal saw legs repeat the same work"),
    "refused": _("Refused"),
    "held": _("Put on hold"),
    "released": _("Released"),
    "extended": _("Given more time"),
}

_ENDINGS = {
    "NODE_FAIL": _("The node that it ran on failed. That is no fault of the job's: run it again."),
    "BOOT_FAIL": _("Its node did not start up. That is no fault of the job's: run it again."),
    "PREEMPTED": _("It was stopped to make room for a job of higher priority. Run it again."),
    "DEADLINE": _("It could not finish before its deadline."),
}
_STATE_EXPLANATIONS = {
    State.NEW: _("The portal sends it as soon as the cluster answers. You can close this page."),
    State.SUBMITTING: _("The portal is handing it to the cluster."),
    State.RUNNING: _("It keeps running if you close this page."),
    State.COMPLETED: _("It ended with no error."),
    State.CANCELLED: _("It was stopped before it finished."),
    State.TIMEOUT: _("It reached its time limit. Run it again with more time."),
    State.OUT_OF_MEMORY: _("It used more memory than it asked for. Run it again with more."),
    State.UNKNOWN: _("The portal cannot tell how it ended. Look at its output before you run it again."),
}


def gpu_words(cluster: Cluster | None, counts: dict[str, int], fraction: float = 1, shards: int = 0) -> str:
    """Name a job's GPUs. Ray can give a job a part of a card, and Slurm shards of one."""
    if shards:
        return ngettext("%d GPU shard", "%d GPU shards", shards) % shards
    whole = ", ".join(gpus.describe(cluster, name).count_of(count) for name, count in counts.items())
    if whole and fraction < 1:
        return gettext("%(part)s of %(whole)s") % {"part": f"{100 * fraction:.3g}%", "whole": whole}
    return whole


def with_sole_type(counts: dict[str, int], partition: str, inventory: Inventory) -> dict[str, int]:
    """Name GPUs that were asked for with no type, if the partition has only one, which may be a slice."""
    if list(counts) != [""]:
        return counts
    return {gpus.sole_type(inventory.nodes, inventory.catalog.partitions, partition): counts[""]}


def state_label(job: Job) -> str:
    if job.cancel_asked_at and not job.is_final:
        return gettext("Cancelling")
    if job.is_suspended and not job.is_final:
        return str(SUSPENDED)
    return str(EVENTS["refused"] if job.refusal else STATES[State(job.state)])


def explanation(job: Job) -> str:
    if job.refusal:
        return job.note
    if job.missing_since and not job.is_final:
        return gettext("It has left the cluster's queue. The portal is finding out how it ended.")
    if job.cancel_asked_at and job.cancel_error and not job.is_final:
        return f"{gettext('It could not be cancelled yet, and the portal keeps trying.')} {job.cancel_error}"
    if job.keeps_going and job.cancel_error and not job.is_final:
        failed = gettext("Its waiting runs could not be cancelled yet, and the portal keeps trying.")
        return f"{failed} {job.cancel_error}"
    if job.cancel_asked_at and not job.is_final:
        return gettext("It is to be cancelled. The portal has not yet seen it stop.")
    if job.state == State.CANCELLED and job.cancel_note:
        return job.cancel_note
    if job.state == State.NEW and job.note:
        return f"{job.note} {gettext('It waits in the portal. You can close this page.')}"
    if job.is_final:
        return " ".join(filter(None, [_ending(job), _late_cancel(job), job.note]))
    if job.reason and not job.supports.reason_codes:
        return job.reason
    if job.state == State.QUEUED and job.between_legs and job.reason == "BeginTime":
        return gettext("It waits for its next leg. Slurm holds a job for about two minutes after a requeue.")
    if job.state == State.QUEUED:
        return reasons.explain(job.reason) or gettext("It waits for the scheduler to give it a place.")
    if job.is_suspended:
        return str(PAUSED)
    return f"{_STATE_EXPLANATIONS[State(job.state)]} {job.note}".strip()


def _ending(job: Job) -> str:
    found = job.diagnosis or {}
    if job.reason and not job.supports.reason_codes:
        return job.reason
    if found.get("faulty_tasks"):
        counts = {"faulty": found["faulty_tasks"], "all": sum(job.task_counts.values())}
        if job.state == State.COMPLETED:
            return gettext("Every run ended with exit code 0, but %(faulty)d of %(all)d printed an error.") % counts
        return gettext("%(faulty)d of its %(all)d runs failed.") % counts
    if job.state == State.COMPLETED and found:
        return gettext("It ended with exit code 0, but its output shows an error.")
    if job.state == State.COMPLETED and (job.examine_at or job.note or job.awaits_diagnosis):
        return gettext("It ended with exit code 0.")
    if found.get("cause") in legs.STOPS.values():
        return f"{found['title']}."
    if job.was_cut_short:
        return gettext("Slurm ended it before its time limit, so more time would not help.")
    return _failure(job) if job.state == State.FAILED else str(_STATE_EXPLANATIONS[State(job.state)])


def _late_cancel(job: Job) -> str:
    is_late = job.cancel_asked_at and not job.is_array and job.state not in (State.CANCELLED, State.UNKNOWN)
    return gettext("It had ended before it could be cancelled.") if is_late else ""


def _failure(job: Job) -> str:
    if job.signal and job.signal < 32 and job.reason not in ("NODE_FAIL", "PREEMPTED"):
        return gettext("It was ended by %s.") % signal.Signals(job.signal).name
    if job.reason in _ENDINGS:
        return str(_ENDINGS[job.reason])
    if job.exit_code:
        return gettext("It ended with exit code %d.") % job.exit_code
    if not job.supports.log_files:
        return gettext("It failed, and the cluster does not say why.")
    return gettext("It failed. If it has no output, check that its output folder exists and can be written.")
