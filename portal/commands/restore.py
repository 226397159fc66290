import os
import shutil
import sys
import tempfile
from argparse import Namespace

import django
from django.db import connection

from portal.commands import opened


def run(arguments: Namespace) -> None:
    os.umask(0o077)
    django.setup()
    from operations import restoring

    connection.settings_dict["OPTIONS"].pop("pool", None)  # Any other connection is then another process's.
    with tempfile.TemporaryFile() if arguments.file == "-" else opened(arguments.file) as file:
        if arguments.file == "-":
            shutil.copyfileobj(sys.stdin.buffer, file)
        manifest = restoring.restore(file, replace=arguments.replace, as_it_was=arguments.as_it_was, warn=_warn)
    rows = sum(table.rows for table in manifest.tables.values())
    print(f"Restored {rows} rows, as they were at {manifest.made_at} in release {manifest.release}.")


def _warn(text: str) -> None:
    print(f"gpu-portal: {text}", file=sys.stderr)
