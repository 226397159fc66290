"""This module keeps the append-only trail of decisions and changes."""

import csv
import io
from collections.abc import Iterable
from typing import Any

from django.db import connections
from django.db.models import Q, QuerySet

from accounts.models import AuditEvent, User
from core import live
from core.live import topics

COLUMNS = ("at", "action", "actor_label", "subject_label", "detail")
# An action's first word says what it changes beside its subject's own pages.
_ALSO_CHANGED = {
    "request": [topics.DESK],
    "report": [topics.DESK],
    "top_up": [topics.DESK],
    "course": [topics.DESK, topics.ACCOUNTS],
}
_TABLE = AuditEvent._meta.db_table
_REFUSAL = "The audit trail cannot be changed."


def record(action: str, actor: User | None, subject: User, detail: str = "") -> None:
    """Add to the trail, and tell open pages. With no actor, it was the portal itself or a command on its server."""
    AuditEvent.objects.create(
        action=action,
        actor=actor,
        actor_label=_label(actor) if actor else "portal",
        subject=subject,
        subject_label=_label(subject),
        detail=detail,
    )
    live.announce(topics.person(subject.pk), *_ALSO_CHANGED.get(action.partition(".")[0], []))


def search(text: str, about: User | None = None) -> QuerySet[AuditEvent]:
    """Return the events that have each word, as they were written or in their people's present names and addresses."""
    events = AuditEvent.objects.filter(Q(subject=about) | Q(actor=about)) if about else AuditEvent.objects.all()
    for word in text.split()[:8]:
        named = User.objects.filter(any_column_contains(("name", "email", "cluster_username"), word))
        events = events.filter(any_column_contains(COLUMNS[1:], word) | Q(subject__in=named) | Q(actor__in=named))
    return events


def any_column_contains(columns: Iterable[str], word: str) -> Q:
    return Q(*((f"{column}__icontains", word) for column in columns), _connector=Q.OR)


def as_csv(rows: Iterable[Iterable[object]]) -> str:
    """Return the rows as CSV. A text that a spreadsheet would take for a formula gets an apostrophe in front."""
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_ALL)
    for row in rows:
        writer.writerow(f"'{cell}" if _looks_like_formula(cell) else str(cell) for cell in row)
    return text.getvalue()


def protect(using: str, **_details: Any) -> None:
    """Create the triggers. Run this after every migration, since SQLite loses them when it rebuilds a table."""
    connection = connections[using]
    if _TABLE not in connection.introspection.table_names():
        return
    with connection.cursor() as cursor:
        if connection.vendor == "postgresql":
            cursor.execute(
                "CREATE OR REPLACE FUNCTION audit_refuse() RETURNS trigger LANGUAGE plpgsql AS "
                f"$$BEGIN RAISE EXCEPTION '{_REFUSAL}'; END$$; "
                f"CREATE OR REPLACE TRIGGER audit_kept BEFORE UPDATE OR DELETE OR TRUNCATE ON {_TABLE} "
                "EXECUTE FUNCTION audit_refuse()"
            )
            return
        for change in ("UPDATE", "DELETE"):
            cursor.execute(
                f"CREATE TRIGGER IF NOT EXISTS audit_no_{change} BEFORE {change} ON {_TABLE} "
                f"BEGIN SELECT RAISE(ABORT, '{_REFUSAL}'); END"
            )


def _looks_like_formula(cell: object) -> bool:
    return not isinstance(cell, (int, float)) and str(cell).lstrip().startswith(("=", "+", "-", "@"))


def _label(user: User) -> str:
    return " ".join(filter(None, [user.name, user.email and f"<{user.email}>", user.cluster_username])) or user.username
