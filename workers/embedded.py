"""Runs the same tasks on the same schedule inside the web process, where there is no broker."""

import logging
import queue
import threading
import time

from django.db import close_old_connections

from workers.tasks import SCHEDULE, TASKS

logger = logging.getLogger(__name__)

Call = tuple[str, tuple[str, ...]]


class EmbeddedWorker:
    """Its threads end with the process. Work cut short that way is picked up by the sweep at the next start."""

    def __init__(self) -> None:
        self._calls: queue.SimpleQueue[Call] = queue.SimpleQueue()
        self._waiting: set[Call] = set()

    def start(self, threads: int = 6) -> None:
        for _ in range(threads):
            threading.Thread(target=self._work, daemon=True).start()
        for name, seconds in SCHEDULE.items():
            threading.Thread(target=self._repeat, args=(name, seconds), daemon=True).start()

    def send(self, name: str, arguments: tuple[str, ...]) -> None:
        if (name, arguments) not in self._waiting:
            self._waiting.add((name, arguments))
            self._calls.put((name, arguments))

    def _repeat(self, name: str, seconds: float) -> None:
        while True:
            self.send(name, ())
            time.sleep(seconds)

    def _work(self) -> None:
        while True:
            name, arguments = call = self._calls.get()
            self._waiting.discard(call)
            try:
                TASKS[name](*arguments)
            except Exception:
                logger.exception("Task %s failed", name)
            finally:
                close_old_connections()
