"""Build each cluster's shell and back end once per process, so that connections are pooled."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from django.conf import settings
from django.contrib.auth import get_user_model
from django.utils.translation import gettext as _

from clusters.site import Cluster, PersonalCluster
from core.waiting import release_db_connection
from schedulers.backend import Backend
from schedulers.errors import Refused, SchedulerError, Unavailable
from schedulers.kubernetes.backend import KubernetesBackend
from schedulers.local.runner import LocalRunner
from schedulers.local.shell import LocalShell
from schedulers.ray.backend import RayBackend
from schedulers.shell import Shell, keys, openssh
from schedulers.shell.connect import Credential, Endpoint
from schedulers.shell.ssh import SshShell
from schedulers.slurm.cli import SlurmCli
from schedulers.slurm.library import SlurmLibrary
from schedulers.slurm.rest import SlurmRest
from schedulers.slurm.rest_client import RestClient
from schedulers.types import JobRequest

T = TypeVar("T")
Certify = Callable[[Cluster, str, str], str]  # This makes a certificate from a cluster, a user and a public key.

_READERS = {backend.supports.kind: backend.describe for backend in (SlurmCli, RayBackend, KubernetesBackend)}
_instances: dict[tuple[object, ...], tuple[Cluster, Any]] = {}
_lock = threading.RLock()


def cluster_named(name: str, failure: type[SchedulerError] = Unavailable) -> Cluster:
    """Return the cluster that a page asks a worker about. The worker may have read an older site file than the page."""
    cluster: Cluster | None = settings.SITE.cluster(name)
    if cluster is None:
        raise failure(_("The worker does not know this cluster. Tell an admin to restart it."))
    return cluster


def sign(cluster: Cluster, user: str, public_key: str) -> str:
    assert cluster.ssh
    assert cluster.ssh.ca_key_file
    return keys.sign_certificate(cluster.ssh.ca_key_file, public_key, user)


def shell(cluster: Cluster, certify: Certify = sign) -> Shell:
    """Return the cluster's shell. A process that cannot read the CA key passes its own way to get a certificate."""
    return _get_or_make(cluster, certify, lambda: _make_shell(cluster, certify))


def backend(cluster: Cluster) -> Backend:
    """Return the back end for a worker, which reads the cluster's keys."""
    return _get_or_make(cluster, "backend", lambda: _make_backend(cluster))


def describe(cluster: Cluster, script: str, *, is_admin: bool) -> JobRequest:
    """Read a script as the cluster's back end does, or raise Refused. Any process can, since it needs no key."""
    return _READERS[cluster.supports.kind](script, is_admin=is_admin)


def _get_or_make(cluster: Cluster, purpose: object, make: Callable[[], T]) -> T:
    release_db_connection()
    key = (id(cluster), purpose, settings.DATA_DIR)
    with _lock:
        if key not in _instances:
            _instances[key] = (cluster, make())  # Holding the cluster keeps its id from being reused.
        made: T = _instances[key][1]
        return made


def _make_shell(cluster: Cluster, certify: Certify) -> Shell:
    if not cluster.supports.login_node:
        raise Refused(f"{cluster.label} has no login node, so it has no files and no shell.", field="cluster")
    if isinstance(cluster, PersonalCluster):
        own_endpoint, own = openssh.resolve(cluster.target)
        return SshShell(own_endpoint, lambda _user: own, service_user=own.user, is_personal=True)
    if cluster.transport == "local":
        return LocalShell(settings.DATA_DIR / cluster.name)
    ssh = cluster.ssh
    assert ssh
    sign_in = partial(credential, cluster, certify)
    return SshShell(
        endpoint(cluster), sign_in, sudo_from=ssh.sudo_user, min_uid=ssh.min_uid, service_user=cluster.poll_user
    )


def endpoint(cluster: Cluster) -> Endpoint:
    assert cluster.ssh
    return Endpoint(cluster.ssh.host, cluster.ssh.port, tuple(cluster.ssh.host_keys))


def credential(cluster: Cluster, certify: Certify, user: str) -> Credential:
    assert cluster.ssh
    if cluster.ssh.sudo_key_file:
        return Credential(user, key_files=(str(cluster.ssh.sudo_key_file),))
    return Credential(user, key=keys.certified_key(lambda public_key: certify(cluster, user, public_key)))


def _is_admin(login: str) -> bool:
    return any(user.is_admin for user in get_user_model().objects.filter(cluster_username=login, is_active=True))


def _make_backend(cluster: Cluster) -> Backend:
    if config := cluster.service:
        rules: dict[str, Any] = {"max_minutes": config.max_hours * 60, "autoscaling": config.autoscaling}
        if cluster.kubernetes:
            prefix = cluster.kubernetes.namespace_prefix
            reachable = [str(network) for network in cluster.kubernetes.reachable_networks]
            return KubernetesBackend(config.endpoint, prefix=prefix, reachable=reachable, is_admin=_is_admin, **rules)
        return RayBackend(config.endpoint, is_admin=_is_admin, **rules)
    if cluster.transport == "local":
        return LocalRunner(settings.DATA_DIR / cluster.name)
    if cluster.transport == "rest" and (rest := cluster.rest):
        client = RestClient(rest.url, rest.jwt_key_file, ca_file=rest.ca_file, version=rest.version)
        return SlurmRest(client, shell(cluster), poll_user=cluster.poll_user)
    return (SlurmLibrary if cluster.transport == "pyslurm" else SlurmCli)(shell(cluster), poll_user=cluster.poll_user)
