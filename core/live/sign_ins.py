"""Says who is behind a socket, and whether they are still signed in."""

from collections.abc import Collection
from dataclasses import dataclass, field

from django.contrib import auth
from django.contrib.sessions.backends.db import SessionStore
from django.contrib.sessions.models import Session
from django.http import HttpRequest
from django.utils import timezone


@dataclass(frozen=True)
class SignIn:
    key: str = field(repr=False)
    user_id: int
    password_hash: str = field(repr=False)  # A new password signs other browsers out.


def find(key: str) -> SignIn | None:
    request = HttpRequest()
    request.session = SessionStore(key if key.isalnum() else None)
    user = auth.get_user(request)
    return SignIn(key, user.pk, user.password) if user.is_authenticated else None


def ended(sign_ins: Collection[SignIn]) -> set[SignIn]:
    """Return those that have been signed out, have expired or belong to someone suspended, in two queries for all."""
    sessions = Session.objects.filter(pk__in={sign_in.key for sign_in in sign_ins}, expire_date__gt=timezone.now())
    users = auth.get_user_model().objects.filter(pk__in={sign_in.user_id for sign_in in sign_ins}, is_active=True)
    keys, hashes = set(sessions.values_list("pk", flat=True)), dict(users.values_list("pk", "password"))
    return {
        sign_in
        for sign_in in sign_ins
        if sign_in.key not in keys or hashes.get(sign_in.user_id) != sign_in.password_hash
    }
