"""Decides whether Ray or Kubernetes may have a job, and on what terms. Neither knows of grants or budgets."""

from dataclasses import replace

from django.utils.translation import gettext as _

from accounts import limits
from accounts.limits import Allowance
from accounts.models import User
from clusters import connections
from clusters.site import Cluster
from jobs.models import Job
from jobs.secrets import storing
from jobs.workloads import quotas, sharing, uploads, waiting_line
from schedulers.errors import Refused, Unavailable
from schedulers.types import JobRequest, JobSpec


def admit(user: User, cluster: Cluster, request: JobRequest, account: str | None) -> Allowance:
    """Return the allowance that the job falls under, or raise Refused.

    `account` is empty for the person's own access. With None, the YAML decides, or else their default does.
    """
    if request.account and account not in (None, request.account):
        message = _(
            "The YAML charges %(named)s, but you chose %(chosen)s. Choose the same, or take it out of the YAML."
        )
        raise Refused(message % {"named": request.account, "chosen": account or _("your own access")}, field="account")
    if account is None:
        account = request.account or next(iter(sharing.usable_allowances(user, cluster)), None)
    allowance = limits.of(user, cluster).allowance(account)
    if not sharing.serves(cluster, user, allowance.account):
        raise Refused(sharing.refusal_reason(cluster, user), field="cluster")
    allowance.check(request.gpu_amount, request.seconds)
    if (most := quotas.gpus_of_course(cluster, allowance.account)) is not None and request.gpu_amount > most:
        raise Refused(_("The course may use only %d GPUs at once. Ask for fewer.") % most, field="gpus")
    if request.code_digest:
        uploads.require(user, request.code_digest)
    if request.secrets:
        _admit_secrets(user, cluster, request, allowance)
    return allowance


def _admit_secrets(user: User, cluster: Cluster, request: JobRequest, allowance: Allowance) -> None:
    """Only a job in the person's own namespace gets secrets, since they are kept nowhere else."""
    if allowance.account:
        advice = f"{storing.shared_namespace_reason()} " + _("Charge it to your own access, or leave them out.")
        raise Refused(storing.why_not_storable(user, cluster) or advice, field="secrets")
    if request.is_trusted:
        message = _("A job that adds capabilities gets no secrets, because all admins share its namespace.")
        raise Refused(message, field="secrets")
    storing.require_stored(user, cluster, request.secrets)


def spec_of(user: User, cluster: Cluster, script: str, account: str | None) -> JobSpec:
    """Return the job without its code, as a dry run needs it, or raise Refused."""
    request = connections.describe(cluster, script, is_admin=user.is_admin)
    return spec_under(admit(user, cluster, request, account), cluster, request)


def spec_to_send(job: Job, cluster: Cluster) -> JobSpec:
    """Admit the job again as it is sent, and raise Unavailable while it has to wait."""
    if cluster.ray and not cluster.ray.serves_anyone:  # The job is older than the upgrade, and waits for the admin.
        raise Unavailable(sharing.refusal_reason(cluster, job.owner))
    spec = spec_of(job.owner, cluster, job.script, job.account)
    waiting_line.require_turn(job, cluster)
    if names := connections.describe(cluster, job.script, is_admin=job.owner.is_admin).secrets:
        storing.refresh(job.owner, cluster)  # What the namespace holds may be an earlier user's of the same name.
        storing.require_stored(job.owner, cluster, names)
    return replace(spec, code=uploads.archive_of(job.owner, job.code_digest)) if job.code_digest else spec


def spec_under(allowance: Allowance, cluster: Cluster, request: JobRequest) -> JobSpec:
    return JobSpec(
        request.script,
        account=allowance.account,
        seconds=allowance.minutes and allowance.minutes * 60,
        is_trusted=request.is_trusted,
        quota=quotas.quota_of(cluster, allowance, is_trusted=request.is_trusted) if cluster.supports.pods else None,
    )
