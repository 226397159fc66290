"""The web process acts as a user through these functions, without holding the cluster's keys."""

from django.conf import settings

from accounts import people
from clusters import connections
from clusters.site import Cluster
from core.worker_calls import WorkerCall
from schedulers.errors import Unavailable
from schedulers.shell import Result, Shell
from schedulers.shell.logins import LOGIN_SECONDS

RUN_SECONDS = 10


def web_shell(cluster: Cluster) -> Shell:
    """Return a shell whose keys a worker certifies. With no broker, the worker lives in this process."""
    return connections.shell(cluster, _request_certificate) if settings.BROKER_URL else connections.shell(cluster)


def run_here(cluster: Cluster, command: str, *, as_user: str, login: bool = False) -> Result:
    """Run a short command from a process that holds the cluster's keys."""
    return connections.shell(cluster).run(command, as_user=as_user, login=login, timeout=RUN_SECONDS)


def run_once(cluster: Cluster, command: str, *, as_user: str, login: bool = False) -> Result:
    """Run a command on the worker's connection, which spares someone who is about to submit a second sign-in."""
    if not settings.BROKER_URL:
        return run_here(cluster, command, as_user=as_user, login=login)
    return run_on_worker(cluster.name, as_user, command, login)


def _run(cluster_name: str, username: str, command: str, login: bool) -> Result:
    return run_here(_authorized_cluster(username, cluster_name), command, as_user=username, login=login)


def _certify(cluster_name: str, username: str, public_key: str) -> str:
    cluster = _authorized_cluster(username, cluster_name)
    connections.shell(cluster).run("true", as_user=username)  # This refuses a system account.
    return connections.sign(cluster, username, public_key)


run_on_worker = WorkerCall(_run, wait_seconds=LOGIN_SECONDS + RUN_SECONDS + 2)
certify_on_worker = WorkerCall(_certify, wait_seconds=LOGIN_SECONDS + 5)


def _request_certificate(cluster: Cluster, username: str, public_key: str) -> str:
    return certify_on_worker(cluster.name, username, public_key)


def _authorized_cluster(username: str, cluster_name: str) -> Cluster:
    user = people.with_login(username)
    if user is None:
        raise Unavailable(f"Nobody in the portal holds the account {username}.")
    if (cluster := people.cluster_for(user, cluster_name)) is None:
        raise Unavailable("You have no access to this cluster.")
    return cluster
