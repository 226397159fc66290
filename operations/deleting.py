"""Retention and erasure both delete rows with these functions."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.db import connection, models, transaction
from django.db.models import Exists, OuterRef, QuerySet

from accounts import audit
from accounts.models import AuditEvent

BATCH = 200


def references_to(model: type[models.Model]) -> list[Any]:
    """Return every foreign key that points at the model, with or without a reverse name."""
    relations = model._meta.get_fields(include_hidden=True)
    return [relation.field for relation in relations if isinstance(relation, models.ManyToOneRel)]


def delete_unprotected(rows: QuerySet[Any]) -> None:
    """Delete the rows that nothing protects; a benchmark protects its job. Small batches keep locks short."""
    for key in references_to(rows.model):
        if key.remote_field.on_delete is models.PROTECT:
            rows = rows.exclude(Exists(key.model._base_manager.filter(**{key.name: OuterRef("pk")})))
    while batch := list(rows.order_by().values_list("pk", flat=True)[:BATCH]):
        rows.model._base_manager.filter(pk__in=batch).only("pk").delete()


@contextmanager
def audit_trail_unlocked() -> Iterator[None]:
    """Drop the audit trail's triggers inside one transaction, so that no other connection sees it without them."""
    on_postgresql, on_sqlite = [f"audit_kept ON {AuditEvent._meta.db_table}"], ["audit_no_UPDATE", "audit_no_DELETE"]
    with transaction.atomic():
        with connection.cursor() as cursor:
            for trigger in on_postgresql if connection.vendor == "postgresql" else on_sqlite:
                cursor.execute(f"DROP TRIGGER {trigger}")
        yield
        audit.protect(connection.alias)
