"""How the web process acts as a user without holding the cluster's keys."""

import time

from django.conf import settings

from accounts import people
from accounts.models import CertificateRequest, User
from clusters import connections
from clusters.dispatch import enqueue
from clusters.site import Cluster
from schedulers.backend import Adviser
from schedulers.errors import SchedulerError, Unavailable
from schedulers.local.runner import LocalRunner
from schedulers.shell import Shell
from schedulers.slurm.cli import SlurmCli

WAIT_SECONDS = 8


def web_shell(cluster: Cluster) -> Shell:
    """With no broker, the worker lives in this process and there is nobody else to ask."""
    return connections.shell(cluster, _ask_a_worker) if settings.BROKER_URL else connections.shell(cluster)


def web_adviser(cluster: Cluster) -> Adviser:
    """Slurm's own commands, whatever the transport: slurmrestd has no dry run and no sstat."""
    if cluster.transport == "local":
        return LocalRunner(settings.DATA_DIR / cluster.name)
    return SlurmCli(web_shell(cluster), poll_user=cluster.poll_user)


def answer(request_id: str) -> None:
    """Run by a worker."""
    rows = CertificateRequest.objects.filter(pk=int(request_id))
    request = rows.select_related("user").first()
    if request is None:
        return
    try:
        cluster = people.cluster_for(request.user, request.cluster)
        if cluster is None:
            raise Unavailable("You have no access to this cluster.")
        connections.shell(cluster).run("true", as_user=request.user.cluster_username)  # Refuses a system account.
        rows.update(certificate=connections.sign(cluster, request.user.cluster_username, request.public_key))
    except SchedulerError as error:
        rows.update(error=str(error))


def _ask_a_worker(cluster: Cluster, username: str, public_key: str) -> str:
    user = User.objects.filter(cluster_username=username).first()
    if user is None:
        raise Unavailable(f"Nobody in the portal holds the account {username}.")
    request = CertificateRequest.objects.create(user=user, cluster=cluster.name, public_key=public_key)
    try:
        enqueue("sign_certificate", request.pk)
        deadline, pause = time.monotonic() + WAIT_SECONDS, 0.02
        while not (request.certificate or request.error) and time.monotonic() < deadline:
            connections.spare_the_database()
            time.sleep(pause := min(pause * 1.5, 0.5))
            request.refresh_from_db()
    finally:
        request.delete()
        connections.spare_the_database()
    if not request.certificate:
        raise Unavailable(request.error or "The portal's worker is not answering.")
    return request.certificate
