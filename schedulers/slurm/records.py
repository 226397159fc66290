"""What both transports share in making sense of Slurm's records."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any

from schedulers.errors import CannotTell
from schedulers.slurm.gres import count_gpus, parse_tres
from schedulers.types import JobStatus, Limits, State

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
    "TIMEOUT": State.TIMEOUT,
    "OUT_OF_MEMORY": State.OUT_OF_MEMORY,
}
_TELLING_STATES = ("NODE_FAIL", "BOOT_FAIL", "PREEMPTED", "DEADLINE", "SUSPENDED", "WAS_REQUEUED")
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
)
_USABLE = {"IDLE", "MIXED", "ALLOCATED"}
_UNUSABLE = {"DOWN", "DRAIN", "FAIL", "MAINT", "MAINTENANCE", "NOT_RESPONDING", "INVALID_REG", "RESERVED", "ERROR"}


def job_status(states: list[str], *, tres: str, asked: str, reason: str, **fields: Any) -> JobStatus:
    """`states` is the state and its flags; `asked` is the GPU request, for clusters whose TRES leave GPUs out."""
    # A job that is still COMPLETING may yet write to its log. A state new to us must not end a job either.
    state = State.RUNNING if "COMPLETING" in states else _STATES.get(states[0], State.RUNNING)
    if states[0] in _TELLING_STATES:
        reason = states[0]
    if state is not State.QUEUED:
        fields.update(priority=None)
    if not state.is_final:
        fields.update(ended_at=None, exit_code=None, signal=None)
    if not fields["nodes"] and state.is_final:  # Slurm gives a start time to a job cancelled as it waited.
        fields.update(started_at=None, exit_code=None, signal=None)
    amounts = parse_tres(tres)
    return JobStatus(
        state=state,
        reason="" if reason == "None" else reason,
        gpus=count_gpus(tres) or count_gpus(asked),
        cpus=amounts.get("cpu"),
        memory_mib=amounts.get("mem"),
        **fields,
    )


def as_ended(states: list[str], ended: bool) -> list[str]:
    """To whoever follows the job, REQUEUED means that it waits. To history it is the end of one run."""
    return ["WAS_REQUEUED"] if ended and "REQUEUED" in states else states


def node_state(words: Iterable[str]) -> tuple[str, bool]:
    """The state as `idle+drain`, and whether the node can take a job."""
    flags = [word.upper() for word in words]
    if any("*" in flag for flag in flags):
        flags.append("NOT_RESPONDING")
    flags = list(dict.fromkeys(re.sub(r"[^A-Z_]", "", flag) for flag in flags))
    return "+".join(flags).lower(), bool(_USABLE.intersection(flags)) and not _UNUSABLE.intersection(flags)


def tightest(minutes: int | None, *tres_lists: dict[str, int]) -> Limits:
    tres: dict[str, int] = {}
    for name, amount in (item for each in tres_lists for item in each.items()):
        tres[name] = min(amount, tres.get(name, amount))
    return Limits(minutes, tres)


def names(text: str) -> list[str]:
    return [] if text in ("", "ALL", "N/A", "(null)") else text.split(",")


def comment(marker: str, users_own: str) -> str:
    return f"{marker} {users_own}".strip()


def marked(records: Iterable[JobStatus], marker: str) -> list[JobStatus]:
    return [record for record in records if marker in record.comment]


def queue_remembers(since: datetime) -> bool:
    return datetime.now(UTC) - since < QUEUE_MEMORY


def search_history(records: list[JobStatus] | None, marker: str, since: datetime) -> list[JobStatus]:
    """The marked records among a user's accounting records, which are None where there is no accounting."""
    if records is None:
        raise CannotTell("The cluster has no accounting, and its queue no longer lists jobs that old.")
    if found := marked(records, marker):
        return found
    candidates = [each for each in records if each.submitted_at and abs(each.submitted_at - since) < CLOCK_SKEW]
    if any(not each.comment for each in candidates):
        raise CannotTell("The cluster's accounting does not keep the comment that marks a job.")
    return []
