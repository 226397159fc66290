"""Takes a job from its request to the scheduler's queue, exactly once."""

import hashlib
import logging
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from typing import Any
from uuid import UUID

from django.db import transaction
from django.utils import timezone
from django.utils.translation import gettext as _

from accounts import audit, credentials, people
from accounts.models import User
from clusters import connections, polling, snapshots
from clusters.site import Cluster
from core import leases, live, masking
from core.dispatch import enqueue
from core.live import topics
from core.waiting import release_db_connection
from jobs import code_version, grant_limits, importing
from jobs.checks.review import Proposal, review
from jobs.events import record_event
from jobs.legs import planning
from jobs.models import Job, JobEvent
from jobs.secrets import moving, storing
from jobs.secrets import scripts as secrets
from jobs.transitions import move
from jobs.workloads import admission, sharing
from schedulers.errors import OutcomeUnknown, Refused, Unavailable
from schedulers.readings import sampling
from schedulers.slurm import render
from schedulers.types import JobRequest, JobSpec, Purpose, State

logger = logging.getLogger(__name__)

RETRY_AFTER = timedelta(seconds=10)
MAX_UNSENT = 200
MAX_NOTICE = 2000
LEASE_PREFIX = "send job "
CHECKS = "checks"  # A refusal names this field when the worker's checks found problems.


class KeyReused(Refused):
    pass


def open_cluster(user: User, name: str) -> Cluster:
    cluster = people.cluster_for(user, name)
    if cluster is None:
        open_to_user = ", ".join(other.name for other in people.clusters_for(user)) or _("none")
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
    account: str | None = None,
    needs_checks: bool = False,
    allow_tokens: bool = False,
    allow_unmovable: bool = False,
    template: str = "",
) -> Job:
    """Store a job and queue its sending, or raise Refused for what is plainly wrong. One `key` gives one job.

    For Ray and Kubernetes the script is YAML, and `account` is the course to charge if that names none: empty for the
    person's own access, and None for their default. With `needs_checks`, the worker first looks on the login node.

    A token in a batch script is moved to a secret, which may ask the login node, so call this outside a transaction.
    One that cannot be moved is refused, unless `allow_unmovable` is set. With `allow_tokens`, all stay as they are.
    """
    cluster = open_cluster(user, cluster_name)
    request = connections.describe(cluster, script, is_admin=user.is_admin)
    if request.total_minutes:
        planning.require_requeue(cluster)
    storing.require_stored(user, cluster, render.secrets_in(request.script))
    moved = moving.Move(request.script)
    if cluster.supports.batch_scripts and not allow_tokens:
        moved = moving.plan(user, cluster, request.script, allow_unmovable=allow_unmovable)
    if moved.values:
        request = connections.describe(cluster, moved.script, is_admin=user.is_admin)
        typed = typed and _typed_anew(typed, Proposal(user, cluster, request.script, folder))
    if not (allow_tokens or allow_unmovable):
        secrets.refuse_tokens(request.script, cluster)
        typed = typed and secrets.without_tokens(typed, cluster)
    elif typed and not masking.find(request.script):  # The user went ahead in spite of some other problem.
        typed = secrets.with_masked_base(typed)
    fields = _fields_of(request) | _billing_fields(user, cluster, request, account)
    if not cluster.supports.batch_scripts:  # YAML has no place for them.
        fields["mail_events"] = (typed or {}).get("mail", [])
    asked = {"cluster": cluster.name, "script": request.script, "folder": folder}
    if moved.values and not is_used(user, key):
        grant_limits.refuse_beyond_grant(Job(owner=user, **fields, **asked), cluster)  # A refused job stores no secret.
        moving.store(user, cluster, moved)
    fields |= {"typed": typed, "template": template, "needs_checks": needs_checks}
    with transaction.atomic():
        job, created = _store(user, cluster, people.login_name(user, cluster), key, fields | asked, moved.notice)
        if not created and any(getattr(job, name) != value for name, value in asked.items()):
            raise KeyReused(_("This Idempotency-Key was used for a different job. Send a new key."))
        if created:  # A refusal undoes the storing, and nothing is sent before the commit.
            if cluster.supports.batch_scripts:
                grant_limits.refuse_beyond_grant(job, cluster)
            if user.jobs.filter(state=State.NEW).count() > MAX_UNSENT:
                raise Refused(_("%d of your jobs have yet to be sent. Wait for them, or cancel some.") % MAX_UNSENT)
    job.notice = moved.notice
    return job


def _typed_anew(typed: dict[str, Any], changed: Proposal) -> dict[str, Any]:
    """Return the job form's values for a script that the portal has changed. Its template's locks still hold."""
    return importing.form_for(changed).typed() | {"template": typed.get("template", [""])}


def request_as_service(user: User, cluster: Cluster, script: str, folder: str, purpose: Purpose) -> Job:
    """Store a job of the portal's own, and queue its sending. No grant limits it, so its caller must."""
    assert user.is_service
    request = connections.describe(cluster, script, is_admin=False)
    fields = _fields_of(request) | {"purpose": purpose.value, "script": request.script, "folder": folder}
    return _store(user, cluster, user.cluster_username, folder, fields)[0]


def _store(
    user: User, cluster: Cluster, login: str, key: str, fields: dict[str, Any], notice: str = ""
) -> tuple[Job, bool]:
    """Return the job of that key, and whether it is new. A new one is sent once the transaction has committed."""
    common = {
        "cluster": cluster.name,
        "login": login,
        "kind": cluster.supports.kind.value,
        "retry_at": timezone.now() + RETRY_AFTER,
    }
    job, created = Job.objects.get_or_create(owner=user, request_key=_digest(key), defaults=fields | common)
    if created:
        record_event(job, "created", at=job.created_at, reason=notice)
        enqueue("submit_job", job.pk, lane=(job.cluster, job.login))
        live.announce(topics.jobs(user.pk))
    return job, created


def _fields_of(request: JobRequest) -> dict[str, Any]:
    names = ("name", "partition", "gpus", "gpu_fraction", "cpus", "memory_mib", "mail_events", "total_minutes")
    fields = {name: getattr(request, name) for name in (*names, "code_digest", "is_sampled")}
    return fields | {"purpose": request.purpose.value, "time_limit_minutes": request.minutes}


def _billing_fields(user: User, cluster: Cluster, request: JobRequest, account: str | None) -> dict[str, Any]:
    """Return the fields that say who pays. A scheduler with accounts decides that, and elsewhere the portal does."""
    if cluster.supports.accounts:
        return {"default_account": grant_limits.account_to_name(user, cluster, request)}
    allowance = admission.admit(user, cluster, request, account)
    return {"account": allowance.account, "time_limit_minutes": request.minutes or allowance.minutes}


def lease_of(job: Job) -> str:
    return f"{LEASE_PREFIX}{job.pk}"


def submit(job_id: UUID | str) -> None:
    job = Job.objects.filter(pk=job_id, state=State.NEW).first()
    if job is None or job.config is None:
        return
    if job.cancel_asked_at:
        move(job, State.CANCELLED, note="")
    elif not snapshots.state(job.config).error:
        with leases.hold(lease_of(job)) as is_ours:
            if is_ours and move(job, State.SUBMITTING, claimed_at=timezone.now(), handed_over_at=None):
                _submit_claimed(job, job.config)


def _send(job: Job, cluster: Cluster, on_notice: Callable[[str], None]) -> str:
    spec = _batch_spec(job, cluster) if cluster.supports.batch_scripts else admission.spec_to_send(job, cluster)
    spec = replace(spec, on_notice=on_notice, variables=code_version.copy_for_sweep(job, cluster, on_notice))
    remote_id = connections.backend(cluster).submit(spec, as_user=job.login, marker=job.marker)
    if spec.is_trusted:
        detail = f"{job.name} ({remote_id}) on {cluster.name} adds capabilities"
        audit.record("job.trusted", job.owner, job.owner, detail)
    sharing.warn_once(job, cluster)
    return remote_id


def _batch_spec(job: Job, cluster: Cluster) -> JobSpec:
    if not job.owner.is_service:
        grant_limits.require_room(job, cluster)
    if job.needs_checks:
        _check(job, cluster)
    setup = sampling.installation() if job.is_sampled else ""
    return JobSpec(
        job.script, job.folder, job.default_account, setup=setup, before_handover=lambda: _note_handover(job)
    )


def _note_handover(job: Job) -> None:
    """Record that sending can no longer be called off. A stalled worker learns here that it has lost the job."""
    if not move(job, State.SUBMITTING, handed_over_at=timezone.now()):
        raise Unavailable(_("Another worker has taken the job over."))
    release_db_connection()


def _check(job: Job, cluster: Cluster) -> None:
    """Make the checks that Submit did not wait for. As in the form, one that gets no answer holds nothing back."""
    found = review(Proposal(job.owner, cluster, job.script, job.folder), run=credentials.run_here)
    if found.holds_back:
        lines = [_("Line %(line)d: %(message)s") % vars(problem) for problem in found.problems if problem.holds_back]
        raise Refused("\n".join(lines), field=CHECKS)


def _submit_claimed(job: Job, cluster: Cluster) -> None:
    notices: list[str] = []
    try:
        if not (job.owner.is_service or people.may_act_as(job.owner, job.cluster, job.login)):
            raise Refused(_("Your access to this cluster has ended."), field="cluster")
        remote_id = _send(job, cluster, notices.append)
    except Unavailable as error:
        move(job, State.NEW, note=str(error), retry_at=timezone.now() + RETRY_AFTER)
        return
    except Refused as error:
        move(job, State.FAILED, note=str(error), refusal={"field": error.field, "detail": error.detail})
        return
    except OutcomeUnknown as error:
        logger.warning("Job %s got no answer, so the poller will look for it: %s", job.pk, error)
        move(job, State.SUBMITTING, note=_("The cluster did not answer. The portal is checking if the job arrived."))
    else:
        now = timezone.now()
        move(job, State.QUEUED, remote_id=remote_id, submitted_at=now, retry_at=now, note="")
        _keep_notice(job, "".join(notices))
    polling.poll_soon(job.cluster)
    code_version.record_commit(job, cluster)


def _keep_notice(job: Job, text: str) -> None:
    """Put what the cluster said as it took the job on that line of the timeline."""
    if text := text.replace("\0", "").strip()[:MAX_NOTICE]:
        JobEvent.objects.filter(job=job, kind="queued").update(reason=text)
        live.announce(topics.jobs(job.owner_id))
