"""Where django-allauth asks for the portal's policy."""

import logging
import secrets
import time
from pathlib import Path
from smtplib import SMTPException
from typing import Any

from allauth.account.adapter import DefaultAccountAdapter
from allauth.account.stages import EmailVerificationStage
from allauth.core import context
from allauth.core.exceptions import ImmediateHttpResponse
from allauth.mfa.adapter import DefaultMFAAdapter
from allauth.socialaccount.adapter import DefaultSocialAccountAdapter
from allauth.socialaccount.models import SocialApp
from django.conf import settings
from django.contrib import messages
from django.core.exceptions import ImproperlyConfigured, ValidationError
from django.http import HttpRequest
from django.shortcuts import render
from django.utils.translation import gettext as _

from accounts.models import User
from clusters.site_people import Oidc, Saml

logger = logging.getLogger(__name__)

FRESH_SECONDS = 600
_SIGNED_IN_AT = "signed_in_at"
_SAML_ATTRIBUTES = {
    # subject-id, pairwise-id and eduPersonPrincipalName; failing those, the assertion's NameID.
    "uid": [
        "urn:oasis:names:tc:SAML:attribute:subject-id",
        "urn:oasis:names:tc:SAML:attribute:pairwise-id",
        "urn:oid:1.3.6.1.4.1.5923.1.1.1.6",
    ],
    "email": [
        "urn:oid:0.9.2342.19200300.100.1.3",
        "http://schemas.xmlsoap.org/ws/2005/05/identity/claims/emailaddress",
    ],
    "name": ["urn:oid:2.16.840.1.113730.3.1.241", "urn:oid:2.5.4.3"],
}


class AccountAdapter(DefaultAccountAdapter):  # type: ignore[misc]
    def is_open_for_signup(self, request: HttpRequest) -> bool:
        return settings.SITE.sign_in.takes_sign_ups_by_mail

    def validate_unique_email(self, email: str) -> str:
        """Called where an address is about to be taken on. `clean_email` would also bar a password reset."""
        if not settings.SITE.sign_in.allows(email):
            raise ValidationError(_wrong_domain())
        return email

    def populate_username(self, request: HttpRequest, user: User) -> None:
        user.username = f"u-{secrets.token_hex(8)}"  # So that no sign-up can pose as a name given to a command.

    def authenticate(self, request: HttpRequest, **credentials: Any) -> Any:
        return super().authenticate(request, **credentials) if settings.SITE.sign_in.passwords else None

    def get_login_stages(self) -> list[str]:
        stages = super().get_login_stages()
        return [f"{__name__}.AddressStage" if each.endswith(".EmailVerificationStage") else each for each in stages]

    def post_login(self, request: HttpRequest, user: User, **details: Any) -> Any:
        request.session[_SIGNED_IN_AT] = time.time()
        return super().post_login(request, user, **details)

    def is_reauthentication_required(self, **details: Any) -> bool:
        """Not just after signing in. Someone who came by a link or by the campus has no password to repeat."""
        is_fresh = time.time() - context.request.session.get(_SIGNED_IN_AT, 0) < FRESH_SECONDS
        return not is_fresh and bool(super().is_reauthentication_required(**details))

    def send_mail(self, template_prefix: str, email: str, details: dict[str, Any]) -> None:
        try:
            super().send_mail(template_prefix, email, details | {"current_site": _site()})
        except (SMTPException, OSError) as error:
            logger.warning("A sign-in mail was not sent: %s", error)
            messages.error(
                context.request, _("The mail could not be sent. Sign in again in a few minutes for a new one.")
            )


class AddressStage(EmailVerificationStage):  # type: ignore[misc]
    def handle(self) -> Any:
        """Someone made by a command on the server may have no address to confirm."""
        user = self.login.user
        return (None, True) if user.standing_access and not user.email else super().handle()


class SocialAdapter(DefaultSocialAccountAdapter):  # type: ignore[misc]
    def list_apps(self, request: HttpRequest, provider: str | None = None, client_id: str | None = None) -> list[Any]:
        apps = [*map(_oidc_app, settings.SITE.sign_in.oidc), *map(_saml_app, settings.SITE.sign_in.saml)]
        return [
            app
            for app in apps
            if provider in (None, app.provider, app.provider_id) and client_id in (None, app.client_id)
        ]

    def is_open_for_signup(self, request: HttpRequest, sociallogin: Any) -> bool:
        return True

    def pre_social_login(self, request: HttpRequest, sociallogin: Any) -> None:
        addresses = [each.email for each in sociallogin.email_addresses]
        if not sociallogin.is_existing and not all(map(settings.SITE.sign_in.allows, addresses)):
            raise ImmediateHttpResponse(render(request, "problem.html", {"problem": _wrong_domain()}, status=403))

    def populate_user(self, request: HttpRequest, sociallogin: Any, data: dict[str, Any]) -> User:
        user: User = sociallogin.user
        name = data.get("name") or f"{data.get('first_name') or ''} {data.get('last_name') or ''}"
        user.name = "".join(filter(str.isprintable, " ".join(str(name).split())))[:150]
        user.email = data.get("email") or ""
        return user


class MfaAdapter(DefaultMFAAdapter):  # type: ignore[misc]
    def _get_site_name(self) -> str:
        return settings.SITE.name


def _site() -> dict[str, str]:
    return {"name": settings.SITE.name, "domain": settings.BASE_URL}


def _wrong_domain() -> str:
    return _("Use your address at %s.") % _(" or ").join(settings.SITE.sign_in.allowed_domains)


def _oidc_app(config: Oidc) -> Any:
    own = {"server_url": config.server_url.rstrip("/"), "oauth_pkce_enabled": True}
    return _app("openid_connect", config, config.client_id, own, secret=_read(config.client_secret_file))


def _saml_app(config: Saml) -> Any:
    idp = {"entity_id": config.entity_id, "sso_url": config.sso_url, "x509cert": _read(config.certificate_file)}
    own = {"idp": idp, "attribute_mapping": _SAML_ATTRIBUTES, "advanced": {"allow_single_label_domains": True}}
    return _app("saml", config, config.id, own)


def _app(kind: str, config: Oidc | Saml, client_id: str, own: dict[str, Any], secret: str = "") -> Any:
    trust = {"verified_email": config.trust_email, "email_authentication": config.trust_email}
    return SocialApp(
        provider=kind,
        provider_id=config.id,
        name=config.title,
        client_id=client_id,
        secret=secret,
        settings=own | trust,
    )


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError as error:
        raise ImproperlyConfigured(f"sign_in: {path} cannot be read: {error.strerror}.") from error
