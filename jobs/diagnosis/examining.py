"""Reads the logs of a job that has ended, stores what went wrong, and lets the mail about its end go out."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, replace
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.db import transaction
from django.utils import timezone
from django.utils.translation import gettext as _

from accounts import people
from clusters import connections, gpus
from clusters.site import Cluster
from core import live
from core.live import topics
from jobs import logs, timing, transitions
from jobs.diagnosis import engine, log_excerpts, middle, rules
from jobs.models import Job, is_short_of
from jobs.secrets import hiding
from jobs.shell import options
from schedulers.errors import Refused, SchedulerError
from schedulers.shell import files
from schedulers.slurm import legs
from schedulers.types import JobStatus, State

RETRY_AFTER = timedelta(seconds=30)
PATIENCE = timedelta(minutes=5)  # If the login node is silent this long, only the job's state is used.
# The logs of an array share one allowance, so a large one is read less deeply.
BYTES_PER_JOB, LEAST_BYTES_PER_LOG = 8 * 2**20, 6 * 1024
RUNS_PER_COMMAND = 50
TASKS_WITH_EVIDENCE = 200
_VERDICTS = {
    State.TIMEOUT: "time-limit",
    State.OUT_OF_MEMORY: "host-out-of-memory",
    "NODE_FAIL": "node-failure",
    "BOOT_FAIL": "node-failure",
    "PREEMPTED": "preempted",
}
_BY_EXIT_CODE = {126: "permission-denied", 127: "command-not-found", 137: "host-out-of-memory", 139: "segfault"}

Output = tuple[JobStatus, str | None]  # It pairs a run with its output, or with None if that cannot be read.


def examine(job_id: str) -> None:
    due = Job.with_shell.filter(pk=job_id, examine_at__isnull=False)
    job = due.select_related("owner").first()
    if job is None:
        return
    try:
        findings, unread = _findings(job, hiding.masked_outputs(job, _outputs(job)))
    except SchedulerError as error:
        if job.from_shell and not isinstance(error, Refused):  # It is tried again when it is next opened.
            due.update(examine_at=None, is_examined=False)
            return
        if not isinstance(error, Refused) and timezone.now() - (job.ended_at or job.created_at) < PATIENCE:
            return
        findings, unread = _findings(job, ((run, None) for run in _runs(job)))
    fields = _diagnosis_fields(job, findings)
    if unread and not job.note:
        fields["note"] = (
            _("The output of %d of its runs could not be checked for errors.") % unread
            if job.is_array
            else _("Its output could not be checked for errors.")
        )
    vars(job).update(fields, examine_at=None)
    with transaction.atomic():
        if due.filter(state=job.state).update(examine_at=None, **fields):
            live.announce(topics.jobs(job.owner_id))
            transitions.announce_end(job)


def diagnose(job: Job, log: str, run: JobStatus | None = None, book: rules.Rulebook | None = None) -> engine.Diagnosis:
    """Diagnose one run of the job, by default the one whose state the job has."""
    run, book = run or _runs(job)[0], book or _rulebook(job)
    if stop := legs.stop_in(log, run.exit_code):
        return engine.Diagnosis(stop[0], book.causes[stop[0]].title, book.causes[stop[0]].advice, stop[1])
    log = legs.last_leg(log)
    failed = run.state not in (State.COMPLETED, State.UNKNOWN)
    verdict = _VERDICTS.get(run.state) or _VERDICTS.get(run.reason, "")
    has_slices = any(gpus.describe(job.config, name).is_slice and count > 1 for name, count in run.gpus.items())
    found = engine.diagnose(log, book, failed=failed, verdict=verdict, facts="MIG" if has_slices else "")
    cause = found.cause
    if cause == engine.UNKNOWN:
        cause = _BY_EXIT_CODE.get(128 + run.signal if run.signal else run.exit_code or 0, cause)
    is_early = is_short_of(timing.run_time(run, timezone.now()), run.time_limit_minutes)
    if cause == "time-limit" and run.state is State.TIMEOUT and job.supports.accounts and is_early:
        # Slurm writes "DUE TO TIME LIMIT" all the same, which would only mislead as evidence.
        cause = "reservation-ended" if "reservation" in options.request_of(job) else "budget-used-up"
        found = replace(found, evidence=[])
    return replace(found, cause=cause, title=book.causes[cause].title, advice=book.causes[cause].advice)


def _rulebook(job: Job) -> rules.Rulebook:
    return rules.load((rule.model_dump() for rule in settings.SITE.diagnosis), job.supports.kind)


def _runs(job: Job) -> list[JobStatus]:
    """Return what there is to examine, starting with the runs whose state the job has."""
    if job.is_array:
        started = (run for run in logs.started_tasks(job) if run.state is not State.CANCELLED)
        return sorted(started, key=lambda run: (run.state != job.state, run.state is State.COMPLETED))
    blank = JobStatus(job.remote_id, job.remote_id, job.name, job.login, State(job.state))
    record = next((run for run in job.statuses if run.state == job.state), None)
    return [record or replace(next(iter(job.statuses), blank), state=State(job.state))]


def _findings(job: Job, outputs: Iterator[Output]) -> tuple[dict[str, engine.Diagnosis], int]:
    """Return the diagnosis of each faulty run by its index, and the number of runs whose output is not known."""
    book, findings, unread = _rulebook(job), {}, 0
    for run, text in outputs:
        unread += text is None
        if (found := diagnose(job, text or "", run, book)).cause != engine.NONE:
            findings[run.task] = found
    return findings, unread


def _diagnosis_fields(job: Job, findings: dict[str, engine.Diagnosis]) -> dict[str, Any]:
    """Return the job's diagnosis fields. It takes the diagnosis of its first faulty run that has a known cause."""
    if not findings:
        return {"diagnosis": None, "task_diagnoses": {}}
    task = min(findings, key=lambda index: findings[index].cause == engine.UNKNOWN)
    diagnosis = asdict(findings[task]) | {"task": task}
    if not job.is_array:
        return {"diagnosis": diagnosis, "task_diagnoses": {}}
    by_task = {
        index: asdict(found if number < TASKS_WITH_EVIDENCE else replace(found, evidence=[])) | {"task": index}
        for number, (index, found) in enumerate(findings.items())
    }
    return {"diagnosis": diagnosis | {"faulty_tasks": len(findings)}, "task_diagnoses": by_task}


def _outputs(job: Job) -> Iterator[Output]:
    runs = _runs(job)
    if job.config and not job.supports.log_files:
        yield runs[0], _copied_output(job, job.config)
    elif job.config and people.login_name(job.owner, job.config) == job.login:
        yield from _file_outputs(job, job.config, runs)
    else:
        yield from ((run, None) for run in runs)


def _file_outputs(job: Job, cluster: Cluster, runs: list[JobStatus]) -> Iterator[Output]:
    request = options.request_of(job)
    wanted = [(run, list(logs.logs_of_run(job, run, request).values())) for run in runs]
    shares = Counter(log.path for _run, found in wanted for log in found)
    writers = logs.writers_around(job) if any(log.is_fixed for _run, found in wanted[:1] for log in found) else {}
    # Nothing says whose an error is in a file that several tasks write to. It is read for the first failed one only.
    wanted[1:] = [(run, [log for log in found if shares[log.path] == 1]) for run, found in wanted[1:]]
    count = max(len(shares), 1)
    bytes_each = min(max(BYTES_PER_JOB // count, LEAST_BYTES_PER_LOG), log_excerpts.MOST_BYTES)
    limits = {"bytes_each": bytes_each, "searched_each": middle.SEARCHED_BYTES // count}
    for start in range(0, len(wanted), RUNS_PER_COMMAND):
        batch = wanted[start : start + RUNS_PER_COMMAND]
        paths = [log.path for _run, found in batch for log in found]
        shell = connections.shell(cluster)
        read = log_excerpts.excerpts(shell, paths, as_user=job.login, **limits) if paths else {}
        for run, found in batch:
            own = [read[log.path].data for log in found if log.path in read and _is_own(log, read[log.path], writers)]
            # Of two files, the one that says how the run ended comes last.
            in_order = reversed(own) if run.state is State.COMPLETED else own
            yield run, b"\n".join(in_order).decode(errors="replace") if own else None
        # The sweep must not take a long examination for a lost one.
        Job.with_shell.filter(pk=job.pk, examine_at__isnull=False).update(examine_at=timezone.now())


def _is_own(log: logs.Log, excerpt: log_excerpts.Excerpt, writers: logs.Writers) -> bool:
    """Return whether the log is this run's. One that succeeded is not blamed for what others may have written."""
    if log.is_overwritten(excerpt.modified, writers):
        return False
    has_succeeded = log.run is not None and log.run.state is State.COMPLETED
    return not (has_succeeded and log.is_fixed and (log.is_appended or log.other_writers(writers)))


def _copied_output(job: Job, cluster: Cluster) -> str | None:
    log = logs.logs_of(job).get("stdout")
    first = log and log.read_as_worker(cluster, 0, engine.HEAD_BYTES)
    if not (log and first):
        return None

    def read(offset: int, length: int) -> bytes:
        return (log.read_as_worker(cluster, offset, length) or files.Chunk(b"", 0, 0)).data

    return (first.data if first.end == first.size else engine.excerpt(first.size, read)).decode(errors="replace")
