"""Slurm through pyslurm, for a portal that runs beside libslurm.

It reads the queue, the nodes and accounting. All that is done in a user's name still goes through their shell.
pyslurm's dictionary interface is used, because in 24.11 the newer one does not give a job's TRES.
"""

import pwd
import re
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from importlib import import_module
from typing import Any

from schedulers.errors import Unavailable
from schedulers.slurm import records
from schedulers.slurm.cli import SlurmCli
from schedulers.slurm.gres import node_gpus
from schedulers.types import JobStatus, Node, from_epoch

_UNSET = 0xFFFFFFFE  # Slurm's NO_VAL, and just above it INFINITE.
_lock = threading.Lock()
Row = dict[str, Any]


class SlurmLibrary(SlurmCli):
    def queue(self) -> list[JobStatus]:
        with _pyslurm() as slurm:
            return [_queue_entry(job) for job in slurm.job().get().values()]

    def nodes(self) -> list[Node]:
        with _pyslurm() as slurm:
            whole = slurm.Nodes.load()  # Only this one has a node's partitions and all its state flags.
            partitions = slurm.Partitions.load().values()
            down = {partition.name for partition in partitions if not records.starts_jobs([partition.state])}
            nodes = (_node(row, whole[name]) for name, row in slurm.node().get().items())
            return records.with_partitions_down(nodes, down)

    def history(self, job_ids: Sequence[str]) -> list[JobStatus]:
        return self._accounting(jobids=list(job_ids), ended=False) or []

    def ended_between(self, since: datetime, until: datetime) -> list[JobStatus] | None:
        start, end = (f"uts{moment.timestamp():.0f}".encode() for moment in (since, until))
        found = self._accounting(starttime=start, endtime=end, ended=True)
        return found and [run for run in found if run.ended_at and since <= run.ended_at <= until]

    def _accounting(self, *, ended: bool, **filters: Any) -> list[JobStatus] | None:
        with _pyslurm() as slurm:
            if "slurmdbd" not in (slurm.slurmctld.Config.load().accounting_storage_type or ""):
                return None
            known = slurm.db.TrackableResources.load(name_is_key=False)
            names = {str(number): tres.type_and_name for number, tres in known.items()}
            return [_history_entry(job, names, ended) for job in slurm.slurmdb_jobs().get(**filters).values()]


@contextmanager
def _pyslurm() -> Iterator[Any]:
    """Yield pyslurm to one thread at a time, because libslurm keeps its state in globals."""
    try:
        module = import_module("pyslurm")
    except ImportError as error:
        raise Unavailable(f"pyslurm cannot be loaded: {error}. Install the release that matches Slurm's.") from error
    with _lock:
        try:
            yield module
        except (ValueError, KeyError, module.PyslurmError) as error:
            raise Unavailable(f"libslurm failed: {error}") from error


def _queue_entry(job: Row) -> JobStatus:
    code, _, signal = job["exit_code"].partition(":")
    # Of these two, pyslurm leaves the one that does not apply as it was for the job before.
    has_exited = job["job_state"] == "COMPLETED" or job["state_reason"] == "NonZeroExitCode"
    task = job["array_task_str"] or job["array_task_id"]
    # pyslurm gives the time run so far, and not how much of it came before the last pause.
    is_open = job["job_state"] in ("RUNNING", "SUSPENDED")
    until = int(time.time()) if is_open else job["end_time"]
    return records.job_status(
        [job["job_state"]],
        tres=job["tres_alloc_str"] or job["tres_req_str"] or "",
        per_job=job["tres_per_job"] or records.for_each_task(job["tres_per_task"] or "", job["num_tasks"]),
        per_node=job["tres_per_node"] or "",
        suspended_seconds=max(until - job["start_time"] - int(job["run_time"]), 0) if job["suspend_time"] else 0,
        reason=job["state_reason"] or "",
        job_id=str(job["het_job_id"] or job["array_job_id"] or job["job_id"]),
        record_id=str(job["job_id"]),
        task="" if task in (None, _UNSET) else str(task),
        name=job["name"] or "",
        user=_username(job["user_id"]),
        account=job["account"] or "",
        partition=job["partition"] or "",
        nodes=job["nodes"] or "",
        time_limit_minutes=job["time_limit"] if isinstance(job["time_limit"], int) else None,
        submitted_at=from_epoch(job["submit_time"]),
        started_at=from_epoch(job["start_time"]),
        ended_at=from_epoch(job["end_time"]),
        folder=job["work_dir"] or "",
        comment=job["comment"] or "",
        priority=job["priority"],
        eligible_at=from_epoch(job["eligible_time"]),
        exit_code=int(code) if has_exited else 0,
        signal=None if has_exited else int(signal) or None,
    )


def _history_entry(job: Row, tres_names: dict[str, str], ended: bool) -> JobStatus:
    given = job["tres_alloc_str"] or ""
    numbered = given if given.startswith("1=") else job["tres_req_str"] or ""  # 1 is CPUs, which every run has.
    tres = re.sub(r"(\d+)=", lambda found: f"{tres_names.get(found[1])}=", numbered)
    return records.job_status(
        records.as_ended([job["state_str"]], ended),
        tres=tres,
        suspended_seconds=job["suspended"],
        cancelled_by=_username(job["requid"]) if 0 <= job["requid"] < _UNSET else "",
        reason="",
        job_id=str(job["array_job_id"] or job["jobid"]),
        record_id=str(job["jobid"]),
        task=str(job["array_task_id"]) if job["array_task_id"] < _UNSET else _unstarted_tasks(job),
        name=job["jobname"] or "",
        user=job["user"] or _username(job["uid"]),
        account=job["account"] or "",
        partition=job["partition"] or "",
        nodes=(job["nodes"] or "").replace("None assigned", ""),
        time_limit_minutes=job["timelimit"] if job["timelimit"] < _UNSET else None,
        submitted_at=from_epoch(job["submit"]),
        eligible_at=from_epoch(job["eligible"]),
        started_at=from_epoch(job["start"]),
        ended_at=from_epoch(job["end"]),
        folder=job["work_dir"] or "",
        comment=job["derived_es"] or job["submit_line"] or "",
        exit_code=job["exitcode"] >> 8 & 0xFF,
        signal=job["exitcode"] & 0x7F or None,
    )


def _node(row: Row, node: Any) -> Node:
    state, usable = records.node_state(node.state.split("+"))
    return Node(
        name=row["name"],
        partitions=sorted(node.partitions),
        state=state,
        usable=usable,
        cpus=row["cpus"],
        cpus_used=row["alloc_cpus"],
        memory_mib=row["real_memory"],
        memory_used_mib=row["alloc_mem"],
        **node_gpus(",".join(row["gres"] or []), ",".join(row["gres_used"] or [])),
        reason=row["reason"] or "",
    )


def _unstarted_tasks(job: Row) -> str:
    """Return the ranges of an array's unstarted tasks, which accounting keeps as the bits of a number."""
    runs = re.finditer("1+", f"{int(job['array_task_str'] or '0', 16):b}"[::-1])
    tasks = ",".join(f"{run.start()}-{run.end() - 1}" if len(run[0]) > 1 else str(run.start()) for run in runs)
    return f"{tasks}%{job['array_max_tasks']}" if tasks and job["array_max_tasks"] else tasks


def _username(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)
