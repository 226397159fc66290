"""Keeps one SSH connection per login and shares it between threads."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

import paramiko
from paramiko.common import OPEN_FAILED_CONNECT_FAILED

from schedulers.errors import Unavailable
from schedulers.shell.connect import CONNECT_SECONDS, SSH_ERRORS, Credential

CHANNELS = 8  # By default sshd allows 10 on a connection.
WAIT_SECONDS = 60
IDLE_SECONDS = 120
MAX_IDLE = 100  # Each costs a thread here, and two processes on the login node.
SIGNING_IN = 3  # sshd starts to drop connections when ten are signing in, and other processes use it too.
# sshd checks a certificate only at sign-in. Ending connections makes a withdrawn right take effect.
LIFETIME_SECONDS = 900


class _Link:
    def __init__(self) -> None:
        self.transport: paramiko.Transport | None = None
        self.connecting = threading.Lock()
        self.slots = threading.BoundedSemaphore(CHANNELS)
        self.users = 0
        self.opened_at = self.used_at = time.monotonic()

    def is_due(self, now: float) -> bool:
        return not self.users and (now - self.used_at > IDLE_SECONDS or now - self.opened_at > LIFETIME_SECONDS)

    def close(self) -> None:
        if self.transport:
            self.transport.close()


class Pool:
    def __init__(
        self,
        credential_for: Callable[[str], Credential],
        connect: Callable[[Credential], paramiko.Transport],
        *,
        keeps_connections: bool = False,
    ) -> None:
        self._keeps_connections = keeps_connections
        self._credential_for = credential_for
        self._connect = connect
        self._links: dict[str, _Link] = {}
        self._lock = threading.Lock()
        self.refused_at: dict[str, float] = {}  # By login, when sshd last had no session left.
        self._signing_in = threading.BoundedSemaphore(SIGNING_IN)

    @contextmanager
    def channel(self, login: str) -> Iterator[paramiko.Channel]:
        with self._link(login) as link, ExitStack() as held:
            deadline = time.monotonic() + WAIT_SECONDS
            if not link.slots.acquire(timeout=WAIT_SECONDS):
                raise Unavailable("Too many transfers are running in this name. Wait for one to end.")
            held.callback(link.slots.release)
            channel = self._session(link, login, deadline)
            held.callback(close_quietly, channel)
            yield channel

    @contextmanager
    def tunnel(self, login: str, address: tuple[str, int]) -> Iterator[paramiko.Channel]:
        """Open a tunnel, which sshd does not count as a session. Raise ChannelException if it cannot or may not."""
        with self._link(login) as link:
            channel = self._open(link, login, "direct-tcpip", address)
            try:
                yield channel
            finally:
                close_quietly(channel)

    @contextmanager
    def _link(self, login: str) -> Iterator[_Link]:
        with self._lock:
            now = time.monotonic()
            due = [name for name, link in self._links.items() if link.is_due(now) and not self._keeps_connections]
            surplus = [self._links.pop(name) for name in due]
            link = self._links.setdefault(login, _Link())
            link.users += 1
            idle = sorted((other.used_at, name) for name, other in self._links.items() if not other.users)
            surplus += [self._links.pop(name) for _used_at, name in idle[:-MAX_IDLE]]
        try:
            for other in surplus:
                other.close()
            yield link
        finally:
            with self._lock:
                link.users -= 1
                link.used_at = time.monotonic()

    def is_open(self, login: str) -> bool:
        """Say whether the login has a connection that will not be ended within the next few seconds."""
        link = self._links.get(login)
        return bool(link and link.transport and link.transport.is_active() and not link.is_due(time.monotonic() + 5))

    def close(self) -> None:
        with self._lock:
            while self._links:
                self._links.popitem()[1].close()

    def _sign_in(self, login: str) -> paramiko.Transport:
        credential = self._credential_for(login)  # First, since a worker may wait for this user's login to give it.
        if not self._signing_in.acquire(timeout=3 * CONNECT_SECONDS):
            raise Unavailable("The login node is slow to take connections.")
        try:
            return self._connect(credential)
        finally:
            self._signing_in.release()

    def _session(self, link: _Link, login: str, deadline: float) -> paramiko.Channel:
        """Open a session, retrying: sshd counts a closed one for a while, a site may allow few, and nothing has run."""
        pause = 0.02
        while True:
            try:
                return self._open(link, login, "session")
            except paramiko.ChannelException as error:
                self.refused_at[login] = time.monotonic()
                if time.monotonic() > deadline:
                    advice = "Wait for a transfer to end, or ask an admin to raise sshd's MaxSessions to 10."
                    raise Unavailable(f"The login node allows no more SSH sessions in this name. {advice}") from error
            time.sleep(pause)
            pause = min(pause * 2, 0.5)

    def _open(self, link: _Link, login: str, kind: str, to: tuple[str, int] | None = None) -> paramiko.Channel:
        """Open a channel. A kept connection may have died unseen, so one failure leads to a new connection."""
        for _attempt in range(2):
            with link.connecting:
                if link.transport is None or not link.transport.is_active():
                    link.transport = self._sign_in(login)
                transport = link.transport
            try:
                return _open_channel(transport, kind, to)
            except paramiko.ChannelException:  # The connection is sound and others are using it.
                raise
            except SSH_ERRORS as error:
                if to and _is_responsive(transport):  # It is the far host that is slow, and other tunnels must live.
                    raise Unavailable(f"{to[0]} does not answer the login node.") from error
                transport.close()
        raise Unavailable("The login node closed the SSH connection.")


def _open_channel(transport: paramiko.Transport, kind: str, to: tuple[str, int] | None = None) -> paramiko.Channel:
    """Open a channel. paramiko keeps one refusal per connection, so it reports a second at once as a general fault."""
    try:
        return transport.open_channel(kind, to, ("127.0.0.1", 0), timeout=CONNECT_SECONDS)
    except paramiko.SSHException as error:
        if transport.is_active() and str(error) == "Unable to open channel.":
            raise paramiko.ChannelException(OPEN_FAILED_CONNECT_FAILED, "Connect failed") from error
        raise


def close_quietly(channel: paramiko.Channel) -> None:
    """Close the channel. That fails on a dead connection, which must not replace a command's answer or its error."""
    with suppress(*SSH_ERRORS):
        channel.close()


def _is_responsive(transport: paramiko.Transport) -> bool:
    try:
        with suppress(paramiko.ChannelException):  # A refusal is an answer too.
            _open_channel(transport, "session").close()
    except SSH_ERRORS:
        return False
    return True
