"""Runs Celery's worker and its schedule, on a campus."""

import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

from celery import signals
from celery.beat import Scheduler, Service
from celery.schedules import schedule
from django.conf import settings
from django.db import connection

from core import live
from core.broker import COMMON_QUEUE, app, queue_of
from core.live import topics
from workers import tasks
from workers.pool import Backpressure, LanePool

_ORIGIN = datetime.now(UTC) - timedelta(seconds=time.monotonic())


def _steady_now() -> datetime:
    """Return the schedule's time. By the wall clock, it would stand still for as long as that was set back."""
    return _ORIGIN + timedelta(seconds=time.monotonic())


app.conf.update(
    task_ignore_result=True,
    result_backend_thread_safe=True,  # A worker only stores results, so its threads can share their connections.
    broker_connection_retry_on_startup=True,
    broker_connection_max_retries=None,
    worker_prefetch_multiplier=0,  # `Backpressure` limits each queue by itself.
    worker_hijack_root_logger=False,
    worker_enable_remote_control=False,
    beat_schedule={
        name: {
            "task": f"workers.{name}",
            "schedule": schedule(seconds, nowfun=_steady_now),
            "options": {"expires": seconds * 5, "ignore_result": True},
        }
        for name, seconds in tasks.SCHEDULE.items()
    },
)


class _Scheduler(Scheduler):
    """Celery's default scheduler keeps a file, which is of no use here."""

    def adjust(self, n: float, drift: float = 0) -> float:
        """Sleep until a task is due. Celery would wake 10 ms early, and spin for the rest."""
        return n


def run_schedule() -> None:
    Service(app, scheduler_cls=_Scheduler).start()


def run_worker(*, threads: int, beat: bool) -> None:
    def start_beat(**_details: Any) -> None:
        threading.Thread(target=run_schedule, daemon=True).start()

    answers: dict[str, Callable[..., Any]] = {call.name: call.answer for call in tasks.CALLS}
    for name, function in (tasks.TASKS | answers).items():
        app.task(name=f"workers.{name}", ignore_result=name not in answers)(function)
    queues = [
        queue_of(name, cluster.name)
        for name in [*tasks.TASKS, *answers]
        for cluster in settings.SITE.clusters
        if name not in tasks.SCHEDULE
    ]
    app.steps["consumer"].add(Backpressure)
    if beat:
        signals.worker_ready.connect(start_beat, weak=False)
    live.announce(topics.RESTART)
    connection.close()  # This thread would keep it from the pool for good.
    app.Worker(
        pool_cls=LanePool,
        concurrency=threads,
        queues=[COMMON_QUEUE, *queues],
        loglevel="WARNING",
        quiet=True,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    ).start()
