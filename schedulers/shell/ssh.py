"""Runs commands on a login node."""

import re
import secrets
import shlex
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import paramiko

from schedulers.errors import OutcomeUnknown, Refused, Unavailable
from schedulers.shell import MAX_OUTPUT_BYTES, Result, tunnels
from schedulers.shell.connect import Credential, Endpoint, connect
from schedulers.shell.disk import Disk
from schedulers.shell.pool import Pool
from schedulers.shell.sftp import SftpDisk

USERNAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.@-]{0,63}")

# The command travels on standard input, and bash is told its length. So the user's login shell, which may be tcsh
# or fish, never parses it; `ps` does not show it; and one cut short by a lost connection is not run.
# Without --norc, each bash under sshd reads ~/.bashrc again. A profile must not find the command on its input.
_LAUNCHER = """/bin/bash --norc -c 'LC_ALL=C read -r -N %d c && exec </dev/null && eval "$c"'"""
_LOGIN_LAUNCHER = (
    "/bin/bash --norc -c 'exec 3<&0 </dev/null; "
    r"""exec /bin/bash -l -c "LC_ALL=C read -r -N %d c <&3 && eval \"\$c\""'"""
)

# sudo cannot start sshd's subsystem, so the program behind it is run from where distributions keep it.
_SFTP_SERVER = (
    "/bin/bash -c 'cd; PATH=/usr/lib/openssh:/usr/libexec/openssh:/usr/lib/ssh:/usr/libexec/ssh:/usr/libexec; "
    "exec sftp-server'"
)
SFTP_SECONDS = 30

# A local account from 60000 up is a distribution's own. Debian's slurm user, who rules the cluster, is 64030.
_IS_ORDINARY = '((EUID >= %d)) && ! { ((EUID >= 60000 && EUID < 65536)) && grep -q "^[^:]*:[^:]*:$EUID:" /etc/passwd; }'


class SshShell:
    """Signs in as each user with `credential_for(user)`, or, with `sudo_from`, as that account and then uses sudo."""

    def __init__(
        self,
        endpoint: Endpoint,
        credential_for: Callable[[str], Credential],
        *,
        sudo_from: str = "",
        min_uid: int = 1000,
        service_user: str = "",
    ) -> None:
        self._pool = Pool(lambda login: connect(endpoint, credential_for(login)))
        # Apart, because a tunnel may keep its connection for hours.
        self._tunnels = Pool(lambda login: tunnels.without_delay(connect(endpoint, credential_for(login))))
        self._sudo_from = sudo_from
        self._min_uid = min_uid
        self._service_user = service_user

    def run(self, command: str, *, as_user: str, login: bool = False, timeout: float = 30) -> Result:
        system_account = Refused(f"{as_user} is a system account. The portal acts only as ordinary users.")
        if not USERNAME.fullmatch(as_user):
            raise Refused(f"{as_user!r} is not a valid user name on a cluster.")
        if as_user == "root":
            raise system_account
        is_ordinary = "((EUID))" if as_user == self._service_user else _IS_ORDINARY % self._min_uid
        mark = secrets.token_hex(8)  # Parts the command's output from whatever a profile prints.
        payload = (
            f"printf {mark} >&2; {is_ordinary} || {{ printf {mark}-; exit; }}; printf {mark}+\n"
            f"cd; (\n{command}\n); status=$?; printf {mark}; exit $status"
        ).encode(errors="surrogateescape")
        launcher = (_LOGIN_LAUNCHER if login else _LAUNCHER) % len(payload)
        if self._sudo_from and as_user != self._sudo_from:
            launcher = f"sudo -n -H -u {shlex.quote(as_user)} {launcher}"
        with self._pool.channel(self._sudo_from or as_user) as channel:
            status, stdout, stderr = _exchange(channel, launcher, payload, timeout)
        errors = stderr.decode(errors="replace").rpartition(mark)[2].strip()
        parts = stdout.split(mark.encode())
        if len(parts) == 1:
            raise Unavailable(f"No shell could be started as {as_user}: {errors or stdout.decode(errors='replace')}")
        if parts[1].startswith(b"-"):
            raise system_account
        if len(parts) < 3:
            raise OutcomeUnknown("The command was ended before it answered.")
        return Result(status, parts[1][1:], errors)

    @contextmanager
    def disk(self, *, as_user: str) -> Iterator[Disk]:
        self.run("true", as_user=as_user)  # Refuses a system account.
        with self._pool.channel(self._sudo_from or as_user) as channel:
            channel.settimeout(SFTP_SECONDS)
            try:
                if self._sudo_from and as_user != self._sudo_from:
                    channel.exec_command(f"sudo -n -H -u {shlex.quote(as_user)} {_SFTP_SERVER}")
                else:
                    channel.invoke_subsystem("sftp")
                disk = SftpDisk(channel)
            except (paramiko.SSHException, paramiko.SFTPError, OSError, EOFError) as error:
                advice = "If your ~/.bashrc prints anything, make it keep quiet when there is no terminal."
                raise Unavailable(f"SFTP did not start on the login node ({error}). {advice}") from error
            try:
                yield disk
            except (paramiko.SSHException, paramiko.SFTPError, EOFError, OSError) as error:
                if isinstance(error, OSError) and not isinstance(error, TimeoutError) and not channel.closed:
                    raise
                raise Unavailable("The connection to the login node was lost, or it took too long.") from error

    def connect(self, host: str, port: int, *, as_user: str) -> socket.socket:
        return tunnels.through(self._tunnels, self._sudo_from or as_user, host, port)

    def close(self) -> None:
        self._pool.close()
        self._tunnels.close()


def _exchange(channel: paramiko.Channel, launcher: str, payload: bytes, timeout: float) -> tuple[int, bytes, bytes]:
    watchdog = threading.Timer(timeout, channel.close)  # Closing wakes every wait below.
    watchdog.daemon = True
    watchdog.start()
    try:
        try:
            channel.exec_command(launcher)
        except (paramiko.SSHException, OSError, EOFError) as error:
            raise Unavailable(f"The login node did not start the command: {error}") from error
        try:
            channel.sendall(payload)
            channel.shutdown_write()
        except (paramiko.SSHException, OSError, EOFError):
            pass  # The far end has stopped reading; its exit status, or the lack of one, tells why.
        stdout, stderr = _drain(channel.recv), _drain(channel.recv_stderr)
        status = channel.recv_exit_status()
    finally:
        watchdog.cancel()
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
