"""A platform calls these views, or sends a browser to them. None reads or changes a sign-in."""

import secrets
from collections.abc import Callable
from functools import wraps
from typing import Any

from csp.decorators import csp_replace
from django.conf import settings
from django.contrib.auth.decorators import login_not_required
from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect, JsonResponse
from django.template.loader import render_to_string
from django.urls import reverse
from django.utils.http import urlencode
from django.utils.translation import gettext as _
from django.views.decorators.cache import never_cache
from django.views.decorators.clickjacking import xframe_options_exempt
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_GET, require_http_methods, require_POST

from courses.lti import keys, launching, platforms

View = Callable[..., Any]
_HINTS = ("login_hint", "lti_message_hint")


def _from_a_platform(view: View) -> View:
    """Let another site post to the view and frame it. Its pages show nothing of a user's, and act on nothing."""

    @wraps(view)
    def refusing(request: HttpRequest, **arguments: str) -> Any:
        try:
            return view(request, **arguments)
        except ValidationError as error:
            return _page(status=403, problem=" ".join(error.messages))

    framable = csp_replace({"frame-ancestors": ["*"]})(xframe_options_exempt(never_cache(refusing)))
    return login_not_required(csrf_exempt(framable))


@login_not_required
@require_GET
def jwks(request: HttpRequest) -> HttpResponse:
    return JsonResponse(keys.public_set())


@_from_a_platform
@require_http_methods(["GET", "POST"])
def login(request: HttpRequest) -> HttpResponse:
    """Begin a launch. A frame may have no cookies, so there the page only offers to begin it in a new window."""
    given = (request.POST if request.method == "POST" else request.GET).dict()
    platform = launching.platform_for(given.get("iss", ""), given.get("client_id", ""))
    hints = {name: given[name] for name in _HINTS if given.get(name)}
    if "login_hint" not in hints or sum(map(len, hints.values())) > 6000:
        raise ValidationError(_("The platform sent no usable login_hint."))
    if request.headers.get("Sec-Fetch-Dest", "document" if "relay" in given else "") != "document":
        relay = secrets.token_urlsafe(18)
        query = urlencode({"iss": platform.issuer, "client_id": platform.client_id, "relay": relay} | hints)
        return _page(opens=f"{request.path}?{query}", relay=reverse("lti:relay", args=[relay]))
    is_from_our_frame = request.headers.get("Sec-Fetch-Site") == "same-origin"
    address, cookie = launching.begin(platform, hints, given.get("relay", "")[:64] if is_from_our_frame else "")
    response = HttpResponseRedirect(address)
    is_secure = settings.SESSION_COOKIE_SECURE
    response.set_cookie(cookie.name, cookie.value, launching.LIFETIME, secure=is_secure, httponly=True, samesite="Lax")
    return response


@_from_a_platform
@require_POST
def launch(request: HttpRequest) -> HttpResponse:
    if error := request.POST.get("error"):
        raise ValidationError(_("The platform did not sign the launch: %s. Sign in there first.") % error[:60])
    ticket = launching.receive(request.POST.get("state", ""), request.POST.get("id_token", ""))
    return HttpResponseRedirect(reverse("lti:arrive", args=[ticket]), status=303)


@login_not_required
@never_cache
@require_GET
def relay(request: HttpRequest, secret: str) -> HttpResponse:
    news = launching.news_for_frame(secret)
    return HttpResponse(status=204) if news is None else JsonResponse(news)


@_from_a_platform
@require_GET
def register(request: HttpRequest, secret: str) -> HttpResponse:
    given = request.GET
    platform = platforms.register(secret, given.get("openid_configuration", ""), given.get("registration_token", ""))
    return _page(registered=platform)


def _page(status: int = 200, **context: object) -> HttpResponse:
    return HttpResponse(render_to_string("lti/frame.html", context | {"portal": settings.SITE}), status=status)
