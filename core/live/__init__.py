"""Tells open pages what has changed. docs/live-pages.md follows one change from a service to the browser."""

from django.db import transaction
from django.utils import timezone

from core.models import Topic

_ANY = ""  # The row of this name holds the latest version of all.


def announce(*topics: str) -> None:
    """Tell the pages that show these topics, once the transaction has committed. `core.live.topics` names them."""

    @transaction.atomic
    def store() -> None:
        # The lock makes versions visible in their order, so a reader need only remember the highest that it has seen.
        version = Topic.objects.select_for_update().get_or_create(name=_ANY)[0].version + 1
        rows = [Topic(name, version, timezone.now()) for name in {_ANY, *topics}]
        Topic.objects.bulk_create(
            rows, update_conflicts=True, unique_fields=["name"], update_fields=["version", "announced_at"]
        )

    if topics:
        transaction.on_commit(store, robust=True)


def latest_version() -> int:
    return next(iter(Topic.objects.filter(name=_ANY).values_list("version", flat=True)), 0)
