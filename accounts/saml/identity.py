"""This module says who an assertion is about, so that a person is the same one at every sign-in."""

from typing import Any

from allauth.socialaccount.models import SocialAccount
from allauth.socialaccount.providers.saml.provider import SAMLProvider

from accounts.saml.attributes import IDENTIFIERS

TRANSIENT = "urn:oasis:names:tc:SAML:2.0:nameid-format:transient"


class NoStableIdentifier(Exception):
    """The assertion has nothing by which the person could be known at their next sign-in."""


class StableProvider(SAMLProvider):  # type: ignore[misc]
    package = "allauth.socialaccount.providers.saml"  # Allauth takes the routes from there.

    def extract_uid(self, data: Any) -> str:
        """Return the identifier that the person is already known by, or else the best one.

        So nobody becomes a new person on the day that their provider starts to release a better identifier.
        """
        given = _identifiers(data.get_attributes())
        if data.get_nameid() and data.get_nameid_format() != TRANSIENT:
            given["NameID"] = data.get_nameid()
        accounts = SocialAccount.objects.filter(provider=self.sub_id)
        better: dict[str, str] = {}
        for name, value in given.items():
            if (known := accounts.filter(uid=value).first()) and not _differ(known, better):
                return value
            better[name] = value
        if given:
            return next(iter(given.values()))
        # Release 0.1.0 knew these people by their address alone, where the site trusts it.
        if self.app.settings["email_authentication"] and (email := self._extract(data).get("email")):
            holder = accounts.filter(user__emailaddress__email=str(email).lower(), user__emailaddress__verified=True)
            if earlier := next((account for account in holder if not _identifiers(account.extra_data)), None):
                return str(earlier.uid)
        raise NoStableIdentifier


def _identifiers(attributes: dict[str, list[Any]]) -> dict[str, str]:
    firsts = {name: attributes[name][0] for name in IDENTIFIERS if attributes.get(name)}
    return {name: value for name, value in firsts.items() if isinstance(value, str)}


def _differ(account: Any, identifiers: dict[str, str]) -> bool:
    """Say whether the account's last sign-in gave another value for one of these, and so was another person's."""
    before = _identifiers(account.extra_data)
    return any(before.get(name, value) != value for name, value in identifiers.items())
