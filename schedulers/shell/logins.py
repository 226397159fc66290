"""Bounds what a user whose login hangs can cost: few of their calls wait for it, and the others fail at once."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from schedulers.errors import Unavailable

LOGIN_SECONDS = 30
MAX_CALLS = 32  # One user may have this many running or waiting.
TRY_AGAIN_SECONDS = 5


class Login:
    """One user's way in to the login node."""

    def __init__(self, user: str) -> None:
        self.user = user
        self._lock = threading.Lock()
        self._calls = 0
        self._hung_at: float | None = None

    @contextmanager
    def attempt(self) -> Iterator["Login"]:
        """Admit a call, or raise Unavailable. After the login has hung, one call at a time tries again."""
        with self._lock:
            hung_at = self._hung_at
            if hung_at is not None and (self._calls or time.monotonic() - hung_at < TRY_AGAIN_SECONDS):
                raise self._hung_error()
            if self._calls >= MAX_CALLS:
                message = f"{MAX_CALLS} calls as {self.user} are waiting for the login node. Try again shortly."
                raise Unavailable(message)
            self._calls += 1
        try:
            yield self
        finally:
            with self._lock:
                self._calls -= 1

    def succeeded(self) -> None:
        self._hung_at = None

    def hung(self) -> Unavailable:
        self._hung_at = time.monotonic()
        return self._hung_error()

    def _hung_error(self) -> Unavailable:
        return Unavailable(
            f"Signing in to the login node as {self.user} took more than {LOGIN_SECONDS} seconds. Something in "
            "~/.bashrc or ~/.profile may be hanging: take it out over SSH, where Ctrl-C skips it, or ask an admin to."
        )
