"""A user's Pod or Job, and the Job that the portal makes of it.

A Pod is sent inside a Job too, because a Job waits when the quota is full and stays on record when its pod is gone.
"""

import json
import re
from dataclasses import dataclass

from schedulers import documents
from schedulers.errors import Refused
from schedulers.https import Json
from schedulers.kubernetes import policy, resources
from schedulers.kubernetes.api import SECRET

# These are labels.
PORTAL, ID = "gpu-portal/portal", "gpu-portal/id"
# These are annotations. A user may write only the first three.
NAME, ACCOUNT, SECRETS = "gpu-portal/name", "gpu-portal/account", "gpu-portal/secrets"
USER, MARKER = "gpu-portal/user", "gpu-portal/marker"
CANCELLED, OUT_OF_TIME, STARTED = "gpu-portal/cancelled", "gpu-portal/out-of-time", "gpu-portal/started"

DEFAULTS = {"cpu": "1", "memory": "2Gi"}
KEEP_SECONDS = 7 * 86_400
_VERSIONS = {"Pod": "v1", "Job": "batch/v1"}


@dataclass(frozen=True)
class Workload:
    name: str
    account: str
    secrets: list[str]
    namespaces: list[str]  # Those that the YAML names.
    labels: dict[str, str]
    annotations: dict[str, str]
    pod: Json  # Its spec.
    seconds: int | None
    retries: int | None


def read(source: str | bytes, *, trusted: bool = False) -> Workload:
    """Read a Pod or a Job, and refuse what `policy` does not allow."""
    given = _load_manifest(source)
    spec, heads = policy.mapping(given.get("spec"), "spec"), {"metadata": given.get("metadata")}
    job: Json = {}
    if given["kind"] == "Job":
        policy.check_job(job := spec)
        template = job.get("template") or {}
        spec, heads["spec.template.metadata"] = (
            policy.mapping(template.get("spec"), "spec.template.spec"),
            template.get("metadata"),
        )
    for path, head in heads.items():
        policy.check_metadata(head, path, (NAME, ACCOUNT, SECRETS))
    policy.check_pod(spec, "spec.template.spec" if job else "spec", trusted=trusted)
    metadata = [head or {} for head in heads.values()]
    labels, notes = (
        {key: value for head in metadata for key, value in (head.get(kind) or {}).items()}
        for kind in ("labels", "annotations")
    )
    name = notes.pop(NAME, "") or metadata[0].get("name") or (metadata[0].get("generateName") or "").rstrip("-")
    return Workload(
        name=name[:200] or "job",
        account=notes.pop(ACCOUNT, ""),
        secrets=policy.secret_names(notes.pop(SECRETS, ""), SECRETS),
        namespaces=[head["namespace"] for head in metadata if head.get("namespace")],
        labels=labels,
        annotations=notes,
        pod=spec,
        seconds=min(filter(None, (part.get("activeDeadlineSeconds") for part in (job, spec))), default=None),
        retries=job.get("backoffLimit"),
    )


def slug(text: str, length: int) -> str:
    """Return as much of the text as a Kubernetes name can hold."""
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")[:length].rstrip("-")


def job(workload: Workload, *, job_id: str, user: str, marker: str, portal: str, seconds: int | None) -> Json:
    pod = json.loads(json.dumps(workload.pod))  # A copy in which aliases share nothing.
    pod |= {"automountServiceAccountToken": False, "enableServiceLinks": False}
    pod["restartPolicy"] = pod.get("restartPolicy") or "Never"
    if seconds:  # On the pod, where waiting does not count and the log outlives the limit.
        pod["activeDeadlineSeconds"] = seconds
    for container in [*pod["containers"], *(pod.get("initContainers") or [])]:
        _set_container_defaults(container)
        _add_secrets(container, workload.secrets)
    _add_shared_memory(pod)
    if resources.gpus_in(resources.of_pod(pod, "limits"), "") and not pod.get("tolerations"):
        pod["tolerations"] = [{"key": resources.GPU, "operator": "Exists", "effect": "NoSchedule"}]
    labels = workload.labels | {PORTAL: portal, ID: job_id}
    notes = {NAME: workload.name, ACCOUNT: workload.account, USER: user, MARKER: marker}
    usual_retries = policy.MAX_RETRIES if pod["restartPolicy"] == "OnFailure" else 0
    retries = usual_retries if workload.retries is None else workload.retries
    if pod["restartPolicy"] == "OnFailure" and retries <= 1:
        # Kubernetes would remove the pod and its log at the first restart, which follows the crash at once.
        pod["restartPolicy"] = "Never"
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": f"{slug(workload.name, 40) or 'job'}-{job_id}", "labels": labels, "annotations": notes},
        "spec": {
            "backoffLimit": retries,
            "ttlSecondsAfterFinished": KEEP_SECONDS,
            "template": {"metadata": {"labels": labels, "annotations": workload.annotations}, "spec": pod},
        },
    }


def _set_container_defaults(container: Json) -> None:
    """Give the container limits, because a quota counts them, and hide the GPUs if it asks for none."""
    given = container.get("resources") or {}
    limits = DEFAULTS | (given.get("requests") or {}) | (given.get("limits") or {})
    container["resources"] = given | {"limits": limits}
    if not any(resources.is_gpu(name) and resources.quantity(amount) for name, amount in limits.items()):
        # CUDA's images set it to "all", which shows every GPU of the node to a container that asked for none.
        container["env"] = [*(container.get("env") or []), {"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}]


def _add_secrets(container: Json, names: list[str]) -> None:
    """Refer to the owner's Secret. The references come first, so that a later variable can use $(NAME)."""
    if names:
        given = [{"name": name, "valueFrom": {"secretKeyRef": {"name": SECRET, "key": name}}} for name in names]
        container["env"] = [*given, *(entry for entry in _items(container, "env") if entry["name"] not in names)]


def _add_shared_memory(pod: Json) -> None:
    """Mount a larger /dev/shm, since 64 MB is too little for a DataLoader's workers. It counts as the pod's memory."""
    name = "gpu-portal-shm"
    lacking = [
        container
        for container in pod["containers"]
        if not any(str(mount.get("mountPath")).rstrip("/") == "/dev/shm" for mount in _items(container, "volumeMounts"))
    ]
    for container in lacking:
        container["volumeMounts"] = [*_items(container, "volumeMounts"), {"name": name, "mountPath": "/dev/shm"}]
    if lacking:
        size = f"{resources.mib(resources.of_pod(pod, 'limits')['memory'])}Mi"
        pod["volumes"] = [*_items(pod, "volumes"), {"name": name, "emptyDir": {"medium": "Memory", "sizeLimit": size}}]


def _items(given: Json, key: str) -> list[Json]:
    return [entry for entry in given.get(key) or [] if entry]


def _load_manifest(source: str | bytes) -> Json:
    found = documents.load(source)
    for document in found or [None]:
        if not isinstance(document, dict) or not isinstance(document.get("kind"), str):
            raise Refused("This is not a Kubernetes manifest. It needs a line with kind: Pod or Job.", field="script")
        if document["kind"] not in _VERSIONS:
            raise Refused(f"The kind {document['kind'][:60]} is not allowed. Send one Pod or one Job.", field="script")
    if len(found) > 1:
        raise Refused(f"The YAML holds {len(found)} workloads. Send one Pod or Job at a time.", field="script")
    given: Json = found[0]
    if given.get("apiVersion") != (version := _VERSIONS[given["kind"]]):
        raise Refused(f"A {given['kind']} needs the line apiVersion: {version}", field="script")
    for key in (key for key in given if key not in ("apiVersion", "kind", "metadata", "spec", "status")):
        raise Refused(f"{key[:60]!r} cannot stand at the top of a manifest. Check its indentation.", field="script")
    return given
