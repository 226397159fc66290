"""These functions say which migrations this release has, and which the database has had."""

from functools import cache

from django.db import connection
from django.db.migrations.loader import MigrationLoader
from django.db.migrations.recorder import MigrationRecorder

Migration = tuple[str, str]


@cache
def shipped() -> frozenset[Migration]:
    return frozenset(MigrationLoader(None).disk_migrations)


def applied() -> set[Migration]:
    return set(MigrationRecorder(connection).applied_migrations())
