"""The Celery app, for a campus."""

import logging
import threading
import time
from datetime import UTC, datetime, timedelta
from typing import Any

from celery import Celery, signals
from celery.beat import Scheduler, Service
from celery.schedules import schedule
from django.conf import settings
from django.db import DatabaseError, connection

from workers.lanes import Lanes
from workers.tasks import SCHEDULE, TASKS

logger = logging.getLogger(__name__)

_ORIGIN = datetime.now(UTC) - timedelta(seconds=time.monotonic())


def _steady_now() -> datetime:
    """The schedule's clock. By the wall clock, it would stand still for as long as that was set back."""
    return _ORIGIN + timedelta(seconds=time.monotonic())


app = Celery("gpu-portal", broker=settings.BROKER_URL)
app.conf.update(
    task_ignore_result=True,
    # A page must not wait for a broker that is down. The sweep makes up for a message that was not sent.
    task_publish_retry=False,
    broker_transport_options={"max_retries": 0, "socket_connect_timeout": 2, "socket_timeout": 10},
    broker_connection_retry_on_startup=True,
    broker_connection_max_retries=None,
    worker_hijack_root_logger=False,
    worker_enable_remote_control=False,
    beat_schedule={
        name: {
            "task": f"workers.{name}",
            "schedule": schedule(seconds, nowfun=_steady_now),
            "options": {"expires": seconds * 5},
        }
        for name, seconds in SCHEDULE.items()
    },
)


def send(name: str, arguments: tuple[str, ...]) -> None:
    app.send_task(f"workers.{name}", args=arguments)


def run_schedule() -> None:
    Service(app, scheduler_cls=Scheduler).start()  # The default one keeps a file, of no use here.


def run_worker(*, threads: int, beat: bool) -> None:
    """Threads, not processes: the work is waiting on SSH, and the connections are shared.

    Celery only hands each call to its lane, so its own pool is never held up by a cluster.
    """
    lanes = Lanes(threads)

    def register(name: str) -> None:
        @app.task(name=f"workers.{name}")
        def hand_over(*arguments: str) -> None:
            try:
                lanes.send(name, arguments)
            except DatabaseError as error:
                logger.warning("Task %s is put off, because the database failed: %s", name, error)
            finally:
                connection.close()

    def start_beat(**_details: Any) -> None:
        threading.Thread(target=run_schedule, daemon=True).start()

    for name in TASKS:
        register(name)
    if beat:
        signals.worker_ready.connect(start_beat, weak=False)
    quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat", "--loglevel=WARNING"]
    try:
        app.worker_main(["--quiet", "worker", "--pool=solo", *quiet])
    finally:
        lanes.close(8)
