"""This module fills the database from a backup, whole or not at all, and then migrates it to this release."""

import json
import logging
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from itertools import islice
from typing import IO, Any
from zipfile import BadZipFile, ZipFile

from django.apps import apps
from django.conf import settings
from django.contrib.sessions.models import Session as SignIn
from django.core.exceptions import ValidationError
from django.core.management import call_command
from django.db import DatabaseError, DataError, IntegrityError, connection, transaction
from django.db.migrations.recorder import MigrationRecorder
from django.db.models import F, Model

from accounts.models import SignInLink, User
from accounts.tokens import LINK_LIFETIME
from jobs.models import Job
from operations import backups, course_revocations, lti_revocations, revocations, schema
from operations.backups import Manifest, Table
from operations.sealing import SECRETS, Seal
from schedulers.types import State

logger = logging.getLogger(__name__)

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")  # SQLite takes these, and PostgreSQL does not.
_Revocations = tuple[
    list[revocations.PersonSnapshot], list[course_revocations.CourseSnapshot], lti_revocations.Snapshot | None
]


def restore(
    file: IO[bytes], *, replace: bool = False, as_it_was: bool = False, warn: Callable[[str], None] = logger.warning
) -> Manifest:
    """Restore the backup. `as_it_was` gives back even what has been taken from people since it was made."""
    seal = Seal()
    try:
        with ZipFile(file) as archive:
            manifest = Manifest.model_validate_json(archive.read(backups.MANIFEST))
            _refuse_unsafe(manifest, replace)
            later = ([], [], None) if as_it_was else _read_revocations(manifest)
            with connection.constraint_checks_disabled(), transaction.atomic():
                models = backups.models_after(manifest.migrations)
                _recreate_tables(models.values(), manifest.migrations)
                for name, model in models.items():
                    _load_table(archive, model, manifest.tables[name], seal)
                connection.check_constraints()
    except (BadZipFile, LookupError, ValueError, EOFError, zlib.error, IntegrityError) as error:
        cause = str(error).partition("\n")[0]
        message = f"This is not a whole file from gpu-portal backup ({cause}). Nothing was changed."
        raise ValidationError(message) from error
    call_command("migrate", verbosity=0, interactive=False, skip_checks=True)
    # These may have gone out since the backup was made. This has the poller look for each one's mark first.
    Job.objects.filter(state=State.NEW).update(state=State.SUBMITTING, claimed_at=F("created_at"))
    # A link may have been used since, and a backup of release 0.1.0 holds browsers' sign-ins.
    SignInLink.objects.update(created_at=F("created_at") - LINK_LIFETIME)
    SignIn.objects.update(expire_date=datetime.fromtimestamp(0, UTC))
    if later is None:
        warn("No database was here to say who has lost access since the backup. Repeat any such act.")
    else:
        _repeat_revocations(later, warn)
    if seal.lost:
        warn(
            "The backup was made with another PORTAL_SECRET_KEY, so these secrets could not be read: "
            + "; ".join(f"{count} of {advice}" for advice, count in seal.lost.items())
            + ". To get them back, set that key and restore again with --replace."
        )
    return manifest


def _read_revocations(manifest: Manifest) -> _Revocations | None:
    """Return None if the database is empty, or too damaged to say."""
    since = datetime.fromisoformat(manifest.made_at)
    try:
        with transaction.atomic():
            if not User.objects.exists():
                return None
            return revocations.read(since), course_revocations.read(since), lti_revocations.read(since)
    except DatabaseError:
        return None


def _repeat_revocations(later: _Revocations, warn: Callable[[str], None]) -> None:
    people, courses, platforms = later
    if count := revocations.repeat(people):
        warn(f"People who keep a later suspension, erasure or other loss of access: {count}. See the audit trail.")
    if count := course_revocations.repeat(courses):
        warn(f"Courses and projects that keep a later closing, drop or other limit: {count}. See the audit trail.")
    if count := lti_revocations.repeat(platforms):
        warn(f"Learning platforms, links and connections that stay removed or turned off: {count}.")


def _refuse_unsafe(manifest: Manifest, replace: bool) -> None:
    if set(manifest.migrations) - schema.shipped():
        raise ValidationError(f"This backup is from release {manifest.release}. Restore it with that or a later one.")
    tables = set(connection.introspection.table_names())
    portal_tables = {model._meta.db_table for model in apps.get_models(include_auto_created=True)}
    portal_tables |= {"django_migrations", str(settings.CACHES["default"]["LOCATION"])}
    if not replace and (tables - portal_tables or (User._meta.db_table in tables and User.objects.exists())):
        raise ValidationError("The database is not empty. To delete everything in it and restore, add --replace.")
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute(
                "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND usename = current_user "
                "AND backend_type = 'client backend' AND pid != pg_backend_pid()"
            )
            if cursor.fetchone()[0]:
                raise ValidationError("The database is in use. Stop the web server, the workers and beat first.")


def _recreate_tables(models: Iterable[type[Model]], migrations: list[schema.Migration]) -> None:
    """Drop every table, and create them as they were in the backup. Running its migrations would take seconds."""
    cascade = " CASCADE" if connection.vendor == "postgresql" else ""
    with connection.schema_editor() as editor:
        for name in connection.introspection.table_names():
            editor.execute(f"DROP TABLE {editor.quote_name(name)}{cascade}", None)
        for model in models:
            if not model._meta.auto_created:  # Such a table comes with the model that has the field.
                editor.create_model(model)
    for migration in migrations:
        MigrationRecorder(connection).record_applied(*migration)


def _load_table(archive: ZipFile, model: type[Model], table: Table, seal: Seal) -> None:
    name = model._meta.db_table
    if table.columns != backups.columns_of(model):
        raise ValueError(f"the columns of {name} are not those of its migrations")
    rows = _read_rows(archive, model, table, seal)
    try:
        while batch := list(islice(rows, backups.rows_at_once(model))):
            model._base_manager.bulk_create(batch)
    except DataError as error:
        raise ValidationError(f"A row of {name} does not fit this database: {error}. Nothing was changed.") from error
    if model._base_manager.count() != table.rows:
        raise ValueError(f"rows of {name} are missing")
    if table.last_id:
        _continue_ids(model, table.last_id)


def _read_rows(archive: ZipFile, model: type[Model], table: Table, seal: Seal) -> Iterator[Model]:
    fields: list[Any] = [model._meta.get_field(column) for column in table.columns]
    for field in fields:  # These are a migration's copies of the fields, so the portal's own are not changed.
        field.auto_now = field.auto_now_add = False
    name = model._meta.db_table
    secrets = {index: SECRETS[name, column] for index, column in enumerate(table.columns) if (name, column) in SECRETS}
    with archive.open(f"{name}.jsonl") as lines:
        for line in lines:
            values = json.loads(line)
            for index, secret in secrets.items():
                values[index] = seal.decrypt(values[index], secret)
            if connection.vendor == "postgresql" and (b"\\u0000" in line or b"\\ud" in line):
                values = _storable(values)
            yield model(**{field.attname: field.to_python(value) for field, value in zip(fields, values, strict=True)})


def _storable(value: Any) -> Any:
    if isinstance(value, dict):
        return {_storable(key): _storable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_storable(item) for item in value]
    return _UNSTORABLE.sub("\ufffd", value) if isinstance(value, str) else value


def _continue_ids(model: type[Model], last_id: int) -> None:
    name = model._meta.db_table
    with connection.cursor() as cursor:
        if connection.vendor == "postgresql":
            cursor.execute("SELECT setval(pg_get_serial_sequence(%s, %s), %s)", [name, model._meta.pk.column, last_id])
        else:
            cursor.execute("DELETE FROM sqlite_sequence WHERE name = %s", [name])
            cursor.execute("INSERT INTO sqlite_sequence VALUES (%s, %s)", [name, last_id])
