from typing import Any

from django.apps import AppConfig
from django.core.management import call_command
from django.db.models.signals import post_migrate


class AccountsConfig(AppConfig):
    name = "accounts"

    def ready(self) -> None:
        from accounts import audit, second_factor

        post_migrate.connect(audit.protect, sender=self)
        post_migrate.connect(_make_cache_table, sender=self)
        second_factor.listen()


def _make_cache_table(using: str, **_details: Any) -> None:
    """Create the cache's table. Rate limits are counted there, so that all web processes share them."""
    call_command("createcachetable", database=using, verbosity=0)
