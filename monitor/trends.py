"""Work out use and waiting time over a period, and by the hour of the week."""

import math
from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo

from django.utils import timezone

from clusters import history, snapshots
from clusters.ledger import hourly
from clusters.ledger.prices import Prices
from clusters.models import HourlyUse
from clusters.site import Cluster

PERIODS = {"day": (24, 1), "week": (168, 3), "term": (2880, 24)}  # The numbers are hours in all, and per point.
HEAT_WEEKS = 8
MAX_HISTORY_LAG = timedelta(minutes=15)
_LEVELS = (60, 600, 3600, 4 * 3600)  # These are seconds of waiting.


@dataclass(frozen=True)
class Point:
    at: float
    gpu_percent: float | None
    cpu_percent: float | None
    wait_minutes: float | None


@dataclass(frozen=True)
class Cell:
    hour: int
    runs: int
    wait: timedelta | None

    @property
    def level(self) -> int | None:
        return None if self.wait is None else sum(self.wait.total_seconds() >= level for level in _LEVELS)


def sums(cluster: Cluster) -> dict[int, HourlyUse]:
    """Return the term's hours, with what the jobs that still run have used so far."""
    return hourly.since(cluster, timezone.now() - history.TERM)


def points(cluster: Cluster, hours: dict[int, HourlyUse], period: str) -> list[Point]:
    """Return use against the cluster's size today, for the hours that the history holds whole and the present one."""
    inventory, state = snapshots.inventory(cluster), snapshots.state(cluster)
    if state.history_from is None:
        return []
    nodes, now, (length, step) = inventory.nodes, timezone.now().timestamp() / 3600, PERIODS[period]
    first, last = math.ceil(state.history_from.timestamp() / 3600), now
    if state.has_accounting and state.history_until and timezone.now() - state.history_until > MAX_HISTORY_LAG:
        last = hourly.hour_of(state.history_until)
    has_gpus = inventory.catalog.counts_gpus or not state.has_accounting
    prices = Prices(cluster)
    cards = sum(count * prices.type_of(kind).weight for node in nodes for kind, count in node.gpus.items())
    cpus, found = sum(node.cpus for node in nodes), []
    for start in range((int(now) // step + 1) * step - length, int(now) + 1, step):
        span = min(start + step, last) - max(start, first)
        if span <= 0:
            continue
        rows = [hours[hour] for hour in range(start, start + step) if first <= hour < last and hour in hours]
        gpu_hours = sum(gpu_hours_of(prices, use) for use in rows)
        waits = sum(use.waits for use in rows)
        found.append(
            Point(
                at=start * 3600,
                gpu_percent=min(100 * gpu_hours / cards / span, 100) if cards and has_gpus else None,
                cpu_percent=min(100 * sum(use.cpu_hours for use in rows) / cpus / span, 100) if cpus else None,
                wait_minutes=sum(use.wait_seconds for use in rows) / waits / 60 if waits else None,
            )
        )
    return found


def gpu_hours_of(prices: Prices, use: HourlyUse) -> float:
    return prices.gpu_hours({kind: hours * 3600 for kind, hours in use.gpu_hours.items()})


def caveats(cluster: Cluster, hours: dict[int, HourlyUse]) -> list[str]:
    """Say where the chart of GPU use rests on an estimate."""
    prices = Prices(cluster)
    kinds = {*prices.kinds, *(kind for use in hours.values() for kind in use.gpu_hours)}
    return sorted({prices.type_of(kind).caveat for kind in kinds} - {""})


def heat_map(hours: dict[int, HourlyUse], zone: tzinfo) -> list[list[Cell]]:
    """Return the mean wait of the jobs that were queued in each hour of the viewer's week, from Monday."""
    first = hourly.hour_of(timezone.now() - timedelta(weeks=HEAT_WEEKS))
    cells: dict[tuple[int, int], list[HourlyUse]] = defaultdict(list)
    for use in (use for use in hours.values() if use.hour >= first and use.waits):
        local = datetime.fromtimestamp(use.hour * 3600, UTC).astimezone(zone)
        cells[local.weekday(), local.hour].append(use)

    def cell(day: int, hour: int) -> Cell:
        runs = sum(use.waits for use in cells[day, hour])
        seconds = sum(use.wait_seconds for use in cells[day, hour])
        return Cell(hour, runs, timedelta(seconds=seconds / runs) if runs else None)

    return [[cell(day, hour) for hour in range(24)] for day in range(7)]
