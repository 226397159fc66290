"""Runs commands on a login node."""

import math
import re
import secrets
import shlex
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial

import paramiko

from gpu_portal_client.causes import cause
from schedulers.errors import OutcomeUnknown, Refused, Unavailable
from schedulers.shell import MAX_OUTPUT_BYTES, QUIET_SECONDS, Result, logins, tunnels
from schedulers.shell.connect import SSH_ERRORS, Credential, Endpoint, connect, connect_to_last_node
from schedulers.shell.disk import Disk
from schedulers.shell.logins import Login
from schedulers.shell.pool import Pool, close_quietly
from schedulers.shell.sftp import SftpDisk

USERNAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.@-]{0,63}")

# The command travels on standard input, and bash is told its length. So the user's login shell, which may be tcsh
# or fish, never parses it; `ps` does not show it; and one cut short by a lost connection is not run.
# Without --norc, each bash under sshd reads ~/.bashrc again. A profile must not find the command on its input.
# It is sent only once bash has printed its mark, so a command whose login hangs is known never to have run.
# It begins only at the end of its input, because sshd drops the whole connection if that end arrives after its own.
# That wait is short, or a command would run hours late, when sshd gives up on a connection that was lost just then.
_HELD_LAUNCHER = """/bin/bash --norc -c 'printf %s && LC_ALL=C read -r -N %d c && eval "$c"'"""
_LAUNCHER = _HELD_LAUNCHER.replace("eval", "{ read -r -t 5 || :; } && exec </dev/null && eval")
_LOGIN_LAUNCHER = (
    "/bin/bash --norc -c 'exec 3<&0 </dev/null; "
    'exec /bin/bash -l -c "printf %s && LC_ALL=C read -r -N %d c <&3 && '
    r"""{ read -r -t 5 <&3 || :; } && eval \"\$c\""'"""
)

# sudo cannot start sshd's subsystem, so the program behind it is run from where distributions keep it.
_SFTP_SERVER = (
    "/bin/bash -c 'cd; PATH=/usr/lib/openssh:/usr/libexec/openssh:/usr/lib/ssh:/usr/libexec/ssh:/usr/libexec; "
    "exec sftp-server'"
)
SFTP_SECONDS = 30
ORDINARY_FOR_SECONDS = 900

# A local account from 60000 up is a distribution's own. Debian's slurm user, who rules the cluster, is 64030.
_IS_ORDINARY = '((EUID >= %d)) && ! { ((EUID >= 60000 && EUID < 65536)) && grep -q "^[^:]*:[^:]*:$EUID:" /etc/passwd; }'


class SshShell:
    """Signs in as each user with `credential_for(user)`, or, with `sudo_from`, as that account and then uses sudo.

    A person's own shell (`is_personal`) keeps one connection for everything, so a second factor is asked for once.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        credential_for: Callable[[str], Credential],
        *,
        sudo_from: str = "",
        min_uid: int = 1000,
        service_user: str = "",
        is_personal: bool = False,
        connector: Callable[[Endpoint, Credential], paramiko.Transport] = connect,
    ) -> None:
        reach = partial(connector, endpoint)
        # With sudo too each user has a connection of their own, because sshd limits the sessions on one.
        self._pool = Pool(lambda user: credential_for(sudo_from or user), reach, keeps_connections=is_personal)
        # Apart, because a tunnel may keep its connection for hours.
        apart = Pool(credential_for, lambda credential: tunnels.without_delay(reach(credential)))
        self._tunnels = self._pool if is_personal else apart
        self._one_node = self
        if endpoint.has_several_nodes and not is_personal and connector is connect:
            self._one_node = SshShell(
                endpoint,
                credential_for,
                sudo_from=sudo_from,
                min_uid=min_uid,
                service_user=service_user,
                connector=connect_to_last_node,
            )
        self._sudo_from = sudo_from
        self._min_uid = min_uid
        self._service_user = service_user
        self._logins: dict[tuple[str, bool], Login] = {}
        self._found_ordinary_at: dict[str, float] = {}

    def run(
        self,
        command: str,
        *,
        as_user: str,
        login: bool = False,
        timeout: float = 30,
        when_ready: Callable[[], None] = lambda: None,
    ) -> Result:
        system_account = Refused(f"{as_user} is a system account. The portal acts only as ordinary users.")
        if not USERNAME.fullmatch(as_user):
            raise Refused(f"{as_user!r} is not a valid user name on a cluster.")
        if as_user == "root":
            raise system_account
        is_ordinary = "((EUID))" if as_user == self._service_user else _IS_ORDINARY % self._min_uid
        # The marks part the command's output from whatever a profile prints. Its `set -e` must not skip the last.
        ready, mark = secrets.token_hex(8), secrets.token_hex(8)
        payload = (
            f"printf {mark} >&2; {is_ordinary} || {{ printf {mark}-; exit; }}; printf {mark}+\n"
            f"set +eu; cd; (\n{command}\n); status=$?; printf {mark}; exit $status"
        ).encode(errors="surrogateescape")
        launcher = (_LOGIN_LAUNCHER if login else _LAUNCHER) % (ready, len(payload))
        with self._attempt(as_user, reads_profile=login) as attempt, self._pool.channel(as_user) as channel:
            _start(channel, self._sudo(as_user, launcher), ready.encode(), attempt)
            when_ready()
            status, stdout, stderr = _exchange(channel, payload, timeout)
        errors = stderr.decode(errors="replace").rpartition(mark)[2].strip()
        parts = stdout.split(mark.encode())
        if len(parts) == 1:
            raise Unavailable(f"No shell could be started as {as_user}: {errors or stdout.decode(errors='replace')}")
        if parts[1].startswith(b"-"):
            raise system_account
        self._found_ordinary_at[as_user] = time.monotonic()
        if len(parts) < 3:
            raise OutcomeUnknown("The command was ended before it answered.")
        return Result(status, parts[1][1:], errors)

    @contextmanager
    def hold(self, command: str, *, as_user: str) -> Iterator[Iterator[bytes]]:
        self._refuse_system_account(as_user)
        ready, payload = secrets.token_hex(8), f"cd; {command}".encode(errors="surrogateescape")
        with self._pool.channel(as_user) as channel:
            with self._attempt(as_user) as attempt:
                _start(channel, self._sudo(as_user, _HELD_LAUNCHER % (ready, len(payload))), ready.encode(), attempt)
            began = time.monotonic()

            def output() -> Iterator[bytes]:
                with suppress(*SSH_ERRORS):
                    channel.sendall(payload)
                    channel.settimeout(QUIET_SECONDS)
                    while self._pool.refused_at.get(as_user, began) <= began:
                        try:
                            if not (data := channel.recv(2**16)):
                                return
                        except TimeoutError:
                            data = b""
                        yield data

            yield output()

    @contextmanager
    def disk(self, *, as_user: str) -> Iterator[Disk]:
        self._refuse_system_account(as_user)
        with self._attempt(as_user) as attempt, self._pool.channel(as_user) as channel:
            channel.settimeout(logins.LOGIN_SECONDS)
            try:
                if self._sudo_from and as_user != self._sudo_from:
                    channel.exec_command(self._sudo(as_user, _SFTP_SERVER))
                else:
                    channel.invoke_subsystem("sftp")
                disk = SftpDisk(channel)
                attempt.succeeded()
                channel.settimeout(SFTP_SECONDS)
            except TimeoutError as error:
                raise attempt.hung() from error
            except (*SSH_ERRORS, paramiko.SFTPError) as error:
                advice = "Something in your shell's start-up file, such as ~/.bashrc, may read its input or end it."
                raise Unavailable(f"SFTP did not start on the login node: {cause(error)}. {advice}") from error
            try:
                yield disk
            except (*SSH_ERRORS, paramiko.SFTPError) as error:
                if isinstance(error, OSError) and not isinstance(error, TimeoutError) and not channel.closed:
                    raise
                raise Unavailable("The connection to the login node was lost, or it took too long.") from error

    def is_signed_in(self, user: str) -> bool:
        return self._pool.is_open(user)

    def connect(self, host: str, port: int, *, as_user: str) -> socket.socket:
        return tunnels.through(self._tunnels, self._sudo_from or as_user, host, port)

    def on_one_node(self) -> "SshShell":
        return self._one_node

    def close(self) -> None:
        for shell in {self, self._one_node}:
            shell._pool.close()
            shell._tunnels.close()

    def _attempt(self, user: str, *, reads_profile: bool = False) -> AbstractContextManager[Login]:
        """Count logins that read the profile apart, so that files can still be edited if only that profile hangs."""
        return self._logins.setdefault((user, reads_profile), Login(user)).attempt()

    def _sudo(self, user: str, launcher: str) -> str:
        needs_sudo = self._sudo_from and user != self._sudo_from
        return f"sudo -n -H -u {shlex.quote(user)} {launcher}" if needs_sudo else launcher

    def _refuse_system_account(self, user: str) -> None:
        if time.monotonic() - self._found_ordinary_at.get(user, -math.inf) > ORDINARY_FOR_SECONDS:
            self.run("true", as_user=user)


@contextmanager
def _closed_after(seconds: float, channel: paramiko.Channel) -> Iterator[threading.Event]:
    """Close the channel when the time runs out, which wakes every wait on it, and set the event."""
    is_late = threading.Event()

    def close() -> None:
        is_late.set()
        close_quietly(channel)

    watchdog = threading.Timer(seconds, close)
    watchdog.daemon = True
    watchdog.start()
    try:
        yield is_late
    finally:
        watchdog.cancel()


def _start(channel: paramiko.Channel, launcher: str, ready: bytes, attempt: Login) -> None:
    """Wait until the user's profile has been read."""
    received = b""
    with _closed_after(logins.LOGIN_SECONDS, channel) as is_late:
        try:
            channel.exec_command(launcher)
        except SSH_ERRORS as error:
            raise Unavailable(f"The login node did not start the command: {cause(error)}.") from error
        while ready not in received and (chunk := channel.recv(2**16)):
            received = received[-1000:] + chunk
        complaints = b"" if ready in received else _drain(channel.recv_stderr)
    if is_late.is_set():
        raise attempt.hung()
    if ready not in received:
        why = (complaints or received).decode(errors="replace").strip()[-1000:]
        raise Unavailable(f"No shell could be started as {attempt.user}: {why or 'the connection was lost'}")
    attempt.succeeded()


def _exchange(channel: paramiko.Channel, payload: bytes, timeout: float) -> tuple[int, bytes, bytes]:
    with _closed_after(timeout, channel):
        with suppress(*SSH_ERRORS):  # The far end has stopped reading; its exit status, or the lack of one, tells why.
            channel.sendall(payload)
            channel.shutdown_write()
        stdout, stderr = _drain(channel.recv), _drain(channel.recv_stderr)
        status = channel.recv_exit_status()
    if status < 0:
        raise OutcomeUnknown("The connection to the login node was lost, or it took too long to answer.")
    return status, stdout, stderr


def _drain(receive: Callable[[int], bytes]) -> bytes:
    data = bytearray()
    while chunk := receive(2**20):
        data += chunk
        if len(data) > MAX_OUTPUT_BYTES:
            raise OutcomeUnknown(f"The answer was longer than {MAX_OUTPUT_BYTES // 2**20} MB.")
    return bytes(data)
