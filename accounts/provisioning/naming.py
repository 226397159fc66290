"""This module chooses a person's Unix name and id. Both are reserved in the database before anything is made."""

from collections.abc import Iterable
from contextlib import ExitStack, suppress
from itertools import count, islice
from typing import Any

from allauth.account.models import EmailAddress
from django.conf import settings
from django.db import IntegrityError, transaction
from django.db.models import Max

from accounts import audit, usernames
from accounts.models import Resident, User
from accounts.provisioning import directory, helper_client, ownership
from clusters.site import Cluster
from schedulers.errors import Refused, SchedulerError
from schedulers.shell.ssh import USERNAME

_BATCH, _BATCHES = 20, 500


def choose_name(user: User, cluster: Cluster) -> None:
    if user.cluster_username:
        return
    if user.claimed_username:
        _link_claimed(user, cluster)
        return
    config = cluster.provisioning
    if not cluster.supports.login_node:  # A person has one name, so the rules of the site's login nodes hold.
        config = next((other.provisioning for other in settings.SITE.clusters if other.provisioning), None)
    if config and (name := _existing_name(user, config.link_domain)):
        if Resident.objects.filter(username=name, is_privileged=True).exists():
            raise Refused(f"The account {name} has an admin's rights, so it is linked only by proof.")
        if doubted := Resident.objects.filter(username=name).exclude(doubt="").first():
            raise Refused(f"The account {name} is linked only by proof. {doubted.doubt}")
        if any(name in other.own_accounts for other in settings.SITE.clusters):
            raise Refused(f"The portal reads a cluster through the account {name}, so it is linked only by proof.")
        if not _reserve(user, {"cluster_username": ""}, cluster_username=name, account_existed=True):
            raise Refused(f"The account {name} is linked to another person in the portal.")
        audit.record("account.linked", None, user, f"{name}, by the verified address at {config.link_domain}")
        return
    if config and config.accounts == "link":
        raise Refused("The portal cannot tell which existing account is this person's. An admin must link it.")
    for name in _unused("names", usernames.candidates(user.name, user.email), cluster):
        if name != user.unlinked_username and _reserve(user, {"cluster_username": ""}, cluster_username=name):
            return


def choose_uid(user: User, cluster: Cluster) -> None:
    assert cluster.provisioning
    assert cluster.provisioning.ldap
    if user.uid is None:
        first = max(
            cluster.provisioning.ldap.first_uid, (User.with_services.aggregate(last=Max("uid"))["last"] or 0) + 1
        )
        for number in _unused("ids", count(first), cluster):
            if _reserve(user, {"uid": None}, uid=number):
                return


def _link_claimed(user: User, cluster: Cluster) -> None:
    name = user.claimed_username
    ownership.check_proof(user, cluster, name)
    linked = {"cluster_username": name, "account_existed": True, "claimed_username": ""}
    if name == user.unlinked_username:
        linked["unlinked_username"] = ""
    if not _reserve(user, {"cluster_username": "", "claimed_username": name}, **linked):
        raise Refused(f"The account {name} is linked to another person in the portal.")
    if user.cluster_username != name:
        raise Refused("An admin has just named another account.")
    audit.record("account.linked", None, user, f"{name}, which they proved to be theirs")


def _existing_name(user: User, domain: str) -> str:
    """Return NAME for a confirmed address NAME@domain, which the site says is the holder of that account."""
    addresses = EmailAddress.objects.filter(user=user, verified=True, email__endswith=f"@{domain}")
    names = (address.email.rpartition("@")[0] for address in addresses.order_by("-primary"))
    return next((name for name in names if USERNAME.fullmatch(name) and name != user.unlinked_username), "")


def _unused(kind: str, candidates: Iterable[Any], cluster: Cluster) -> Iterable[Any]:
    """Yield the candidates that no person in the portal, no cluster with the helper and no directory has."""
    field, remaining = "cluster_username" if kind == "names" else "uid", iter(candidates)
    adopted = "username" if kind == "names" else "uid"
    for _ in range(_BATCHES):
        batch = list(islice(remaining, _BATCH))
        held = set(User.with_services.filter(**{f"{field}__in": batch}).values_list(field, flat=True))
        held.update(Resident.objects.filter(**{f"{adopted}__in": batch}).values_list(adopted, flat=True))
        batch = [candidate for candidate in batch if candidate not in held]
        for other in settings.SITE.clusters:
            with ExitStack() as stack:
                if other != cluster:  # It is checked again, and must pass, if the person is ever granted that one.
                    stack.enter_context(suppress(SchedulerError))
                batch = _unused_on(other, kind, batch)
        yield from batch
    raise Refused(f"None of {_BATCH * _BATCHES} {kind} was free.")


def _unused_on(cluster: Cluster, kind: str, batch: list[Any]) -> list[Any]:
    config = cluster.provisioning
    if not (batch and config and config.helper):
        return batch
    arguments: dict[str, Any] = {"names": [], "ids": [], "slurm": bool(config.slurm_account), kind: batch}
    batch = list(helper_client.call(cluster, "lookup", **arguments)[kind])
    if config.ldap:
        with directory.opened(config.ldap) as entries:
            return list(filter(entries.name_is_free if kind == "names" else entries.id_is_free, batch))
    return batch


def _reserve(user: User, unset: dict[str, Any], **values: Any) -> bool:
    """Store the values, or return False if another person has them. Another worker's choice for this one stands."""
    try:
        with transaction.atomic():
            User.with_services.filter(pk=user.pk, **unset).update(**values)
    except IntegrityError:
        return False
    user.refresh_from_db()
    return True
