"""Lets one thread of one process do a piece of work at a time.

The holder's process renews its leases for as long as the work takes. So a lease can be short, and the work of a process
that was killed is free again within `LIFETIME`.
"""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from uuid import UUID, uuid4

from django.db import DatabaseError, connection
from django.db.models import Q
from django.utils import timezone

from core.models import Lease
from core.waiting import release_db_connection

logger = logging.getLogger(__name__)

LIFETIME = timedelta(seconds=12)
RENEW_SECONDS = 2

_tokens: set[UUID] = set()
_lock = threading.Lock()
_is_renewing = False


@contextmanager
def hold(name: str, *, wait_seconds: float = 0) -> Iterator[bool]:
    """Yield whether the lease could be had. Call it outside a transaction, so that others see the lease."""
    token, deadline = uuid4(), time.monotonic() + wait_seconds
    _keep_renewing(token)
    try:
        while not (is_ours := _acquire(name, token)) and time.monotonic() < deadline:
            release_db_connection()
            time.sleep(0.1)
        try:
            yield is_ours
        finally:
            if is_ours:
                Lease.objects.filter(name=name, token=token).delete()
    finally:
        with _lock:
            _tokens.discard(token)


def held(prefix: str) -> set[str]:
    """Return the names with this prefix that a living process holds."""
    return set(Lease.objects.filter(_is_live(), name__startswith=prefix).values_list("name", flat=True))


def abandoned(prefix: str) -> set[str]:
    """Return the names with this prefix whose holder died before it had finished."""
    return set(Lease.objects.filter(~_is_live(), name__startswith=prefix).values_list("name", flat=True))


def drop_abandoned() -> None:
    Lease.objects.filter(renewed_at__lt=timezone.now() - timedelta(hours=1)).delete()


def _acquire(name: str, token: UUID) -> bool:
    Lease.objects.bulk_create([Lease(name, token, timezone.now())], ignore_conflicts=True)
    free = Lease.objects.filter(Q(token=token) | ~_is_live(), name=name)
    return bool(free.update(token=token, renewed_at=timezone.now()))


def _is_live() -> Q:
    """Match the live leases. One renewed in the future is stale too: the clock was set back, and nobody renewed it."""
    now = timezone.now()
    with _lock:
        return Q(renewed_at__range=(now - LIFETIME, now + LIFETIME)) | Q(token__in=list(_tokens))


def _keep_renewing(token: UUID) -> None:
    global _is_renewing
    with _lock:
        _tokens.add(token)
        if not _is_renewing:
            _is_renewing = True
            threading.Thread(target=_renew, name="leases", daemon=True).start()


def _renew() -> None:
    global _is_renewing
    while True:
        time.sleep(RENEW_SECONDS)
        with _lock:
            if not (tokens := list(_tokens)):
                _is_renewing = False
                return
        try:
            Lease.objects.filter(token__in=tokens).update(renewed_at=timezone.now())
        except DatabaseError as error:
            logger.warning("Leases were not renewed, because the database failed: %s", error)
        finally:
            connection.close()
