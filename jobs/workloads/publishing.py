"""Sends one YAML to one or more clusters, once each of them has passed it in a dry run."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

from django.core.exceptions import ValidationError
from django.db import transaction
from django.utils.translation import gettext as _

from accounts.models import User
from clusters import connections, snapshots
from clusters.site import Cluster
from jobs import remote_calls, submission
from jobs.models import Job
from jobs.secrets import scripts as secrets
from jobs.workloads import admission
from schedulers import documents
from schedulers.errors import Refused, Unavailable


@contextmanager
def as_bad_input(prefix: str = "") -> Iterator[None]:
    """Turn Refused into a ValidationError whose `code` is the field at fault."""
    try:
        yield
    except submission.KeyReused:
        raise
    except Refused as error:
        raise ValidationError(f"{prefix}{error}", code=error.field) from error


def publish(
    *,
    user: User,
    clusters: Sequence[Cluster | str],
    source: str | bytes,
    key: str,
    account: str | None = None,
    typed: dict[str, Any] | None = None,
    allow_tokens: bool = False,
) -> list[Job]:
    """Return a job for each cluster, or raise ValidationError or KeyReused and make none. A `key` makes them once."""
    script, chosen = _checked(user, clusters, source, account, allow_tokens)
    keys = {cluster.name: f"{key}\0{cluster.name}" if index else key for index, cluster in enumerate(chosen)}
    for cluster in chosen:
        if not submission.is_used(user, keys[cluster.name]) and not snapshots.state(cluster).error:
            # Where it does not answer, the job waits, and is tried in the same way before it is sent.
            with _as_bad_input_on(cluster, chosen), suppress(Unavailable):
                remote_calls.dry_run(cluster.name, user.pk, script, account)
    given: dict[str, Any] = {"typed": typed, "account": account, "allow_tokens": allow_tokens}
    with as_bad_input(), transaction.atomic():
        return [
            submission.request_job(user=user, cluster_name=name, script=script, key=own, **given)
            for name, own in keys.items()
        ]


def dry_run_all(
    *,
    user: User,
    clusters: Sequence[Cluster | str],
    source: str | bytes,
    account: str | None = None,
    allow_tokens: bool = False,
) -> None:
    """Make only the dry run. Raise ValidationError if it fails, also for a cluster that does not answer."""
    script, chosen = _checked(user, clusters, source, account, allow_tokens)
    for cluster in chosen:
        try:
            with _as_bad_input_on(cluster, chosen):
                remote_calls.dry_run(cluster.name, user.pk, script, account)
        except Unavailable as error:
            raise ValidationError(f"{cluster.label}: {error}", code="cluster") from error


def _checked(
    user: User, clusters: Sequence[Cluster | str], source: str | bytes, account: str | None, allow_tokens: bool
) -> tuple[str, list[Cluster]]:
    names = dict.fromkeys(given if isinstance(given, str) else given.name for given in clusters)
    if not names:
        raise ValidationError(_("Choose at least one cluster."), code="cluster")
    with as_bad_input():
        script, chosen = documents.normalise(source), [submission.open_cluster(user, name) for name in names]
    for cluster in chosen:
        with _as_bad_input_on(cluster, chosen):
            if cluster.supports.batch_scripts:
                raise Refused(_("This cluster takes batch scripts, not YAML."), field="cluster")
            if not allow_tokens:  # The dry run would pass the token to a worker.
                secrets.refuse_tokens(script, cluster)
            admission.admit(user, cluster, connections.describe(cluster, script, is_admin=user.is_admin), account)
    return script, chosen


def _as_bad_input_on(cluster: Cluster, chosen: list[Cluster]) -> AbstractContextManager[None]:
    return as_bad_input(f"{cluster.label}: " if len(chosen) > 1 else "")
