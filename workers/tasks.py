"""Every task, by name. Each is safe to run twice, late or not at all. Arguments are strings."""

from collections.abc import Callable
from uuid import UUID

from django.conf import settings

from accounts import grants, keys, notices, provisioning
from accounts.provisioning import reconciling, running
from api import webhooks
from benchmarks import running as benchmarks
from clusters import errands, logins, polling
from clusters.dispatch import enqueue
from clusters.queries import written_once
from courses import upkeep
from interactive import watching
from interactive.models import Session
from jobs import cancelling, submission, sweep, tracking
from jobs.diagnosis import examining
from jobs.models import Job
from monitor import gpu_use
from operations import upkeep as operations
from workloads import upkeep as workloads


def tick() -> None:
    for cluster in settings.SITE.clusters:
        enqueue("poll_cluster", cluster.name)
    sweep.sweep()
    if notices.mail_is_due():
        enqueue("send_mail")
    if provisioning.is_due():
        enqueue("provision")


def expire() -> None:
    grants.warn_and_expire()
    keys.expire_due()
    errands.drop_abandoned()


def reconcile() -> None:
    for cluster in settings.SITE.clusters:
        with polling.tolerated(cluster):
            reconciling.reconcile(cluster)


def watch_gpus() -> None:
    for cluster in settings.SITE.clusters:
        gpu_use.watch(cluster)


def run_benchmarks() -> None:
    benchmarks.start_due()
    benchmarks.collect()


def poll_cluster(name: str) -> None:
    if cluster := settings.SITE.cluster(name):
        tracking.poll(cluster)


def refresh_login(name: str, username: str) -> None:
    if cluster := settings.SITE.cluster(name):
        logins.refresh(cluster, username)


def cluster_of(name: str, arguments: tuple[str, ...]) -> str:
    """The cluster that a call will wait for, if it is about just one."""
    if name in ("poll_cluster", "refresh_login", "run_errand"):
        return arguments[0]
    if name in ("submit_job", "cancel_job", "examine_job"):
        return next((each.cluster for each in _job(UUID(arguments[0]))), "")
    if name == "look_at_session":
        return next((each.cluster for each in _session(UUID(arguments[0]))), "")
    return ""


_job = written_once(lambda key: Job.objects.filter(pk=key).only("cluster").order_by())
_session = written_once(lambda key: Session.objects.filter(pk=key).only("cluster").order_by())
TASKS: dict[str, Callable[..., None]] = {
    "tick": tick,
    "poll_cluster": poll_cluster,
    "refresh_login": refresh_login,
    "submit_job": submission.submit,
    "cancel_job": cancelling.cancel,
    "examine_job": examining.examine,
    "run_errand": errands.answer,
    "send_mail": notices.send_due_mail,
    "send_webhooks": webhooks.send_due,
    "provision": running.run_due,
    "expire": expire,
    "reconcile": reconcile,
    "watch_gpus": watch_gpus,
    "run_benchmarks": run_benchmarks,
    "watch_sessions": watching.sweep,
    "look_at_session": watching.look,
    "keep_courses": upkeep.run,
    "keep_workloads": workloads.run,
    "tidy": operations.daily,
}
# In one worker. Otherwise a task with no arguments runs once at a time, and one with them on each of a lane's threads.
AT_ONCE = {"poll_cluster": 1, "refresh_login": 2, "provision": provisioning.MAX_AT_ONCE}
# Seconds between runs.
SCHEDULE = {
    "tick": 1.0,
    "watch_sessions": 0.5,
    "run_benchmarks": 5.0,
    "send_webhooks": 5.0,
    "keep_courses": 10.0,
    "keep_workloads": 10.0,
    "expire": 60.0,
    "watch_gpus": 300.0,
    "reconcile": 3600.0,
    "tidy": 3600.0,
}
