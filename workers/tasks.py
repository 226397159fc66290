"""Every task, by name. Each is safe to run twice, late or not at all. Arguments are strings."""

from collections.abc import Callable
from functools import partial

from django.conf import settings

from accounts import grants, keys, notices, provisioning
from accounts.provisioning import reconciling, running
from clusters import errands, logins, polling
from clusters.timetable import Kind
from core import leases, once
from core.dispatch import enqueue
from courses import ledger, upkeep
from jobs import cancelling, poller, submission, sweep, tracking
from jobs.diagnosis import examining
from jobs.models import Job
from jobs.webhooks import sending as webhooks
from jobs.workloads import holding, log_copying
from jobs.workloads import upkeep as workloads
from monitor import gpu_use
from monitor.benchmarks import running as benchmarks
from operations import upkeep as operations
from workspace.sessions import watching
from workspace.sessions.models import Session

READERS = {
    **poller.READERS,
    Kind.COURSE_USAGE: poller.Reader(lambda cluster, _state: ledger.has_unmeasured(cluster), ledger.measure),
}


def tick() -> None:
    for cluster in settings.SITE.clusters:
        poller.queue_due_calls(cluster, READERS)
    sweep.sweep()
    if notices.mail_is_due():
        enqueue("send_mail")
    if provisioning.is_due():
        enqueue("provision")


def expire() -> None:
    grants.warn_and_expire()
    keys.expire_due()
    errands.drop_abandoned()
    leases.drop_abandoned()
    once.forget_old()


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


def copy_logs() -> None:
    for cluster in settings.SITE.clusters:
        if not cluster.has_shell:
            enqueue("copy_logs_of", cluster.name)


def _on_cluster(work: Callable[..., None]) -> Callable[..., None]:
    """Make a task of a function whose first argument is a cluster."""

    def task(name: str, *arguments: str) -> None:
        if cluster := settings.SITE.cluster(name):
            work(cluster, *arguments)

    return task


def lane_of(name: str, arguments: tuple[str, ...]) -> tuple[str, str]:
    """Return the cluster that a call will wait for, and the person in whose name. Each is empty if there is not one."""
    if name in ("submit_job", "cancel_job", "cancel_duplicate", "examine_job"):
        return Job.objects.filter(pk=arguments[0]).values_list("cluster", "login").first() or ("", "")
    if name == "look_at_session":
        return Session.objects.filter(pk=arguments[0]).values_list("cluster", "login").first() or ("", "")
    cluster, person, *_rest = (*arguments, "", "")
    return cluster, person


TASKS: dict[str, Callable[..., None]] = {
    "tick": tick,
    "poll_cluster": _on_cluster(tracking.poll_queue),
    "poll_nodes": _on_cluster(polling.poll_nodes),
    "poll_accounting": _on_cluster(partial(poller.poll_accounting, readers=READERS)),
    "refresh_login": _on_cluster(logins.refresh),
    "submit_job": submission.submit,
    "cancel_job": cancelling.cancel,
    "cancel_duplicate": tracking.cancel_duplicate,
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
    "release_held_jobs": holding.release,
    "copy_logs": copy_logs,
    "copy_logs_of": log_copying.copy_due,
    "copy_log": log_copying.copy_if_due,
    "tidy": operations.daily,
}
# How many calls one person may have running on one cluster, in one worker. Of other tasks, they may have one.
AT_ONCE = {"run_errand": 4, "cancel_job": 4, "copy_log": 4, "look_at_session": 4, "provision": provisioning.MAX_AT_ONCE}
# Seconds between runs.
SCHEDULE = {
    "tick": 1.0,
    "watch_sessions": 0.5,
    "release_held_jobs": 2.0,
    "copy_logs": 2.0,
    "run_benchmarks": 5.0,
    "send_webhooks": 5.0,
    "keep_courses": 10.0,
    "keep_workloads": 10.0,
    "expire": 60.0,
    "watch_gpus": 300.0,
    "reconcile": 3600.0,
    "tidy": 3600.0,
}
