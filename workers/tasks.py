"""Every task, by name. Each is safe to run twice, late or not at all. Arguments are strings."""

from collections.abc import Callable
from typing import Any

from django.conf import settings

from accounts import credentials, grants, keys, notices, provisioning, residents
from accounts.provisioning import reconciling, running
from clusters import logins, polling
from clusters.site import Cluster
from clusters.timetable import Kind
from core import leases, once
from core.dispatch import enqueue
from core.worker_calls import WorkerCall
from courses import corrections, ledger, spaces, upkeep
from courses.grading import working as grading
from courses.handin import collecting
from courses.lti import syncing as lti
from jobs import cancelling, poller, presets, remote_calls, submission, sweep, tracking
from jobs.curves import watching as curves
from jobs.diagnosis import examining
from jobs.legs import following as legs
from jobs.secrets import on_kubernetes
from jobs.shell import opening
from jobs.webhooks import sending as webhooks
from jobs.workloads import log_copying, waiting_line
from jobs.workloads import upkeep as workloads
from monitor import measuring
from monitor.benchmarks import running as benchmarks
from monitor.planning import plans
from monitor.reclaiming import watching as reclaiming
from monitor.reports import upkeep as reports
from operations import upkeep as operations
from operations.adopting import following, handover, past_usage
from workspace.sessions import watching
from workspace.spaces import tending

READERS = {
    **poller.READERS,
    Kind.COURSE_USAGE: poller.Reader(lambda cluster, _state: ledger.has_unmeasured(cluster), ledger.measure),
    Kind.PAST_USAGE: poller.Reader(past_usage.is_wanted, past_usage.import_next),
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
    leases.drop_abandoned()
    once.forget_old()
    lti.forget_old()


def reconcile() -> None:
    for cluster in settings.SITE.clusters:
        enqueue("reconcile_cluster", cluster.name)


def watch_gpus() -> None:
    for cluster in settings.SITE.clusters:
        enqueue("watch_gpus_of", cluster.name)


def run_benchmarks() -> None:
    benchmarks.start_due()
    benchmarks.collect()


def copy_logs() -> None:
    for cluster in settings.SITE.clusters:
        if not cluster.supports.log_files:
            enqueue("copy_logs_of", cluster.name)


def _on_cluster(work: Callable[..., object]) -> Callable[..., None]:
    """Make a task of a function whose first argument is a cluster."""

    def task(name: str, *arguments: str) -> None:
        if cluster := settings.SITE.cluster(name):
            with polling.log_scheduler_errors(cluster):
                work(cluster, *arguments)

    return task


def poll_accounting(cluster: Cluster) -> None:
    poller.poll_accounting(cluster, READERS)


def per_person(name: str) -> int:
    """Return how many calls of a task one person may have running on one cluster, in one worker."""
    if name == "provision":
        return provisioning.MAX_AT_ONCE
    return 4 if name.startswith("ask_") or name in ("cancel_job", "copy_log", "look_at_session") else 1


TASKS: dict[str, Callable[..., None]] = {
    "tick": tick,
    "poll_cluster": _on_cluster(tracking.poll_queue),
    "poll_nodes": _on_cluster(polling.poll_nodes),
    "poll_accounting": _on_cluster(poll_accounting),
    "refresh_login": _on_cluster(logins.refresh),
    "submit_job": submission.submit,
    "cancel_job": cancelling.cancel,
    "cancel_waiting_legs": legs.cancel_waiting,
    "cancel_duplicate": tracking.cancel_duplicate,
    "examine_job": examining.examine,
    "watch_curves": curves.queue_due,
    "read_curves": curves.take_turn,
    "send_mail": notices.send_due_mail,
    "send_webhooks": webhooks.send_due,
    "keep_lti": lti.queue_due,
    "sync_lti": lti.sync,
    "provision": running.run_due,
    "expire": expire,
    "reconcile": reconcile,
    "reconcile_cluster": _on_cluster(reconciling.reconcile),
    "keep_adopted": following.queue_due,
    "follow_adopted": _on_cluster(following.follow),
    "watch_gpus": watch_gpus,
    "watch_gpus_of": _on_cluster(reclaiming.watch),
    "run_benchmarks": run_benchmarks,
    "measure_runs": measuring.queue_due,
    "read_prometheus": _on_cluster(measuring.read_prometheus),
    "read_samples": _on_cluster(measuring.read_samples),
    "warn_template_owners": presets.warn_owners,
    "keep_plans": plans.sweep,
    "make_plan": _on_cluster(plans.work),
    "keep_reports": reports.run,
    "watch_sessions": watching.sweep,
    "look_at_session": watching.look,
    "keep_courses": upkeep.run,
    "keep_spaces": spaces.queue_clusters,
    "keep_spaces_of": _on_cluster(spaces.keep),
    "tend_spaces": _on_cluster(tending.tend),
    "send_corrections": corrections.sweep,
    "deliver_correction": corrections.deliver,
    "keep_grading": grading.sweep,
    "grade_course": _on_cluster(grading.work),
    "collect_hand_ins": collecting.sweep,
    "collect_hand_in": collecting.collect,
    "keep_workloads": workloads.run,
    "drop_secrets": on_kubernetes.drop_abandoned,
    "release_held_jobs": waiting_line.release,
    "copy_logs": copy_logs,
    "copy_logs_of": log_copying.copy_due,
    "copy_log": log_copying.copy_if_due,
    "tidy": operations.daily,
}
# What a page asks a worker, and waits for.
CALLS: list[WorkerCall[..., Any]] = [
    credentials.run_on_worker,
    credentials.certify_on_worker,
    remote_calls.look_there,
    remote_calls.operate_there,
    remote_calls.dry_run,
    remote_calls.events,
    remote_calls.delete,
    remote_calls.refresh_log,
    on_kubernetes.list_secrets,
    on_kubernetes.read_fingerprints,
    on_kubernetes.change_secret,
    residents.proof_on_worker,
    following.adopt_on_worker,
    handover.show_on_worker,
    handover.take_on_worker,
    handover.hand_back_on_worker,
    opening.open_job,
]
# Seconds between runs.
SCHEDULE = {
    "tick": 1.0,
    "watch_sessions": 1.0,
    "run_benchmarks": 5.0,
    "watch_curves": curves.EVERY_SECONDS,
    "send_webhooks": 5.0,
    "keep_lti": 5.0,
    "keep_courses": 10.0,
    "send_corrections": 5.0,
    "keep_grading": 2.0,
    "collect_hand_ins": 2.0,
    "keep_workloads": 10.0,
    "keep_adopted": 5.0,
    "keep_spaces": 5.0,
    "keep_plans": 60.0,
    "expire": 60.0,
    "measure_runs": 60.0,
    "keep_reports": 60.0,
    "watch_gpus": 300.0,
    "warn_template_owners": 3600.0,
    "reconcile": 3600.0,
    "tidy": 3600.0,
}
if any(cluster.service for cluster in settings.SITE.clusters):  # Only Ray and Kubernetes need these.
    SCHEDULE |= {"release_held_jobs": 2.0, "copy_logs": 2.0, "drop_secrets": 3600.0}
