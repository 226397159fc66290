"""For the few queries that nearly every request makes: writing one takes Django longer than all the rest of it."""

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar
from uuid import UUID

from django.db import connection
from django.db.models import Model, QuerySet

P = ParamSpec("P")
M = TypeVar("M", bound=Model)


def written_once(build: Callable[P, QuerySet[M]]) -> Callable[P, list[M]]:
    """Its arguments are positional numbers, texts or UUIDs, which it only compares with columns.

    It is called once, with stand-ins, so nothing else in its query may vary. The rows are read anew each time.
    """
    written: dict[tuple[type, ...], tuple[type[M], str, list[tuple[int | None, Any]]]] = {}

    def write(kinds: tuple[type, ...]) -> tuple[type[M], str, list[tuple[int | None, Any]]]:
        stand_ins: Any = [UUID(int=n) if kind is UUID else kind(n) for n, kind in enumerate(kinds, 2_000_000_011)]
        rows = build(*stand_ins)  # type: ignore[call-arg]
        sql, values = rows.query.sql_with_params()
        places = {_stored(each): place for place, each in enumerate(stand_ins)}
        assert set(places) <= set(values), "An argument is not in the query as it was given."
        return rows.model, sql, [(places.get(each), each) for each in values]

    def ask(*arguments: P.args, **_named: P.kwargs) -> list[M]:
        if (kinds := tuple(map(type, arguments))) not in written:
            written[kinds] = write(kinds)
        model, sql, values = written[kinds]
        given = [fixed if place is None else _stored(arguments[place]) for place, fixed in values]
        return list(model._default_manager.raw(sql, given))

    return ask


def _stored(value: Any) -> Any:
    return value.hex if isinstance(value, UUID) and not connection.features.has_native_uuid_field else value
