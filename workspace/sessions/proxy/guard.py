"""Cut open connections once their pass no longer holds. All that share a pass share one check."""

import asyncio
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from uuid import UUID
from weakref import WeakValueDictionary

from django.db import DatabaseError

from workspace.sessions import passes
from workspace.sessions.agent_client import Target
from workspace.sessions.proxy.common import run_in_db_thread

CHECK_SECONDS = 2


@dataclass(frozen=True)
class Holder:
    session_id: UUID
    cookie: str | None = field(default=None, repr=False)
    sign_in_key: str = field(default="", repr=False)

    async def target(self) -> Target | None:
        """Check the pass. One browser's checks run one at a time, so that a flood cannot delay other people's."""
        async with _locks.setdefault(self, asyncio.Lock()):
            return await run_in_db_thread(
                lambda: passes.target_for(self.session_id, cookie=self.cookie, sign_in_key=self.sign_in_key)
            )


_locks: WeakValueDictionary[Holder, asyncio.Lock] = WeakValueDictionary()
_watches: dict[Holder, asyncio.Task[None]] = {}
_waiting = Counter[Holder]()


async def until_withdrawn(holder: Holder) -> None:
    if holder not in _watches or _watches[holder].done():
        _watches[holder] = asyncio.create_task(_watch(holder))
    _waiting[holder] += 1
    try:
        await asyncio.shield(_watches[holder])
    finally:
        _waiting[holder] -= 1
        if not _waiting[holder]:
            del _waiting[holder]
            _watches.pop(holder).cancel()


async def _watch(holder: Holder) -> None:
    with suppress(DatabaseError):  # What cannot be checked is not allowed.
        await asyncio.sleep(CHECK_SECONDS)
        while await holder.target():
            await asyncio.sleep(CHECK_SECONDS)
