"""Some commands print what only the operator should read, and protect standard output with this."""

import os
import stat
import sys


def keep_output_private() -> None:
    """Make the file of `>FILE` private, since a shell makes it readable by all. Behind a pipe it is out of reach."""
    descriptor = sys.stdout.fileno()
    status = os.fstat(descriptor)
    if stat.S_ISREG(status.st_mode) and os.geteuid() in (0, status.st_uid):
        os.fchmod(descriptor, 0o600)
