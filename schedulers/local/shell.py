"""A shell on this machine. Everyone is the same Unix user here, each with a home folder of their own."""

import os
import shlex
import subprocess
from pathlib import Path

from schedulers.errors import OutcomeUnknown, Refused
from schedulers.shell import Result
from schedulers.shell.ssh import USERNAME

_PASSED_ON = ("PATH", "LANG", "LC_ALL", "TZ", "TMPDIR")  # The portal's own settings and secrets stay behind.


class LocalShell:
    def __init__(self, root: Path) -> None:
        self._root = root

    def environment(self, user: str) -> dict[str, str]:
        if not USERNAME.fullmatch(user):
            raise Refused(f"{user!r} is not a valid user name on a cluster.")
        home = self._root / "home" / user
        if not home.is_dir():
            home.mkdir(parents=True, exist_ok=True)
            # /etc/profile resets PATH. A one-node job loses nothing when srun just runs its command.
            (home / ".bash_profile").write_text(
                f"export PATH={shlex.quote(os.environ.get('PATH', os.defpath))}\n"
                'srun() { while [[ $1 == -* ]]; do case $1 in -[cnNG]) shift ;; esac; shift; done; "$@"; }\n'
                "export -f srun\n"
            )
        passed = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
        return passed | {"HOME": str(home), "USER": user, "LOGNAME": user}

    def run(self, command: str, *, as_user: str, login: bool = False, timeout: float = 30) -> Result:
        environment = self.environment(as_user)
        try:
            done = subprocess.run(
                ["bash", *(["-l"] if login else []), "-c", command],
                cwd=environment["HOME"],
                env=environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=timeout,
            )
        except subprocess.TimeoutExpired as error:
            raise OutcomeUnknown("The command took too long.") from error
        return Result(done.returncode, done.stdout, done.stderr.decode(errors="replace"))
