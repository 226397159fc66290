"""A shell on this machine. Everyone is the same Unix user here, each with a home folder of their own."""

import errno
import os
import select
import shlex
import socket
import subprocess
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

from schedulers.errors import OutcomeUnknown, Refused
from schedulers.shell import QUIET_SECONDS, Result, tunnels
from schedulers.shell.disk import PIECE_BYTES, Disk, Entry, real, shown
from schedulers.shell.ssh import USERNAME

SPACES, PEOPLE = "spaces", ".people"  # Each space of the trial has a file that lists its people, one on a line.
_PASSED_ON = ("LANG", "LC_ALL", "TZ", "TMPDIR")  # The portal's own settings and secrets stay behind.
_LAUNCHER = 'c=$PORTAL_COMMAND; unset PORTAL_COMMAND; eval "$c"'  # `ps` would show an argument to every user.
_SRUN = """#!/bin/bash
# The trial has no Slurm. This drops srun's options and runs the command once, with the variables of the job named.
job=
while [[ $1 == -* ]]; do
    case $1 in -[cnNG]) shift ;; --jobid=*) job=~/../../jobs/${1#*=} ;; esac
    shift
done
if [[ -n $job ]]; then  # As a step does, the command ends with its job.
    source "$job/variables" || exit
    while sleep 1 && kill -0 $$; do
        [[ ! -e $job/end.json && ! -e $job/cancel ]] || { kill -HUP $$; sleep 1; kill -KILL $$; break; }
    done </dev/null &>/dev/null &
fi
exec "$@"
"""


class LocalShell:
    def __init__(self, root: Path) -> None:
        self._root = root

    def environment(self, user: str) -> dict[str, str]:
        if not USERNAME.fullmatch(user):
            raise Refused(f"{user!r} is not a valid user name on a cluster.")
        home = self._root / "home" / user
        path = f"{home}/.local/bin:{os.environ.get('PATH', os.defpath)}"
        if not (home / ".bash_profile").exists():
            srun = home / ".local/bin/srun"
            srun.parent.mkdir(parents=True, exist_ok=True)
            srun.write_text(_SRUN)
            srun.chmod(0o700)
            (home / ".bash_profile").write_text(f"export PATH={shlex.quote(path)}\n")  # /etc/profile resets it.
        passed = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
        return passed | {"PATH": path, "HOME": str(home), "USER": user, "LOGNAME": user}

    def run(
        self,
        command: str,
        *,
        as_user: str,
        login: bool = False,
        timeout: float = 30,
        when_ready: Callable[[], None] = lambda: None,
    ) -> Result:
        environment = self.environment(as_user)
        when_ready()
        try:
            done = subprocess.run(
                ["bash", *(["-l"] if login else []), "-c", _LAUNCHER],
                cwd=environment["HOME"],
                env=environment | {"PORTAL_COMMAND": command},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=timeout,
            )
        except subprocess.TimeoutExpired as error:
            raise OutcomeUnknown("The command took too long.") from error
        return Result(done.returncode, done.stdout, done.stderr.decode(errors="replace"))

    @contextmanager
    def hold(self, command: str, *, as_user: str) -> Iterator[Iterator[bytes]]:
        environment, pipe = self.environment(as_user) | {"PORTAL_COMMAND": command}, subprocess.PIPE
        with subprocess.Popen(
            ["bash", "-c", _LAUNCHER], cwd=environment["HOME"], env=environment, stdin=pipe, stdout=pipe
        ) as process:
            assert process.stdout
            descriptor, waiting = process.stdout.fileno(), select.poll()
            waiting.register(descriptor, select.POLLIN)

            def read() -> bytes | None:
                return (os.read(descriptor, 2**16) or None) if waiting.poll(1000 * QUIET_SECONDS) else b""

            yield iter(read, None)

    def is_signed_in(self, user: str) -> bool:
        return True

    def disk(self, *, as_user: str) -> AbstractContextManager[Disk]:
        return nullcontext(LocalDisk(self.environment(as_user)["HOME"], self._root / SPACES, as_user))

    def connect(self, host: str, port: int, *, as_user: str) -> socket.socket:
        """Connect to this machine, which is every node of the trial."""
        return tunnels.direct("127.0.0.1", port)

    def on_one_node(self) -> "LocalShell":
        return self


class LocalDisk:
    """A trial user's files. All trial users are one Unix user, so this class keeps each to their home and spaces."""

    def __init__(self, home: str, spaces: Path, user: str) -> None:
        self.home = os.path.realpath(home)
        self._spaces, self._user = spaces.resolve(), user

    def entries(self, path: str) -> Iterator[Entry]:
        with os.scandir(self._confine_to_home(path)) as found:
            for item in found:
                yield _entry(item.name, item.stat(follow_symlinks=False))

    def stat(self, path: str, *, follow: bool = True) -> Entry:
        return _entry(os.path.basename(path), os.lstat(self._confine_to_home(path, follow=follow or path == self.home)))

    def resolve(self, path: str) -> str:
        return shown(os.fsencode(self._confine_to_home(path)))

    def read(self, path: str, length: int) -> Iterator[bytes]:
        with open(self._confine_to_home(path), "rb") as file:
            while piece := file.read(min(PIECE_BYTES, length - file.tell())):
                yield piece

    def create(self, path: str, mode: int | None = None) -> None:
        with open(self._confine_to_home(path, follow=False), "xb") as file:
            if mode is not None:
                os.fchmod(file.fileno(), mode)

    def write(self, path: str, offset: int, data: bytes) -> None:
        with open(self._confine_to_home(path), "r+b") as file:
            file.seek(offset)
            file.write(data)

    def make_folder(self, path: str) -> None:
        os.mkdir(self._confine_to_home(path, follow=False))

    def remove(self, path: str) -> None:
        os.remove(self._confine_to_home(path, follow=False))

    def replace(self, path: str, target: str) -> None:
        os.replace(self._confine_to_home(path, follow=False), self._confine_to_home(target, follow=False))

    def _confine_to_home(self, path: str, *, follow: bool = True) -> str:
        folder, name = (real(path), "") if follow else os.path.split(real(path))
        folder = os.path.realpath(folder)
        if os.path.commonpath([folder, self.home]) != self.home and not self._is_in_own_space(Path(folder)):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        return os.path.join(folder, name) if name else folder

    def _is_in_own_space(self, path: Path) -> bool:
        lists = [folder / PEOPLE for folder in (path, *path.parents) if self._spaces in folder.parents]
        found = [file.read_text(errors="replace").split() for file in lists if os.path.isfile(file)]
        return bool(found) and all(self._user in names for names in found)


def _entry(name: str, found: os.stat_result) -> Entry:
    return Entry(shown(os.fsencode(name)), found.st_mode, found.st_size, found.st_mtime)
