"""A mail address belongs to one person. Whoever has only typed it loses it to whoever can read its mail."""

from allauth.account.models import EmailAddress

from accounts import audit
from accounts.models import User


def drop_pending_changes(email: str) -> None:
    """Delete unconfirmed changes to the address, which would lead its owner into someone else's account."""
    EmailAddress.objects.filter(email=email.lower(), verified=False, primary=False).exclude(
        user__email__iexact=email
    ).delete()


def take_from_others(email: str, owner: User) -> None:
    """Take an address that `owner` has just proved theirs from everyone who has not confirmed it."""
    EmailAddress.objects.filter(email=email, verified=False).exclude(user=owner).delete()
    for other in User.objects.filter(email__iexact=email).exclude(pk=owner.pk):
        User.objects.filter(pk=other.pk).update(email="")
        other.email = ""
        audit.record("address.lost", None, other, "They had not confirmed it, and another person has.")


def record_change(user: User, email: str, *, by: User | None) -> None:
    """Audit a change of address. Call this before the change, so that the event has both addresses."""
    if user.email and user.email.lower() != email:
        audit.record("address.changed", by, user, f"To {email}")
