"""Act on jobs and nodes in an admin's own name, so that Slurm's rights and its log apply.

A command's exit status does not say what it did: Slurm fails a hold on an array that it has in fact held, and passes
one on a job that has started. So the portal looks before and after, and reports, audits and notifies what it sees.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.urls import reverse
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from accounts import audit, people
from accounts.models import User
from accounts.notices import notify
from clusters import polling
from clusters.models import ClusterState
from clusters.site import Cluster
from core import live
from core.live import topics
from core.waiting import release_db_connection
from jobs import amounts, remote_calls, summary, wording
from jobs.events import record_event
from jobs.models import Job
from schedulers.errors import OutcomeUnknown, Refused, SchedulerError, Unsupported
from schedulers.types import Action, JobStatus, State

DONE = {
    Action.HOLD: gettext_lazy("put on hold"),
    Action.RELEASE: gettext_lazy("released"),
    Action.CANCEL: gettext_lazy("cancelled"),
    Action.EXTEND: gettext_lazy("given more time"),
    Action.DRAIN: gettext_lazy("drained"),
    Action.RESUME: gettext_lazy("put back in service"),
}
STOP_PAUSES = (0.5, 1, 1.5)  # These are the seconds between looks at a job that is being stopped.
OUT_OF_SERVICE = frozenset({"drain", "down", "fail"})
_EVENTS = {Action.HOLD: "held", Action.RELEASE: "released", Action.EXTEND: "extended", Action.CANCEL: "cancel_asked"}

Tasks = dict[str, JobStatus]  # The keys are indexes. A job that is no array has the empty one.


@dataclass(frozen=True)
class _Target:
    """A target is a job, an array, or one task of an array, as someone may act on it."""

    cluster: Cluster
    job: JobStatus
    login: str

    @property
    def number(self) -> str:
        return job_number(self.job)

    def look(self) -> Tasks:
        job = self.job
        found = remote_calls.look(self.cluster, job.job_id, as_user=self.login)
        found = [task for task in found if task.user == job.user]  # Its id may by now be another's.
        if not job.task:
            return {task.task: task for task in found if task.record_id == job.record_id}
        tasks = {str(index): task for index, task in summary.by_task(found).items()}
        return {index: task for index, task in tasks.items() if index == job.task or not job.task.isdecimal()}

    def operate(self, action: Action, reason: str, minutes: int = 0) -> None:
        remote_calls.operate(self.cluster, action, self.number, as_user=self.login, reason=reason, minutes=minutes)


def job_number(job: JobStatus) -> str:
    return f"{job.job_id}_{job.task}" if job.task.isdecimal() else job.job_id if job.task else job.record_id


def is_held(record: JobStatus) -> bool:
    return record.state is State.QUEUED and (record.priority == 0 or "held" in record.reason.lower())


def change_job(by: User, cluster: Cluster, job: JobStatus, action: Action, reason: str, minutes: int = 0) -> str:
    """Return a sentence on what was then seen, or raise a SchedulerError that says why nothing changed."""
    seen = carry_out(by, cluster, job, action, reason, minutes)
    return _("Job %(number)s: %(seen)s.") % {"number": job_number(job), "seen": seen}


def carry_out(
    by: User, cluster: Cluster, job: JobStatus, action: Action, reason: str, minutes: int, *, tell_owner: bool = True
) -> str:
    """Act, and return a few words on what was then seen.

    An owner may cancel their own. A record of several waiting tasks stands for the whole array.
    """
    target = _Target(cluster, job, people.login_name(by, cluster))
    if not (by.is_admin or (job.user == target.login and action is Action.CANCEL)):
        raise PermissionDenied
    _require_support(cluster, action)
    try:
        seen = _act(target, action, reason, minutes)
    finally:
        polling.poll_soon(cluster.name)
    _record(by, target, action, seen, reason, tell_owner)
    return seen


def change_node(by: User, cluster: Cluster, node: str, action: Action, reason: str) -> str:
    """Return what was then seen, or raise a SchedulerError that says why nothing changed."""
    if not by.is_admin:
        raise PermissionDenied
    _require_support(cluster, action)
    backend, login = remote_calls.web_backend(cluster), people.login_name(by, cluster)

    def look() -> str:
        if (found := backend.look_at_node(node, as_user=login)) is None:
            raise Refused(_("The cluster no longer has a node of that name."))
        return found.state

    def is_as_asked(state: str) -> bool:
        words = state.split("+")
        return "drain" in words if action is Action.DRAIN else OUT_OF_SERVICE.isdisjoint(words)

    try:
        if is_as_asked(state := look()):
            message = _("%(node)s had already been %(done)s. Slurm shows it as %(state)s.")
            raise Refused(message % {"node": node, "done": DONE[action], "state": state})
        error = _attempt(lambda: backend.operate(action, node, as_user=login, reason=reason))
        try:
            state = look()
        except SchedulerError:
            seen = _unconfirmed(action, error)
        else:
            if not is_as_asked(state):
                raise error or Refused(_("Slurm took the command, but shows the node as %s.") % state)
            seen = _("%(done)s, and now %(state)s") % {"done": DONE[action], "state": state}
    finally:
        ClusterState.objects.filter(name=cluster.name).update(allocations_changed=True)
        polling.poll_soon(cluster.name)
    audit.record(f"node.{action}", by, by, f"{node} on {cluster.name} ({seen}): {reason}")
    return f"{node}: {seen}."


def _act(target: _Target, action: Action, reason: str, minutes: int) -> str:
    """Return a few words on what has changed."""
    before = target.look()
    eligible = {index: task for index, task in before.items() if _applies(action, task)}
    if not eligible:
        raise _too_late(target, action, before)
    error = _attempt(lambda: target.operate(action, reason, minutes))
    try:
        after = _wait_until_stopped(target) if action is Action.CANCEL and not error else target.look()
    except SchedulerError:
        return _unconfirmed(action, error)
    changed = [index for index, old in eligible.items() if _took_effect(action, old, after.get(index), error)]
    if not changed:
        if action is Action.HOLD and not error and all(task.state is State.RUNNING for task in after.values()):
            with suppress(SchedulerError):  # Slurm would keep the hold, and apply it if the job were requeued.
                target.operate(Action.RELEASE, reason)
        if any(_applies(action, task) for task in after.values()):
            raise error or Refused(_("The cluster took the command, but shows no change to the job."))
        raise _too_late(target, action, after)
    seen = str(DONE[action])
    if action is Action.EXTEND:
        seen += f" (+{amounts.format_duration(timedelta(minutes=minutes))})"
    if action is Action.CANCEL and any(not task.state.is_final for task in after.values()):
        seen = _("told to stop, and still stopping")
    if len(before) > 1:
        seen += _(", for %(changed)d of its %(all)d tasks in the queue") % {"changed": len(changed), "all": len(before)}
    return seen


def _attempt(command: Callable[[], None]) -> SchedulerError | None:
    """Return the error of a command that may have done its work all the same."""
    try:
        command()
    except (Refused, OutcomeUnknown) as error:
        return error
    return None


def _unconfirmed(action: Action, error: SchedulerError | None) -> str:
    if isinstance(error, Refused):
        raise error
    return unconfirmed_words(action)


def unconfirmed_words(action: Action) -> str:
    return _("asked to be %s, but the cluster has not confirmed it") % DONE[action]


def _wait_until_stopped(target: _Target) -> Tasks:
    found = target.look()
    for pause in STOP_PAUSES:
        if all(task.state.is_final for task in found.values()):
            break
        release_db_connection()
        time.sleep(pause)
        found = target.look()
    return found


def _applies(action: Action, record: JobStatus) -> bool:
    match action:
        case Action.HOLD:
            return record.state is State.QUEUED and not is_held(record)
        case Action.RELEASE:
            return is_held(record)
        case Action.EXTEND:
            return not record.state.is_final and record.time_limit_minutes is not None
    return not record.state.is_final


def _took_effect(action: Action, old: JobStatus, new: JobStatus | None, error: SchedulerError | None) -> bool:
    if new is None:  # squeue stops naming an array's waiting tasks once they are cancelled.
        return action is Action.CANCEL and not isinstance(error, Refused)
    match action:
        case Action.HOLD:
            return is_held(new)
        case Action.RELEASE:
            return not is_held(new)
        case Action.EXTEND:
            return (new.time_limit_minutes or 0) > (old.time_limit_minutes or 0)
    if isinstance(error, Refused):  # Then it was someone else who cancelled it, if anyone.
        return False
    return new.state is State.CANCELLED or (new.state is State.RUNNING and error is None)


def _too_late(target: _Target, action: Action, tasks: Tasks) -> Refused:
    unfinished = [task for task in tasks.values() if not task.state.is_final]
    if not unfinished:
        states = ", ".join(sorted({str(wording.STATES[task.state]).lower() for task in tasks.values()}))
        why = _("it had already ended (%s)") % states if states else _("it had already left the queue")
    elif action is Action.HOLD:
        why = _("it was on hold already") if any(map(is_held, unfinished)) else _("it had already started")
    else:
        why = _("it was not on hold") if action is Action.RELEASE else _("it has no time limit")
    words = {"number": target.number, "done": DONE[action], "why": why}
    return Refused(_("Job %(number)s was not %(done)s: %(why)s.") % words)


@transaction.atomic
def _record(by: User, target: _Target, action: Action, seen: str, reason: str, tell_owner: bool) -> None:
    """Write the audit trail and the job's timeline, and tell its owner."""
    job, cluster = target.job, target.cluster
    owner, is_own = people.with_login(job.user), job.user == target.login
    if by.is_admin:
        detail = f"{target.number} of {job.user} on {cluster.name} ({seen}): {reason}"
        audit.record(f"job.{action}", by, owner or by, detail)
    sent = Job.with_shell.filter(cluster=cluster.name, login=job.user, remote_id=job.job_id).first()
    if sent and sent.marker not in job.comment and sent.is_final:  # It only had the same id once.
        sent = None
    if sent:
        is_one_task = job.task.isdecimal()
        words = _("run %(task)s. %(reason)s") % {"task": job.task, "reason": reason} if is_one_task else reason
        record_event(sent, _EVENTS[action], actor=by, reason=words.strip())
        live.announce(topics.jobs(sent.owner_id))
        if action is Action.CANCEL and not is_own:
            note = (
                _("An admin cancelled run %(task)s: %(reason)s")
                if is_one_task
                else _("An admin cancelled it: %(reason)s")
            )
            Job.with_shell.filter(pk=sent.pk).update(cancel_note=note % {"task": job.task, "reason": reason})
    if owner and tell_owner and not is_own:
        subject = _("An admin has changed your job %(number)s: %(seen)s") % {"number": target.number, "seen": seen}
        path = sent.get_absolute_url() if sent else f"{reverse('monitor:queue')}?cluster={cluster.name}&show=mine"
        notify(owner, subject, f"{job.name}\n\n{reason}", path=path)


def _require_support(cluster: Cluster, action: Action) -> None:
    if action not in cluster.supports.actions:
        raise Unsupported(_("On this cluster the portal can only cancel jobs."))
