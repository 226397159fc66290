"""Runs bash commands, and reaches files, as a cluster user."""

import socket
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from schedulers.shell.disk import Disk

QUIET_SECONDS = 0.5
MAX_OUTPUT_BYTES = 64 * 2**20


@dataclass(frozen=True)
class Result:
    status: int
    stdout: bytes
    stderr: str

    @property
    def text(self) -> str:
        return self.stdout.decode(errors="replace")


class Shell(Protocol):
    def run(
        self,
        command: str,
        *,
        as_user: str,
        login: bool = False,
        timeout: float = 30,
        when_ready: Callable[[], None] = lambda: None,
    ) -> Result:
        """Start in the user's home. `login` reads their profile first, where sites set PATH and `module`.

        Once the profile has been read, `when_ready` is called, the command is sent, and `timeout` starts to count.
        """

    def hold(self, command: str, *, as_user: str) -> AbstractContextManager[Iterator[bytes]]:
        """Give a command's output as it comes, and b"" after each QUIET_SECONDS. Leaving closes the command's input.

        The output ends early if the connection is lost, or if another command needs its place.
        """

    def is_signed_in(self, user: str) -> bool:
        """Say whether a command of this user's can start now, with no new credential."""

    def disk(self, *, as_user: str) -> AbstractContextManager[Disk]: ...

    def connect(self, host: str, port: int, *, as_user: str) -> socket.socket:
        """Open a TCP connection from the login node. Raise NotListening if that fails at the far end."""

    def on_one_node(self) -> "Shell":
        """Return a shell that always reaches the same login node, for what is kept there and not in a home."""
