"""Every API call is checked for a live token, its holder's rate limit, and the scope."""

import time
from datetime import timedelta

from django.conf import settings
from django.db.models import Case, F, Q, When
from django.http import HttpRequest
from django.urls import reverse
from django.utils import timezone
from ninja.security import HttpBearer

from accounts import people, second_factor, tokens
from accounts.models import ApiToken, User
from portal.api.errors import Denied
from portal.api.models import CallCount

# As on the pages, these serve someone who has yet to be given a cluster.
_NEED_NO_CLUSTER = ("me", "keys", "requests", "courses", "grades", "submissions", "reports")


def scope_of(area: str, method: str) -> str:
    """Return the scope that the call needs, which is empty where any token will do."""
    return f"{area}:{'read' if method.upper() == 'GET' else 'write'}" if area in tokens.AREAS else ""


class Token(HttpBearer):
    def __init__(self, area: str) -> None:
        super().__init__()
        self._area = area

    def authenticate(self, request: HttpRequest, token: str) -> ApiToken | None:
        found = tokens.find_token(token)
        if found is None:
            return None
        user, scope = found.user, scope_of(self._area, request.method or "")
        if found.has_expired:
            raise _token_refused(401, "token_expired", f"This token expired on {found.expires_at.date()}.")
        if second_factor.is_required(user) and not found.is_vouched:
            raise _token_refused(401, "token_expired", "This token is from before your role needed a second factor.")
        _count_call(user)
        if scope and not found.allows(scope):
            raise _token_refused(403, "scope_missing", f"This needs the scope {scope}, which the token lacks.")
        if self._area not in _NEED_NO_CLUSTER and not people.clusters_for(user):
            page = settings.BASE_URL + reverse("accounts:access")
            raise Denied(401, "no_access", f"You have no access to a cluster. Ask for it, or renew it, at {page}")
        if found.used_at is None or timezone.now() - found.used_at > timedelta(minutes=1):
            ApiToken.objects.filter(pk=found.pk).update(used_at=timezone.now())
        request.user = user
        return found


def _token_refused(status: int, code: str, reason: str) -> Denied:
    return Denied(status, code, f"{reason} Make another at {settings.BASE_URL}{reverse('tokens:index')}")


def _count_call(user: User) -> None:
    """Count the call in one conditional update, so that the count is exact with any number of web processes."""
    limit, (minute, second) = settings.SITE.api.calls_per_minute, divmod(int(time.time()), 60)
    is_new_minute = ~Q(minute__range=(minute, minute + 1))  # A still later minute means that the clock was set back.
    has_room = CallCount.objects.filter(is_new_minute | Q(calls__lt=limit), user=user)
    changes = {
        "calls": Case(When(is_new_minute, then=1), default=F("calls") + 1),
        "minute": Case(When(is_new_minute, then=minute), default=F("minute") + 0),
    }
    if has_room.update(**changes):
        return
    CallCount.objects.get_or_create(user=user, defaults={"minute": minute, "calls": 0})
    if not has_room.update(**changes):
        detail = f"You can make {limit} calls a minute. Try again in {60 - second} s."
        raise Denied(429, "too_many", detail, {"Retry-After": str(60 - second)})
