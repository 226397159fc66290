"""Runs tasks in threads, in a lane for each task and cluster, so that a cluster that hangs holds up only its own."""

import logging
import queue
import threading
import time
from dataclasses import dataclass, field

from django.db import connection

from workers import tasks

logger = logging.getLogger(__name__)

Arguments = tuple[str, ...]


@dataclass
class _Lane:
    calls: queue.SimpleQueue[Arguments] = field(default_factory=queue.SimpleQueue)
    waiting: set[Arguments] = field(default_factory=set)
    threads: int = 0
    running: int = 0


class Lanes:
    """The threads end with the process. Work cut short that way is picked up by the sweep."""

    def __init__(self, width: int) -> None:
        self._width = width
        self._lanes: dict[tuple[str, str], _Lane] = {}
        self._lock = threading.Lock()
        self._is_closing = False

    def send(self, name: str, arguments: Arguments) -> None:
        """A call that is already waiting is not queued again."""
        key = (name, tasks.cluster_of(name, arguments))
        width = tasks.AT_ONCE.get(name, self._width if arguments else 1)
        with self._lock:
            lane = self._lanes.setdefault(key, _Lane())
            if arguments in lane.waiting:
                return
            lane.waiting.add(arguments)
            lane.calls.put(arguments)
            if lane.threads < min(width, lane.running + len(lane.waiting)):
                lane.threads += 1
                threading.Thread(target=self._work, args=(name, lane), daemon=True).start()

    def close(self, seconds: float) -> None:
        """Starts nothing more, and gives what is running that long to end and hand back its leases."""
        self._is_closing, deadline = True, time.monotonic() + seconds
        while any(lane.running for lane in list(self._lanes.values())) and time.monotonic() < deadline:
            time.sleep(0.05)

    def _work(self, name: str, lane: _Lane) -> None:
        while True:
            arguments = lane.calls.get()
            with self._lock:
                if self._is_closing:
                    return
                lane.waiting.discard(arguments)
                lane.running += 1
            try:
                tasks.TASKS[name](*arguments)
            except Exception:
                logger.exception("Task %s failed", name)
            finally:
                with self._lock:
                    lane.running -= 1
                connection.close()
