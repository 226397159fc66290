"""Reads Slurm's GRES and TRES strings."""

import math
import re
from collections import Counter
from functools import lru_cache
from typing import Any

MIG_PROFILE = re.compile(r"(?:^|[^a-z0-9])\dg\.(\d+)gb", re.IGNORECASE)
_SHARED = ("shard", "mps")
_NOTE = re.compile(r"\([^()]*\)")  # (S:0-1), (IDX:0,2), (null)
_AMOUNT = re.compile(r"(\d{1,18}(?:\.\d{1,9})?)([KMGTP]?)", re.IGNORECASE | re.ASCII)


def count_gpus(text: str) -> dict[str, int]:
    """Count GPUs by type ("" if untyped) in a node's Gres or GresUsed, a request, or a TRES list.

    A MIG slice is one GPU. Shards, MPS and usage readings such as gpumem are not GPUs.
    """
    return dict(_count(text, ("gpu",)))


def count_shards(text: str) -> dict[str, int]:
    """Count shards by GPU type. MPS divides a GPU in the same way, and a GPU is never shared by both."""
    return dict(_count(text, _SHARED))


def shards_per_gpu(gpus: dict[str, int], shards: dict[str, int], kind: str) -> float | None:
    """Return into how many shards a node divides a GPU of this type."""
    if kind in gpus and kind in shards:
        return shards[kind] / gpus[kind]
    return sum(shards.values()) / sum(gpus.values()) if gpus and shards else None


def node_gpus(gres: str, gres_used: str) -> dict[str, Any]:
    """Return the fields of a `Node` that come from its Gres and GresUsed."""
    gpus, shards, whole = count_gpus(gres), count_shards(gres), count_gpus(gres_used)
    used = Counter(whole)  # No other job can have a GPU whole once a shard of it is in use.
    held = {}  # How many GPUs the whole and the shared use come to, where Slurm says.
    for entry, note in re.findall(r"([^,()]+)(?:\(([^()]*)\))?", gres_used.replace("(null)", "")):
        for kind, count in count_shards(entry).items():
            if note.startswith("IDX:"):  # 22.05 counts the GPUs here, and not the shards.
                used[kind] += count
                continue
            amount = count / (shards_per_gpu(gpus, shards, kind) or count)
            held[kind] = whole.get(kind, 0) + amount
            # `shard:a100:6(3/4,3/4,0/4)` lists each GPU. With no such list, the shards fill as few as they can.
            used[kind] += len(re.findall(r"(?:^|,)[1-9]\d*/", note)) or math.ceil(amount)
    return {"gpus": gpus, "gpus_used": dict(used), "shards": shards, "gpus_held": held}


@lru_cache(maxsize=4096)  # A long queue has few different requests, and is read every few seconds.
def _count(text: str, resources: tuple[str, ...]) -> dict[str, int]:
    counts: Counter[str] = Counter()
    total = 0
    for entry in _NOTE.sub("", text).split(","):
        name, is_tres, value = entry.strip().partition("=")
        resource, *rest = re.sub(r"^gres[/:]", "", name).split(":")
        if resource not in resources:
            continue
        rest = [word for word in rest if word != "no_consume"]
        if is_tres and not rest:
            total += parse_amount(value) or 0
        elif is_tres:
            counts[rest[0]] += parse_amount(value) or 0
        else:
            count = parse_amount(rest[-1]) if rest else None
            kind = rest if count is None else rest[:-1]
            counts[kind[0] if kind else ""] += 1 if count is None else count
    counts[""] += max(total - counts.total(), 0)  # In TRES, gres/gpu=N includes the typed entries.
    return {kind: count for kind, count in counts.items() if count}


def parse_tres(text: str) -> dict[str, int]:
    """Parse `cpu=4,mem=16G` into {"cpu": 4, "mem": 16384}. Memory is in MiB."""
    pairs = (entry.partition("=") for entry in text.split(","))
    amounts = {name: parse_amount(value, unit="M" if name == "mem" else "") for name, _, value in pairs}
    return {name: amount for name, amount in amounts.items() if amount is not None}


def parse_amount(text: str, unit: str = "") -> int | None:
    """Read a number that may end in K, M, G, T or P, which are powers of 1024."""
    match = _AMOUNT.fullmatch(text)
    if not match:
        return None
    units = ["", "K", "M", "G", "T", "P"]
    return int(float(match[1]) * 1024.0 ** (units.index(match[2].upper() or unit) - units.index(unit)))
