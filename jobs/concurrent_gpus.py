"""Counts the GPUs that a person's jobs can hold together, where Slurm does not keep them to their grant."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from django.db.models import Q
from django.utils.translation import gettext as _

from accounts.limits import Entitlement
from jobs.fitting import Fit
from jobs.models import Job
from schedulers.errors import Refused, Unavailable
from schedulers.slurm import script
from schedulers.types import State

# Slurm's reasons for a job that starts only when someone releases it, or changes it or its partition.
_STOPPED = re.compile(r"(?i:held)|JobHold|Partition(Down|Inactive|TimeLimit|NodeLimit)|Invalid(Account|QOS)")
_AFTER_END = re.compile(r"after(?:ok|notok|any)((?::[0-9]+)+)")


@dataclass(frozen=True)
class Claim:
    """The GPUs that one job may come to hold, and the conditions on its start."""

    job: Job
    gpus: float
    after: frozenset[str]  # The ids of the jobs that must end before it starts, directly or through others.
    is_deferred: bool  # It is held or set for a later time, or comes after such a job.
    is_dead: bool  # It can never start.


def fit_of(job: Job, rights: Entitlement) -> Fit:
    return Fit(rights.cluster, rights, script.scan(job.script)[0], job.default_account)


def require_room(job: Job, fit: Fit, most: int) -> None:
    """Raise Unavailable, with the name of a job in the way, if this one could take its owner past `most` GPUs.

    A deferred job keeps no GPUs from one that can start now. Deferred jobs do count against each other.
    """
    others = Job.objects.live().filter(owner=job.owner, cluster=job.cluster).exclude(pk=job.pk)
    sent: dict[str, Claim] = {}
    for other in sorted(others.exclude(remote_id=""), key=lambda earlier: earlier.claimed_at or earlier.created_at):
        sent[other.remote_id] = _claim(other, fit, sent)
    own = _claim(job, fit, sent)

    def claims() -> Iterator[Claim]:
        yield from sent.values()
        # Jobs go in order. But one that waits for another goes ahead, since Slurm soon forgets a job that has ended.
        is_ahead = Q(state=State.SUBMITTING, handed_over_at__isnull=False)
        is_ahead |= Q() if own.after else Q(created_at__lt=job.created_at)
        yield from (_claim(other, fit, sent) for other in others.filter(is_ahead, remote_id="").order_by("created_at"))

    chains: list[list[Claim]] = []  # Of the jobs in a chain, only one runs at a time.
    for claim in claims():
        is_ignored = claim.is_dead or not claim.gpus or (claim.is_deferred and not own.is_deferred)
        if is_ignored or claim.job.remote_id in own.after:
            continue
        if chain := next((chain for chain in chains if chain[-1].job.remote_id in claim.after), None):
            chain.append(claim)
        else:
            chains.append([claim])
        largest = [max(chain, key=lambda link: link.gpus) for chain in chains]
        if round(own.gpus + sum(link.gpus for link in largest), 4) > most:
            other = max(largest, key=lambda link: link.job.state == State.RUNNING).job
            message = _("It waits for your job “%(name)s”%(number)s, because your limit on GPUs at once is %(most)d.")
            number = f" (#{other.remote_id})" if other.remote_id else ""
            raise Unavailable(message % {"name": other.name, "number": number, "most": most})


def _claim(job: Job, beside: Fit, sent: dict[str, Claim]) -> Claim:
    """Count the job's GPUs under the same grant as `beside`. `sent` has the owner's earlier jobs on the cluster."""
    fit = fit_of(job, beside.rights)
    request, is_waiting = fit.request, job.state != State.RUNNING
    try:
        shares_grant = fit.rights.allowance(job.account or fit.account) is fit.rights.allowance(beside.account)
    except Refused:  # Its grant has ended.
        shares_grant = False
    unfinished = sum(count for state, count in job.task_counts.items() if not State(state).is_final)
    runs = min(request.runs_at_once, unfinished) if job.is_array else request.runs_at_once
    earlier = list(_predecessors(job, request.text("dependency"), sent)) if is_waiting else []
    if job.records:  # A job that was requeued has BeginTime too, for a moment.
        is_deferred = bool(_STOPPED.search(job.reason)) or (job.reason == "BeginTime" and "begin" in request)
    else:
        is_deferred = "hold" in request or "begin" in request
    return Claim(
        job=job,
        gpus=fit.gpus_in_all * runs if shares_grant else 0,
        after=frozenset(claim.job.remote_id for claim in earlier).union(*(claim.after for claim in earlier)),
        is_deferred=is_waiting and (is_deferred or any(claim.is_deferred for claim in earlier)),
        is_dead=is_waiting and (job.reason == "DependencyNeverSatisfied" or any(claim.is_dead for claim in earlier)),
    )


def _predecessors(job: Job, dependency: str, sent: dict[str, Claim]) -> Iterator[Claim]:
    """Yield the jobs that must end first. Conditions joined by ?, or on one task or a job's start, allow overlap."""
    for condition in dependency.split(","):
        if condition == "singleton":
            yield from [claim for claim in sent.values() if claim.job.name == job.name][-1:]
        elif found := _AFTER_END.fullmatch(condition):
            yield from (sent[number] for number in found[1].split(":") if number in sent)
