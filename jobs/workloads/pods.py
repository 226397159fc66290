"""Reads a Kubernetes job's events, and removes the job from the cluster. Both raise SchedulerError."""

from django.utils.translation import gettext as _

from accounts import people
from clusters.models import PastRun
from jobs import remote_calls
from jobs.models import Job
from schedulers.errors import Refused
from schedulers.types import Event


def events(job: Job) -> list[Event]:
    _require_a_pod(job)
    return remote_calls.events(job.cluster, job.login, job.remote_id)


def delete(job: Job) -> None:
    _require_a_pod(job)
    if not job.is_final:
        raise Refused(_("The job has not ended. Cancel it first."))
    # Budgets are counted from the cluster's record.
    is_counted = not job.started_at or PastRun.objects.filter(cluster=job.cluster, record_id=job.remote_id).exists()
    if not is_counted:
        raise Refused(_("The portal is still reading this job's record. Try again in a minute."))
    remote_calls.delete(job.cluster, job.login, str(job.pk))


def _require_a_pod(job: Job) -> None:
    cluster = people.cluster_for(job.owner, job.cluster)
    if cluster is None or not people.may_act_as(job.owner, job.cluster, job.login):
        raise Refused(_("You no longer have access to this cluster."))
    if not (cluster.supports.pods and job.remote_id):
        raise Refused(_("This job is not on Kubernetes."))
