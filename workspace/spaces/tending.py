"""Have each space mended, measured and listed: now and then, and soon after the portal has put something there."""

import posixpath
from datetime import timedelta
from typing import Any

from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone

from clusters.site import Cluster
from core import clock, leases, live
from core.dispatch import enqueue
from core.live import topics
from jobs.models import Job
from schedulers.errors import SchedulerError
from workspace.spaces import folders
from workspace.spaces.models import KINDS, Access, Space

SHORTEST_PAUSE, LONGEST_PAUSE = timedelta(minutes=5), timedelta(hours=6)
PAUSE_PER_SECOND = 60  # A space with many files is walked less often.
BATCH = 50


def ask(space: Space, *more: Space) -> None:
    """Have spaces of one cluster tended now."""
    Space.objects.filter(pk__in=[each.pk for each in (space, *more)]).update(tend_at=timezone.now())
    enqueue("tend_spaces", space.cluster)


def note_change(cluster: Cluster, path: str) -> None:
    """Note that a file has arrived or gone. If it lies in a space, the next round tends that space."""
    if (root := folders.root(cluster)) and path.startswith(f"{root}/"):
        words = posixpath.relpath(path, root).split("/")
        name = "/".join(words[: 3 if words[1:2] == ["teams"] else 1])
        Space.objects.filter(cluster=cluster.name, name=name).update(tend_at=timezone.now())


def queue_if_due(cluster: Cluster) -> None:
    links = Space.builds.through.objects.filter(space__cluster=cluster.name)
    if ended := list(links.exclude(job__in=Job.objects.live()).values_list("pk", "space")):
        Space.objects.filter(pk__in=[space_id for _pk, space_id in ended]).update(tend_at=timezone.now())
        links.filter(pk__in=[pk for pk, _space_id in ended]).delete()
    if _due(cluster).exists():
        enqueue("tend_spaces", cluster.name)


def tend(cluster: Cluster) -> None:
    """Give the spaces that have waited longest one call of the helper. One that it does not finish stays due."""
    with leases.hold(f"tend-spaces:{cluster.name}") as is_held:
        due = list(_due(cluster).order_by("tend_at")[:BATCH]) if is_held and folders.root(cluster) else []
        if not due:
            return
        try:
            answers = folders.tend(cluster, [{"name": space.name, "owner": space.mark.hex} for space in due])
        except SchedulerError as error:
            answers = {space.name: {"error": str(error)} for space in due}
        for space in due:
            if space.name in answers:
                _note(space, answers[space.name])
        live.announce(topics.spaces(cluster.name))


def _due(cluster: Cluster) -> QuerySet[Space]:
    """Select the spaces whose time has come. One that nobody is in stays as it was left, with its files' owners."""
    is_used = Exists(Access.objects.filter(space=OuterRef("pk")))
    return Space.objects.filter(clock.due("tend_at", LONGEST_PAUSE), is_used, cluster=cluster.name)


def _note(space: Space, answer: dict[str, Any]) -> None:
    now, row = timezone.now(), Space.objects.filter(pk=space.pk)
    pause = timedelta(seconds=PAUSE_PER_SECOND * answer.get("seconds", 0))
    pause = min(max(pause, SHORTEST_PAUSE), LONGEST_PAUSE)
    if "error" in answer:
        row.update(tend_fault=answer["error"][:1000])
    else:
        row.update(contents=[item for item in answer["items"] if item["kind"] in KINDS])
        if answer["bytes"] is None:
            pause = timedelta()
        else:
            sizes = {"used_bytes": answer["bytes"], "quota_bytes": answer.get("quota"), "free_bytes": answer["free"]}
            row.update(**sizes, measured_at=now, tend_fault=answer.get("fault", "")[:1000])
    row.filter(tend_at=space.tend_at).update(tend_at=now + pause)  # Otherwise someone has asked again meanwhile.
