"""Periodically keeps Ray and Kubernetes in line with the grants, and deletes old code and logs."""

from contextlib import suppress

from django.conf import settings
from django.utils.translation import gettext as _

from accounts import limits, people
from clusters import connections, polling, snapshots
from clusters.site import Cluster
from jobs import cancelling
from jobs.models import Job
from jobs.workloads import admission, log_store, uploads
from schedulers.errors import Refused
from schedulers.kubernetes.wording import QUOTA_FULL
from schedulers.types import State


def run() -> None:
    for cluster in (cluster for cluster in settings.SITE.clusters if not cluster.supports.accounts):
        _cancel_without_access(cluster)
        if cluster.supports.pods and not snapshots.state(cluster).error:
            _refresh_quotas(cluster)
    uploads.drop_old()
    log_store.drop_old()


def _cancel_without_access(cluster: Cluster) -> None:
    """Cancel a suspended person's jobs, and waiting jobs whose grant has ended. The cluster knows of neither."""
    live = Job.objects.live().filter(cluster=cluster.name, cancel_asked_at=None)
    suspended = _("The portal cancelled it, because your account was suspended.")
    cancelling.ask_to_cancel(live.filter(owner__is_active=False), why=suspended)
    waiting = live.filter(state=State.QUEUED).for_lists().select_related("owner")
    for owner, account in {(job.owner, job.account) for job in waiting}:
        if not people.cluster_for(owner, cluster.name) or account not in limits.of(owner, cluster).allowances:
            ended = _("The portal cancelled it, because the access that it was charged to ended while it waited.")
            theirs = live.filter(state=State.QUEUED, owner=owner, account=account)
            cancelling.ask_to_cancel(theirs, why=ended, if_waiting=True)


def _refresh_quotas(cluster: Cluster) -> None:
    """Write each quota again that holds a job back, since its grant may have grown after the job was sent."""
    held = Job.objects.filter(cluster=cluster.name, state=State.QUEUED, reason=QUOTA_FULL).select_related("owner")
    for job in {job.account or job.owner_id: job for job in held}.values():
        with polling.log_scheduler_errors(cluster), suppress(Refused):
            request = connections.describe(cluster, job.script, is_admin=job.owner.is_admin)
            allowance = limits.of(job.owner, cluster).allowance(job.account)
            spec = admission.spec_under(allowance, cluster, request)
            connections.backend(cluster).apply_quota(spec, as_user=job.login)
