"""Checks what a user's pod may set. A field that is not known to be harmless is refused, by its name.

Pod Security admission on the namespace is the second guard. It lets secrets, service accounts and priorities through.
"""

import difflib
import re
from collections.abc import Collection, Iterator
from typing import Any

from schedulers.errors import Refused
from schedulers.https import Json
from schedulers.kubernetes import resources
from schedulers.slurm.render import SECRET_NAME

MAX_RETRIES = 6

_METADATA = {"name", "generateName", "namespace", "labels", "annotations"}
_JOB = {"template", "backoffLimit", "activeDeadlineSeconds", "ttlSecondsAfterFinished", "parallelism", "completions"}
_POD = {
    *("containers", "initContainers", "volumes", "restartPolicy", "activeDeadlineSeconds", "securityContext"),
    *("nodeSelector", "affinity", "tolerations", "runtimeClassName", "imagePullSecrets", "hostname", "dnsPolicy"),
    *("terminationGracePeriodSeconds", "shareProcessNamespace"),
}
_PROBES = ("livenessProbe", "readinessProbe", "startupProbe")
_CONTAINER = {
    *("name", "image", "imagePullPolicy", "command", "args", "workingDir", "env", "envFrom", "resources", "ports"),
    *("volumeMounts", "securityContext", "lifecycle", "restartPolicy", "stdin", "tty", *_PROBES),
    *("terminationMessagePath", "terminationMessagePolicy"),
}
_SECURITY = {
    *("runAsUser", "runAsGroup", "runAsNonRoot", "fsGroup", "fsGroupChangePolicy", "supplementalGroups"),
    *("readOnlyRootFilesystem", "allowPrivilegeEscalation", "capabilities", "seccompProfile"),
}
_VOLUME = {"name", "emptyDir", "configMap", "persistentVolumeClaim", "downwardAPI"}
_FORBIDDEN_REASONS = {
    "hostPath": "host paths open the node's own files",
    **dict.fromkeys(("hostNetwork", "hostPID", "hostIPC"), "host namespaces open the node itself"),
    **dict.fromkeys(("hostPort", "hostIP"), "host ports take over the node's network"),
    "host": "a probe or a hook may call only its own pod",
    "privileged": "a privileged container controls its node",
    "mountPropagation": "mounts may not reach the node",
    **dict.fromkeys(
        ("serviceAccount", "serviceAccountName", "automountServiceAccountToken", "projected"),
        "a job gets no service account",
    ),
    **dict.fromkeys(
        ("secret", "secretRef", "secretKeyRef"),
        "a job gets only those of your own secrets that the annotation gpu-portal/secrets names",
    ),
    "ephemeralContainers": "ephemeral containers are for debugging a pod that already runs",
    **dict.fromkeys(("nodeName", "schedulerName"), "the scheduler chooses the node, within your nodeSelector"),
    **dict.fromkeys(("priorityClassName", "priority", "preemptionPolicy"), "every job has the same priority"),
}
_OFF_IS_HARMLESS = {*_FORBIDDEN_REASONS, "suspend", "enableServiceLinks"}
_RESERVED_KEY = re.compile(r"(?:gpu-portal|(?!app\.)[^/]*\b(?:kubernetes|k8s)\.io)/.*|job-name|controller-uid")


def mapping(value: Any, path: str) -> Json:
    if value is not None and not isinstance(value, dict):
        raise Refused(f"{path} must be lines of key: value. Check its indentation.", field="script")
    return value or {}


def entries(value: Any, path: str) -> Iterator[tuple[Json, str]]:
    if value is not None and not isinstance(value, list):
        raise Refused(f"{path} must be a list, each entry starting with a dash.", field="script")
    for index, entry in enumerate(value or []):
        yield mapping(entry, f"{path}[{index}]"), f"{path}[{index}]"


def _check_integer(given: Json, key: str, path: str, least: int, most: int) -> None:
    value = given.get(key)
    if value is not None and (type(value) is not int or not least <= value <= most):
        wanted = f"a whole number from {least} to {most}" if least < most else f"{least}: a job here is one pod"
        raise Refused(f"{path}.{key} must be {wanted}.", field="time" if "Deadline" in key else "script")


def check_metadata(value: Any, path: str, own_annotations: Collection[str]) -> None:
    given = _check_keys(value, path, _METADATA)
    for key in ("name", "generateName", "namespace"):
        if not isinstance(given.get(key) or "", str):
            raise Refused(f"{path}.{key} must be text. Put quotes round it.", field="script")
    for key in _string_mapping(given.get("labels"), f"{path}.labels"):
        if _RESERVED_KEY.fullmatch(key):
            raise _refusal(f"The label {key[:100]}", "it belongs to the portal or to Kubernetes")
    for key in _string_mapping(given.get("annotations"), f"{path}.annotations"):
        if "/" in key and key not in (*own_annotations, "kubernetes.io/description"):
            raise _refusal(f"The annotation {key[:100]}", "one with a prefix can change how the cluster treats a pod")


def secret_names(text: str, annotation: str) -> list[str]:
    """Return the names in the annotation. A refusal never repeats one, since it may be a misplaced value."""
    names = sorted(set(text.replace(",", " ").split()))
    if "NVIDIA_VISIBLE_DEVICES" in names:
        raise _refusal("The secret NVIDIA_VISIBLE_DEVICES", "it would pick GPUs that the job was not given")
    if not all(re.fullmatch(SECRET_NAME, name) for name in names):
        raise Refused(f"{annotation} takes the names of secrets, as in HF_TOKEN, WANDB_API_KEY.", field="secrets")
    return names


def check_job(value: Any) -> None:
    given = _check_keys(value, "spec", _JOB)
    _check_keys(given.get("template"), "spec.template", {"metadata", "spec"})
    _check_integer(given, "backoffLimit", "spec", 0, MAX_RETRIES)
    _check_integer(given, "activeDeadlineSeconds", "spec", 1, 2**31 - 1)
    for key in ("parallelism", "completions"):
        _check_integer(given, key, "spec", 1, 1)


def check_pod(value: Any, path: str, *, trusted: bool) -> None:
    """Refuse a pod spec that is not allowed. `trusted` allows added capabilities, and nothing else."""
    given = _check_keys(value, path, _POD)
    if not given.get("containers"):
        raise Refused(f"{path}.containers is missing. A pod needs a container with an image.", field="script")
    for key in ("initContainers", "containers"):
        for container, at in entries(given.get(key), f"{path}.{key}"):
            _check_container(container, at, trusted)
    for volume, at in entries(given.get("volumes"), f"{path}.volumes"):
        _check_keys(volume, at, _VOLUME)
    for toleration, at in entries(given.get("tolerations"), f"{path}.tolerations"):
        if toleration.get("key") != resources.GPU:
            raise _refusal(at, f"a job may tolerate only the taint {resources.GPU}")
    if given.get("runtimeClassName") not in (None, "nvidia"):
        raise _refusal(f"{path}.runtimeClassName", "the only runtime that a job may choose is nvidia")
    if given.get("restartPolicy") not in (None, "Never", "OnFailure"):
        raise Refused(f"{path}.restartPolicy must be Never or OnFailure, so that the job ends.", field="script")
    _check_keys(given.get("affinity"), f"{path}.affinity", {"nodeAffinity"})
    _string_mapping(given.get("nodeSelector"), f"{path}.nodeSelector")
    _check_security(given.get("securityContext"), f"{path}.securityContext", trusted)
    _check_integer(given, "activeDeadlineSeconds", path, 1, 2**31 - 1)
    _check_integer(given, "terminationGracePeriodSeconds", path, 0, 300)


def _check_container(given: Json, path: str, trusted: bool) -> None:
    _check_keys(given, path, _CONTAINER)
    if not isinstance(image := given.get("image"), str) or not re.fullmatch(r"[!-~]{1,500}", image):
        raise Refused(f"{path}.image must name an image, such as python:3.12, with no spaces.", field="image")
    _check_security(given.get("securityContext"), f"{path}.securityContext", trusted)
    _check_resources(given.get("resources"), f"{path}.resources")
    for key in ("command", "args"):
        words = given.get(key) or []
        if not isinstance(words, list) or not all(isinstance(word, str) for word in words):
            raise Refused(f'{path}.{key} must be a list of text, as in ["sleep", "60"].', field="script")
    for port, at in entries(given.get("ports"), f"{path}.ports"):
        _check_keys(port, at, {"name", "containerPort", "protocol"})
    for mount, at in entries(given.get("volumeMounts"), f"{path}.volumeMounts"):
        _check_keys(mount, at, {"name", "mountPath", "subPath", "subPathExpr", "readOnly"})
        if "nvidia-container-devices" in str(mount.get("mountPath")):
            raise _refusal(f"{at}.mountPath", "it would pick GPUs that the job was not given")
    for source, at in entries(given.get("envFrom"), f"{path}.envFrom"):
        _check_keys(source, at, {"prefix", "configMapRef"})
    for variable, at in entries(given.get("env"), f"{path}.env"):
        _check_keys(variable.get("valueFrom"), f"{at}.valueFrom", {"configMapKeyRef", "fieldRef", "resourceFieldRef"})
        if not isinstance(variable.get("name"), str) or not isinstance(variable.get("value", ""), str | None):
            raise Refused(f"{at} needs a name and a value that are text. Put quotes round them.", field="env")
        if variable["name"] == "NVIDIA_VISIBLE_DEVICES":
            raise _refusal(f"{at}, NVIDIA_VISIBLE_DEVICES,", "it would pick GPUs that the job was not given")
    hooks = {f"lifecycle.{key}": hook for key, hook in mapping(given.get("lifecycle"), f"{path}.lifecycle").items()}
    for key, handler in (hooks | {key: given.get(key) for key in _PROBES}).items():
        for call in ("httpGet", "tcpSocket"):
            target = mapping(handler, f"{path}.{key}").get(call)
            _check_keys(target, f"{path}.{key}.{call}", {"path", "port", "scheme", "httpHeaders"})


def _check_security(value: Any, path: str, trusted: bool) -> None:
    given = _check_keys(value, path, _SECURITY)
    added = _check_keys(given.get("capabilities"), f"{path}.capabilities", {"add", "drop"}).get("add")
    if added and not trusted:
        names = ", ".join(map(str, added if isinstance(added, list) else [added]))[:100]
        raise _refusal(f"{path}.capabilities.add ({names})", "only an admin's trusted job may add capabilities")
    if mapping(given.get("seccompProfile"), f"{path}.seccompProfile").get("type") not in (None, "RuntimeDefault"):
        raise _refusal(f"{path}.seccompProfile", "the only profile that a job may choose is RuntimeDefault")


def _check_resources(value: Any, path: str) -> None:
    for side, amounts in _check_keys(value, path, {"limits", "requests"}).items():
        for name, amount in mapping(amounts, f"{path}.{side}").items():
            at, is_gpu = f"{path}.{side}.{name[:100]}", resources.is_gpu(name)
            if not is_gpu and name not in ("cpu", "memory", "ephemeral-storage"):
                raise _refusal(at, f"a job may ask for cpu, memory, ephemeral-storage, {resources.GPU} and MIG slices")
            field = "gpus" if is_gpu else {"cpu": "cpus", "memory": "memory"}.get(name, "script")
            try:
                number = resources.quantity(amount)
            except ValueError as error:
                raise Refused(f"{at} is {str(amount)[:40]!r}, but {error}.", field=field) from None
            if number >= 2**63:
                raise Refused(f"{at} is more than Kubernetes can count. Ask for less.", field=field)
            if is_gpu and number % 1:
                raise Refused(f"{at} must be a whole number. For part of a card, ask for a MIG slice.", field=field)
            if (name == "cpu" and not number) or (name == "memory" and number < 4 * 2**20):
                raise Refused(f"{at} is too little to run anything. Write it as 1 for a CPU, or 2Gi.", field=field)


def _check_keys(value: Any, path: str, allowed: Collection[str]) -> Json:
    given = mapping(value, path)
    for key, setting in given.items():
        # `kubectl create --dry-run` writes creationTimestamp: null.
        if (
            key in allowed
            or (setting is None and key == "creationTimestamp")
            or (setting is False and key in _OFF_IS_HARMLESS)
        ):
            continue
        if key in _FORBIDDEN_REASONS:
            raise _refusal(f"{path}.{key}", _FORBIDDEN_REASONS[key])
        close = difflib.get_close_matches(key[:100], allowed, 1, 0.8)
        advice = f"Did you mean {close[0]}?" if close else "Check its indentation, or remove it."
        raise Refused(f"{path}.{key[:100]} is not a field that a job may set here. {advice}", field="script")
    return given


def _string_mapping(value: Any, path: str) -> Json:
    given = mapping(value, path)
    for key in (key for key, text in given.items() if not isinstance(text, str)):
        raise Refused(f"{path}.{key[:100]} must be text. Put quotes round it.", field="script")
    return given


def _refusal(what: str, why: str) -> Refused:
    return Refused(f"{what} is not allowed: {why}. Remove it.", field="script")
