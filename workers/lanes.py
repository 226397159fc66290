"""Runs tasks in threads, so that neither a cluster nor a person whose calls hang holds up another.

Each task has a lane for each cluster. In a lane, people take turns, and each may have only a few calls running.
"""

import logging
import threading
import time
from collections import Counter
from dataclasses import dataclass, field

from django.db import connection

from workers import tasks

logger = logging.getLogger(__name__)

Arguments = tuple[str, ...]

# A call that has run this long is waiting for a cluster. It then no longer counts against its lane's width.
WORKING_SECONDS = 0.25
MAX_RUNNING = 100  # In one lane, with those that wait.


@dataclass
class _Lane:
    task: str
    queued: dict[str, dict[Arguments, None]] = field(default_factory=dict)  # By person, both in the order of turns.
    running: Counter[str] = field(default_factory=Counter)
    working: set[object] = field(default_factory=set)


class Lanes:
    """The threads end with the process. Work cut short that way is picked up by the sweep."""

    def __init__(self, width: int) -> None:
        self._width = width
        self._lanes: dict[tuple[str, str], _Lane] = {}
        self._lock = threading.Lock()
        self._is_closing = False

    def send(self, name: str, arguments: Arguments) -> None:
        """A call that is already queued is not queued again."""
        cluster, person = tasks.lane_of(name, arguments)
        with self._lock:
            lane = self._lanes.setdefault((name, cluster), _Lane(name))
            lane.queued.setdefault(person, {})[arguments] = None
            self._start_next(lane)

    def close(self, seconds: float) -> None:
        """Start nothing more, and give what is running that long to end and hand back its leases."""
        self._is_closing, deadline = True, time.monotonic() + seconds
        while any(lane.running for lane in list(self._lanes.values())) and time.monotonic() < deadline:
            time.sleep(0.05)

    def _start_next(self, lane: _Lane) -> None:
        most = tasks.AT_ONCE.get(lane.task, 1)
        while not self._is_closing and len(lane.working) < self._width and lane.running.total() < MAX_RUNNING:
            person = next((each for each in lane.queued if lane.running[each] < most), None)
            if person is None:
                return
            calls = lane.queued.pop(person)
            del calls[arguments := next(iter(calls))]
            if calls:
                lane.queued[person] = calls
            lane.running[person] += 1
            lane.working.add(place := object())
            threading.Thread(target=self._run, args=(lane, person, arguments, place), daemon=True).start()

    def _run(self, lane: _Lane, person: str, arguments: Arguments, place: object) -> None:
        timer = threading.Timer(WORKING_SECONDS, self._give_up_place, (lane, place))
        timer.daemon = True
        timer.start()
        try:
            tasks.TASKS[lane.task](*arguments)
        except Exception:
            logger.exception("Task %s failed", lane.task)
        finally:
            timer.cancel()
            with self._lock:
                lane.running -= Counter([person])
            self._give_up_place(lane, place)
            connection.close()

    def _give_up_place(self, lane: _Lane, place: object) -> None:
        with self._lock:
            lane.working.discard(place)
            self._start_next(lane)
