"""This package finds, exports and erases one person's data."""

from django.core.exceptions import ValidationError
from django.db.models import Q

from accounts.models import User


def named(name: str) -> User:
    """Return the one person with this username, Unix name or address, even an address that was never confirmed."""
    condition = Q(username=name) | Q(cluster_username=name) | Q(email__iexact=name)
    found = list(User.objects.filter(condition)) if name else []
    if not found:
        raise ValidationError(f"Nobody has the username or address {name!r}. The People page lists everyone.")
    if len(found) > 1:
        usernames = ", ".join(user.username for user in found)
        raise ValidationError(f"{name!r} fits several people. Give one of these usernames: {usernames}.")
    return found[0]
