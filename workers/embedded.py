"""Runs the same tasks on the same schedule inside the web process, where there is no broker."""

import threading
import time
from functools import partial

from core import live
from core.dispatch import Task
from core.live import topics
from workers import tasks
from workers.lanes import Lanes


class EmbeddedWorker:
    def __init__(self) -> None:
        self.lanes = Lanes(width=4)

    def send(self, task: Task) -> None:
        self.lanes.add(
            partial(tasks.TASKS[task.name], *task.arguments),
            lane=(task.name, task.cluster),
            person=task.person,
            key=task.arguments,
            per_person=tasks.per_person(task.name),
        )

    def start(self) -> None:
        live.announce(topics.RESTART)
        for name, seconds in tasks.SCHEDULE.items():
            threading.Thread(target=self._repeat, args=(name, seconds), daemon=True).start()

    def _repeat(self, name: str, seconds: float) -> None:
        while True:
            self.send(Task(name))
            time.sleep(seconds)
