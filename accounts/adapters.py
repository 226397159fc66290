"""These adapters give django-allauth the portal's sign-in policy."""

import logging
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from allauth.account.adapter import DefaultAccountAdapter
from allauth.account.models import EmailAddress
from allauth.account.stages import EmailVerificationStage
from allauth.core import context, ratelimit
from allauth.core.exceptions import ImmediateHttpResponse
from allauth.mfa.adapter import DefaultMFAAdapter
from allauth.socialaccount.adapter import DefaultSocialAccountAdapter
from allauth.socialaccount.models import SocialAccount, SocialApp
from django.conf import settings
from django.contrib import messages
from django.core.exceptions import ImproperlyConfigured, ValidationError
from django.db import IntegrityError, transaction
from django.http import HttpRequest
from django.shortcuts import redirect, render
from django.utils.translation import gettext as _

from accounts import addresses, audit, identities, mailing, residents
from accounts.models import User
from accounts.saml import attributes, key_pair
from clusters.site.people import Oidc, Saml

logger = logging.getLogger(__name__)

FRESH_SECONDS = 600
_SIGNED_IN_AT = "signed_in_at"
_CONFIRMING = "confirming_user"


class AccountAdapter(DefaultAccountAdapter):  # type: ignore[misc]
    def is_open_for_signup(self, request: HttpRequest) -> bool:
        return settings.SITE.sign_in.takes_sign_ups_by_mail

    def clean_email(self, email: str) -> str:
        """Drop pending changes to a visitor's address before it is looked up for a sign-up or a password reset."""
        if not context.request.user.is_authenticated:
            addresses.drop_pending_changes(email)
        return email

    def validate_unique_email(self, email: str) -> str:
        """Refuse a new address at another domain. In `clean_email` this would also bar a password reset."""
        if not settings.SITE.sign_in.allows(email):
            raise ValidationError(_domain_error())
        return email

    def populate_username(self, request: HttpRequest, user: User) -> None:
        user.username = f"u-{secrets.token_hex(8)}"  # No sign-up can then pose as a name given to a command.

    def save_user(self, request: HttpRequest, user: User, form: Any, commit: bool = True) -> Any:
        with _handle_duplicate_sign_up():
            return super().save_user(request, user, form, commit)

    @transaction.atomic
    def confirm_email(self, request: HttpRequest, email_address: EmailAddress) -> bool:
        # Otherwise someone could give another's address, and get their Unix account when they follow the mail's link.
        is_own_browser = email_address.user_id in (request.user.pk, request.session.get(_CONFIRMING))
        if not is_own_browser and identities.is_tied_to_an_account(email_address.email):
            problem = _(
                "Open this link in the browser in which you gave this address, or sign in here first and open it "
                "again. If it was not you who gave it, ignore the mail."
            )
            raise ImmediateHttpResponse(render(request, "problem.html", {"problem": problem}, status=403))
        if email_address.can_set_verified():
            addresses.take_from_others(email_address.email, email_address.user)
            addresses.record_change(email_address.user, email_address.email, by=email_address.user)
        return bool(super().confirm_email(request, email_address))

    @transaction.atomic
    def set_password(self, user: User, password: str) -> None:
        _shut_out_unconfirmed(user)
        super().set_password(user, password)
        audit.record("password.changed", user, user)

    def authenticate(self, request: HttpRequest, **credentials: Any) -> Any:
        return super().authenticate(request, **credentials) if settings.SITE.sign_in.passwords else None

    def get_login_stages(self) -> list[str]:
        stages = super().get_login_stages()
        return [f"{__name__}.AddressStage" if stage.endswith(".EmailVerificationStage") else stage for stage in stages]

    def post_login(self, request: HttpRequest, user: User, **details: Any) -> Any:
        request.session[_SIGNED_IN_AT] = time.time()
        residents.admit(user)
        return super().post_login(request, user, **details)

    def is_reauthentication_required(self, **details: Any) -> bool:
        """Exempt someone who has just signed in, or who has no password, address or second factor to show."""
        is_fresh = time.time() - signed_in_at(context.request) < FRESH_SECONDS
        if is_fresh or not self.get_reauthentication_methods(context.request.user):
            return False
        return bool(super().is_reauthentication_required(**details))

    def send_mail(self, template_prefix: str, email: str, details: dict[str, Any]) -> None:
        """Send the mail. If that fails, answer with a page that says so, instead of one that says it was sent."""
        site = {"name": settings.SITE.name, "domain": settings.BASE_URL}
        try:
            with mailing.explain_failure():
                super().send_mail(template_prefix, email, details | {"current_site": site})
        except mailing.NotSent as error:
            logger.warning("A sign-in mail was not sent: %s", error.__cause__)
            # Otherwise the next try would be taken for a repeat, and be called sent though nothing was.
            ratelimit.clear(context.request, action="confirm_email", key=email.lower())
            shown = {"email": email, "error": error, "is_final": isinstance(error, mailing.Rejected)}
            page = render(context.request, "account/mail_failed.html", shown, status=422 if shown["is_final"] else 503)
            raise ImmediateHttpResponse(page) from error

    def send_notification_mail(self, *arguments: Any, **options: Any) -> None:
        """Only warn if the mail fails, because the change that it reports has been made."""
        try:
            super().send_notification_mail(*arguments, **options)
        except ImmediateHttpResponse:
            messages.warning(context.request, _("The mail that reports this change could not be sent."))


class AddressStage(EmailVerificationStage):  # type: ignore[misc]
    def handle(self) -> Any:
        """Confirm the user's address, if they have one. There is no user when a sign-up names a taken address."""
        user = self.login.user
        self.request.session[_CONFIRMING] = user and user.pk
        if user is None or user.email or self.login.email_verification == "none":
            return super().handle()
        if user.standing_access or user.cluster_username:  # A command on the server gives no address to confirm.
            return None, True
        problem = _("This sign-in has no mail address. Sign in with your address, or ask an admin.")
        return render(self.request, "problem.html", {"problem": problem}, status=403), False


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

    def authenticate_by_email(self, sociallogin: Any) -> Any:
        for address in sociallogin.email_addresses:
            addresses.drop_pending_changes(address.email)
        if found := super().authenticate_by_email(sociallogin):
            _shut_out_unconfirmed(found[0])
        return found

    def save_user(self, request: HttpRequest, sociallogin: Any, form: Any = None) -> Any:
        with _handle_duplicate_sign_up():
            return super().save_user(request, sociallogin, form)

    def validate_disconnect(self, account: Any, accounts: Any) -> None:
        """Record the disconnection. Allauth calls this once its own checks have passed."""
        audit.record("provider.disconnected", account.user, account.user, account.provider)

    def pre_social_login(self, request: HttpRequest, sociallogin: Any) -> None:
        emails = [address.email for address in sociallogin.email_addresses]
        if not sociallogin.is_existing and not all(map(settings.SITE.sign_in.allows, emails)):
            raise ImmediateHttpResponse(render(request, "problem.html", {"problem": _domain_error()}, status=403))

    def populate_user(self, request: HttpRequest, sociallogin: Any, data: dict[str, Any]) -> User:
        user: User = sociallogin.user
        name = data.get("name") or f"{data.get('first_name') or ''} {data.get('last_name') or ''}"
        user.name = "".join(filter(str.isprintable, " ".join(str(name).split())))[:150]
        user.email = data.get("email") or ""
        return user


class MfaAdapter(DefaultMFAAdapter):  # type: ignore[misc]
    def _get_site_name(self) -> str:
        return settings.SITE.name


def signed_in_at(request: HttpRequest) -> float:
    return float(request.session.get(_SIGNED_IN_AT, 0))


@contextmanager
def _handle_duplicate_sign_up() -> Iterator[None]:
    """Let the first of two simultaneous sign-ups with one address win. Its mail serves for both."""
    try:
        with transaction.atomic():
            yield
    except IntegrityError as error:
        raise ImmediateHttpResponse(redirect("account_email_verification_sent")) from error


def _shut_out_unconfirmed(user: User) -> None:
    """An address's owner has come, by a reset or a trusted provider. Whoever gave it at a provider must not stay in."""
    if user.email and not EmailAddress.objects.filter(user=user, verified=True).exists():
        SocialAccount.objects.filter(user=user).delete()


def _domain_error() -> str:
    return _("Use your address at %s.") % _(" or ").join(settings.SITE.sign_in.allowed_domains)


def _oidc_app(config: Oidc) -> Any:
    options = {"server_url": config.server_url.rstrip("/"), "oauth_pkce_enabled": True}
    return _make_app("openid_connect", config, config.client_id, options, secret=_read_file(config.client_secret_file))


def _saml_app(config: Saml) -> Any:
    idp = {"entity_id": config.entity_id, "sso_url": config.sso_url, "x509cert": _read_file(config.certificate_file)}
    private_key, certificate = key_pair.load()
    advanced = {
        "private_key": private_key,
        "x509cert": certificate,
        "want_assertion_encrypted": config.require_encryption,
        "want_attribute_statement": False,  # The portal's own refusal says which attribute is missing.
        "allow_single_label_domains": True,
    }
    options = {"idp": idp, "attribute_mapping": attributes.MAPPING, "advanced": advanced}
    return _make_app("saml", config, config.id, options)


def _make_app(kind: str, config: Oidc | Saml, client_id: str, options: dict[str, Any], secret: str = "") -> Any:
    trust = {"verified_email": config.trust_email, "email_authentication": config.trust_email}
    return SocialApp(
        provider=kind,
        provider_id=config.id,
        name=config.title,
        client_id=client_id,
        secret=secret,
        settings=options | trust,
    )


def _read_file(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig").strip()
    except OSError as error:
        raise ImproperlyConfigured(f"sign_in: {path} cannot be read: {error.strerror}.") from error
