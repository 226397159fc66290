"""Queues a task by name, so that the apps never import `workers`."""

import logging
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from django.conf import settings
from django.db import transaction

if TYPE_CHECKING:
    from celery.result import AsyncResult

logger = logging.getLogger(__name__)


class Task(NamedTuple):
    """One call of a task. It waits for `cluster` in the name of `person`, and either is empty if there is none."""

    name: str
    arguments: tuple[str, ...] = ()
    cluster: str = ""
    person: str = ""


# With no broker, `serve` sets this to its embedded worker. Other commands leave their tasks to that worker's sweep.
run_in_process: Callable[[Task], None] | None = None


def enqueue(name: str, *arguments: object, lane: Sequence[str] = ()) -> None:
    """Send a task once the transaction commits. It may be lost: the database holds the work, and a sweep finds it.

    `lane` names the task's cluster and person, for a task whose arguments do not start with those.
    """
    texts = tuple(map(str, arguments))
    task = Task(name, texts, *(lane or texts[:2]))

    def send() -> None:
        try:
            if run_in_process:
                run_in_process(task)
            elif settings.BROKER_URL:
                send_to_celery(task)
        except Exception as error:
            logger.warning("Task %s was not queued: %s", name, error)

    transaction.on_commit(send)


def send_to_celery(task: Task, *, with_result: bool = False) -> "AsyncResult[Any]":
    from core import broker  # Celery is slow to load, and a trial has no use for it.

    return broker.app.send_task(
        f"workers.{task.name}",
        args=task.arguments,
        queue=broker.queue_of(task.name, task.cluster),
        headers={"person": task.person},
        ignore_result=not with_result,
    )
