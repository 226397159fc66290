"""Whoever is about to wait for a cluster lets go of what others need."""

from collections.abc import Callable
from contextvars import ContextVar

from django.db import connection

before_a_wait: ContextVar[Callable[[], object]] = ContextVar("before_a_wait", default=lambda: None)


def make_way() -> None:
    """Otherwise those who wait for one dead cluster would hold every database connection, and every turn."""
    before_a_wait.get()()
    if connection.settings_dict["OPTIONS"].get("pool") and not connection.in_atomic_block:
        connection.close()
