"""Reads Slurm's GRES and TRES strings."""

import re
from collections import Counter

MIG_PROFILE = re.compile(r"(?:^|[^a-z0-9])\dg\.(\d+)gb", re.IGNORECASE)
_NOTE = re.compile(r"\([^()]*\)")  # (S:0-1), (IDX:0,2), (null)
_AMOUNT = re.compile(r"(\d{1,18}(?:\.\d{1,9})?)([KMGTP]?)", re.IGNORECASE | re.ASCII)


def count_gpus(text: str) -> dict[str, int]:
    """GPUs by type ("" if untyped) in a node's Gres or GresUsed, a request, or a TRES list.

    A MIG slice is one GPU. Shards, MPS and usage readings such as gpumem are not GPUs.
    """
    counts: Counter[str] = Counter()
    total = 0
    for entry in _NOTE.sub("", text).split(","):
        name, is_tres, value = entry.strip().partition("=")
        resource, *rest = re.sub(r"^gres[/:]", "", name).split(":")
        if resource != "gpu":
            continue
        rest = [word for word in rest if word != "no_consume"]
        if is_tres and not rest:
            total += _amount(value) or 0
        elif is_tres:
            counts[rest[0]] += _amount(value) or 0
        else:
            count = _amount(rest[-1]) if rest else None
            kind = rest if count is None else rest[:-1]
            counts[kind[0] if kind else ""] += 1 if count is None else count
    counts[""] += max(total - counts.total(), 0)  # In TRES, gres/gpu=N includes the typed entries.
    return {kind: count for kind, count in counts.items() if count}


def parse_tres(text: str) -> dict[str, int]:
    """`cpu=4,mem=16G` as {"cpu": 4, "mem": 16384}. Memory is in MiB."""
    pairs = (entry.partition("=") for entry in text.split(","))
    amounts = {name: _amount(value, unit="M" if name == "mem" else "") for name, _, value in pairs}
    return {name: amount for name, amount in amounts.items() if amount is not None}


def _amount(text: str, unit: str = "") -> int | None:
    match = _AMOUNT.fullmatch(text)
    if not match:
        return None
    units = ["", "K", "M", "G", "T", "P"]
    return int(float(match[1]) * 1024.0 ** (units.index(match[2].upper() or unit) - units.index(unit)))
