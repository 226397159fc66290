"""Times, sizes and host lists as Slurm spells them. Each parser raises ValueError on what sbatch refuses."""

import math
import re

_TIME = re.compile(r"(?:(\d{1,9})-)?(\d{1,9})(?::(\d{1,9}))?(?::(\d{1,9}))?", re.ASCII)
_MEMORY = re.compile(r"\s*\+?(\d{1,15})(?:([KMGT])B?)?", re.IGNORECASE | re.ASCII)
_RANGE = re.compile(r"(\d{1,9})(?:-(\d{1,9}))?", re.ASCII)
MAX_HOSTS = 65_536


def parse_count(text: str, least: int = 1) -> int:
    if not re.fullmatch(r"(?:\s*\+?\d{1,10})?", text, re.ASCII) or not least <= int(text or 0) < 2**31 - 1:
        raise ValueError(f"it takes a whole number, {least} or more")
    return int(text or 0)


def parse_nodes(text: str) -> int:
    """Return the fewest nodes that `2`, `2-4` or `1,2,4` allows."""
    if re.fullmatch(r"\d{1,5}(?:-\d{1,5}(?::\d{1,5})?)?(?:,\d{1,5}(?:-\d{1,5})?)*", text) and re.search("[,:]", text):
        return min(int(part.partition("-")[0]) for part in text.split(","))
    if match := re.fullmatch(r"(?:\+?(\d{1,7})([km]?))?(?:-(\d{1,7})([km]?))?", text.lower(), re.ASCII):
        scale = {"k": 2**10, "m": 2**20}
        least, most = (int(match[index] or 0) * scale.get(match[index + 1], 1) for index in (1, 3))
        if not most or least <= most:
            return least
    raise ValueError("it takes a number of nodes, or a range such as 2-4")


def array_tasks(text: str) -> list[range]:
    """Return the ranges of an array such as `0-15:4,20%2`."""
    ranges = []
    for part in text.partition("%")[0].strip("[]").removesuffix(",").split(","):
        match = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9})(?::([1-9]\d{0,8}))?)?", part, re.ASCII)
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise ValueError("an array is written as 0-9, 1,3,5 or 0-99%4")
        ranges.append(range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1)))
    return ranges


def parse_minutes(text: str) -> int | None:
    """Return the minutes, rounded up, or None for no limit. Slurm also takes zero to mean no limit."""
    if text.upper() in ("-1", "INFINITE", "UNLIMITED"):
        return None
    match = _TIME.fullmatch(text + "0" if text.endswith("-") and len(text) > 1 else text)
    if not match:
        raise ValueError("a time is MINUTES, HOURS:MINUTES:SECONDS or DAYS-HOURS:MINUTES:SECONDS")
    days, first, second, third = (int(part or 0) for part in match.groups())
    if match[1] is None and match[4] is None:
        seconds = first * 60 + second
    else:
        seconds = days * 86_400 + first * 3600 + second * 60 + third
    return math.ceil(seconds / 60) or None


def format_minutes(minutes: int) -> str:
    days, rest = divmod(minutes, 1440)
    return f"{f'{days}-' if days else ''}{rest // 60:02}:{rest % 60:02}:00"


def parse_mib(text: str) -> int:
    match = _MEMORY.fullmatch(text)
    if not match:
        raise ValueError("memory is a whole number with K, M, G or T, such as 1500M or 16G")
    return math.ceil(int(match[1]) * 1024.0 ** ("KMGT".index((match[2] or "M").upper()) - 1))


def format_mib(mib: int) -> str:
    return f"{mib}M" if mib % 1024 else f"{mib // 1024}G"


def expand_hosts(text: str) -> list[str]:
    """Expand a list such as `gpu-[1-2]-vm,cpu-1` into its names."""
    if not re.fullmatch(r"(?:[^\[\]]|\[[^\[\]]*\])*+", text):
        raise ValueError("a bracket in the node list has no partner")
    hosts: list[str] = []
    for pattern in re.findall(r"(?:[^,\s\[]|\[[^\]]*\])+", text):
        names = [""]
        for index, piece in enumerate(re.split(r"[\[\]]", pattern)):
            endings = _numbers(piece) if index % 2 else [piece]
            if len(hosts) + len(names) * len(endings) > MAX_HOSTS or index > 8:
                raise ValueError(f"a node list may name at most {MAX_HOSTS} nodes")
            names = [name + ending for name in names for ending in endings]
        hosts += names
    return hosts


def _numbers(ranges: str) -> list[str]:
    numbers: list[str] = []
    for part in ranges.split(","):
        match = _RANGE.fullmatch(part)
        if not match or not 0 <= int(match[2] or match[1]) - int(match[1]) < MAX_HOSTS - len(numbers):
            raise ValueError(f"[{part[:40]}] is not a usable range of node numbers")
        numbers += [str(n).zfill(len(match[1])) for n in range(int(match[1]), int(match[2] or match[1]) + 1)]
    return numbers
