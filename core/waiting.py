"""Whoever is about to wait for a cluster gives back their database connection."""

from django.db import connection


def release_db_connection() -> None:
    """Return the connection to the pool, which those who wait for one dead cluster would otherwise use up."""
    if connection.settings_dict["OPTIONS"].get("pool") and not connection.in_atomic_block:
        connection.close()
