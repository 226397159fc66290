"""One person's data: where it is, its export and its erasure."""

from django.core.exceptions import ValidationError
from django.db.models import Q

from accounts.models import User


def named(name: str) -> User:
    """An address counts even if it was never confirmed. One person's username may be another's Unix name."""
    fits = Q(username=name) | Q(cluster_username=name) | Q(email__iexact=name)
    found = list(User.objects.filter(fits)) if name else []
    if not found:
        raise ValidationError(f"Nobody has the username or address {name!r}. The People page lists everyone.")
    if len(found) > 1:
        usernames = ", ".join(each.username for each in found)
        raise ValidationError(f"{name!r} fits several people. Give one of these usernames: {usernames}.")
    return found[0]
