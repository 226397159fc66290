"""This module adopts a cluster, and then keeps reading it, so that access starts and ends with what gives it."""

from dataclasses import asdict, fields, replace
from datetime import timedelta
from itertools import islice
from typing import Any

from django.conf import settings
from django.db import transaction
from django.utils import timezone
from pydantic import TypeAdapter

from accounts import audit, residents
from accounts.models import Adoption, ListedPerson, Resident, User
from clusters import connections, polling, snapshots
from clusters.site import Cluster
from core import clock, leases
from core.dispatch import enqueue
from core.worker_calls import WorkerCall
from operations.adopting import enrolling
from operations.adopting.lists import Listed
from operations.adopting.surveying import REUSED, Person, Survey, survey
from schedulers.errors import SchedulerError, Unavailable
from schedulers.types import Catalog

READ_EVERY = timedelta(minutes=5)
RETRY_AFTER = timedelta(minutes=1)
_BATCH = 500
LISTED = TypeAdapter(list[Listed])


def clusters() -> list[Cluster]:
    """Return the clusters that can have users of their own."""
    return [cluster for cluster in settings.SITE.clusters if cluster.can_be_adopted]


def adopt(cluster: Cluster, listed: list[Listed] | None = None, *, is_dry_run: bool = False) -> Survey:
    """Read the cluster now. `listed` takes the place of the last list, and its addresses link people to accounts."""
    with leases.hold(f"adopt {cluster.name}", wait_seconds=60) as is_held:
        if not is_held:
            raise Unavailable("The cluster is being read already. Try again in a minute.")
        found = survey(
            cluster, connections.backend(cluster).catalog(), _last_list(cluster) if listed is None else listed
        )
        if not is_dry_run:
            _store(cluster, found, listed)
            polling.reread_catalog(cluster.name)
        return found


def _adopt_from_page(cluster_name: str, admin_id: int, listed: list[dict[str, Any]] | None, is_dry_run: bool) -> Survey:
    """Adopt for an admin's page. Its list sets no address, or an admin could give themselves anyone's account."""
    cluster, people = connections.cluster_named(cluster_name), None
    if listed is not None:
        known = {person.username: person.email for person in _last_list(cluster)}
        people = [replace(person, email=known.get(person.username, "")) for person in LISTED.validate_python(listed)]
    found = adopt(cluster, people, is_dry_run=is_dry_run)
    if not is_dry_run:
        admin = User.objects.get(pk=admin_id)
        audit.record("cluster.adopted", admin, admin, f"{cluster.name}: {len(found.admitted)} people")
    return found


adopt_on_worker = WorkerCall(_adopt_from_page, wait_seconds=55)


def queue_due() -> None:
    """Begin and end adoptions as the site file says, and queue the readings that are due."""
    rows = {adoption.cluster: adoption for adoption in Adoption.objects.defer("projects")}
    for cluster in clusters():
        adoption = rows.get(cluster.name)
        if cluster.adoption or (adoption and adoption.is_asked):
            rows.pop(cluster.name, None)
            if _is_due(adoption):
                enqueue("follow_adopted", cluster.name)
    for name in rows:
        with transaction.atomic():
            for model in (Adoption, Resident, ListedPerson):
                model.objects.filter(cluster=name).delete()


def follow(cluster: Cluster) -> None:
    """Read the cluster's users again. The associations are the poller's, so slurmctld gets no call."""
    with leases.hold(f"adopt {cluster.name}") as is_held:
        adoption = Adoption.objects.defer("projects").filter(cluster=cluster.name).first()
        if not (is_held and (adoption or cluster.adoption) and _is_due(adoption)):
            return
        if (catalog := _catalog_since(cluster, adoption)) is None:
            return
        Adoption.objects.update_or_create(cluster=cluster.name, defaults={"due_at": timezone.now() + RETRY_AFTER})
        try:
            _store(cluster, survey(cluster, catalog, _last_list(cluster), is_unattended=True), None)
        except SchedulerError as error:
            Adoption.objects.filter(cluster=cluster.name).update(error=str(error)[:1000])


def _is_due(adoption: Adoption | None) -> bool:
    return not (adoption and adoption.due_at and timedelta() < adoption.due_at - timezone.now() <= READ_EVERY)


def _catalog_since(cluster: Cluster, adoption: Adoption | None) -> Catalog | None:
    """Return the poller's catalog, unless it has none, or the last reading may have seen a later one."""
    state = snapshots.state(cluster)
    if state.catalog_at is None:
        return None
    if adoption and clock.age(adoption.read_at) < min(clock.age(state.catalog_at), READ_EVERY):
        polling.reread_catalog(cluster.name)
        return None
    return snapshots.catalog(cluster, state)


def _last_list(cluster: Cluster) -> list[Listed]:
    rows = ListedPerson.objects.filter(cluster=cluster.name).order_by("pk")
    return LISTED.validate_python(list(rows.values("username", "name", "email", "projects")))


def _store(cluster: Cluster, found: Survey, listed: list[Listed] | None) -> None:
    now = timezone.now()
    summary = {"projects": list(map(asdict, found.projects)), "warnings": found.warnings, "error": ""}
    summary |= {"read_at": now, "due_at": now + READ_EVERY, "is_asked": cluster.adoption is None}
    with transaction.atomic():
        Adoption.objects.update_or_create(cluster=cluster.name, defaults=summary)
        _store_people(cluster, found.people)
        if listed is not None:
            ListedPerson.objects.filter(cluster=cluster.name).delete()
            rows = (ListedPerson(cluster=cluster.name, **asdict(person)) for person in listed)
            ListedPerson.objects.bulk_create(rows, batch_size=_BATCH)
    residents.link_known(residents.unlinked(), cluster)
    enrolling.enrol_newcomers(cluster)


def _store_people(cluster: Cluster, people: list[Person]) -> None:
    """Write only the rows that differ, and tell the people whose access has started or ended."""
    rows = Resident.objects.filter(cluster=cluster.name)
    before = {row["username"]: Person(**row) for row in rows.values(*(field.name for field in fields(Person)))}
    after = {person.username: person for person in people}
    outdated = iter([name for name, person in before.items() if after.get(name) != person])
    while batch := list(islice(outdated, _BATCH)):
        rows.filter(username__in=batch).delete()
    changed = [person for person in people if before.get(person.username) != person]
    Resident.objects.bulk_create((Resident(cluster=cluster.name, **asdict(row)) for row in changed), batch_size=_BATCH)

    holders = dict(User.objects.filter(account_existed=True).values_list("cluster_username", "pk")) if changed else {}
    for person in changed:
        old = before.get(person.username)
        if person.obstacle == REUSED or (old and old.uid and old.uid != person.uid):
            # The listed address was that of an account which is gone, and must not link anyone to its successor.
            ListedPerson.objects.filter(cluster=cluster.name, username=person.username).update(email="")
        if person.username in holders and bool(person.obstacle) == bool(old and not old.obstacle):
            action = "access.ended" if person.obstacle else "access.found"
            detail = f"{cluster.name}: {person.obstacle or ', '.join(person.reasons)}"
            audit.record(action, None, User.objects.get(pk=holders[person.username]), detail)
