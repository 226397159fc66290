"""Interprets Slurm's records, for every transport."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any

from schedulers.errors import CannotTell
from schedulers.slurm.gres import count_gpus, count_shards, parse_tres
from schedulers.types import JobStatus, Limits, Node, State

# How long the controller is counted on to list an ended job. Slurm's MinJobAge is 300 s by default.
QUEUE_MEMORY = timedelta(seconds=280)
CLOCK_SKEW = timedelta(minutes=5)

_STATES = {
    **dict.fromkeys(("PENDING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD"), State.QUEUED),
    **dict.fromkeys(("FAILED", "NODE_FAIL", "BOOT_FAIL", "PREEMPTED", "DEADLINE", "LAUNCH_FAILED"), State.FAILED),
    "SPECIAL_EXIT": State.QUEUED,
    "COMPLETED": State.COMPLETED,
    "CANCELLED": State.CANCELLED,
    "WAS_REQUEUED": State.CANCELLED,
    "WAS_RESIZED": State.CANCELLED,
    "TIMEOUT": State.TIMEOUT,
    "OUT_OF_MEMORY": State.OUT_OF_MEMORY,
}
_REASON_STATES = ("NODE_FAIL", "BOOT_FAIL", "PREEMPTED", "DEADLINE", "SUSPENDED", "WAS_REQUEUED", "WAS_RESIZED")
ENDINGS = (
    "COMPLETED",
    "FAILED",
    "CANCELLED",
    "TIMEOUT",
    "OUT_OF_MEMORY",
    "NODE_FAIL",
    "PREEMPTED",
    "BOOT_FAIL",
    "DEADLINE",
    "REQUEUED",
    "RESIZING",
)
_USABLE = {"IDLE", "MIXED", "ALLOCATED"}
_UNUSABLE = {"DOWN", "DRAIN", "FAIL", "MAINT", "MAINTENANCE", "NOT_RESPONDING", "INVALID_REG", "RESERVED", "ERROR"}


def job_status(
    states: list[str], *, tres: str, reason: str, per_job: str = "", per_node: str = "", **fields: Any
) -> JobStatus:
    """Build a status. `states` is the state and its flags. Only the queue has the request, `per_job` and `per_node`."""
    # A job that is still COMPLETING may yet write to its log. A state new to us must not end a job either.
    state = State.RUNNING if "COMPLETING" in states else _STATES.get(states[0], State.RUNNING)
    if states[0] in _REASON_STATES:
        reason = states[0]
    if state is not State.QUEUED:
        fields.update(priority=None)
    if not state.is_final:
        fields.update(ended_at=None, exit_code=None, signal=None)
    if not fields["nodes"] and state.is_final:  # Slurm gives a start time to a job cancelled as it waited.
        fields.update(started_at=None, exit_code=None, signal=None)
    if state.is_final and fields["started_at"] and fields["submitted_at"]:
        # 22.05 gives the part after a resize the job's first start, and the resize as its submit time.
        fields.update(started_at=max(fields["started_at"], fields["submitted_at"]))
    if state is not State.CANCELLED:
        fields.update(cancelled_by="")
    if state is State.QUEUED or not fields["started_at"]:
        fields.update(suspended_seconds=0, has_whole_nodes=False)
    if count_gpus(tres):  # Then Slurm has counted them.
        fields.update(has_whole_nodes=False)
    amounts = parse_tres(tres)

    def held(count: Callable[[str], dict[str, int]]) -> dict[str, int]:
        """Fall back on the request, since TRES omit GPUs or their types unless AccountingStorageTRES names them."""
        counted = count(tres)
        asked = count(per_job) or {kind: number * amounts.get("node", 1) for kind, number in count(per_node).items()}
        return with_types(counted, asked) if counted else asked

    return JobStatus(
        state=state,
        reason="" if reason == "None" else reason,
        is_suspended=state is State.RUNNING and states[0] == "SUSPENDED",
        gpus=held(count_gpus),
        shards=held(count_shards),
        cpus=amounts.get("cpu"),
        memory_mib=amounts.get("mem"),
        **fields,
    )


def for_each_task(request: str, tasks: int | None) -> str:
    """Turn what each task asks for into the job's request."""
    return ",".join([request] * (tasks or 1)) if "gres" in request else ""


def with_types(counted: dict[str, int], known: dict[str, int]) -> dict[str, int]:
    """Name the untyped GPUs in `counted`, as far as another record of the same run allows."""
    if "" not in counted or "" in known:
        return counted
    if sum(known.values()) == sum(counted.values()):
        return known
    return {next(iter(known)): counted[""]} if len(known) == len(counted) == 1 else counted


def paused_seconds(state: str, started: int | None, switched: int | None, ran_before: int | None) -> int:
    """Return how long a job has been suspended, from its last suspend or resume and the time that it ran before."""
    if not (started and switched):
        return 0
    until = datetime.now(UTC).timestamp() if state == "SUSPENDED" else switched
    return max(int(until) - started - (ran_before or 0), 0)


def as_ended(states: list[str], ended: bool) -> list[str]:
    """With `ended`, count a requeue or a resize as the end of one run. To whoever follows the job, it goes on."""
    if ended and "REQUEUED" in states:
        return ["WAS_REQUEUED"]
    return ["WAS_RESIZED"] if ended and "RESIZING" in states else states


def node_state(words: Iterable[str]) -> tuple[str, bool]:
    """Return the state, written as `idle+drain`, and whether the node can take a job."""
    flags = [word.upper() for word in words]
    if any("*" in flag for flag in flags):
        flags.append("NOT_RESPONDING")
    flags = list(dict.fromkeys(re.sub(r"[^A-Z_]", "", flag) for flag in flags))
    return "+".join(flags).lower(), bool(_USABLE.intersection(flags)) and not _UNUSABLE.intersection(flags)


def starts_jobs(partition_states: Iterable[str]) -> bool:
    return any(state.upper() in ("UP", "DRAIN") for state in partition_states)


def with_partitions_down(nodes: Iterable[Node], down: set[str]) -> list[Node]:
    return [replace(node, partitions_down=sorted(down.intersection(node.partitions))) for node in nodes]


def combine_limits(
    minutes: int | None, *per_job: dict[str, int], group: dict[str, int], budget: Iterable[str] = ()
) -> Limits:
    """Combine limits into the tightest of each. `group` is GrpTRES, and `budget` holds the names in GrpTRESMins."""
    tres: dict[str, int] = {}
    for name, amount in (item for limits in (*per_job, group) for item in limits.items()):
        tres[name] = min(amount, tres.get(name, amount))
    return Limits(minutes, tres, group, any(name.partition(":")[0] == "gres/gpu" for name in budget))


def names(text: str) -> list[str]:
    return [] if text in ("", "ALL", "N/A", "(null)") else text.split(",")


def comment(marker: str, users_own: str) -> str:
    return f"{marker} {users_own}".strip()


def marked(records: Iterable[JobStatus], marker: str) -> list[JobStatus]:
    return [record for record in records if marker in record.comment]


def queue_remembers(since: datetime, min_job_age: int = 300) -> bool:
    return datetime.now(UTC) - since < min(timedelta(seconds=0.9 * min_job_age), QUEUE_MEMORY)


def search_history(records: list[JobStatus] | None, marker: str, since: datetime) -> list[JobStatus]:
    """Return the marked records among a user's accounting records, which are None where there is no accounting."""
    if records is None:
        raise CannotTell("The cluster has no accounting, and its queue no longer lists jobs that old.")
    if found := marked(records, marker):
        return found
    candidates = [record for record in records if record.submitted_at and abs(record.submitted_at - since) < CLOCK_SKEW]
    if any(not record.comment for record in candidates):
        raise CannotTell("The cluster's accounting does not keep the comment that marks a job.")
    return []
