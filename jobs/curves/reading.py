"""Reads what is new in one person's logs and metric files on one cluster, and stores the curves."""

import threading
import time
from contextlib import nullcontext
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cache

from django.db import transaction
from django.utils import timezone

from clusters import connections, snapshots
from core import clock, live
from core.live import topics
from core.waiting import release_db_connection
from jobs import logs
from jobs.curves import alerts, authors, remote, sources, stopping
from jobs.curves.models import RunCurves
from jobs.curves.repeats import Repeats
from jobs.models import Job
from jobs.shell import options
from jobs.workloads import log_copying, log_store
from jobs.workloads.models import LogCopy
from schedulers.shell import Shell
from schedulers.slurm import filenames
from schedulers.types import JobStatus, State

MAX_BYTES = 4 * 2**20
MAX_CPU_SECONDS = 2  # What a turn has not parsed by then is fetched again in the next.
SLICE_BYTES = 2**16
LONG_PIECE_BYTES = 2**19
MAX_RUNS = 50
MAX_FILES = 40  # For one run.
SEARCH_EVERY_SECONDS = 30
LAST_LOOK_AFTER = timedelta(seconds=30)  # A shared file system can show a run's last lines this late.

# Each thread that computes slows down all the others in its process, so long pieces are parsed one at a time.
_long_piece = threading.Lock()


@dataclass(frozen=True)
class Target:
    job: Job
    status: JobStatus
    row: RunCurves

    @property
    def has_ended(self) -> bool:
        return self.status.state.is_final


def started_runs(job: Job) -> dict[str, JobStatus]:
    """Return the job's runs that have output, by task. Of a heterogeneous job, that is its first component."""
    if job.supports.log_files:
        return {run.task: run for run in reversed(logs.tasks_with_output(job))}
    blank = JobStatus(job.remote_id, job.remote_id, job.name, job.login, State(job.state))
    run = replace(blank, started_at=job.started_at, ended_at=job.ended_at, time_limit_minutes=job.time_limit_minutes)
    return {"": run} if job.started_at else {}


def is_read_to_end(row: RunCurves | None, status: JobStatus) -> bool:
    return row is not None and status.state.is_final and row.read_to_end_of == _end_of(status)


def unfinished(job: Job) -> list[Target]:
    """Return the runs that may have something new."""
    rows = {row.task: row for row in RunCurves.objects.filter(job=job).defer("state")}
    return [
        Target(job, status, rows.get(task) or RunCurves(owner_id=job.owner_id, job=job, task=task))
        for task, status in started_runs(job).items()
        if not (is_read_to_end(rows.get(task), status) and rows[task].is_closed)
    ]


def read(targets: list[Target]) -> None:
    """Read up to MAX_BYTES for runs of one login on one cluster. Raises SchedulerError."""
    cluster, now = logs.cluster_of(targets[0].job), time.time()
    for target in targets:
        _note_restart(target)
    if has_files := targets[0].job.supports.log_files:
        queue_at = snapshots.state(cluster).queue_at
        shell = connections.shell(cluster)
        _claim_files(shell, targets, now, known_until=queue_at.timestamp() if queue_at else 0)
        _read_files(shell, targets)
    waiting = set() if has_files else _read_copies(targets)
    for target in targets:
        _store(target, now, is_waiting=target.job in waiting)
    for target in targets:
        if target.row.run.is_stuck and not target.has_ended:
            stopping.answer_repeats(target.job, target.status.task, target.row.run)


def _end_of(status: JobStatus) -> datetime | None:
    return status.ended_at or status.started_at


def _note_restart(target: Target) -> None:
    run, started_at = target.row.run, (target.status.started_at or timezone.now()).timestamp()
    if run.started_at != started_at and target.status not in target.job.between_legs:
        run.started_at, run.marks = started_at, {}
        for tracks in run.groups.values():
            tracks.resumes += 1


def _claim_files(shell: Shell, targets: list[Target], now: float, *, known_until: float) -> None:
    """Give each run the files that it wrote. That is decided only once the poller knows what else was running."""
    due = [
        target
        for target in targets
        if target.status.folder.startswith("/")
        and (target.has_ended or abs(now - target.row.run.searched_at) >= SEARCH_EVERY_SECONDS)
    ]
    if not due:
        return
    job = due[0].job
    since = min(authors.sent_at(target.job).timestamp() for target in due)
    found = remote.find(shell, sorted({target.status.folder for target in due}), since=since, as_user=job.login)
    others = authors.around(job.owner_id, job.cluster, since) if found else []
    authors_of = cache(lambda path, written_at: authors.of(path, written_at, others))
    for target in due:
        run, earlier, doubted = target.row.run, target.row.run.undecided, 0
        run.searched_at, run.undecided = now, {}
        for path, modified in sorted(found.items(), key=lambda item: item[1]):
            if path in run.sources or len(run.sources) + len(run.undecided) >= MAX_FILES:
                continue
            written_at = modified if target.has_ended else earlier.get(path, modified)
            writers = authors_of(path, written_at)
            if not any((writer.job, writer.run.task) == (target.job, target.status.task) for writer in writers):
                continue
            if written_at > known_until and not target.has_ended:
                run.undecided[path] = written_at
            elif len(writers) == 1:
                run.add_file(path)
            else:
                doubted += 1
        target.row.doubted_files = doubted


def _read_files(shell: Shell, targets: list[Target]) -> None:
    wanted: list[tuple[Target, str, logs.Log | None]] = []
    requests = {job: options.request_of(job) for job in {target.job for target in targets}}
    for target in targets:
        run = target.row.run
        for stream, own in logs.logs_of_run(target.job, target.status, requests[target.job]).items():
            # Nothing says whose a line is in a file that all the tasks of an array write to.
            if not (own.is_fixed and _is_shared_by_tasks(target, own)):
                source = run.add_log(own.path, stream)
                # Until its first leg begins, a file with a fixed name ends with another job's legs.
                if target.job.keeps_going and (target.job.earlier_runs or not own.is_fixed):
                    source.repeats = source.repeats or Repeats()
                wanted.append((target, own.path, own))
        files = sorted((source.number, path) for path, source in run.sources.items() if source.log is None)
        wanted += [(target, path, None) for _number, path in files]
    if not wanted:
        return
    # The shortest backlog goes first, so that a huge log holds up no other. The files of one group keep their order.
    wanted.sort(key=lambda each: each[0].row.run.backlog_with(each[1]))
    starts = [(path, (source := target.row.run.sources[path]).offset - source.overlap) for target, path, _log in wanted]
    pieces, left = remote.read(shell, starts, most=MAX_BYTES, as_user=targets[0].job.login), MAX_BYTES
    deadline = time.thread_time() + MAX_CPU_SECONDS
    for (target, path, log), piece in zip(wanted, pieces, strict=True):
        source = target.row.run.sources[path]
        if piece is None or _is_anothers(target, log, piece.modified):
            source.is_behind = False
            target.row.is_cut_off |= bool(
                piece and source.offset and target.has_ended and not target.row.read_to_end_of
            )
        elif left < source.overlap or time.thread_time() > deadline:  # The others have used this turn up.
            source.size, source.is_behind = piece.size, piece.size != source.offset
        else:
            _parse(target.row.run, source, piece.data, piece.size, has_ended=target.has_ended, deadline=deadline)
        left -= len(piece.data) if piece else 0


def _parse(
    run: sources.Run, source: sources.Source, data: bytes, size: int, *, has_ended: bool, deadline: float
) -> None:
    """Feed the bytes to the run a slice at a time, until the thread's CPU time has passed the deadline."""
    start, is_long = source.offset - source.overlap, len(data) > LONG_PIECE_BYTES
    if is_long:
        release_db_connection()
    with _long_piece if is_long else nullcontext():
        for end in range(SLICE_BYTES, len(data) + SLICE_BYTES + 1, SLICE_BYTES):
            offset = source.offset
            run.feed(source, data[offset - source.overlap - start : end], size, has_ended=has_ended)
            is_written_anew = source.offset < offset
            if end >= len(data) or is_written_anew or time.thread_time() > deadline:
                return


def _is_shared_by_tasks(target: Target, log: logs.Log) -> bool:
    other = next((run for run in target.job.statuses if run.task != target.status.task), None)
    if other is None:
        return False
    return log.path in filenames.output_paths(options.request_of(target.job), other)


def _is_anothers(target: Target, log: logs.Log | None, modified: int) -> bool:
    """Say whether the file is still an earlier job's, or by now a later one's."""
    if log and not log.is_fixed:
        return False
    if modified < authors.sent_at(target.job).timestamp() - 1:
        return True
    if log:
        return log.is_overwritten(modified) or (
            target.has_ended and modified > logs.last_write(target.status).timestamp()
        )
    return bool(target.status.ended_at and modified > target.status.ended_at.timestamp() + authors.SLACK_SECONDS)


def _read_copies(targets: list[Target]) -> set[Job]:
    """Read the portal's copies of Ray and Kubernetes logs. Return the jobs whose copy is not yet whole."""
    left, waiting, deadline = MAX_BYTES, set(), time.thread_time() + MAX_CPU_SECONDS
    for target in sorted(targets, key=lambda target: target.row.unread_bytes):
        copy, run = LogCopy.objects.filter(job=target.job).first(), target.row.run
        if not (copy and copy.is_complete) and clock.age(target.job.ended_at or timezone.now()) < log_copying.GIVE_UP:
            waiting.add(target.job)
        if copy is None or copy.is_dropped:
            continue
        source = run.add_log("", "stdout")
        chunk = log_store.read(copy, source.offset, max(left, 0), follow=False)
        source.offset, source.overlap = chunk.end - len(chunk.data), 0  # The copy may lack its middle.
        _parse(run, source, chunk.data, chunk.size, has_ended=copy.is_complete, deadline=deadline)
        is_in_time = time.thread_time() <= deadline
        if is_in_time and chunk.end == log_store.HEAD_BYTES < chunk.size - log_store.TAIL_BYTES:
            source.offset = chunk.end  # The line at which its beginning is cut off never goes on.
        left = left - len(chunk.data) if is_in_time else 0
    return waiting


@transaction.atomic
def _store(target: Target, now: float, *, is_waiting: bool) -> None:
    job, status, row, run = target.job, target.status, target.row, target.row.run
    before = (row.state.get("groups"), row.unread_bytes, row.needed_seconds, row.read_to_end_of, row.read_at is None)
    was_broken = bool(alerts.broken_loss(row.results))
    alerts.measure_pace(job, status, row, now)
    run.read_at = now
    row.state, row.unread_bytes = sources.RUN.dump_python(run, mode="json"), run.unread_bytes
    row.results = {name: curve.last for name, curve in run.curves().items()}
    is_whole = target.has_ended and not (row.unread_bytes or is_waiting)
    row.read_to_end_of = _end_of(status) if is_whole else None
    row.is_closed, row.read_at = is_whole and clock.age(_end_of(status)) >= LAST_LOOK_AFTER, timezone.now()
    row.save()
    if before != (row.state["groups"], row.unread_bytes, row.needed_seconds, row.read_to_end_of, False):
        live.announce(topics.curves(job.owner_id))
    alerts.tell(job, status, row, was_broken=was_broken and before[0] != row.state["groups"])
