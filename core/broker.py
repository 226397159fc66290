"""The Celery app of a campus. It sends tasks by name, and only a worker registers their code with it."""

import logging
from typing import Any

from celery import Celery
from celery.backends.redis import RedisBackend
from django.conf import settings
from redis import RedisError

logger = logging.getLogger(__name__)

COMMON_QUEUE = "celery"


class Results(RedisBackend):
    def store_result(self, *arguments: Any, **options: Any) -> None:
        """Drop an answer that Redis cannot take. The page that waits for it has lost its connection too."""
        try:
            super().store_result(*arguments, **options)
        except RedisError as error:
            logger.warning("An answer for a page was lost, because Redis failed: %s", error)


# Celery's fix-ups for Django serve forked processes. A worker here has threads, which close their own connections.
app = Celery("gpu-portal", broker=settings.BROKER_URL, backend=f"core.broker:Results+{settings.BROKER_URL}", fixups=[])
app.conf.update(
    task_default_queue=COMMON_QUEUE,
    # A page must not wait for a broker that is down. The sweep makes up for a message that was not sent.
    task_publish_retry=False,
    broker_transport_options={"max_retries": 0, "socket_connect_timeout": 2, "socket_timeout": 10},
    result_backend_transport_options={"retry_policy": {"max_retries": 0}},
    redis_socket_connect_timeout=2,
    redis_socket_timeout=10,
    result_expires=60,  # A page deletes the result that it reads. This is for those that nobody waited for.
)


def queue_of(task: str, cluster: str) -> str:
    """Return the task's own queue for this cluster, so that no backlog stands in front of other work."""
    return f"{task}.{cluster}" if settings.SITE.cluster(cluster) else COMMON_QUEUE
