"""Refuses a request that no node could meet even if it were idle, which Ray and Kubernetes would leave waiting."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from schedulers.errors import Refused
from schedulers.types import Node

Matches = Callable[[str, str], bool]  # (the type asked for, a type that a node has)


def any_if_untyped(asked: str, offered: str) -> bool:
    return asked in ("", offered)


def require_a_node(
    nodes: Sequence[Node],
    *,
    gpus: Mapping[str, float],
    cpus: float,
    memory_mib: int,
    matches: Matches = any_if_untyped,
    holder: str = "node",
) -> None:
    if not nodes:
        raise Refused("The cluster has no node that could run this job. Tell an admin.", field="nodelist")
    offered = ", ".join(sorted({kind or "untyped" for node in nodes for kind in node.gpus})) or "none"
    among = holder
    for asked, count in gpus.items():
        counts = [sum(n for kind, n in node.gpus.items() if matches(asked, kind)) for node in nodes]
        what = f"GPUs of type {asked}" if asked else "GPUs"
        if not any(counts):
            raise Refused(f"No {among} has {what} to give. The GPU types here are: {offered}.", field="gpus")
        if count > max(counts):
            message = f"The job asks for {count:g} {what}, and no {among} has more than {max(counts)}. Ask for fewer."
            raise Refused(message, field="gpus")
        nodes = [node for node, has in zip(nodes, counts, strict=True) if has >= count]
        among = f"{holder} with these GPUs"
    if cpus > (most := max(node.cpus for node in nodes)):
        raise Refused(
            f"The job asks for {cpus:g} CPUs, and no {among} has more than {most}. Ask for fewer.", field="cpus"
        )
    if memory_mib > (most := max(node.memory_mib for node in nodes if node.cpus >= cpus)):
        message = f"The job asks for {memory_mib} MiB of memory, and no {among} has more than {most} MiB. Ask for less."
        raise Refused(message, field="memory")


def pooled(nodes: Sequence[Node]) -> list[Node]:
    """Merge the nodes into one, for work that may spread over them all."""
    gpus = dict(sum((Counter(node.gpus) for node in nodes), Counter[str]()))
    cpus, memory_mib = sum(node.cpus for node in nodes), sum(node.memory_mib for node in nodes)
    return [replace(first, gpus=gpus, cpus=cpus, memory_mib=memory_mib) for first in nodes[:1]]
