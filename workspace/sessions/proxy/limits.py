"""Limit what one person can hold open in one web process, so that its files and threads suffice for everyone."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

MAX_OPEN = {"websocket": 100, "http": 300}  # A page asks for its scripts all at once.

_open = Counter[tuple[str, str]]()


@contextmanager
def connection_slot(login: str, kind: str) -> Iterator[bool]:
    """Yield whether there is room for one more connection of that kind."""
    key = (login, kind)
    _open[key] += 1
    try:
        yield _open[key] <= MAX_OPEN[kind]
    finally:
        _open[key] -= 1
        if not _open[key]:
            del _open[key]
