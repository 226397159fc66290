"""Keeps a crowd of live pages from slowing the pages that people are waiting for.

A live page asks again every few seconds, and sends the stamp of its last drawing. While this process has time to spare
it is drawn anew. Otherwise it is told, before Django is involved, to stay as it is: unless something has happened to
one of its viewer's jobs, or it has grown too old, which is later the busier the process is. That answer holds no data
and grants nothing.
"""

import hmac
import logging
import math
import threading
import time
from collections.abc import Callable

from django.conf import settings
from django.db import DatabaseError, connection
from django.http import HttpRequest, HttpResponseBase
from django.utils.crypto import salted_hmac

from clusters import memo
from jobs.models import JobEvent

logger = logging.getLogger(__name__)

BUSY_SHARE = 0.15  # Of a core.
REST_SECONDS = 60  # From half a core on, and in proportion below that.
PEAK_SHARE = 0.6  # Of the time. Above it, even news waits for a quieter moment.
NEWS_WAITS_SECONDS = 10
LIVE_VIEWS = {
    *("home", "jobs:index", "jobs:detail", "jobs:log", "jobs:preview"),
    *("monitor:nodes", "monitor:queue", "monitor:job_use"),
}
# Posts that change nothing of what `memo` holds.
_READING = ("/jobs/new/", "/jobs/preview/", "/jobs/check/")


def stamped(get_response: Callable[[HttpRequest], HttpResponseBase]) -> Callable[[HttpRequest], HttpResponseBase]:
    def middleware(request: HttpRequest) -> HttpResponseBase:
        if request.method != "GET" and request.path not in _READING:
            return get_response(request)
        began = time.time()
        with memo.remembering(is_crowded=getattr(request, "scope", {}).get("is_crowded", False)):
            response = get_response(request)
        is_live = request.resolver_match and request.resolver_match.view_name in LIVE_VIEWS
        if is_live and response.status_code == 200 and request.user.is_authenticated:
            claim = f"{request.user.pk}:{began:.3f}"
            response["Live-Stamp"] = f"{claim}:{_signature(claim)}"
        return response

    return middleware


def _signature(claim: str) -> str:
    return salted_hmac(__name__, claim, settings.SECRET_KEY, algorithm="sha256").hexdigest()[:24]


class Doorman:
    """One for each process, used from its event loop."""

    def __init__(self) -> None:
        self._share, self._wall, self._cpu = 0.0, time.monotonic(), time.process_time()
        self._news: dict[int, float] = {}  # By user, when this process heard that something had happened.
        self._last_event: int | None = None
        self._read_at = 0.0
        self._reading = threading.Lock()

    def may_rest(self, stamp: str, occupied: float = 0) -> bool:
        """`occupied` is the share of the last moments in which requests were being worked on."""
        if not self.is_busy():
            return False
        claim, _, signature = stamp.rpartition(":")
        if not hmac.compare_digest(signature.encode(), _signature(claim).encode()):
            return False
        now, (user, drawn_at) = time.time(), claim.split(":")
        if now - self._read_at > 0.5 and self._reading.acquire(blocking=False):
            threading.Thread(target=self._read_in_turn, daemon=True).start()
        # Pages that were drawn together come due apart.
        oldest = now - REST_SECONDS * min(2 * max(self._share, occupied), 1) * (1 - int(signature[:2], 16) / 1024)
        news = self._news.get(int(user), 0)
        if occupied > PEAK_SHARE and now - news < NEWS_WAITS_SECONDS:
            news = 0
        return float(drawn_at) > max(oldest, news)

    def is_busy(self) -> bool:
        wall, cpu = time.monotonic(), time.process_time()
        if (span := wall - self._wall) > 0.1:  # A moving average over some seconds.
            self._share += ((cpu - self._cpu) / span - self._share) * (1 - math.exp(-span / 4))
            self._wall, self._cpu = wall, cpu
        return self._share > BUSY_SHARE

    def read_news(self) -> None:
        events = JobEvent.objects.exclude(kind="created").order_by("-pk").values_list("pk", "job__owner")
        is_first = self._last_event is None
        found = list(events[:1] if is_first else events.filter(pk__gt=self._last_event or 0)[:5000])
        self._last_event = found[0][0] if found else self._last_event or 0
        now = time.time()
        recent = {user: at for user, at in self._news.items() if now - at < REST_SECONDS}
        self._news = recent | {user: now for _pk, user in found if not is_first}

    def _read_in_turn(self) -> None:
        try:
            self.read_news()
        except DatabaseError as error:
            logger.warning("The database failed: %s", error)
        finally:
            self._read_at = time.time()
            self._reading.release()
            connection.close()
