"""Holds batch jobs to their owners' grants, whether or not Slurm does."""

from collections.abc import Iterator
from contextlib import suppress

from django.db.models import Q
from django.utils.translation import gettext as _

from accounts import limits
from accounts.limits import Allowance, Entitlement
from jobs.fitting import Fit
from jobs.models import Job
from schedulers.errors import Refused, Unavailable
from schedulers.slurm import script
from schedulers.slurm.gres import count_shards
from schedulers.types import State


def refuse_beyond_grant(job: Job) -> None:
    """Raise Refused for a batch job that its owner may not run. Other kinds are checked as they are read."""
    if job.config and job.config.has_shell:
        check(_fit(job, limits.of(job.owner, job.config)))


def require_room(job: Job) -> None:
    """Check a batch job again as it is sent, and raise Unavailable while its owner's other jobs have their GPUs."""
    if not (job.config and job.config.has_shell):
        return
    fit = _fit(job, limits.of(job.owner, job.config))
    check(fit)
    allowance = fit.rights.allowance(fit.account)
    if not fit.gpus_in_all or allowance.gpus is None or _is_held_by_slurm(fit):
        return
    held = _at_once(fit)
    for other in _ahead_of(job, fit.rights, allowance):
        held += _at_once(other)
        if round(held, 4) > allowance.gpus:
            raise Unavailable(_("Your other jobs hold the GPUs that you may use at once."))


def check(fit: Fit) -> None:
    """Raise Refused, with the field at fault, for a request beyond a grant or a budget."""
    for part in fit.components:
        allowance = fit.rights.allowance(part.account)
        allowance.check(fit.gpus_in_all, (part.request.minutes or 0) * 60, part.request.text("qos"))
        if allowance.minutes and not 0 < (part.minutes or 0) <= allowance.minutes:
            message = _(
                "Your jobs here may run for at most %s, and this one sets no such limit. Give it one with --time."
            )
            raise Refused(message % allowance.longest, field="time")
    most = fit.rights.allowance(fit.account).gpus
    if most is None or _is_held_by_slurm(fit):
        return
    if line := fit.request.foreign_line:
        message = _("Line %d: the portal cannot tell what #PBS and #BSUB lines ask for. Write them as #SBATCH lines.")
        raise Refused(message % line, field="script")
    if round(_at_once(fit), 4) > most:
        message = _(
            "Its runs could hold %(asked)g GPUs together, and you may use %(most)d at once. "
            "Set “Runs at once” to %(runs)d, or end --array with %%%(runs)d."
        )
        raise Refused(message % {"asked": _at_once(fit), "most": most, "runs": most_runs(fit)}, field="at_once")


def most_runs(fit: Fit) -> int:
    """Return how many tasks of an array fit into the grant together."""
    return int(round((fit.rights.allowance(fit.account).gpus or 0) / fit.gpus_in_all, 4))


def _fit(job: Job, rights: Entitlement) -> Fit:
    return Fit(rights.cluster, rights, script.scan(job.script)[0])


def _is_held_by_slurm(fit: Fit) -> bool:
    has_shards = bool(count_shards(fit.request.text("gres")))  # Slurm's limit on GPUs leaves them out.
    return not has_shards and fit.rights.slurm_holds_gpus(fit.account, fit.partitions, fit.request.text("qos"))


def _at_once(fit: Fit) -> float:
    return fit.gpus_in_all * fit.request.runs_at_once


def _ahead_of(job: Job, rights: Entitlement, allowance: Allowance) -> Iterator[Fit]:
    """Return the owner's jobs under the same grant that the cluster has, or that were asked for first."""
    ahead = Q(state__in=[State.QUEUED, State.RUNNING]) | Q(created_at__lt=job.created_at)
    for other in Job.objects.live().filter(ahead, owner=job.owner, cluster=job.cluster).exclude(pk=job.pk):
        with suppress(Refused):  # Its grant has ended.
            if rights.allowance((fit := _fit(other, rights)).account) is allowance:
                yield fit
