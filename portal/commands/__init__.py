"""These are the server's commands, which portal/cli.py parses and calls. Importing this package loads no Django."""

import atexit
import gc
import io
import os
import stat
import sys
from typing import BinaryIO

MAX_PIPED_BYTES = 64 * 2**20


def opened(path: str) -> BinaryIO:
    """Open the file, or standard input for `-`. Exit with 2 on failure, since 1 is for what a command finds."""
    try:
        file = sys.stdin.buffer if path == "-" else open(path, "rb")  # noqa: SIM115
        return file if file.seekable() else io.BytesIO(file.read(MAX_PIPED_BYTES))
    except OSError as error:
        print(f"gpu-portal: {path} cannot be read: {error.strerror}.", file=sys.stderr)
        sys.exit(2)


def warn_if_encoding_guessed(encoding: str) -> None:
    """Tell whoever gave a list of people that its encoding had to be guessed. It is empty if it was certain."""
    if encoding:
        advice = "If names look wrong, save it as CSV UTF-8 or as .xlsx."
        print(f"The file is not UTF-8, and was read as {encoding}. {advice}", file=sys.stderr)


def keep_output_private() -> None:
    """Make the file of `>FILE` private, since a shell makes it readable by all. Behind a pipe it is out of reach."""
    descriptor = sys.stdout.fileno()
    status = os.fstat(descriptor)
    if stat.S_ISREG(status.st_mode) and os.geteuid() in (0, status.st_uid):
        os.fchmod(descriptor, 0o600)


def start_django() -> None:
    """Load the apps and bring the database up to date. The lock lets several processes start together."""
    import fcntl

    import django
    from django.conf import settings
    from django.core.management import call_command
    from django.db import connection
    from django.db.migrations.executor import MigrationExecutor

    os.umask(0o077)
    django.setup()
    atexit.register(gc.freeze)  # Collecting every loaded module on the way out takes a quarter of a command's time.
    atexit.register(connection.close)
    with open(settings.DATA_DIR / "migrate.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        executor = MigrationExecutor(connection)
        if executor.migration_plan(executor.loader.graph.leaf_nodes()):
            call_command("migrate", verbosity=0, interactive=False, skip_checks=True)
    connection.close()
