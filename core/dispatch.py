"""Queues a task by name, so that the apps never import `workers`."""

import logging
from collections.abc import Callable

from django.db import transaction

logger = logging.getLogger(__name__)

Sender = Callable[[str, tuple[str, ...]], None]
_senders: list[Sender] = []


def use(sender: Sender | None) -> None:
    _senders[:] = [sender] if sender else []


def enqueue(name: str, *arguments: object) -> None:
    """Sent once the transaction commits. A message may be lost: the database holds the work, and a sweep finds it."""

    def send() -> None:
        for sender in _senders:
            try:
                sender(name, tuple(map(str, arguments)))
            except Exception as error:
                logger.warning("Task %s was not queued: %s", name, error)

    transaction.on_commit(send)
