"""Converts Ray's jobs and nodes to the portal's. What Ray does not report of a job travels in the job's metadata."""

import math
import re
from collections import Counter
from datetime import UTC, datetime
from typing import Annotated

from pydantic import BaseModel, Field, ValidationError

from schedulers.https import Json
from schedulers.ray.launcher import OUT_OF_TIME
from schedulers.shared_login import PARTITION, is_number, number_for
from schedulers.types import JobStatus, Node, State

ID_PREFIX = "gpu-portal-"
START_PREFIX = "start-"
METADATA_KEY = "gpu_portal"
GPU_TYPE_PREFIX = "accelerator_type:"
WAITED_TOO_LONG = "JOB_SUPERVISOR_ACTOR_START_TIMEOUT"

_STATES = {"PENDING": State.QUEUED, "SUCCEEDED": State.COMPLETED, "FAILED": State.FAILED, "STOPPED": State.CANCELLED}
# Ray's own message is never passed on: it quotes the log, and the queue is not only the owner's to see.
_FAILURES = {
    "RUNTIME_ENV_SETUP_FAILURE": "Ray could not install its packages or unpack its code. The log says why.",
    WAITED_TOO_LONG: "It waited longer than Ray allows, 15 minutes by default. Send it again when there is room.",
    "JOB_SUPERVISOR_ACTOR_UNSCHEDULABLE": "No node could take it.",
    "JOB_SUPERVISOR_ACTOR_DIED": "The node or the process that ran it went away.",
    "JOB_ENTRYPOINT_COMMAND_START_ERROR": "Its entry point could not be started.",
}


Text = Annotated[str, Field(pattern=r"^[^\x00]*$")]


class Facts(BaseModel):
    """Anyone who reaches Ray can write metadata, so it is checked when read."""

    user: Text = ""
    marker: Text = ""
    name: Text = ""
    account: Text = ""
    cpus: float = Field(0, ge=0, le=1e6)
    gpus: float = Field(0, ge=0, le=1e6)
    gpu_type: Text = ""
    memory_mib: int | None = Field(None, ge=0, le=2**50)
    seconds: int | None = Field(None, gt=0, le=2**50)
    waits_inside: bool = False  # Ray has it running while its launcher waits for the GPUs.


def facts(job: Json) -> Facts:
    """Return the portal's metadata of a job, which is empty for a job that did not come through the portal."""
    text = (job.get("metadata") or {}).get(METADATA_KEY, "{}") if _own_number(job) else "{}"
    try:
        return Facts.model_validate_json(text)
    except ValidationError:
        return Facts()


def number(job: Json) -> str:
    return _own_number(job) or number_for(job["submission_id"])


def _own_number(job: Json) -> str:
    before, _, rest = job["submission_id"].partition(ID_PREFIX)
    return str(rest) if not before and is_number(rest) else ""


def moment(milliseconds: float | None) -> datetime | None:
    return datetime.fromtimestamp(milliseconds / 1000, UTC) if milliseconds else None


def job_status(job: Json, started_at: datetime | None, node: Node | None) -> JobStatus:
    known, ended_at, code = facts(job), moment(job.get("end_time")), job.get("driver_exit_code")
    state, reason = _STATES.get(job["status"], State.RUNNING), ""
    ran = (ended_at - started_at).total_seconds() if started_at and ended_at else 0
    was_stopped = state is State.CANCELLED or code == OUT_OF_TIME
    if state is State.RUNNING and known.waits_inside and not started_at:
        state, reason = State.QUEUED, "It waits for its GPUs to come free."
    elif state is State.QUEUED:
        reason = "Ray is installing its packages, or waiting for CPUs, GPUs or memory to come free."
    elif state is State.FAILED and job.get("error_type") == "JOB_SUPERVISOR_ACTOR_DIED" and _ran_out_of_memory(job):
        state, reason = State.OUT_OF_MEMORY, "Ray ended it because its node ran out of memory."
    elif state is State.FAILED and code is None:
        reason = _FAILURES.get(job.get("error_type") or "", "Ray could not run it. The log may say why.")
    elif was_stopped and known.seconds and ran >= 0.99 * known.seconds:  # Two clocks may differ.
        state, reason, code = State.TIMEOUT, "It was stopped at its time limit.", None
    cards = math.ceil(known.gpus)
    gpu_type = known.gpu_type or next(iter(node.gpus if node else ()), "")
    return JobStatus(
        job_id=number(job),
        record_id=number(job),
        name=known.name or re.sub("[\0\ud800-\udfff]", "", job["submission_id"]),
        user=known.user,
        state=state,
        account=known.account,
        partition=PARTITION,
        reason=reason,
        nodes=node.name if node else "",
        gpus={gpu_type: cards} if cards else {},
        gpu_fraction=known.gpus / cards if cards else 1,
        cpus=math.ceil(known.cpus) or None,
        memory_mib=known.memory_mib,
        time_limit_minutes=known.seconds and math.ceil(known.seconds / 60),
        submitted_at=moment(job.get("start_time")),
        started_at=started_at,
        ended_at=ended_at,
        exit_code=code if code is not None and code >= 0 else None,
        signal=-code if code is not None and code < 0 else None,
        comment=known.marker,
    )


def _ran_out_of_memory(job: Json) -> bool:
    return "running low on memory" in (job.get("message") or "")


def nodes(entries: list[Json], usage: Json) -> dict[str, Node]:
    """Return the nodes by Ray's id, leaving out dead ones that were shut down on purpose or have come back."""
    shown = [entry for entry in entries if entry["state"] == "ALIVE"]
    back = {entry["node_name"] for entry in shown}
    lost = (entry for entry in entries if not (entry.get("state_message") or "").startswith("Expected"))
    shown += {entry["node_name"]: entry for entry in lost if entry["node_name"] not in back}.values()
    namesakes = Counter(entry["node_name"] for entry in shown)
    return {entry["node_id"]: _node(entry, usage, namesakes[entry["node_name"]] > 1) for entry in shown}


def _node(entry: Json, usage: Json, has_namesake: bool) -> Node:
    total, alive = entry["resources_total"], entry["state"] == "ALIVE"
    reported = usage.get(entry["node_id"]) or usage.get(entry["node_ip"]) or {}
    used = {name: amounts[0] for name, amounts in reported.items()} if alive else {}
    kind = next((name.removeprefix(GPU_TYPE_PREFIX) for name in total if name.startswith(GPU_TYPE_PREFIX)), "")
    gpus, gpus_used, cpus_used = int(total.get("GPU", 0)), math.ceil(used.get("GPU", 0)), math.ceil(used.get("CPU", 0))
    return Node(
        name=entry["node_name"] + (f"-{entry['node_id'][:6]}" if has_namesake else ""),
        partitions=[PARTITION],
        state="down" if not alive else "mixed" if gpus_used or cpus_used else "idle",
        usable=alive,
        cpus=int(total.get("CPU", 0)),
        cpus_used=cpus_used,
        memory_mib=int(total.get("memory", 0) // 2**20),
        memory_used_mib=math.ceil(used.get("memory", 0) / 2**20),
        gpus={kind: gpus} if gpus else {},
        gpus_used={kind: gpus_used} if gpus_used else {},
        gpus_held={kind: round(used["GPU"], 4)} if round(used.get("GPU", 0), 4) % 1 else {},
        reason="" if alive else entry.get("state_message") or "",
    )
