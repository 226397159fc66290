"""From a request to the scheduler's queue, exactly once."""

import hashlib
import logging
from datetime import timedelta
from typing import Any
from uuid import UUID

from django.db import transaction
from django.dispatch import Signal
from django.utils import timezone
from django.utils.translation import gettext as _

from accounts import people
from accounts.models import User
from clusters import connections, polling, snapshots
from clusters.dispatch import enqueue
from clusters.queries import written_once
from clusters.site import Cluster
from jobs import without_shell
from jobs.models import Job, JobEvent
from jobs.transitions import move
from schedulers.errors import OutcomeUnknown, Refused, Unavailable
from schedulers.readings import sampling
from schedulers.slurm import prepare
from schedulers.slurm import script as scripts
from schedulers.slurm.render import SAMPLER
from schedulers.types import JobSpec, State

logger = logging.getLogger(__name__)

RETRY_AFTER = timedelta(seconds=10)
MAX_UNSENT = 200
# Sent with `job` and, for a batch script, `request`. A receiver that raises Refused undoes the job.
requested = Signal()
_unsent = written_once(lambda job_id: Job.objects.filter(pk=job_id, state=State.NEW.value).order_by())
_unsent_of = written_once(lambda owner: Job.objects.filter(owner=owner, state=State.NEW.value).only("pk").order_by())


class KeyReused(Refused):
    pass


def open_cluster(user: User, name: str) -> Cluster:
    cluster = people.cluster_for(user, name)
    if cluster is None:
        open_to_user = ", ".join(each.name for each in people.clusters_for(user)) or _("none")
        message = _("You have no access to a cluster of that name. Open to you: %s.") % open_to_user
        raise Refused(message, field="cluster")
    return cluster


def is_used(user: User, key: str) -> bool:
    return user.jobs.filter(request_key=_digest(key)).exists()


def _digest(key: str) -> str:
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()


def request_job(
    *,
    user: User,
    cluster_name: str,
    script: str,
    key: str,
    folder: str = "",
    typed: dict[str, Any] | None = None,
    account: str = "",
) -> Job:
    """The same `key` gives the same job. Raises Refused for what can be known to be wrong without asking the cluster.

    For Ray and Kubernetes the script is YAML, and `account` is the course to charge if that names none.
    """
    cluster, request = open_cluster(user, cluster_name), None
    if cluster.has_shell:
        script = scripts.normalise(script)
        request = scripts.parse(script)
        prepare.refuse_unsuitable(request)
        fields: dict[str, Any] = {
            "name": request.text("job-name")[:200] or "sbatch",
            "mail_events": sorted(request.mail_events),
            "partition": request.text("partition"),
            "gpus": request.gpus,
            "time_limit_minutes": request.minutes,
        }
    else:
        fields = without_shell.handler().describe(user, cluster, script, account)
        fields["mail_events"] = (typed or {}).get("mail", [])
    asked = {"cluster": cluster.name, "script": fields.get("script", script), "folder": folder}
    with transaction.atomic():
        job, created = Job.objects.get_or_create(
            owner=user,
            request_key=_digest(key),
            defaults={
                **fields,
                **asked,
                "login": people.login_name(user, cluster),
                "typed": typed,
                "retry_at": timezone.now() + RETRY_AFTER,
            },
        )
        if not created and any(getattr(job, name) != value for name, value in asked.items()):
            raise KeyReused(_("This Idempotency-Key was used for a different job. Send a new key."))
        if created:
            requested.send(Job, job=job, request=request)
            if len(_unsent_of(user.pk)) > MAX_UNSENT:
                raise Refused(_("%d of your jobs have yet to be sent. Wait for them, or cancel some.") % MAX_UNSENT)
            JobEvent.objects.create(job=job, kind="created", at=job.created_at)
            enqueue("submit_job", job.pk)
    return job


def _send(job: Job, cluster: Cluster) -> str:
    spec = JobSpec(job.script, job.folder, setup=sampling.installation() if SAMPLER in job.script else "")
    return connections.backend(cluster).submit(spec, as_user=job.login, marker=job.marker)


def submit(job_id: UUID | str) -> None:
    job = next(iter(_unsent(UUID(str(job_id)))), None)
    if job is None or job.config is None:
        return
    if job.cancel_asked_at:
        move(job, State.CANCELLED, note="")
        return
    if snapshots.state(job.config).error or not move(job, State.SUBMITTING, claimed_at=timezone.now()):
        return
    try:
        job.owner = people.with_id(job.owner_id)
        if people.cluster_for(job.owner, job.cluster) is None:
            raise Refused(_("Your access to this cluster has ended."), field="cluster")
        remote_id = (_send if job.config.has_shell else without_shell.handler().send)(job, job.config)
    except Unavailable as error:
        move(job, State.NEW, note=str(error), retry_at=timezone.now() + RETRY_AFTER)
    except Refused as error:
        move(job, State.FAILED, note=str(error), refusal={"field": error.field, "detail": error.detail})
        return
    except OutcomeUnknown as error:
        logger.warning("Job %s got no answer, so the poller will look for it: %s", job.pk, error)
        move(job, State.SUBMITTING, note=_("The cluster did not answer. The portal is checking if the job arrived."))
    else:
        now = timezone.now()
        move(job, State.QUEUED, remote_id=remote_id, submitted_at=now, retry_at=now, note="")
    polling.poll_soon(job.cluster)
