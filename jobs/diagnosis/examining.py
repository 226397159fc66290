"""Reads the log of a job that has ended, stores what went wrong, and lets the mail about its end go out."""

from dataclasses import asdict
from datetime import timedelta

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from clusters import gpus
from jobs import logs, transitions
from jobs.diagnosis import engine, rules
from jobs.models import Job
from schedulers.errors import Refused, SchedulerError
from schedulers.shell import files
from schedulers.types import JobStatus, State

RETRY_AFTER = timedelta(seconds=30)
PATIENCE = timedelta(minutes=5)  # For a login node that does not answer. After it, the state alone must do.
_VERDICTS = {
    State.TIMEOUT: "time-limit",
    State.OUT_OF_MEMORY: "host-out-of-memory",
    "NODE_FAIL": "node-failure",
    "BOOT_FAIL": "node-failure",
    "PREEMPTED": "preempted",
}
_BY_EXIT_CODE = {126: "permission-denied", 127: "command-not-found", 137: "host-out-of-memory", 139: "segfault"}


def examine(job_id: str) -> None:
    due = Job.objects.filter(pk=job_id, examine_at__isnull=False)
    job = due.select_related("owner").first()
    if job is None:
        return
    # Of an array, the task whose state the job has.
    record = next((each for each in job.statuses if each.state == job.state), None)
    try:
        log = _read(job, record)
    except SchedulerError as error:
        if not isinstance(error, Refused) and timezone.now() - (job.ended_at or job.created_at) < PATIENCE:
            return
        log = ""
    found = diagnose(job, log)
    job.diagnosis = None if found.cause == engine.NONE else asdict(found) | {"task": record.task if record else ""}
    with transaction.atomic():
        if due.update(examine_at=None, diagnosis=job.diagnosis):
            transitions.announce_end(job)


def diagnose(job: Job, log: str) -> engine.Diagnosis:
    book = rules.load(rule.model_dump() for rule in settings.SITE.diagnosis)
    failed = job.state not in (State.COMPLETED, State.UNKNOWN)
    verdict = _VERDICTS.get(job.state) or _VERDICTS.get(job.reason, "")
    has_slices = any(gpus.describe(job.config, name).is_slice and count > 1 for name, count in job.gpus.items())
    found = engine.diagnose(log, book, failed=failed, verdict=verdict, facts="MIG" if has_slices else "")
    by_code = _BY_EXIT_CODE.get(128 + job.signal if job.signal else job.exit_code or 0)
    if by_code and found.cause == engine.UNKNOWN:
        return engine.Diagnosis(by_code, book.causes[by_code].title, book.causes[by_code].advice, found.evidence)
    return found


def _read(job: Job, record: JobStatus | None) -> str:
    """Of two files, the one that says how the job ended comes last."""
    if (cluster := job.config) is None or record is None:
        return ""
    found, texts = list(logs.logs_of(job, record.task).values()), []
    for log in reversed(found) if job.state == State.COMPLETED else found:

        def read(offset: int, length: int, log: logs.Log = log) -> files.Chunk:
            return log.read_as_worker(cluster, offset, length) or files.Chunk(b"", 0, 0)

        first = read(0, engine.HEAD_BYTES)
        is_whole = first.end == first.size
        texts.append(first.data if is_whole else engine.excerpt(first.size, lambda *place: read(*place).data))
    return b"\n".join(texts).decode(errors="replace")
