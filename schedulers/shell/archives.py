"""Unpacks an archive on the login node, as its owner."""

import shlex
from pathlib import Path

from schedulers.errors import Refused
from schedulers.shell import Shell
from schedulers.shell.disk import real

MAX_ENTRIES = 200_000
SECONDS = 120
GROWTH = 4  # An archive may unpack to this many times the largest upload.


def unpack(shell: Shell, path: str, target: str, *, as_user: str, max_upload_bytes: int) -> None:
    """Unpack the archive. The folder `target` appears whole or not at all."""
    program = Path(__file__).with_name("unpacker.py").read_text()
    arguments = shlex.join([program, real(path), real(target), str(GROWTH * max_upload_bytes), str(MAX_ENTRIES)])
    result = shell.run(f"timeout {SECONDS} nice python3 -I -c {arguments}", as_user=as_user, timeout=SECONDS + 30)
    if result.status:
        raise Refused(f"Nothing was unpacked: {result.stderr.strip()[-300:]}.")
