"""Lets a process work on few requests at a time, the most urgent first.

Python runs one thread at a time, so more at once would only make each slower, and a crowd's updates would hold up a
click. A turn ends early when its request starts to wait for a cluster, or has taken TURN_SECONDS.
"""

import asyncio
import heapq
import itertools
import math
import time
from collections.abc import Callable

CLICK, TYPING, UPDATE = range(3)
AT_ONCE = {CLICK: 3, TYPING: 1, UPDATE: 1}  # A request starts when fewer than this many have a turn.
TURN_SECONDS = 0.25
UPDATE_WAITS_SECONDS = 5  # Then its page is left as it is, and asks again.
MEMORY_SECONDS = 0.7


class Turns:
    """Used from the event loop."""

    def __init__(self) -> None:
        self._taken = 0
        self._waiting: list[tuple[int, int, asyncio.Future[None]]] = []
        self._arrivals = itertools.count()
        self._occupied, self._noted_at = 0.0, time.monotonic()

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    def occupied(self) -> float:
        """For what share of the last moments a turn was taken. Unlike CPU time, it rises when others take the cores."""
        now = time.monotonic()
        self._occupied += (bool(self._taken) - self._occupied) * (1 - math.exp((self._noted_at - now) / MEMORY_SECONDS))
        self._noted_at = now
        return self._occupied

    async def take(self, rank: int) -> Callable[[], None]:
        """Returns the way to end the turn, which may be called more than once."""
        loop, is_over = asyncio.get_running_loop(), False
        heapq.heappush(self._waiting, (rank, next(self._arrivals), handed := loop.create_future()))
        self._hand_out()
        try:
            await handed
        except asyncio.CancelledError:
            if not handed.cancelled():
                self._give_back()
            raise

        def end() -> None:
            nonlocal is_over
            if not is_over:
                is_over = True
                timer.cancel()
                self._give_back()

        timer = loop.call_later(TURN_SECONDS, end)
        return end

    def _give_back(self) -> None:
        self.occupied()
        self._taken -= 1
        self._hand_out()

    def _hand_out(self) -> None:
        while self._waiting and self._taken < AT_ONCE[self._waiting[0][0]]:
            if not (handed := heapq.heappop(self._waiting)[2]).cancelled():
                self.occupied()
                self._taken += 1
                handed.set_result(None)
