"""Standard output, for commands that print what only the operator should read."""

import os
import stat
import sys


def keep_output_private() -> None:
    """A shell makes the file of `>FILE` readable by all. Behind a pipe, the file is out of reach."""
    descriptor = sys.stdout.fileno()
    status = os.fstat(descriptor)
    if stat.S_ISREG(status.st_mode) and os.geteuid() in (0, status.st_uid):
        os.fchmod(descriptor, 0o600)
