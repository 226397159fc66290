"""Bounds what a user whose login hangs can cost: few of their calls wait for it, and the others fail at once."""

import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from schedulers.errors import Unavailable

LOGIN_SECONDS = 30
MAX_CALLS = 32  # One user may have this many running or waiting.
TRY_AGAIN_SECONDS = 5

# The user, and whether their login profile is read. Their files can still be edited if only that profile hangs.
Key = tuple[str, bool]


@dataclass(frozen=True)
class Attempt:
    key: Key
    hung_at: dict[Key, float]

    @property
    def user(self) -> str:
        return self.key[0]

    def succeeded(self) -> None:
        self.hung_at.pop(self.key, None)

    def hung(self) -> Unavailable:
        self.hung_at[self.key] = time.monotonic()
        return _hung_login_error(self.user)


class Logins:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._calls: Counter[Key] = Counter()
        self._hung_at: dict[Key, float] = {}

    @contextmanager
    def attempt(self, user: str, reads_profile: bool) -> Iterator[Attempt]:
        """Admit a call as this user, or raise Unavailable. After a login has hung, one call at a time tries again."""
        key = (user, reads_profile)
        with self._lock:
            hung_at = self._hung_at.get(key)
            if hung_at is not None and (self._calls[key] or time.monotonic() - hung_at < TRY_AGAIN_SECONDS):
                raise _hung_login_error(user)
            if self._calls[key] >= MAX_CALLS:
                raise Unavailable(f"{MAX_CALLS} calls as {user} are waiting for the login node. Try again shortly.")
            self._calls[key] += 1
        try:
            yield Attempt(key, self._hung_at)
        finally:
            with self._lock:
                self._calls -= Counter([key])


def _hung_login_error(user: str) -> Unavailable:
    return Unavailable(
        f"Signing in to the login node as {user} took more than {LOGIN_SECONDS} seconds. Something in ~/.bashrc or "
        "~/.profile may be hanging: take it out over SSH, where Ctrl-C skips it, or ask an admin to."
    )
