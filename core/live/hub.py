"""Reads what has been announced, once for all the pages that are connected to this process, and only while any is."""

import asyncio
import itertools
import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from django.db import DatabaseError, connection

from core.live import sign_ins, topics
from core.live.watches import SizeOf, Watch
from core.models import Topic

logger = logging.getLogger(__name__)

T = TypeVar("T")
TICK_SECONDS = 0.5
TICKS_PER_CHECK = 6  # A check covers sign-ins, and what time alone makes outdated.
HEARTBEAT_SECONDS = 25  # By silence a browser knows that its connection has died unseen.
MAX_UNSENT = 100

_thread = ThreadPoolExecutor(1, "live")


@dataclass(eq=False)
class Page:
    sign_in: sign_ins.SignIn
    watches: dict[str, Watch] = field(default_factory=dict)  # By token.
    outbox: asyncio.Queue[dict[str, Any] | None] = field(default_factory=asyncio.Queue)  # None closes the socket.
    has_new_watches: bool = False
    times: dict[str, int] = field(default_factory=dict)  # As it was last told them.
    told_at: float = 0


class Hub:
    def __init__(self, size_of: SizeOf) -> None:
        self.pages: set[Page] = set()
        self._size_of = size_of
        self._task: asyncio.Task[None] | None = None

    @contextmanager
    def connected(self, page: Page) -> Iterator[None]:
        self.pages.add(page)
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._run())
        try:
            yield
        finally:
            self.pages.discard(page)

    async def _run(self) -> None:
        try:
            await self._follow()
        except DatabaseError as error:
            logger.warning("Pages cannot be told of changes, because the database failed: %s", error)
        finally:
            for page in self.pages:  # Each says that it is not being updated, and connects again.
                page.outbox.put_nowait(None)

    async def _follow(self) -> None:
        known: dict[str, Topic] = {}
        version, ticks = 0, itertools.count()
        while self.pages:
            changed = await from_database(_announced_after, version)
            known |= {topic.name: topic for topic in changed}
            version = max((topic.version for topic in changed), default=version)
            is_check = next(ticks) % TICKS_PER_CHECK == 0
            if is_check:
                ended = await from_database(sign_ins.ended, {page.sign_in for page in self.pages})
                for page in [page for page in self.pages if page.sign_in in ended or page.outbox.qsize() > MAX_UNSENT]:
                    self.pages.discard(page)
                    page.outbox.put_nowait(None)
            for page in self.pages:
                is_due = changed or is_check or page.has_new_watches
                if is_due or any(watch.source for watch in page.watches.values()):
                    self._tell(page, known)
            await asyncio.sleep(TICK_SECONDS)

    def _tell(self, page: Page, known: dict[str, Topic]) -> None:
        now, outdated, times = time.time(), [], {}
        for token, watch in list(page.watches.items()):
            if watch.is_outdated(known, now) or watch.has_grown(page.sign_in.user_id, self._size_of):
                outdated.append(token)
                del page.watches[token]
                continue
            for name in watch.topics:
                if name.startswith(topics.TIME_PREFIX) and name in known and known[name].version > watch.version:
                    times[name] = int(1000 * known[name].announced_at.timestamp())
        page.has_new_watches = False
        if outdated or times.items() - page.times.items() or abs(now - page.told_at) > HEARTBEAT_SECONDS:
            page.times, page.told_at = times, now
            page.outbox.put_nowait({"outdated": outdated, "times": times, "now": int(1000 * now)})


async def from_database(read: Callable[..., T], *arguments: object) -> T:
    """Run a query in the hub's thread. That keeps its connection, so it never queues behind a rush of requests."""

    def read_or_close() -> T:
        try:
            return read(*arguments)
        except Exception:
            connection.close()
            raise

    return await asyncio.get_running_loop().run_in_executor(_thread, read_or_close)


def _announced_after(version: int) -> list[Topic]:
    return list(Topic.objects.filter(version__gt=version))
