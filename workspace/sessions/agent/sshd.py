"""Run the user's own SSH server inside the job, so that what it starts has the job's GPUs and limits."""

import os
import re
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import List

MAX_WAITING = 30  # Anyone on the cluster can connect, and each connection starts an sshd.
_JOB_VARIABLE = re.compile(r"(SLURM|CUDA_|ROCR_|GPU_DEVICE_|NVIDIA_|TMPDIR)\w*=[^\"\\\n]*")
_CONFIG = """HostKey "{host_key}"
AuthorizedKeysFile "{keys}" .ssh/authorized_keys
StrictModes no
PasswordAuthentication no
ChallengeResponseAuthentication no
UsePAM no
LoginGraceTime 60
LogLevel INFO
PidFile none
X11Forwarding yes
ClientAliveInterval 60
Subsystem sftp internal-sftp
SetEnv {variables}
"""


class Sshd:
    def __init__(self, home: str, folder: str) -> None:
        program = shutil.which("sshd", path=os.environ["PATH"] + ":/usr/sbin:/usr/local/sbin")
        if not program:
            print("sshd: command not found. Ask an admin to install OpenSSH's server on the nodes.", file=sys.stderr)
            sys.exit(127)
        host_key, config = os.path.join(home, "ssh_host_key"), os.path.join(folder, "sshd_config")
        if not os.path.exists(host_key):  # The key is kept, so that ssh meets the same host in each allocation.
            subprocess.check_call(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", host_key])
        with open(host_key + ".pub") as file:
            self.host_key = file.read().strip()
        self._keys = os.path.join(folder, "authorized_keys")
        variables = (f'"{name}={value}"' for name, value in os.environ.items())
        passed = " ".join(variable for variable in variables if _JOB_VARIABLE.fullmatch(variable[1:-1]))
        with open(config, "w") as file:
            file.write(_CONFIG.format(host_key=host_key, keys=self._keys, variables=passed))
        subprocess.check_call([program, "-t", "-f", config])
        self._command = [program, "-i", "-e", "-f", config]
        self._lock = threading.Lock()
        self._waiting: List[socket.socket] = []
        self._signed_in: List[socket.socket] = []
        self._left_at = time.monotonic()

    def allow(self, keys: List[str]) -> None:
        with open(self._keys + ".new", "w") as file:
            file.writelines(key + "\n" for key in keys)
        os.replace(self._keys + ".new", self._keys)

    def serve(self, client: socket.socket) -> None:
        with self._lock:
            self._waiting.append(client)
            if len(self._waiting) > MAX_WAITING:  # The oldest goes, so that strangers cannot hold every place.
                with suppress(OSError):
                    self._waiting.pop(0).shutdown(socket.SHUT_RDWR)
        try:
            with subprocess.Popen(
                self._command, stdin=client.fileno(), stdout=client.fileno(), stderr=subprocess.PIPE
            ) as sshd:
                for line in sshd.stderr or ():
                    if line.startswith(b"Accepted "):  # sshd escapes the line breaks in what a client sends.
                        self._admit(client)
                    with suppress(OSError):
                        os.write(2, line)
        finally:
            self._forget(client)

    def idle_seconds(self) -> float:
        """Return the seconds since the last sign-in ended. Typing cannot be seen, so being signed in counts as use."""
        return 0 if self._signed_in else time.monotonic() - self._left_at

    def _admit(self, client: socket.socket) -> None:
        with self._lock:
            if client in self._waiting:
                self._waiting.remove(client)
                self._signed_in.append(client)

    def _forget(self, client: socket.socket) -> None:
        with self._lock:
            if client in self._waiting:
                self._waiting.remove(client)
            if client in self._signed_in:
                self._left_at = time.monotonic()
                self._signed_in.remove(client)
