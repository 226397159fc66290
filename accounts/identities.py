"""This module works out which existing Unix account a sign-in stands for, from what the person cannot choose.

That is a claim of a provider that the site file names, or a confirmed address that the site says is the account's.
"""

from collections import defaultdict
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from allauth.account.models import EmailAddress
from allauth.socialaccount.models import SocialAccount
from django.conf import settings
from django.db.models import Q, QuerySet
from django.utils import timezone

from accounts.models import Adoption, ListedPerson, User
from clusters.site import Cluster
from schedulers.shell.ssh import USERNAME

# A provider tells of someone's groups only as they sign in, so its word must lapse.
GROUPS_HOLD_FOR = timedelta(days=14)


@dataclass(frozen=True)
class Identity:
    username: str
    evidence: str
    is_listed: bool = False  # The site has named this very account. Otherwise only the names are alike.


def link_domain(cluster: Cluster) -> str:
    return cluster.adoption_rules.link_domain or (cluster.provisioning.link_domain if cluster.provisioning else "")


def of(users: QuerySet[User], cluster: Cluster) -> dict[int, Identity]:
    """Return the identities by user id. A provider's claim counts before a list, and a list before the domain."""
    addresses = EmailAddress.objects.filter(user__in=users, verified=True).order_by("primary")
    listed = dict(
        ListedPerson.objects.filter(cluster=cluster.name, email__in=addresses.values("email")).values_list(
            "email", "username"
        )
    )
    domain, found = link_domain(cluster), {}
    for user_id, email in addresses.values_list("user", "email"):
        if email in listed:
            found[user_id] = Identity(listed[email], "by their confirmed address, which the list has for it", True)
        elif name := _name_at(email, domain):
            found[user_id] = Identity(name, f"by their confirmed address at {domain}")
    claims = {provider.id: provider.username_claim for provider in settings.SITE.sign_in.providers}
    # A user whose address is not confirmed may yet pass to that address's owner, who must not get this account.
    settled = users.filter(Q(email="") | Q(emailaddress__verified=True))
    for sign_in in SocialAccount.objects.filter(user__in=settled, provider__in=claims).order_by("last_login"):
        values = _claimed(sign_in, claims[sign_in.provider])
        if len(values) == 1 and (name := _name_at(values[0], domain) or values[0]):
            found[sign_in.user_id] = Identity(name, f"by the claim {claims[sign_in.provider]} of {sign_in.provider}")
    return {user_id: identity for user_id, identity in found.items() if USERNAME.fullmatch(identity.username)}


def sign_in_groups(users: QuerySet[User], cluster: Cluster) -> dict[int, set[str]]:
    """Return by user id those of the cluster's sign-in groups that a provider has lately said they are in."""
    claims = {provider.id: provider.groups_claim for provider in settings.SITE.sign_in.providers}
    named, found = set(cluster.adoption_rules.sign_in_groups), defaultdict[int, set[str]](set)
    recent = SocialAccount.objects.filter(last_login__gt=timezone.now() - GROUPS_HOLD_FOR, provider__in=claims)
    for sign_in in recent.filter(user__in=users) if named else ():
        found[sign_in.user_id] |= named.intersection(_claimed(sign_in, claims[sign_in.provider]))
    return {user_id: groups for user_id, groups in found.items() if groups}


def is_tied_to_an_account(email: str) -> bool:
    """Say whether confirming this address could link someone to a Unix account."""
    adopted = set(Adoption.objects.values_list("cluster", flat=True))
    domains = (
        link_domain(cluster) for cluster in settings.SITE.clusters if cluster.adoption or cluster.name in adopted
    )
    return any(_name_at(email, domain) for domain in domains) or ListedPerson.objects.filter(email=email).exists()


def _name_at(address: str, domain: str) -> str:
    name, _at, rest = address.rpartition("@")
    return name if domain and rest.lower() == domain else ""


def _claimed(sign_in: SocialAccount, claim: str) -> list[str]:
    """Return a claim's values. allauth stores SAML's attributes as they are, and OpenID Connect's in two parts."""
    data: dict[str, Any] = sign_in.extra_data
    parts = [data[part] for part in ("userinfo", "id_token") if isinstance(data.get(part), dict)] or [data]
    value: Any = next((part[claim] for part in parts if claim and claim in part), [])
    return [text for text in (value if isinstance(value, list) else [value]) if isinstance(text, str)]
