"""Makes the calls to a back end that a page waits for. A web process has none of a cluster's keys.

Where there is a login node, it makes them itself in the user's name. Elsewhere a worker makes them.
"""

from functools import partial

from accounts import credentials, people
from accounts.models import User
from clusters import connections
from clusters.site import Cluster
from core.worker_calls import WorkerCall
from jobs.models import Job
from jobs.secrets import hiding
from jobs.workloads import admission, log_copying
from schedulers.backend import Backend
from schedulers.slurm.cli import SlurmCli
from schedulers.types import Action, Event, JobStatus

ACT_SECONDS = 55  # This outlasts a request to the cluster, so that the page learns whether it may have acted.


def web_backend(cluster: Cluster) -> Backend:
    """Return a back end that needs no key. It uses Slurm's commands, since slurmrestd would need the JWT key."""
    if cluster.transport == "local":
        return connections.backend(cluster)
    return SlurmCli(credentials.web_shell(cluster), poll_user=cluster.poll_user)


def look(cluster: Cluster, job_id: str, *, as_user: str) -> list[JobStatus]:
    if cluster.supports.login_node:
        return web_backend(cluster).look(job_id, as_user=as_user)
    return look_there(cluster.name, as_user, job_id)


def operate(cluster: Cluster, action: Action, target: str, *, as_user: str, reason: str, minutes: int = 0) -> None:
    if cluster.supports.login_node:
        web_backend(cluster).operate(action, target, as_user=as_user, reason=reason, minutes=minutes)
    else:
        operate_there(cluster.name, as_user, action.value, target, reason, minutes)


@WorkerCall
def look_there(cluster_name: str, login: str, job_id: str) -> list[JobStatus]:
    return _backend(cluster_name).look(job_id, as_user=login)


@partial(WorkerCall, wait_seconds=ACT_SECONDS)
def operate_there(cluster_name: str, login: str, action: str, target: str, reason: str, minutes: int) -> None:
    _backend(cluster_name).operate(Action(action), target, as_user=login, reason=reason, minutes=minutes)


@WorkerCall
def dry_run(cluster_name: str, user_id: int, script: str, account: str | None) -> None:
    """Raise Refused where sending this YAML would."""
    user, cluster = User.objects.get(pk=user_id), connections.cluster_named(cluster_name)
    spec = admission.spec_of(user, cluster, script, account)
    connections.backend(cluster).dry_run(spec, as_user=people.login_name(user, cluster))


@WorkerCall
def events(cluster_name: str, login: str, job_id: str) -> list[Event]:
    job, cluster = Job.objects.get(pk=job_id), connections.cluster_named(cluster_name)
    return hiding.masked_events(job, cluster, connections.backend(cluster).events(job.remote_id, as_user=login))


@partial(WorkerCall, wait_seconds=ACT_SECONDS)
def delete(cluster_name: str, login: str, job_id: str) -> None:
    """Copy the job's log to its end, and then remove the job from the cluster."""
    log_copying.catch_up(job := Job.objects.get(pk=job_id))
    _backend(cluster_name).delete(job.remote_id, as_user=login)


@WorkerCall
def refresh_log(_cluster_name: str, _login: str, job_id: str) -> None:
    log_copying.catch_up_for_page(Job.objects.for_lists().get(pk=job_id))


def _backend(cluster_name: str) -> Backend:
    return connections.backend(connections.cluster_named(cluster_name))
