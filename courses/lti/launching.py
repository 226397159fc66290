"""Begin a launch, check the platform's signed answer, and tie it to the browser that began it.

The platform posts its answer from another site, so no cookie of the portal comes with it. The answer is therefore
stored, and the browser is redirected with a ticket. Only the ticket and the cookie from the start together open it.
The library would keep nonces in a session, take each of them again, and check neither `azp` nor that `exp` is there.
"""

import secrets
from dataclasses import dataclass
from datetime import timedelta
from typing import Any
from urllib.parse import urlencode

import pydantic
from django.conf import settings
from django.core import signing
from django.core.cache import cache
from django.core.exceptions import ValidationError
from django.db import IntegrityError, transaction
from django.urls import reverse
from django.utils import timezone
from django.utils.crypto import constant_time_compare, salted_hmac
from django.utils.translation import gettext as _
from pylti1p3.exception import LtiException
from pylti1p3.message_launch import MessageLaunch
from pylti1p3.registration import Registration

from accounts.tokens import digest
from courses.lti import calls
from courses.lti.claims import Message
from courses.lti.models import Launch, Platform

ANSWER_WITHIN = timedelta(minutes=10)
LIFETIME = timedelta(hours=1)  # This leaves time to sign in, or to wait for a mail.
KEYS_SECONDS, NEW_KEY_SECONDS = 600, 10
MAX_TOKEN_LENGTH = 100_000
_SALT = "courses.lti.launching"


@dataclass(frozen=True)
class Cookie:
    name: str
    value: str


class _Validator(MessageLaunch[Any, Any, Any, Any]):
    """This is the library's check of a signature and a message, without its session and its cookies."""

    def __init__(self, id_token: str) -> None:
        self._id_token, self._jwt, self._auto_validation = id_token, {}, False
        # The nonce shows that the token is new. `iat` would refuse a platform whose clock is a second ahead.
        self._jwt_verify_options = {"require": ["exp"], "verify_aud": False, "verify_iat": False, "verify_nbf": False}

    def _get_request_param(self, key: str) -> str:
        return self._id_token

    def check(self, platform: Platform) -> dict[str, Any]:
        self.validate_jwt_format()
        header = self._jwt["header"]
        if header.get("alg") != "RS256":
            raise LtiException("It is not signed with RS256.")
        self._registration = Registration().set_key_set(_keys_of(platform, header.get("kid")))
        return dict(self.validate_jwt_signature().validate_message().get_launch_data())


def absolute(view: str, *arguments: str) -> str:
    return settings.BASE_URL + reverse(view, args=arguments)


def platform_for(issuer: str, client_id: str) -> Platform:
    named = [each for each in Platform.objects.all() if each.issuer == issuer and client_id in ("", each.client_id)]
    if len(named) != 1 or not named[0].is_on:
        raise ValidationError(_("This portal takes no launches from that platform. An admin must register it."))
    return named[0]


def begin(platform: Platform, hints: dict[str, str], relay: str) -> tuple[str, Cookie]:
    """Return the platform's address to send the browser to, and the cookie to give it. Nothing is stored yet."""
    nonce = secrets.token_hex(20)
    query = {
        "scope": "openid",
        "response_type": "id_token",
        "response_mode": "form_post",
        "prompt": "none",
        "client_id": platform.client_id,
        "redirect_uri": absolute("lti:launch"),
        "state": signing.dumps([platform.pk, nonce, relay], salt=_SALT),
        "nonce": nonce,
    }
    return f"{platform.login_url}{'&' if '?' in platform.login_url else '?'}{urlencode(query | hints)}", cookie_of(
        nonce
    )


def cookie_of(nonce: str) -> Cookie:
    """Each launch has a cookie of its own, so that two tabs do not disturb each other."""
    prefix = "__Host-" if settings.SESSION_COOKIE_SECURE else ""
    return Cookie(f"{prefix}lti-{nonce[:8]}", salted_hmac(_SALT, nonce, algorithm="sha256").hexdigest()[:32])


def receive(state: str, id_token: str) -> str:
    """Check and store the platform's answer, and return the ticket for it."""
    try:
        platform_id, nonce, relay = signing.loads(state, salt=_SALT, max_age=ANSWER_WITHIN)
        platform = Platform.objects.get(pk=platform_id, is_on=True)
    except (signing.BadSignature, Platform.DoesNotExist) as error:
        raise ValidationError(_("This launch has expired, or did not begin at this portal.")) from error
    message, ticket = _verify(platform, nonce, id_token), secrets.token_urlsafe(24)
    try:
        with transaction.atomic():
            stored = {"digest": digest(ticket), "message": message.model_dump(), "relay": relay}
            Launch.objects.create(platform=platform, nonce=nonce, **stored)
    except IntegrityError as error:
        raise ValidationError(_("This launch has been used already.")) from error
    if relay and not message.is_deep_link:
        tell_frame(relay, {})
    return ticket


def find(ticket: str, cookies: dict[str, str]) -> Launch:
    recent = Launch.objects.filter(created_at__gt=timezone.now() - LIFETIME, platform__is_on=True)
    launch = recent.filter(digest=digest(ticket)).select_related("platform").first()
    if launch is None or launch.message is None:
        raise ValidationError(_("This launch has been used already, or has expired."))
    cookie = cookie_of(launch.nonce)
    if not constant_time_compare(cookies.get(cookie.name, ""), cookie.value):
        raise ValidationError(
            _("This launch began in another browser, or this one does not keep the portal's cookies.")
        )
    return launch


def finish(launch: Launch) -> None:
    Launch.objects.filter(pk=launch.pk).update(message=None)


def spend_sign_in(launch: Launch) -> bool:
    """Return True only once, so that Back does not sign in someone who has signed out."""
    return bool(Launch.objects.filter(pk=launch.pk, may_sign_in=True).update(may_sign_in=False))


def tell_frame(relay: str, answer: dict[str, str]) -> None:
    """Leave a deep link for the frame that opened this window, since the platform expects it to come from there."""
    cache.set(f"lti-relay-{digest(relay)}", answer, ANSWER_WITHIN.total_seconds())


def news_for_frame(relay: str) -> dict[str, str] | None:
    answer: dict[str, str] | None = cache.get(f"lti-relay-{digest(relay)}")
    return answer


def _verify(platform: Platform, nonce: str, id_token: str) -> Message:
    try:
        body = _Validator(id_token[:MAX_TOKEN_LENGTH]).check(platform)
    except calls.Failed as error:
        raise ValidationError(_("The platform's keys could not be read. %s") % error) from error
    except Exception as error:  # The library lets through whatever a token or a key of the wrong shape raises.
        cause = str(error)[:200] if isinstance(error, LtiException) else ""
        raise ValidationError(f"{_('The launch is not valid.')} {cause}".strip()) from error
    audience = body["aud"] if isinstance(body.get("aud"), list) else [body.get("aud")]
    party = body.get("azp", audience[0] if len(audience) == 1 else None)
    if body.get("iss") != platform.issuer or platform.client_id not in audience or party != platform.client_id:
        raise ValidationError(_("This launch is addressed to another tool, or comes from another platform."))
    if body.get("nonce") != nonce:
        raise ValidationError(_("This launch is not the one that the portal asked for."))
    try:
        message = Message.model_validate(body)
    except pydantic.ValidationError as error:
        claim = str(error.errors()[0]["loc"][0]).rpartition("/")[2]
        raise ValidationError(
            _("The launch has no usable claim “%s”. Open it from inside a course.") % claim
        ) from error
    if not (message.is_deep_link or message.kind == "LtiResourceLinkRequest"):
        raise ValidationError(_("The portal does not take this kind of launch."))
    if message.deployment not in platform.deployments:
        Platform.objects.filter(pk=platform.pk).update(refused_deployment=message.deployment)
        raise ValidationError(_("An admin of the portal must first add the deployment id %s.") % message.deployment)
    return message


def _keys_of(platform: Platform, key_id: object) -> Any:
    """Return the platform's public keys. One that is not among them has them read again, but not for every launch."""
    name = f"lti-keys-{digest(platform.keys_url)}"
    keys = cache.get(name)
    is_known = keys and any(key.get("kid") == key_id for key in keys)
    if not keys or (not is_known and cache.add(f"{name}-asked", True, NEW_KEY_SECONDS)):
        with calls.Session(platform.hosts) as session, calls.reading_answers():
            keys = [dict(key) for key in session.get(platform.keys_url).json()["keys"]]
        cache.set(name, keys, KEYS_SECONDS)
    return {"keys": keys}
