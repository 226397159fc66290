"""Asks accounting about a span of time, in pieces where slurmdbd's MaxQueryTimeRange refuses the whole."""

from collections.abc import Callable
from datetime import datetime

from schedulers.errors import Unavailable
from schedulers.types import JobStatus

_TOO_WIDE = "Too wide of a date range"
_NARROWEST_SECONDS = 60


def read(ask: Callable[[int, int], list[JobStatus] | None], since: datetime, until: datetime) -> list[JobStatus] | None:
    """Return what `ask` finds between the two. It takes seconds since 1970, which no time zone or clock change bends.

    slurmrestd does not tell the limit, so the span is halved until it is taken. slurmdbd refuses without a search.
    """
    start, end = round(since.timestamp()), round(until.timestamp())
    width = end - start
    found: dict[object, JobStatus] = {}
    while True:
        try:
            runs = ask(start, min(start + width, end))
        except Unavailable as error:
            if _TOO_WIDE not in str(error) or width <= _NARROWEST_SECONDS:
                raise
            width = (width + 1) // 2
            continue
        if runs is None:
            return None
        found |= {(run.record_id, run.submitted_at, run.started_at, run.reason): run for run in runs}
        start += width
        if start >= end:
            return list(found.values())
