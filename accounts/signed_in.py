"""The sign-ins that a person has open."""

from django.contrib.auth import SESSION_KEY
from django.contrib.sessions.models import Session

from accounts.models import User


def sign_out_everywhere(user: User) -> None:
    """Django does not index sign-ins by person, so each is read. Passes to web apps are deleted with them."""
    keys = [row.pk for row in Session.objects.iterator() if row.get_decoded().get(SESSION_KEY) == str(user.pk)]
    Session.objects.filter(pk__in=keys).delete()
