"""This module ends the sign-ins that a person has open."""

from django.contrib.auth import SESSION_KEY
from django.contrib.sessions.models import Session

from accounts.models import User


def sign_out_everywhere(user: User) -> None:
    """End all their sign-ins, and so their passes to web apps. Django has no index by person, so each is read."""
    keys = [row.pk for row in Session.objects.iterator() if row.get_decoded().get(SESSION_KEY) == str(user.pk)]
    Session.objects.filter(pk__in=keys).delete()
