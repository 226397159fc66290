"""Compares stored times with a clock that may have been set back since they were stored."""

from datetime import datetime, timedelta

from django.db.models import Q
from django.utils import timezone


def age(moment: datetime | None) -> timedelta:
    """Return how old a past moment is. One that now lies ahead is as doubtful as one that lies as far behind."""
    return timedelta.max if moment is None else abs(timezone.now() - moment)


def due(field: str, longest: timedelta) -> Q:
    """Match the rows whose time has come. `longest` is the furthest ahead that the field is ever set."""
    now = timezone.now()
    return Q(**{f"{field}__lte": now}) | Q(**{f"{field}__gt": now + longest + timedelta(seconds=5)})
