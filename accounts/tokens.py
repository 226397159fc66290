"""API tokens and one-time sign-in links."""

import hashlib
import secrets
from datetime import timedelta

from django.conf import settings
from django.urls import reverse
from django.utils import timezone

from accounts import audit, people
from accounts.models import ApiToken, SignInLink, User

LINK_LIFETIME = timedelta(hours=12)


def issue_token(user: User) -> str:
    token = f"gpp_{secrets.token_urlsafe(32)}"
    ApiToken.objects.create(user=user, digest=digest(token))
    audit.record("token.issued", None, user)
    return token


def user_of_token(token: str) -> User | None:
    """A token works only while its holder may use a cluster."""
    user = User.objects.filter(apitoken__digest=digest(token)).first()
    return user if user and people.clusters_for(user) else None


def issue_link(user: User) -> str:
    secret = secrets.token_urlsafe(32)
    SignInLink.objects.create(user=user, digest=digest(secret))
    audit.record("link.issued", None, user)
    return f"{settings.BASE_URL}{reverse('accounts:link', args=[secret])}"


def use_link(secret: str) -> User | None:
    links = SignInLink.objects.filter(digest=digest(secret), created_at__gt=timezone.now() - LINK_LIFETIME)
    link = links.select_related("user").first()
    # Of two requests at once, only one deletes the row.
    return link.user if link and links.delete()[0] and link.user.is_active else None


def digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
