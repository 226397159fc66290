"""Runs the same tasks on the same schedule inside the web process, where there is no broker."""

import threading
import time

from workers.lanes import Lanes
from workers.tasks import SCHEDULE


class EmbeddedWorker(Lanes):
    def __init__(self) -> None:
        super().__init__(width=4)

    def start(self) -> None:
        for name, seconds in SCHEDULE.items():
            threading.Thread(target=self._repeat, args=(name, seconds), daemon=True).start()

    def _repeat(self, name: str, seconds: float) -> None:
        while True:
            self.send(name, ())
            time.sleep(seconds)
