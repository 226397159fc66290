"""Holds batch jobs to their owners' grants, whether or not Slurm does."""

from django.utils.translation import gettext as _

from accounts import limits
from accounts.models import User
from clusters.site import Cluster
from jobs import concurrent_gpus
from jobs.fitting import Fit
from jobs.models import Job
from schedulers.errors import Refused, Unavailable
from schedulers.slurm.gres import count_shards
from schedulers.types import JobRequest


def account_to_name(user: User, cluster: Cluster, request: JobRequest) -> str:
    """Return the account to send along with a script that names none, so that the one checked is the one charged.

    That is the person's default, which may change before the job is sent. With no grant to keep to, Slurm chooses.
    """
    rights = limits.of(user, cluster)
    return rights.default_account if any(rights.allowances) and not request.account else ""


def refuse_beyond_grant(job: Job, cluster: Cluster) -> None:
    """Raise Refused for a job that its owner may not run."""
    check(concurrent_gpus.fit_of(job, limits.of(job.owner, cluster)))


def require_room(job: Job, cluster: Cluster) -> None:
    """Check a job again as it is sent, and raise Unavailable while its owner's other jobs have their GPUs."""
    fit = concurrent_gpus.fit_of(job, limits.of(job.owner, cluster))
    check(fit)
    if fit.rights.awaits_association(job.owner):
        raise Unavailable(_("Your new access is still being set up in Slurm."))
    most = fit.rights.allowance(fit.account).gpus
    if fit.gpus_in_all and most is not None and not _is_enforced_by_slurm(fit):
        concurrent_gpus.require_room(job, fit, most)


def check(fit: Fit) -> None:
    """Raise Refused, with the field at fault, for a request beyond a grant or a budget."""
    for part in fit.components:
        allowance = fit.rights.allowance(part.account)
        fit.rights.refuse_if_charged_elsewhere(part.account, part.partitions)
        try:
            allowance.check(fit.gpus_in_all, (part.request.minutes or 0) * 60, part.request.text("qos"))
        except Refused as refusal:
            others = [name for name in fit.rights.accounts if name not in ("", part.account)]
            if part.request.text("account") or not (part.account and others):
                raise
            hint = _("With no --account it is charged to %(default)s. You can also name: %(others)s.")
            hint %= {"default": part.account, "others": ", ".join(others)}
            raise Refused(f"{refusal} {hint}", field=refusal.field) from None
        if allowance.minutes and not 0 < (part.minutes or 0) <= allowance.minutes:
            message = _(
                "Your jobs here may run for at most %s, and this one sets no such limit. Give it one with --time."
            )
            raise Refused(message % allowance.longest, field="time")
    most = fit.rights.allowance(fit.account).gpus
    if most is None or _is_enforced_by_slurm(fit):
        return
    if line := fit.request.foreign_line:
        message = _("Line %d: the portal cannot tell what #PBS and #BSUB lines ask for. Write them as #SBATCH lines.")
        raise Refused(message % line, field="script")
    if round(asked := fit.gpus_in_all * fit.request.runs_at_once, 4) > most:
        message = _(
            "Its runs could hold %(asked)g GPUs together, and you may use %(most)d at once. "
            "Set “Runs at once” to %(runs)d, or end --array with %%%(runs)d."
        )
        raise Refused(message % {"asked": asked, "most": most, "runs": most_runs(fit)}, field="at_once")


def most_runs(fit: Fit) -> int:
    """Return how many tasks of an array fit into the grant together."""
    return int(round((fit.rights.allowance(fit.account).gpus or 0) / fit.gpus_in_all, 4))


def _is_enforced_by_slurm(fit: Fit) -> bool:
    has_shards = bool(count_shards(fit.request.text("gres")))  # Slurm's limit on GPUs leaves them out.
    return not has_shards and fit.rights.slurm_holds_gpus(fit.account, fit.partitions, fit.request.text("qos"))
