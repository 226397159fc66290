"""Slurm through pyslurm, for a portal that runs beside libslurm.

It reads the queue and the nodes. All that is done in a user's name still goes through their shell. So does accounting,
because pyslurm keeps one run for each job id, and would lose the earlier runs of a requeued job.
pyslurm's dictionary interface is used, because in 24.11 the newer one does not give a job's TRES.
"""

import pwd
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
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
    # pyslurm puts underscores for the spaces in a reason. After a colon they may be part of a node's name.
    words, colon, names = (job["state_reason"] or "").partition(":")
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
        reason=words.replace("_", " ") + colon + names,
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
        has_whole_nodes=job["shared"] == "0",
        **_exit(job),
    )


def _exit(job: Row) -> Row:
    """Return the exit code or the signal. pyslurm leaves the one that does not apply as it was in `derived_ec`."""
    code, signal = map(int, job["exit_code"].split(":"))
    is_new_code = code != int(job["derived_ec"].partition(":")[0])
    has_exited = (
        is_new_code or not signal or job["job_state"] == "COMPLETED" or job["state_reason"] == "NonZeroExitCode"
    )
    return {"exit_code": code, "signal": None} if has_exited else {"exit_code": 0, "signal": signal}


def _node(row: Row, node: Any) -> Node:
    state, usable = records.node_state(node.state.split("+"))
    return Node(
        name=row["name"],
        partitions=sorted(node.partitions),
        state=state,
        usable=usable,
        address=node.address or "",
        cpus=row["cpus"],
        cpus_used=row["alloc_cpus"],
        memory_mib=row["real_memory"],
        memory_used_mib=row["alloc_mem"],
        **node_gpus(",".join(row["gres"] or []), ",".join(row["gres_used"] or [])),
        reason=row["reason"] or "",
    )


def _username(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)
