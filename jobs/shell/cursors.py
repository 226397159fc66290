"""Says whose jobs from a shell are listed, and how far into the history that has come for each of them."""

from collections.abc import Iterator

from django.db import transaction
from django.db.models import Exists, F, OuterRef, Q
from django.utils import timezone

from accounts import people
from accounts.models import Adoption, ApiToken, User
from clusters import history, snapshots
from clusters.models import PastRun
from clusters.site import Cluster
from core import live
from core.live import topics
from jobs.models import MARKER_PREFIX, Job, ShellCursor


def owners(cluster: Cluster) -> dict[str, int]:
    """Return the people by their logins. Someone counts from their first sign-in or token, until they are unlinked."""
    cursors = ShellCursor.objects.filter(cluster=cluster.name)
    in_doubt = cursors.filter(~Q(login=F("owner__cluster_username")) | Q(login=F("owner__unlinked_username")))
    for cursor in in_doubt.select_related("owner"):
        if people.login_name(cursor.owner, cluster) != cursor.login:
            _forget(cursor)
    found, new = dict(cursors.values_list("login", "owner")), []
    has_come = Q(last_login__isnull=False) | Exists(ApiToken.objects.filter(user=OuterRef("pk")))
    linked = User.objects.filter(has_come, is_active=True).exclude(cluster_username="")
    for user in linked.exclude(pk__in=cursors.values("owner")).order_by("pk"):
        if (login := people.login_name(user, cluster)) and login not in found:
            found[login] = user.pk
            new.append(ShellCursor(owner=user, cluster=cluster.name, login=login))
    ShellCursor.objects.bulk_create(new, ignore_conflicts=True)
    return found


def advance(cluster: Cluster, most: int) -> Iterator[set[tuple[str, str]]]:
    """Yield the logins and job ids of the next past runs, and move the cursors on once the caller has stored them.

    People whose cursors are level move together, so a newcomer's long history holds up nobody else's.
    """
    last = snapshots.state(cluster).runs_numbered
    behind = ShellCursor.objects.filter(cluster=cluster.name, run_number__lt=last)
    for number in sorted(set(behind.values_list("run_number", flat=True).distinct()), reverse=True):
        level = behind.filter(run_number=number)
        runs = PastRun.objects.filter(cluster=cluster.name, user__in=level.values("login"))
        runs = runs.filter(number__gt=number, number__lte=last).exclude(status__comment__icontains=MARKER_PREFIX)
        batch = list(runs.order_by("number").values_list("user", "job_id", "number")[:most])
        yield {(login, str(job_id)) for login, job_id, _number in batch}
        level.update(run_number=batch[-1][2] if len(batch) == most else last)


def is_behind(user: User) -> bool:
    """Say whether the user may have past jobs that are not listed yet. An account that the portal made has none."""
    clusters = people.clusters_for(user) if user.account_existed else []
    return any(_is_behind_on(user, cluster) for cluster in clusters if cluster.supports.direct_use)


def _is_behind_on(user: User, cluster: Cluster) -> bool:
    state = snapshots.state(cluster)
    if not state.has_accounting or "jobs" in snapshots.catalog(cluster, state).hidden_from_poller:
        return False
    is_adopted = Adoption.objects.filter(cluster=cluster.name, read_at__isnull=False).exists()
    wanted_from = history.earliest() if is_adopted else timezone.now() - history.TERM
    if state.history_from is None or state.history_from > wanted_from or state.recheck_until:
        return True
    cursor = ShellCursor.objects.filter(cluster=cluster.name, owner=user).first()
    runs = PastRun.objects.filter(cluster=cluster.name, user=people.login_name(user, cluster))
    return runs.filter(number__gt=cursor.run_number if cursor else 0).exists()


@transaction.atomic
def _forget(cursor: ShellCursor) -> None:
    """Delete the jobs of a Unix account that was not this person's after all."""
    Job.with_shell.filter(from_shell=True, owner=cursor.owner, cluster=cursor.cluster).only("pk").delete()
    live.announce(topics.jobs(cursor.owner_id))
    cursor.delete()
