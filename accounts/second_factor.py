"""A site can demand a second factor of a role. The current session must then have shown one."""

from collections.abc import Callable
from typing import Any

from allauth.account.authentication import get_authentication_records
from allauth.mfa import signals
from allauth.mfa.utils import is_mfa_enabled
from django.conf import settings
from django.contrib.auth import logout
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, resolve_url
from django.utils.deprecation import MiddlewareMixin
from django_htmx.http import HttpResponseClientRedirect

from accounts import audit
from accounts.models import User

_SET_UP_HERE = "second_factor_set_up"
_SET_UP_MODULES = ("allauth.mfa.", "allauth.account.")


def is_required(user: User) -> bool:
    return user.role in settings.SITE.sign_in.second_factor_roles


class SecondFactorRequired(MiddlewareMixin):
    def process_view(self, request: HttpRequest, view: Callable[..., Any], *_arguments: Any) -> HttpResponse | None:
        if not getattr(view, "login_required", True):
            return None
        return demand(request, is_setting_up=view.__module__.startswith(_SET_UP_MODULES))


def demand(request: HttpRequest, *, is_setting_up: bool = False) -> HttpResponse | None:
    """Return where to send a signed-in user who has yet to show the second factor that their role needs."""
    user = request.user
    if not isinstance(user, User) or not is_required(user):
        return None
    records = get_authentication_records(request, user)
    trusted_ids = {provider.id for provider in settings.SITE.sign_in.providers if provider.provides_second_factor}
    if any(record.get("provider") in trusted_ids for record in records):
        return None
    if not is_mfa_enabled(user):
        return None if is_setting_up else _redirect(request, "mfa_index")
    if request.session.get(_SET_UP_HERE) or any(record["method"] == "mfa" for record in records):
        return None
    logout(request)  # The factor was set up elsewhere, after this session began.
    return _redirect(request, "account_login")


def _redirect(request: HttpRequest, view: str) -> HttpResponse:
    return HttpResponseClientRedirect(resolve_url(view)) if getattr(request, "htmx", False) else redirect(view)


def listen() -> None:
    signals.authenticator_added.connect(_on_authenticator_added)
    signals.authenticator_removed.connect(_on_authenticator_removed)


def _on_authenticator_added(request: HttpRequest, user: User, authenticator: Any, **_details: Any) -> None:
    request.session[_SET_UP_HERE] = True
    audit.record("second_factor.added", user, user, authenticator.type)


def _on_authenticator_removed(user: User, authenticator: Any, **_details: Any) -> None:
    audit.record("second_factor.removed", user, user, authenticator.type)
