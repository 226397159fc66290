"""A stopped clock lets the portal's own services write the past, so samples obey the same rules as real data."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, date, datetime, timedelta
from unittest.mock import patch


class _FrozenDatetime:
    """This replaces the class `datetime`. Models hold `timezone.now` itself as a default, so that cannot be patched."""

    def __init__(self, moment: datetime) -> None:
        self._moment = moment

    def now(self, tz: object) -> datetime:
        return self._moment

    def __instancecheck__(self, value: object) -> bool:
        return isinstance(value, datetime)


def ago(**span: float) -> datetime:
    return datetime.now(UTC).replace(microsecond=0) - timedelta(**span)


def day(offset: int) -> date:
    return ago(days=-offset).date()


@contextmanager
def at(moment: datetime) -> Iterator[None]:
    """Set Django's clock for the whole process. Use this only before any thread has started."""
    with patch("django.utils.timezone.datetime", _FrozenDatetime(moment)):
        yield
