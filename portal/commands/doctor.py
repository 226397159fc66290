import sys
from argparse import Namespace
from collections.abc import Callable
from functools import partial

import redis
from django.conf import settings
from django.db import connection

from clusters import connections
from clusters.site import Cluster
from portal.commands import start_django
from schedulers.errors import SchedulerError
from schedulers.shell import files


def run(arguments: Namespace) -> None:
    start_django()
    checks: dict[str, Callable[[], str]] = {"database": lambda: connection.vendor}
    if settings.BROKER_URL:
        checks["broker"] = _broker
    for cluster in settings.SITE.clusters:
        if cluster.transport != "local":
            checks[f"{cluster.name}: login node"] = partial(_login_node, cluster)
        checks[f"{cluster.name}: scheduler"] = partial(_scheduler, cluster)
        if cluster.provisioning and cluster.provisioning.helper:
            checks[f"{cluster.name}: provisioning"] = partial(_provisioning, cluster)
    failed = False
    for name, check in checks.items():
        try:
            print(f"ok    {name}: {check()}")
        except (SchedulerError, redis.RedisError) as error:
            print(f"FAIL  {name}: {error}")
            failed = True
    sys.exit(failed)


def _broker() -> str:
    redis.Redis.from_url(settings.BROKER_URL, socket_timeout=5).ping()
    return "Redis answers"


def _login_node(cluster: Cluster) -> str:
    files.identity(connections.shell(cluster), as_user=cluster.poll_user)
    return f"signed in as {cluster.poll_user}"


def _scheduler(cluster: Cluster) -> str:
    backend = connections.backend(cluster)
    return f"{len(backend.nodes())} nodes in {len(backend.catalog().partitions)} partitions"


def _provisioning(cluster: Cluster) -> str:
    from accounts.provisioning import directory, helper_client

    assert cluster.provisioning
    slurm = bool(cluster.provisioning.slurm_account)
    helper_client.call(cluster, "lookup", names=["doctorprobe"], ids=[], slurm=slurm)
    if cluster.provisioning.ldap is None:
        return "the helper answers"
    with directory.opened(cluster.provisioning.ldap) as entries:
        entries.name_is_free("doctorprobe")
    return "the helper and the directory answer"
