"""Names the jobs that another waits for, as far as its owner may know of them."""

from collections.abc import Sequence
from dataclasses import dataclass

from django.urls import reverse
from django.utils.translation import gettext as _

from accounts import people
from accounts.models import User
from clusters.models import QueueEntry
from clusters.site import Cluster
from jobs import wording
from jobs.models import Job
from schedulers.types import State

MOST_NAMED = 3
MOST_LISTED = 10


@dataclass(frozen=True)
class Other:
    number: str
    words: str  # This names it in a sentence, as "your notebook" does.
    url: str = ""
    state: State | None = None  # This is None where the owner may not know, or the portal does not.
    job: Job | None = None  # This is set for one of the owner's own.

    @property
    def state_label(self) -> str:
        if self.job:
            return wording.state_label(self.job)
        return str(wording.STATES[self.state]) if self.state else ""


@dataclass(frozen=True)
class Wait:
    text: str
    others: Sequence[Other] = ()
    stopping_helps: bool = False  # The others hold what it needs. Stopping a job that it depends on would not help.


def find(owner: User, cluster: Cluster, numbers: Sequence[str]) -> list[Other]:
    """Look jobs up by their numbers. Slurm uses a number again in time, so the owner's newest job with it counts."""
    mine = Job.with_shell.filter(owner=owner, cluster=cluster.name, remote_id__in=numbers)
    own = {other.remote_id: other for other in mine.for_lists().select_related("session").order_by("created_at")}
    viewer = people.as_viewer(owner, cluster)
    entries = viewer.visible(QueueEntry.objects.filter(job_id__in=numbers, folded__gt=0)).defer("status")
    queued = {str(entry.job_id): entry for entry in entries}
    found = []
    for number in numbers:
        entry = queued.get(number)
        if number in own and (entry is None or entry.user == own[number].login):
            found.append(of_own(own[number]))
        elif entry:
            words = _("job “%(name)s” (#%(number)s)") if viewer.knows(entry.user) else _("job #%(number)s")
            url = f"{reverse('monitor:entry', args=[entry.record_id])}?cluster={cluster.name}"
            found.append(Other(number, words % {"name": entry.name, "number": number}, url, State(entry.state)))
        else:
            found.append(Other(number, _("job #%(number)s") % {"number": number}))
    return found


def of_own(job: Job) -> Other:
    if session := getattr(job, "session", None):
        words = _("your notebook") if session.app == "jupyter" else _("your session “%s”") % session.title
    else:
        words = _("your job “%(name)s” (#%(number)s)") % {"name": job.name, "number": job.remote_id}
    return Other(job.remote_id, words, (session or job).get_absolute_url(), State(job.state), job)


def listed(others: Sequence[Other], *, any_one: bool = False) -> str:
    """Name them for a sentence, such as "your notebook and job #7"."""
    words = [other.words for other in others]
    if len(words) > MOST_NAMED:
        words[MOST_NAMED - 1 :] = [_("%d other jobs") % (len(words) - MOST_NAMED + 1)]
    if len(words) == 1:
        return words[0]
    joined = _("%(first)s or %(last)s") if any_one else _("%(first)s and %(last)s")
    return joined % {"first": ", ".join(words[:-1]), "last": words[-1]}
