"""Celery's pool of threads, with lanes in place of one line, and the step that leaves a lane's backlog in Redis."""

import os
import time
from functools import partial
from typing import Any

from celery import bootsteps
from celery.concurrency.base import BasePool, apply_target

from core.broker import COMMON_QUEUE
from workers import tasks
from workers.lanes import Lanes

STOP_SECONDS = 8
MAX_PEOPLE_WAITING = 32  # In one lane. Beyond that its queue is left for a later moment, or for another worker.


class LanePool(BasePool):
    """Threads suit the work, which is mostly waiting on shared SSH connections."""

    signal_safe = False

    def on_start(self) -> None:
        self.lanes = Lanes(self.limit or 1)

    def on_stop(self) -> None:
        """Celery then puts the tasks that have not started back in their queues."""
        self.lanes.close(STOP_SECONDS)

    def on_apply(self, target: Any, args: Any, kwargs: Any, callback: Any, accept_callback: Any, **_rest: Any) -> None:
        name, _id, request, body, *_encoding = args
        is_new = self.lanes.add(
            partial(apply_target, target, args, kwargs, callback, accept_callback),
            lane=(name, request["delivery_info"]["routing_key"]),
            person=request.get("person", ""),
            key=body if request.get("ignore_result") else request["id"],
            per_person=tasks.per_person(name.removeprefix("workers.")),
        )
        if not is_new:  # The same call is waiting already, and will do its work.
            accept_callback(os.getpid(), time.monotonic())
            callback((False, None, 0))


class Backpressure(bootsteps.StartStopStep):
    """Stops taking from the queue of a full lane. Celery's own limit would count all queues together."""

    requires = ("celery.worker.consumer.tasks:Tasks",)
    _timer: Any = None

    def start(self, parent: Any) -> None:
        self._timer = parent.timer.call_repeatedly(0.1, self._adjust, (parent,))

    def stop(self, parent: Any) -> None:
        if self._timer:
            self._timer.cancel()

    def _adjust(self, consumer: Any) -> None:
        for (_task, queue), people in consumer.pool.lanes.people_waiting().items():
            is_open = consumer.task_consumer.consuming_from(queue)
            if is_open and people >= MAX_PEOPLE_WAITING and queue != COMMON_QUEUE:
                consumer.cancel_task_queue(queue)
            elif not is_open and people < MAX_PEOPLE_WAITING:
                consumer.add_task_queue(queue)
