"""Register, change and remove learning platforms. Only an admin does so, by hand or with a link that works once."""

import secrets
from datetime import timedelta
from typing import Any, cast
from urllib.parse import urlsplit

from django.conf import settings
from django.core.exceptions import ValidationError
from django.db import IntegrityError, transaction
from django.db.models import QuerySet
from django.templatetags.static import static
from django.utils import timezone
from django.utils.translation import gettext as _
from pylti1p3.dynamic_registration import DynamicRegistration

from accounts import audit
from accounts.models import Role, User
from accounts.tokens import digest
from clusters.site.api import origin_of
from core import leases
from courses.lti import calls, columns, keys, roster
from courses.lti.claims import Claim, Id, Url
from courses.lti.launching import absolute
from courses.lti.models import Platform, RegistrationLink

LINK_LIFETIME = timedelta(days=7)
_TOOL = "https://purl.imsglobal.org/spec/lti-tool-configuration"


class _Configuration(Claim):
    issuer: Id
    authorization_endpoint: Url
    token_endpoint: Url
    jwks_uri: Url
    authorization_server: Id | None = None


class _Registered(Claim):
    client_id: Id
    deployment_id: Id | None = None


class _Registration(DynamicRegistration):
    def __init__(self, link: RegistrationLink, address: str, token: str) -> None:
        self._link, self._address, self._token = link, address, token

    def get_request_session(self) -> calls.Session:
        return calls.Session(self._link.hosts)

    def get_openid_configuration_endpoint(self) -> str:
        return self._address

    def get_registration_token(self) -> Any:
        return self._token or None

    def get_openid_configuration(self) -> dict[str, Any]:
        """Refuse a platform that names other hosts than the admin did. The library would take any issuer."""
        answer = super().get_openid_configuration()
        found = _Configuration.model_validate(answer)
        for url in (found.issuer, found.authorization_endpoint, found.token_endpoint, found.jwks_uri):
            if origin_of(url) not in self._link.hosts:
                raise calls.Failed(_("The platform names %s, which is not among this link's hosts.") % url)
        return answer

    def lti_registration_data(self) -> dict[str, Any]:
        launch = absolute("lti:launch")
        return {
            "application_type": "web",
            "response_types": self.response_types,
            "grant_types": self.grant_types,
            "client_name": settings.SITE.name,
            "initiate_login_uri": absolute("lti:login"),
            "redirect_uris": [launch],
            "jwks_uri": absolute("lti:jwks"),
            "logo_uri": settings.BASE_URL + static("favicon.svg"),
            "token_endpoint_auth_method": "private_key_jwt",
            "scope": " ".join([*columns.SCOPES, roster.SCOPE]),
            _TOOL: {
                "domain": urlsplit(settings.BASE_URL).netloc,
                "target_link_uri": launch,
                "claims": ["iss", "sub", "name", "given_name", "family_name", "email"],
                "messages": [
                    {"type": kind, "target_link_uri": launch}
                    for kind in ("LtiResourceLinkRequest", "LtiDeepLinkingRequest")
                ],
            },
        }

    def complete_registration(self, openid_configuration: Any, openid_registration: Any) -> Platform:
        found = _Configuration.model_validate(openid_configuration)
        given = _Registered.model_validate(openid_registration[_TOOL] | {"client_id": openid_registration["client_id"]})
        return Platform(
            name=self._link.name,
            issuer=found.issuer,
            client_id=given.client_id,
            login_url=found.authorization_endpoint,
            oauth_url=found.token_endpoint,
            keys_url=found.jwks_uri,
            audience=found.authorization_server or "",
            deployments=[given.deployment_id] if given.deployment_id else [],
            hosts=self._link.hosts,
        )


def add(platform: Platform, by: User) -> None:
    platform.hosts = _with_own_hosts(platform, platform.hosts)
    keys.public_set()  # The key is made now, and not while the platform waits for it.
    try:
        with transaction.atomic():
            platform.save()
            audit.record("lti.platform_added", by, by, _describe(platform))
    except IntegrityError as error:
        raise ValidationError(_("A platform with that issuer and client id is registered already.")) from error


@transaction.atomic
def change(platform: Platform, by: User, *, name: str, deployments: list[str], hosts: list[str], is_on: bool) -> None:
    wanted = {"name": name, "deployments": deployments, "hosts": _with_own_hosts(platform, hosts), "is_on": is_on}
    if any(getattr(platform, field) != value for field, value in wanted.items()):
        vars(platform).update(wanted)
        Platform.objects.filter(pk=platform.pk).update(**wanted, refused_deployment="")
        audit.record("lti.platform_changed", by, by, _describe(platform))


@transaction.atomic
def remove(platform: Platform, by: User) -> None:
    if Platform.objects.filter(pk=platform.pk).delete()[0]:
        audit.record("lti.platform_removed", by, by, _describe(platform))


def open_links() -> QuerySet[RegistrationLink]:
    recent = RegistrationLink.objects.filter(created_at__gt=timezone.now() - LINK_LIFETIME)
    return recent.filter(maker__is_active=True, maker__role=Role.ADMIN)


@transaction.atomic
def make_link(by: User, name: str, hosts: list[str]) -> str:
    secret = secrets.token_urlsafe(32)
    RegistrationLink.objects.create(digest=digest(secret), maker=by, name=name, hosts=hosts)
    audit.record("lti.link_made", by, by, f"To register {name}, at {', '.join(hosts)}")
    return absolute("lti:register", secret)


@transaction.atomic
def revoke_link(link_id: int, by: User) -> None:
    for link in RegistrationLink.objects.filter(pk=link_id):
        link.delete()
        audit.record("lti.link_revoked", by, by, link.name)


def register(secret: str, address: str, token: str) -> Platform:
    """Register the platform that has opened an admin's link. A try that fails leaves the link as it was."""
    links = open_links().filter(digest=digest(secret))
    spent = ValidationError(_("This link has been used, or has expired. An admin of the portal can make another."))
    if not links.exists():
        raise spent
    if not address:
        raise ValidationError(_("Paste this link where your learning platform asks for a tool's registration address."))
    with leases.hold(f"lti registration {digest(secret)[:16]}") as is_held:
        if not is_held or not (link := links.first()):
            raise spent
        try:
            with calls.reading_answers():
                platform = cast(Platform, _Registration(link, address, token).register())
        except calls.Failed as error:
            raise ValidationError(str(error)) from error
        with transaction.atomic():
            if not RegistrationLink.objects.filter(pk=link.pk).delete()[0]:
                raise spent
            add(platform, link.maker)
    return platform


def _with_own_hosts(platform: Platform, hosts: list[str]) -> list[str]:
    return sorted({*hosts, *map(origin_of, (platform.login_url, platform.oauth_url, platform.keys_url))})


def _describe(platform: Platform) -> str:
    deployments, hosts = ", ".join(platform.deployments), ", ".join(platform.hosts)
    state = "on" if platform.is_on else "off"
    return f"{platform} ({platform.issuer}, {platform.client_id}): {state}; deployments {deployments}; hosts {hosts}"
