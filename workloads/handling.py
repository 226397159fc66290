"""The `jobs.without_shell.Handler`, and the other calls that reach Ray or Kubernetes for a user."""

import math
from typing import Any

from django.conf import settings
from django.utils.translation import gettext as _

from accounts import audit, people
from accounts.models import User
from clusters import connections
from clusters.errands import by_a_worker
from clusters.site import Cluster
from jobs.models import Job
from schedulers import documents
from schedulers.errors import Refused, Unavailable
from schedulers.kubernetes.backend import KubernetesBackend
from schedulers.kubernetes.records import Event
from schedulers.ray.backend import RayBackend
from schedulers.shared_login import PARTITION
from schedulers.shell.files import Chunk
from schedulers.types import Action, JobSpec
from workloads import allowances, asks, uploads
from workloads.allowances import Allowance
from workloads.asks import Ask


def allowed(user: User, cluster: Cluster, script: str, account: str | None) -> tuple[Ask, Allowance]:
    """The account that the YAML names comes before `account`, and that before the default. Raises Refused."""
    ask = asks.read(user, cluster, script)
    allowance = allowances.find(user, cluster, ask.account or account)
    allowance.check(ask)
    return ask, allowance


def describe(user: User, cluster: Cluster, script: str, account: str | None) -> dict[str, Any]:
    script = documents.normalise(script)
    ask, allowance = allowed(user, cluster, script, account or None)
    if ask.code:
        uploads.require(user, ask.code)
    return {
        "script": script,
        "name": "".join(filter(str.isprintable, ask.name)),
        "account": allowance.account,
        "partition": PARTITION,
        "gpus": ask.whole_gpus,
        "time_limit_minutes": math.ceil(ask.seconds / 60) if ask.seconds else allowance.minutes,
    }


def send(job: Job, cluster: Cluster) -> str:
    ask, allowance = allowed(job.owner, cluster, job.script, job.account)
    allowances.require_room(job, cluster, allowance, ask)
    archive = uploads.archive_of(job.owner, ask.code) if ask.code else b""
    spec = JobSpec(job.script, account=allowance.account, seconds=allowance.minutes * 60, code=archive)
    remote_id = prepared(job.owner, cluster, ask, allowance).submit(spec, as_user=job.login, marker=job.marker)
    if ask.is_trusted:
        audit.record(
            "job.trusted", job.owner, job.owner, f"{job.name} ({remote_id}) on {cluster.name} adds capabilities"
        )
    return remote_id


def prepared(user: User, cluster: Cluster, ask: Ask, allowance: Allowance) -> RayBackend | KubernetesBackend:
    """The back end to send it to, with its namespace brought into line with the grants. For workers."""
    backend = connections.service(cluster)
    if isinstance(backend, RayBackend):
        return backend
    tenant, quota, members = allowances.namespace(user, cluster, allowance, is_trusted=ask.is_trusted)
    backend.ensure_namespace(tenant, quota, members=members)
    return backend.trusted() if ask.is_trusted else backend


def read_log(job: Job, offset: int, length: int, follow: bool) -> Chunk | None:
    return _read_log(job.cluster, job.remote_id, job.login, offset, length, follow)


def read_log_as_worker(job: Job, offset: int, length: int, follow: bool) -> Chunk | None:
    backend = connections.service(_cluster(job.cluster))
    return backend.read_log(job.remote_id, as_user=job.login, offset=offset, length=length, follow=follow)


def stop(cluster: Cluster, remote_id: str, as_user: str) -> None:
    _stop(cluster.name, remote_id, as_user)


@by_a_worker
def dry_run(cluster_name: str, user_id: int, script: str, account: str) -> None:
    """Raises Refused where sending it would."""
    user, cluster = User.objects.get(pk=user_id), _cluster(cluster_name)
    ask, allowance = allowed(user, cluster, script, account or None)
    spec = JobSpec(script, account=allowance.account, seconds=allowance.minutes * 60)
    prepared(user, cluster, ask, allowance).dry_run(spec, as_user=people.login_name(user, cluster))


@by_a_worker
def events(cluster_name: str, remote_id: str, login: str) -> list[Event]:
    return _kubernetes(cluster_name).events(remote_id, as_user=login)


@by_a_worker
def delete(cluster_name: str, remote_id: str, login: str) -> None:
    _kubernetes(cluster_name).delete(remote_id, as_user=login)


@by_a_worker
def _read_log(cluster_name: str, remote_id: str, login: str, offset: int, length: int, follow: bool) -> Chunk | None:
    backend = connections.service(_cluster(cluster_name))
    return backend.read_log(remote_id, as_user=login, offset=offset, length=length, follow=follow)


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
