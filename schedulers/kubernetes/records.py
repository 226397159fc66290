"""Converts a Job with its pods to one status, and its events to the portal's."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

from schedulers.https import Json
from schedulers.kubernetes import manifest, resources, wording
from schedulers.shared_login import PARTITION
from schedulers.types import Event, JobStatus, State


@dataclass(frozen=True)
class Record:
    job: Json
    pods: list[Json]  # Oldest first.

    @property
    def job_id(self) -> str:
        return resources.labels_of(self.job).get(manifest.ID, "")

    @property
    def path(self) -> str:
        return "/apis/batch/v1/namespaces/{namespace}/jobs/{name}".format_map(self.job["metadata"])

    @property
    def pod(self) -> Json | None:
        return self.pods[-1] if self.pods else None

    @property
    def ending(self) -> Json:
        """Return the condition that ended the job, which is empty until it has ended."""
        conditions = self.job["status"].get("conditions", [])
        ends = (item for item in conditions if item["type"] in ("Complete", "Failed") and item["status"] == "True")
        return next(ends, {})

    @property
    def started_at(self) -> datetime | None:
        """Return when a container first ran. An earlier run of a restarted one is no longer on record."""
        for pod in self.pods:
            runs = [state[key] for state in _states(pod) for key in ("running", "terminated") if key in state]
            restarted = any(container.get("restartCount") for container in _containers(pod))
            times = [run.get("startedAt") for run in runs] + [pod["status"].get("startTime")] * restarted
            # One that could not be started is given the year 1970.
            if known := [stamp for stamp in times if stamp and not stamp.startswith("1970")]:
                return moment(min(known))
        if self.is_stopped:
            return moment(self.note(manifest.STARTED))
        # Kubernetes removes a pod that crashes too often. The Job's own start is the nearest that is left.
        is_lost = not self.pods and (self.job["status"].get("failed") or self.job["status"].get("succeeded"))
        return moment(self.job["status"].get("startTime")) if is_lost else None

    @property
    def is_stopped(self) -> bool:
        return bool(self.note(manifest.CANCELLED) or self.note(manifest.OUT_OF_TIME))

    @property
    def is_overdue(self) -> bool:
        """Tell whether a job that has been tried again is past its time limit, counted from its first start."""
        seconds, since = self.job["spec"]["template"]["spec"].get("activeDeadlineSeconds"), self.started_at
        if self.ending or not (self.job["status"].get("failed") and seconds and since):
            return False
        return bool((datetime.now(UTC) - since).total_seconds() >= seconds)

    def note(self, key: str) -> str:
        return str(self.job["metadata"].get("annotations", {}).get(key, ""))


def pod_path(pod: Json) -> str:
    return "/api/v1/namespaces/{namespace}/pods/{name}".format_map(pod["metadata"])


def moment(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text) if text else None


def job_status(record: Record, products: Mapping[str, str], obstacle: str) -> JobStatus:
    """Build a status. `products` gives each node's GPU, and `obstacle` why Kubernetes last failed to make the pod."""
    spec, pod = record.job["spec"]["template"]["spec"], record.pod
    node = pod["spec"].get("nodeName", "") if pod else ""
    limits, seconds = resources.of_pod(spec, "limits"), spec.get("activeDeadlineSeconds")
    exits = [status["terminated"] for status in _states(pod) if "terminated" in status] if pod else []
    worst: Json = next((end for end in exits if end["exitCode"]), exits[0] if exits else {})
    state, reason = _end_state(record, worst) if record.ending else _live_state(record, obstacle)
    return JobStatus(
        job_id=record.job_id,
        record_id=record.job_id,
        name=record.note(manifest.NAME),
        user=record.note(manifest.USER),
        state=state,
        account=record.note(manifest.ACCOUNT),
        partition=PARTITION,
        reason=reason,
        nodes=node,
        gpus=resources.gpus_in(limits, products.get(node) or resources.product_asked(spec)),
        cpus=math.ceil(limits.get("cpu", 0)) or None,
        memory_mib=resources.mib(limits.get("memory", 0)) or None,
        time_limit_minutes=seconds and math.ceil(seconds / 60),
        submitted_at=moment(record.job["metadata"]["creationTimestamp"]),
        started_at=record.started_at,
        ended_at=moment(record.ending.get("lastTransitionTime")),
        exit_code=worst.get("exitCode") if record.ending else None,
        signal=worst.get("signal") if record.ending else None,
        comment=record.note(manifest.MARKER),
    )


def event(entry: Json) -> Event:
    reason, detail = entry.get("reason", ""), entry.get("message", "")
    at = (entry.get("series") or {}).get("lastObservedTime") or entry.get("lastTimestamp") or entry.get("eventTime")
    return Event(moment(at), entry.get("type") == "Warning", wording.of(reason, detail) or detail, reason, detail)


def _end_state(record: Record, worst: Json) -> tuple[State, str]:
    if record.ending["type"] == "Complete":
        return State.COMPLETED, ""
    if record.note(manifest.CANCELLED):
        return State.CANCELLED, ""
    of_pod = record.pod["status"].get("reason", "") if record.pod else record.ending.get("reason", "")
    if of_pod == "DeadlineExceeded" or record.note(manifest.OUT_OF_TIME):
        return State.TIMEOUT, wording.of("DeadlineExceeded")
    if worst.get("reason") == "OOMKilled":
        return State.OUT_OF_MEMORY, wording.of("OOMKilled")
    if not record.pod and record.job["spec"]["template"]["spec"]["restartPolicy"] == "Never":
        return State.FAILED, "Its pod was removed, as happens when a node is drained or lost."
    return State.FAILED, wording.of(of_pod) or (wording.of(worst.get("reason", "")) if worst.get("exitCode") else "")


def _live_state(record: Record, obstacle: str) -> tuple[State, str]:
    state, pod = State.RUNNING if record.started_at else State.QUEUED, record.pod
    if record.is_stopped:
        return state, wording.STOPPING
    if pod is None:
        return state, wording.of("FailedCreate", obstacle) if obstacle else ""
    for condition in pod["status"].get("conditions", []):
        if condition["type"] == "PodScheduled" and condition["status"] == "False":
            return state, wording.of("Unschedulable", condition.get("message", ""))
    for container in _containers(pod):
        if why := container.get("state", {}).get("waiting", {}).get("reason"):
            ran_out = container.get("lastState", {}).get("terminated", {}).get("reason") == "OOMKilled"
            return state, wording.of("OOMKilled" if ran_out else why) or f"Its container waits: {why}."
    return state, ""


def _containers(pod: Json) -> list[Json]:
    return [*pod["status"].get("initContainerStatuses", []), *pod["status"].get("containerStatuses", [])]


def _state(container: Json) -> Json:
    """Return the container's state, or its last one while it waits to be restarted."""
    state: Json = container.get("state", {})
    return container.get("lastState", {}) if "waiting" in state else state


def _states(pod: Json) -> list[Json]:
    return [_state(container) for container in _containers(pod)]


def container_status(pod: Json, name: str) -> Json:
    return next((container for container in _containers(pod) if container["name"] == name), {})


def log_container(pod: Json) -> str:
    """Return the container whose log to show: the first, unless an init container failed before that could start."""
    if all("waiting" in status.get("state", {}) for status in pod["status"].get("containerStatuses", [])):
        for container in pod["status"].get("initContainerStatuses", []):
            if _state(container).get("terminated", {}).get("exitCode"):
                return str(container["name"])
    return str(pod["spec"]["containers"][0]["name"])
