"""Reads quantities, and what a pod asks for or a node offers."""

import math
import re
from decimal import Decimal

from schedulers.https import Json
from schedulers.shared_login import PARTITION
from schedulers.types import Node

GPU = "nvidia.com/gpu"
MIG_PREFIX = "nvidia.com/mig-"
PRODUCT = "nvidia.com/gpu.product"

Amounts = dict[str, Decimal]

_PROFILE = re.compile(r"(?:\dc\.)?\dg\.\d+gb[a-z.+-]*", re.ASCII)
_QUANTITY = re.compile(r"\+?(\d{1,20}(?:\.\d{0,20})?|\.\d{1,20})([eE][-+]?\d{1,2}|[KMGTPE]i|[numkMGTPE])?", re.ASCII)
_SCALES = {f"{letter}i": Decimal(1024) ** power for power, letter in enumerate("KMGTPE", 1)} | {
    letter: Decimal(1000) ** power for power, letter in enumerate(["n", "u", "m", "", *"kMGTPE"], -3)
}


def quantity(value: object) -> Decimal:
    """Parse an amount such as 500m or 16Gi, or raise ValueError."""
    if not (match := _QUANTITY.fullmatch(str(value))):
        raise ValueError("an amount is written as 2, 500m, 512Mi or 16Gi")
    suffix = match[2] or ""
    return Decimal(match[1]) * _SCALES[suffix] if suffix in _SCALES else Decimal(match[0])


def mib(amount: Decimal | int) -> int:
    return math.ceil(amount / 2**20)


def is_slice(gpu_type: str) -> bool:
    return bool(_PROFILE.fullmatch(gpu_type))


def is_gpu(resource: str) -> bool:
    return resource == GPU or (resource.startswith(MIG_PREFIX) and is_slice(resource.removeprefix(MIG_PREFIX)))


def resource_of(gpu_type: str) -> str:
    return MIG_PREFIX + gpu_type if is_slice(gpu_type) else GPU


def type_matches(asked: str, offered: str) -> bool:
    return asked == offered or not (asked or is_slice(offered))


def of_pod(spec: Json, side: str) -> Amounts:
    """Total a pod's `requests` or `limits`, each standing in for the other. Init containers run one after another."""

    def amounts_of(container: Json) -> Amounts:
        given = container.get("resources") or {}
        both = (given.get("limits") or {}) | (given.get("requests") or {}) | (given.get(side) or {})
        return {name: quantity(amount) for name, amount in both.items()}

    first = spec.get("initContainers") or []
    total: Amounts = {}
    for container in [*spec["containers"], *(init for init in first if init.get("restartPolicy") == "Always")]:
        total |= {name: total.get(name, 0) + amount for name, amount in amounts_of(container).items()}
    for container in first:
        total |= {name: max(total.get(name, amount), amount) for name, amount in amounts_of(container).items()}
    return total


def gpus_in(amounts: Amounts, product: str) -> dict[str, int]:
    """Count GPUs by type: whole cards by the node's product label, and MIG slices by their profile."""
    found = {name: math.ceil(amount) for name, amount in amounts.items() if is_gpu(name) and amount}
    return {product if name == GPU else name.removeprefix(MIG_PREFIX): count for name, count in found.items()}


def product_asked(spec: Json) -> str:
    return str((spec.get("nodeSelector") or {}).get(PRODUCT, ""))


def labels_of(entry: Json) -> dict[str, str]:
    return entry["metadata"].get("labels") or {}


def node(entry: Json, pods: list[Json]) -> Node:
    product = labels_of(entry).get(PRODUCT, "")
    offered = {name: quantity(amount) for name, amount in entry["status"].get("allocatable", {}).items()}
    used: Amounts = {}
    for pod in pods:
        used |= {name: used.get(name, 0) + amount for name, amount in of_pod(pod["spec"], "requests").items()}
    state, reason = _condition(entry)
    return Node(
        name=entry["metadata"]["name"],
        partitions=[PARTITION],
        state=state or ("mixed" if any(used.values()) else "idle"),
        usable=not state,
        cpus=int(offered.get("cpu", 0)),
        cpus_used=math.ceil(used.get("cpu", 0)),
        memory_mib=int(offered.get("memory", 0) // 2**20),
        memory_used_mib=mib(used.get("memory", 0)),
        gpus=gpus_in(offered, product),
        gpus_used=gpus_in(used, product),
        reason=reason,
    )


def _condition(entry: Json) -> tuple[str, str]:
    """Return the state and the reason of a node that takes no job of the portal's, or two empty strings."""
    conditions = entry["status"].get("conditions", [])
    ready: Json = next((condition for condition in conditions if condition["type"] == "Ready"), {})
    if ready.get("status") != "True":
        return "down", ready.get("message") or "It is not ready."
    if entry["spec"].get("unschedulable"):
        return "drain", "An admin has cordoned it."
    for taint in entry["spec"].get("taints", []):
        if taint["effect"] != "PreferNoSchedule" and taint["key"] != GPU:
            is_temporary = taint["key"].startswith("node.kubernetes.io/")
            return "drain" if is_temporary else "reserved", f"It has the taint {taint['key']}."
    return "", ""
