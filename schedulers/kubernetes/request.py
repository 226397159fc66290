"""Converts what the form asks for to a Job's manifest, and back."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field

from schedulers import documents
from schedulers.kubernetes import code, manifest, resources

_SHELL = ["/bin/sh", "-c"]


@dataclass(frozen=True)
class KubernetesRequest:
    image: str
    command: str = ""  # For sh. Without one, the image's own runs.
    name: str = "job"
    env: dict[str, str] = field(default_factory=dict)
    cpus: float = 1
    memory_mib: int = 2048
    gpus: int = 0
    gpu_type: str = ""  # As in `Node.gpus`: a product or a MIG profile. Without one, any whole card.
    time_limit_seconds: int | None = None
    account: str = ""  # A course, whose namespace and quota the job then uses.
    code: str = ""  # The digest of a zip, which `command` finds unpacked in its working directory.
    secrets: list[str] = field(default_factory=list)


def render(request: KubernetesRequest) -> str:
    limits: dict[str, object] = {"cpu": f"{request.cpus:.3f}".rstrip("0").rstrip(".")}
    limits["memory"] = f"{request.memory_mib}Mi" if request.memory_mib % 1024 else f"{request.memory_mib // 1024}Gi"
    if request.gpus:
        limits[resources.resource_of(request.gpu_type)] = request.gpus
    container = {
        "name": "main",
        "image": request.image,
        "command": request.command and [*_SHELL, _escape((request.code and code.UNPACK) + request.command)],
        "env": [{"name": name, "value": _escape(value)} for name, value in request.env.items()],
        "resources": {"limits": limits},
        **(code.CONTAINER if request.code else {}),
    }
    product = "" if not request.gpus or resources.is_slice(request.gpu_type) else request.gpu_type
    pod = {
        "restartPolicy": "Never",
        "activeDeadlineSeconds": request.time_limit_seconds,
        "nodeSelector": product and {resources.PRODUCT: product},
        "containers": [_without_empty(container)],
        "volumes": request.code and code.volumes(request.code),
    }
    name = manifest.slug(request.name, 40) or "job"
    notes = {manifest.NAME: request.name if request.name != name else "", manifest.ACCOUNT: request.account}
    notes[manifest.SECRETS] = ", ".join(request.secrets)
    return documents.dump(
        {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": _without_empty({"name": name, "annotations": _without_empty(notes)}),
            "spec": {"backoffLimit": 0, "template": {"spec": _without_empty(pod)}},
        }
    )


def parse(source: str | bytes, *, trusted: bool = False) -> KubernetesRequest:
    """Read the first container and the whole pod's resources from any manifest that is allowed.

    The form can hold a manifest in full only if rendering the result gives the same text.
    """
    workload = manifest.read(source, trusted=trusted)
    pod = manifest.job(workload, job_id="", user="", marker="", portal="", seconds=None)["spec"]["template"]["spec"]
    limits, first = resources.of_pod(pod, "limits"), workload.pod["containers"][0]
    gpus = resources.gpus_in(limits, resources.product_asked(pod))
    words = [_unescape(word) for word in [*(first.get("command") or []), *(first.get("args") or [])]]
    return KubernetesRequest(
        image=first["image"],
        command=words[2].removeprefix(code.UNPACK) if len(words) == 3 and words[:2] == _SHELL else shlex.join(words),
        name=workload.name,
        env={variable["name"]: _unescape(variable.get("value") or "") for variable in first.get("env") or []},
        cpus=float(limits["cpu"]),
        memory_mib=resources.mib(limits["memory"]),
        gpus=sum(gpus.values()),
        gpu_type=next(iter(gpus), ""),
        time_limit_seconds=workload.seconds,
        account=workload.account,
        code=code.digest_in(workload.pod),
        secrets=workload.secrets,
    )


def _without_empty(values: Mapping[str, object]) -> dict[str, object]:
    return {key: value for key, value in values.items() if value}


def _escape(text: str) -> str:
    """Escape the text for the kubelet, which would fill in $(NAME) and turn $$ into $."""
    return re.sub(r"\$(?=[$(])", "$$", text)


def _unescape(text: str) -> str:
    return text.replace("$$", "$")
