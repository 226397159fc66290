import os
import sys
import tempfile
from argparse import Namespace
from pathlib import Path

import django
from django.core.exceptions import ValidationError

from portal.commands import keep_output_private


def run(arguments: Namespace) -> None:
    django.setup()  # Do not migrate: a backup made before an upgrade must serve for going back.
    from operations import backups, schema
    from operations.models import Backup

    applied = schema.applied()
    if not applied:
        raise ValidationError("The database is empty. Check PORTAL_DATABASE_URL and PORTAL_DATA_DIR.")
    if applied - schema.shipped():
        raise ValidationError("A later release has changed the database. Make the backup with that release.")
    path = Path(arguments.file)
    try:
        if arguments.file == "-":
            if sys.stdout.isatty():
                raise ValidationError("A backup cannot go to a terminal. Give docker compose -T, or name a file.")
            keep_output_private()
            manifest = backups.write(sys.stdout.buffer)
            sys.stdout.buffer.flush()
        else:
            if path.exists() and not path.is_file():
                raise ValidationError(f"{path} is not a plain file. Name one, or give - for standard output.")
            # An earlier backup of that name stays until this one is whole.
            with tempfile.TemporaryDirectory(dir=path.parent) as folder, open(f"{folder}/new", "wb") as draft:
                os.fchmod(draft.fileno(), 0o600)
                manifest = backups.write(draft)
                draft.flush()
                os.fsync(draft.fileno())
                os.replace(draft.name, path)
    except OSError as error:
        raise ValidationError(f"{path} cannot be written: {error.strerror}.") from error
    if Backup._meta.db_table in manifest.tables:
        Backup.objects.create()
    print(f"Backed up {sum(table.rows for table in manifest.tables.values())} rows.", file=sys.stderr)
