"""The calls to a back end that a page waits for. A web process has none of a cluster's keys."""

from django.conf import settings

from accounts import credentials
from clusters.site import Cluster
from schedulers.local.runner import LocalRunner
from schedulers.slurm.cli import SlurmCli


def web_backend(cluster: Cluster) -> SlurmCli | LocalRunner:
    """Return a back end that works through users' own logins on the login node, and so needs no key."""
    if cluster.transport == "local":
        return LocalRunner(settings.DATA_DIR / cluster.name)
    return SlurmCli(credentials.web_shell(cluster), poll_user=cluster.poll_user)
