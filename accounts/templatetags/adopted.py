"""These filters tell a page about access that comes from an adopted cluster."""

from collections.abc import Iterable

from django import template

from accounts import residents
from accounts.models import Resident, User

register = template.Library()


@register.filter
def own_accounts(user: User) -> list[Resident]:
    """Return the person's accounts on adopted clusters, with or without access."""
    return list(Resident.objects.filter(username=user.own_username)) if user.account_existed else []


@register.filter
def can_claim(user: User) -> bool:
    return not user.cluster_username and bool(residents.adopted_clusters())


@register.filter
def admitted_names(users: Iterable[User]) -> set[str]:
    names = [user.own_username for user in users if user.account_existed and not user.standing_access]
    return set(Resident.objects.admitted().filter(username__in=names).values_list("username", flat=True))
