"""Decides whether Ray or Kubernetes may have a job, and on what terms. Neither knows of grants or budgets."""

from dataclasses import replace

from django.utils.translation import gettext as _

from accounts import limits
from accounts.limits import Allowance
from accounts.models import User
from clusters import connections
from clusters.site import Cluster
from jobs.models import Job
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
    return allowance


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
    return replace(spec, code=uploads.archive_of(job.owner, job.code_digest)) if job.code_digest else spec


def spec_under(allowance: Allowance, cluster: Cluster, request: JobRequest) -> JobSpec:
    return JobSpec(
        request.script,
        account=allowance.account,
        seconds=allowance.minutes and allowance.minutes * 60,
        is_trusted=request.is_trusted,
        quota=quotas.quota_of(cluster, allowance, is_trusted=request.is_trusted) if cluster.supports.pods else None,
    )
