"""What retention and erasure share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.db import connection, models, transaction
from django.db.models import Exists, OuterRef, QuerySet

from accounts import audit
from accounts.models import AuditEvent

BATCH = 200


def references_to(model: type[models.Model]) -> list[Any]:
    """Every foreign key that points at it, with or without a reverse name."""
    relations = model._meta.get_fields(include_hidden=True)
    return [each.field for each in relations if isinstance(each, models.ManyToOneRel)]


def delete_unprotected(rows: QuerySet[Any]) -> None:
    """A row that another one protects stays, as a benchmark's job does. Small batches keep locks short."""
    for key in references_to(rows.model):
        if key.remote_field.on_delete is models.PROTECT:
            rows = rows.exclude(Exists(key.model._base_manager.filter(**{key.name: OuterRef("pk")})))
    while batch := list(rows.order_by().values_list("pk", flat=True)[:BATCH]):
        rows.model._base_manager.filter(pk__in=batch).only("pk").delete()


@contextmanager
def audit_trail_unlocked() -> Iterator[None]:
    """Inside one transaction, so no other connection ever sees the trail without its triggers."""
    on_postgresql = [f"audit_kept ON {AuditEvent._meta.db_table}"]
    with transaction.atomic():
        with connection.cursor() as cursor:
            for each in on_postgresql if connection.vendor == "postgresql" else ["audit_no_UPDATE", "audit_no_DELETE"]:
                cursor.execute(f"DROP TRIGGER {each}")
        yield
        audit.protect(connection.alias)
