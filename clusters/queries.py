"""For the few queries that nearly every request or task makes: writing one takes Django longer than all the rest."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import Any, Generic, ParamSpec, TypeVar
from uuid import UUID

from django.db import DEFAULT_DB_ALIAS, connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.utils import CursorWrapper
from django.db.models import Model, QuerySet

P = ParamSpec("P")
M = TypeVar("M", bound=Model)


def written_once(build: Callable[P, QuerySet[M]]) -> Callable[P, list[M]]:
    """Its arguments are positional numbers, texts, UUIDs, dates or times, which it only compares with columns.

    It is called once, with stand-ins, so nothing else in its query may vary. The rows are read anew each time, from
    one table: it cannot annotate or select related rows.
    """
    written: dict[tuple[type, ...], _Query[M]] = {}

    def ask(*arguments: P.args, **_named: P.kwargs) -> list[M]:
        if (kinds := tuple(map(type, arguments))) not in written:
            written[kinds] = _write(build, kinds)
        return written[kinds].rows(arguments)

    return ask


@dataclass(frozen=True)
class _Query(Generic[M]):
    model: type[M]
    sql: str
    values: list[tuple[int | None, Any]]  # Each is the place of an argument, or else fixed.
    fields: list[str]
    converters: list[tuple[int, Callable[..., Any], Any]]  # A column's place, a step from the database, the column.

    def rows(self, arguments: tuple[Any, ...]) -> list[M]:
        database = connections[DEFAULT_DB_ALIAS]
        given = [fixed if place is None else _stored(arguments[place]) for place, fixed in self.values]
        with _cursor(database) as cursor:
            cursor.execute(self.sql, given)
            rows = list(map(list, cursor.fetchall()))
        for place, convert, column in self.converters:
            for row in rows:
                row[place] = convert(row[place], column, database)
        return [self.model.from_db(DEFAULT_DB_ALIAS, self.fields, row) for row in rows]


def _cursor(database: BaseDatabaseWrapper) -> CursorWrapper:
    """Django's cursor writes the values into the SQL, so that PostgreSQL would plan the query anew each time."""
    if database.vendor != "postgresql" or database.queries_logged:  # Django logs only its own cursor's SQL.
        return database.cursor()
    import psycopg  # Slow to load, and a trial has no use for it.

    database.ensure_connection()
    with database.wrap_database_errors:
        cursor: Any = psycopg.Cursor(database.connection)
    return database.make_cursor(cursor)


def _write(build: Callable[..., QuerySet[M]], kinds: tuple[type, ...]) -> _Query[M]:
    stand_ins = [_stand_in(kind, place) for place, kind in enumerate(kinds)]
    rows = build(*stand_ins)
    assert not any([rows.query.annotations, rows.query.select_related]), "The query reads more than its table."
    compiler: Any = rows.query.get_compiler(DEFAULT_DB_ALIAS)
    sql, values = compiler.as_sql()
    places = {_stored(each): place for place, each in enumerate(stand_ins)}
    assert set(places) <= set(values), "An argument is not in the query as it was given."
    columns = [column for column, _sql, _alias in compiler.select]
    converters = compiler.get_converters(columns).items()
    return _Query(
        rows.model,
        sql,
        [(places.get(each), each) for each in values],
        [column.target.attname for column in columns],
        [(place, step, column) for place, (steps, column) in converters for step in steps],
    )


def _stand_in(kind: Any, place: int) -> Any:
    if issubclass(kind, date):
        moment = datetime(2917, 3, 11, 5, 7, tzinfo=UTC) + timedelta(days=place)
        return moment if issubclass(kind, datetime) else moment.date()
    return UUID(int=2_000_000_011 + place) if kind is UUID else kind(2_000_000_011 + place)


def _stored(value: Any) -> Any:
    if not isinstance(value, UUID | date):
        return value
    database = connections[DEFAULT_DB_ALIAS]
    if isinstance(value, UUID):
        return value if database.features.has_native_uuid_field else value.hex
    if isinstance(value, datetime):
        return database.ops.adapt_datetimefield_value(value)
    return database.ops.adapt_datefield_value(value)
