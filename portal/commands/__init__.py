"""One module per gpu-portal command, each with `run(arguments)`."""

import fcntl
import os

import django
from django.conf import settings
from django.core.management import call_command
from django.db import connection
from django.db.migrations.executor import MigrationExecutor


def start_django() -> None:
    """Loads the apps and brings the database up to date. The lock lets several processes start together."""
    os.umask(0o077)
    django.setup()
    with open(settings.DATA_DIR / "migrate.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        executor = MigrationExecutor(connection)
        if executor.migration_plan(executor.loader.graph.leaf_nodes()):
            call_command("migrate", verbosity=0, interactive=False, skip_checks=True)
    connection.close()
