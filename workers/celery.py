"""The Celery app, for a campus."""

import threading
from typing import Any

from celery import Celery, signals
from celery.beat import Service
from django.conf import settings

from workers.tasks import SCHEDULE, TASKS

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
    beat_scheduler="celery.beat:Scheduler",
    beat_schedule={
        name: {"task": f"workers.{name}", "schedule": seconds, "options": {"expires": seconds * 5}}
        for name, seconds in SCHEDULE.items()
    },
)
for _name, _function in TASKS.items():
    app.task(name=f"workers.{_name}")(_function)


def send(name: str, arguments: tuple[str, ...]) -> None:
    app.send_task(f"workers.{name}", args=arguments)


def run_schedule() -> None:
    Service(app).start()


def run_worker(*, threads: int, beat: bool) -> None:
    """Threads, not processes: the work is waiting on SSH, and the connections are shared."""

    def start_beat(**_details: Any) -> None:
        threading.Thread(target=run_schedule, daemon=True).start()

    if beat:
        signals.worker_ready.connect(start_beat, weak=False)
    quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat", "--loglevel=WARNING"]
    app.worker_main(["--quiet", "worker", "--pool=threads", f"--concurrency={threads}", *quiet])
