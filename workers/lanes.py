"""Decides which waiting task starts next, so that neither a cluster nor a person whose calls hang holds up another.

Each task has a lane for each cluster. In a lane, people take turns, and each may have only a few calls running.
"""

import logging
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from django.db import connection

logger = logging.getLogger(__name__)

# A call that has run this long is waiting for a cluster. It then no longer counts against its lane's width.
WORKING_SECONDS = 0.25
MAX_RUNNING = 100  # In one lane, with those that wait.

Work = Callable[[], object]


@dataclass
class _Lane:
    per_person: int = 1
    queued: dict[str, dict[Hashable, Work]] = field(default_factory=dict)  # By person, both in the order of turns.
    running: Counter[str] = field(default_factory=Counter)
    working: set[object] = field(default_factory=set)


class Lanes:
    """The threads end with the process. Work cut short that way is picked up by the sweep."""

    def __init__(self, width: int) -> None:
        self._width = width
        self._lanes: defaultdict[Hashable, _Lane] = defaultdict(_Lane)
        self._lock = threading.Lock()
        self._is_closing = False

    def add(self, work: Work, *, lane: Hashable, person: str, key: Hashable, per_person: int) -> bool:
        """Return False, and add nothing, if a call with this key is waiting already."""
        with self._lock:
            found = self._lanes[lane]
            found.per_person = per_person
            if key in found.queued.setdefault(person, {}):
                return False
            found.queued[person][key] = work
            self._start_next(found)
            return True

    def people_waiting(self) -> dict[Hashable, int]:
        """Count, for each lane, those who wait for room in it and not for calls of their own."""
        with self._lock:
            return {
                name: sum(lane.running[person] < lane.per_person for person in lane.queued)
                for name, lane in self._lanes.items()
            }

    def close(self, seconds: float) -> None:
        """Start nothing more, and give what is running that long to end and hand back its leases."""
        self._is_closing, deadline = True, time.monotonic() + seconds
        while any(lane.running for lane in list(self._lanes.values())) and time.monotonic() < deadline:
            time.sleep(0.05)

    def _start_next(self, lane: _Lane) -> None:
        while not self._is_closing and len(lane.working) < self._width and lane.running.total() < MAX_RUNNING:
            person = next((person for person in lane.queued if lane.running[person] < lane.per_person), None)
            if person is None:
                return
            calls = lane.queued.pop(person)
            work = calls.pop(next(iter(calls)))
            if calls:
                lane.queued[person] = calls
            lane.running[person] += 1
            lane.working.add(place := object())
            threading.Thread(target=self._run, args=(lane, person, work, place), daemon=True).start()

    def _run(self, lane: _Lane, person: str, work: Work, place: object) -> None:
        timer = threading.Timer(WORKING_SECONDS, self._give_up_place, (lane, place))
        timer.daemon = True
        timer.start()
        try:
            work()
        except Exception:
            logger.exception("A task failed")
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
