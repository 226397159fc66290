"""The `jobs.without_shell.Handler`, and the other calls that reach Ray or Kubernetes for a user."""

import math
from typing import Any

from django.conf import settings
from django.utils.translation import gettext as _

from accounts import audit, limits, people
from accounts.limits import Allowance
from accounts.models import User
from clusters import connections
from clusters.errands import by_a_worker
from clusters.site import Cluster
from jobs.models import Job
from jobs.workloads import asks, holding, log_copying, quotas, sharing, uploads
from jobs.workloads.asks import Ask
from schedulers import documents
from schedulers.errors import Refused, Unavailable
from schedulers.kubernetes.backend import KubernetesBackend
from schedulers.kubernetes.records import Event
from schedulers.ray.backend import RayBackend
from schedulers.shared_login import PARTITION
from schedulers.shell.files import Chunk
from schedulers.types import Action, JobSpec

_MOST_COUNTED = 2**31 - 1  # By a column. The cluster refuses such a job in its own words.


def allowed(user: User, cluster: Cluster, script: str, account: str | None) -> tuple[Ask, Allowance]:
    """`account` is empty for the person's own access. With None, the YAML decides, or else their default does.

    Raises Refused.
    """
    ask = asks.read(user, cluster, script)
    if ask.account and account not in (None, ask.account):
        message = _(
            "The YAML charges %(named)s, but you chose %(chosen)s. Choose the same, or take it out of the YAML."
        )
        raise Refused(message % {"named": ask.account, "chosen": account or _("your own access")}, field="account")
    if account is None:
        account = ask.account or next(iter(sharing.served(user, cluster)), None)
    allowance = limits.of(user, cluster).allowance(account)
    if not sharing.serves(cluster, user, allowance.account):
        raise Refused(sharing.why_not(cluster, user), field="cluster")
    allowance.check(ask.gpus, ask.seconds)
    if (most := quotas.gpus_of_course(cluster, allowance.account)) is not None and ask.gpus > most:
        raise Refused(_("The course may use only %d GPUs at once. Ask for fewer.") % most, field="gpus")
    return ask, allowance


def describe(user: User, cluster: Cluster, script: str, account: str | None) -> dict[str, Any]:
    script = documents.normalise(script)
    ask, allowance = allowed(user, cluster, script, account)
    if ask.code:
        uploads.require(user, ask.code)
    return {
        "script": script,
        "name": "".join(filter(str.isprintable, ask.name)),
        "account": allowance.account,
        "partition": PARTITION,
        "gpus": ask.whole_gpus,
        "gpu_fraction": ask.gpus / math.ceil(ask.gpus) if ask.gpus else 1,
        "cpus": min(math.ceil(ask.cpus), _MOST_COUNTED) or None,
        "memory_mib": ask.memory_mib,
        "time_limit_minutes": math.ceil(ask.seconds / 60) if ask.seconds else allowance.minutes,
    }


def send(job: Job, cluster: Cluster) -> str:
    if cluster.ray and not cluster.ray.serves_anyone:  # The job is older than the upgrade, and waits for the admin.
        raise Unavailable(sharing.why_not(cluster, job.owner))
    ask, allowance = allowed(job.owner, cluster, job.script, job.account)
    holding.require_turn(job, cluster)
    archive = uploads.archive_of(job.owner, ask.code) if ask.code else b""
    spec = JobSpec(
        job.script, account=allowance.account, seconds=allowance.minutes and allowance.minutes * 60, code=archive
    )
    remote_id = prepared(job.owner, cluster, ask, allowance).submit(spec, as_user=job.login, marker=job.marker)
    if ask.is_trusted:
        audit.record(
            "job.trusted", job.owner, job.owner, f"{job.name} ({remote_id}) on {cluster.name} adds capabilities"
        )
    sharing.warn_once(job, cluster)
    return remote_id


def prepared(user: User, cluster: Cluster, ask: Ask, allowance: Allowance) -> RayBackend | KubernetesBackend:
    """The back end to send it to, with its namespace brought into line with the grants. For workers."""
    backend = connections.service(cluster)
    if isinstance(backend, RayBackend):
        return backend
    tenant, quota, members = quotas.namespace(user, cluster, allowance, is_trusted=ask.is_trusted)
    reachable = [str(each) for each in cluster.kubernetes.reachable_networks] if cluster.kubernetes else []
    backend.ensure_namespace(tenant, quota, members=members, reachable=reachable)
    return backend.trusted() if ask.is_trusted else backend


def read_log(job: Job, offset: int, length: int, follow: bool) -> Chunk | None:
    return log_copying.read(job, offset, length, follow)


def read_log_as_worker(job: Job, offset: int, length: int, follow: bool) -> Chunk | None:
    return log_copying.read_as_worker(job, offset, length, follow)


def stop(cluster: Cluster, remote_id: str, as_user: str) -> None:
    _stop(cluster.name, remote_id, as_user)


@by_a_worker
def dry_run(cluster_name: str, user_id: int, script: str, account: str | None) -> None:
    """Raises Refused where sending it would."""
    user, cluster = User.objects.get(pk=user_id), _cluster(cluster_name)
    ask, allowance = allowed(user, cluster, script, account)
    spec = JobSpec(script, account=allowance.account, seconds=allowance.minutes and allowance.minutes * 60)
    prepared(user, cluster, ask, allowance).dry_run(spec, as_user=people.login_name(user, cluster))


@by_a_worker
def events(cluster_name: str, remote_id: str, login: str) -> list[Event]:
    return _kubernetes(cluster_name).events(remote_id, as_user=login)


@by_a_worker
def delete(cluster_name: str, job_id: str) -> None:
    """The log is copied to its end first."""
    log_copying.catch_up(job := Job.objects.get(pk=job_id))
    _kubernetes(cluster_name).delete(job.remote_id, as_user=job.login)


@by_a_worker
def _stop(cluster_name: str, remote_id: str, login: str) -> None:
    connections.service(_cluster(cluster_name)).operate(Action.CANCEL, remote_id, as_user=login, reason="")


def _cluster(name: str) -> Cluster:
    cluster: Cluster | None = settings.SITE.cluster(name)
    if cluster is None:
        raise Unavailable(_("The worker does not know this cluster. Tell an admin to restart it."))
    return cluster


def _kubernetes(name: str) -> KubernetesBackend:
    backend = connections.service(_cluster(name))
    if not isinstance(backend, KubernetesBackend):
        raise Refused(_("Only Kubernetes can do that."))
    return backend
