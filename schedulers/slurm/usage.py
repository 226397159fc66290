"""Reads what sacct and sstat say that a job's steps have used, with pure functions."""

import re
from collections import defaultdict
from collections.abc import Iterable

from schedulers.slurm.cli_output import parse_seconds, rows
from schedulers.slurm.gres import parse_amount
from schedulers.types import Usage

SACCT = ("JobIDRaw", "TotalCPU", "MaxRSS")
SSTAT = ("JobID", "TRESUsageInTot", "MaxRSS")

Step = tuple[str, float | None, float | None]  # The record that it belongs to, CPU seconds and peak bytes.


def from_sacct(text: str) -> list[Usage]:
    lines = (row for row in rows(text, SACCT, "|") if "." in row["JobIDRaw"])
    return total(
        (row["JobIDRaw"].partition(".")[0], parse_seconds(row["TotalCPU"]), parse_amount(row["MaxRSS"]))
        for row in lines
    )


def from_sstat(text: str, record_id: str) -> Usage:
    steps = []
    for row in rows(text, SSTAT, "|"):
        cpu = re.search(r"(?:^|,)cpu=([^,]+)", row["TRESUsageInTot"])
        steps.append((record_id, parse_seconds(cpu[1]) if cpu else None, parse_amount(row["MaxRSS"])))
    return next(iter(total(steps)), Usage(record_id))


def total(steps: Iterable[Step]) -> list[Usage]:
    """Add up the steps of each record. A job too short to be sampled has no memory reading, which is not a zero."""
    by_record = defaultdict(list)
    for record_id, seconds, peak in steps:
        by_record[record_id].append((seconds, peak))
    found = []
    for record_id, readings in by_record.items():
        times = [seconds for seconds, _peak in readings if seconds is not None]
        peak = max(peak or 0 for _seconds, peak in readings)
        found.append(Usage(record_id, round(sum(times), 3) if times else None, round(peak / 2**20) or None))
    return found
