"""Keeps secrets on a Kubernetes cluster, which only workers can reach.

A value crosses the broker once, encrypted, on its way there. No call gives one back.
"""

import base64
from collections.abc import Iterator
from contextlib import contextmanager

from cryptography.fernet import Fernet
from django.conf import settings
from django.utils.crypto import salted_hmac
from django.utils.translation import gettext as _

from accounts import limits
from accounts.models import User
from clusters import connections, polling
from clusters.site import Cluster
from core import leases
from core.worker_calls import WorkerCall
from jobs.secrets import fingerprints
from jobs.workloads import quotas
from schedulers.errors import Unavailable
from schedulers.kubernetes.backend import KubernetesBackend
from schedulers.kubernetes.secrets import Secrets
from schedulers.types import JobSpec

WAIT_SECONDS = 10  # A change waits this long for another change of the same Secret.


def put(user: User, cluster: Cluster, name: str, value: str) -> None:
    """Store the value or, if it is empty, delete the secret."""
    change_secret(cluster.name, user.pk, name, _seal(value))


def fingerprints_of(user: User, cluster: Cluster) -> str:
    """Return the fingerprints of the person's present and earlier values, one on each line."""
    return _unseal(read_fingerprints(cluster.name, user.pk))


def contents_for_worker(user: User, cluster: Cluster, login: str) -> tuple[dict[str, str], str]:
    """Return the values by their names, and the lines of fingerprints."""
    values = _secrets(cluster).read(login, _owner(user))
    lines = values.pop(fingerprints.FILE, "")
    return values, lines


@WorkerCall
def list_secrets(cluster_name: str, user_id: int) -> list[str]:
    user = User.objects.get(pk=user_id)
    return list(contents_for_worker(user, connections.cluster_named(cluster_name), user.cluster_username)[0])


@WorkerCall
def read_fingerprints(cluster_name: str, user_id: int) -> str:
    """Return them encrypted, since a short value could be guessed from its fingerprint."""
    user = User.objects.get(pk=user_id)
    values, lines = contents_for_worker(user, connections.cluster_named(cluster_name), user.cluster_username)
    return _seal("\n".join([lines, *map(fingerprints.of, values.values())]))


@WorkerCall
def change_secret(cluster_name: str, user_id: int, name: str, sealed: str) -> None:
    user, cluster = User.objects.get(pk=user_id), connections.cluster_named(cluster_name)
    login, value = user.cluster_username, _unseal(sealed)
    with _alone(cluster, login):
        values, lines = contents_for_worker(user, cluster, login)
        if value:
            if not lines:  # They may have run no job yet, and so have no namespace.
                quota = quotas.quota_of(cluster, limits.of(user, cluster).allowance(""), is_trusted=False)
                connections.backend(cluster).apply_quota(JobSpec("", quota=quota), as_user=login)
            values[name], lines = value, fingerprints.added(lines, value)
        elif values.pop(name, None) is None:
            return
        _secrets(cluster).write(login, _owner(user), values | {fingerprints.FILE: lines})


def drop_abandoned() -> None:
    """Delete the Secrets of people who were erased, and those that people left behind under an earlier user name.

    A Secret whose owner the database does not know stays, since that database may be about to be restored.
    """
    for cluster in (cluster for cluster in settings.SITE.clusters if cluster.supports.pods):
        with polling.log_scheduler_errors(cluster):
            secrets = _secrets(cluster)
            for login, owner in list(secrets.holders()):
                if _is_abandoned(login, owner):
                    with _alone(cluster, login):
                        if secrets.read(login, owner):  # The name's next holder has not replaced it meanwhile.
                            secrets.delete(login)


def _is_abandoned(login: str, owner: str) -> bool:
    key = owner.partition("-")[0]
    user = User.objects.filter(pk=key).first() if key.isdecimal() else None
    return user is not None and (user.is_erased or (_owner(user) == owner and user.cluster_username != login))


@contextmanager
def _alone(cluster: Cluster, login: str) -> Iterator[None]:
    with leases.hold(f"secrets of {login} on {cluster.name}", wait_seconds=WAIT_SECONDS) as is_ours:
        if not is_ours:
            raise Unavailable(_("Another change to your secrets is under way. Try again in a moment."))
        yield


def _owner(user: User) -> str:
    """Return what marks a Secret as this person's. Erasure leaves only the id, and a restore may use an id again."""
    return f"{user.pk}-{user.mark.hex}"


def _secrets(cluster: Cluster) -> Secrets:
    backend = connections.backend(cluster)
    assert isinstance(backend, KubernetesBackend)
    return backend.secrets


def _cipher() -> Fernet:
    return Fernet(base64.urlsafe_b64encode(salted_hmac("jobs.secrets", "broker", algorithm="sha256").digest()))


def _seal(text: str) -> str:
    return _cipher().encrypt(text.encode()).decode()


def _unseal(sealed: str) -> str:
    return _cipher().decrypt(sealed).decode()
