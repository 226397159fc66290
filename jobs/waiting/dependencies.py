"""Names the jobs that a job was told to wait for, and the one whose end means that it can never start."""

import re

from django.utils.translation import gettext as _

from clusters.models import QueueEntry
from clusters.site import Cluster
from jobs.models import Job
from jobs.shell import options
from jobs.waiting.others import MOST_LISTED, Other, Wait, find, listed
from schedulers.types import State

NEVER = "DependencyNeverSatisfied"
_MOST_READ = 500


def explain(job: Job, cluster: Cluster) -> Wait | None:
    """Return None where the job's options do not show the cause, as after `scontrol update`."""
    asked = options.request_of(job).text("dependency")
    conditions = _conditions(job, asked)
    pairs = [(conditions[other.number], other) for other in find(job.owner, cluster, list(conditions))]
    if job.reason == NEVER and job.state in (State.QUEUED, State.CANCELLED):
        return _never(job, pairs)
    awaited = [(kind, other) for kind, other in pairs if _is_awaited(kind, other)]
    if job.state != State.QUEUED or not awaited:
        return None
    others, any_one = [other for _kind, other in awaited], "?" in asked
    stuck = [other for other in others if other.job and other.job.reason == NEVER]
    if stuck and (not any_one or stuck == others):
        text = _("It waits for %s, which can never start. Cancel this job, and that one too.")
        return Wait(text % stuck[0].words, others[:MOST_LISTED])
    kinds = {kind for kind, _other in awaited}
    texts = {
        "after": _("It waits for %s to start, and then starts by itself."),
        "afterok": _("It waits for %s to succeed, and then starts by itself."),
        "afternotok": _("It waits for %s to end, and starts only after a failure."),
        "singleton": _("It waits for %s to end, because only one job of that name may run at a time."),
    }
    text = (len(kinds) == 1 and texts.get(kinds.pop())) or _("It waits for %s, and then starts by itself.")
    return Wait(text % listed(others, any_one=any_one), others[:MOST_LISTED])


def _conditions(job: Job, asked: str) -> dict[str, str]:
    """Return the kind of condition on each job's number. A task of an array counts as its array."""
    found: dict[str, str] = {}
    for condition in re.split("[,?]", asked):
        kind, *named = condition.split(":")
        if kind == "singleton":
            namesakes = QueueEntry.objects.filter(cluster=job.cluster, user=job.login, name=job.name)
            earlier = namesakes.filter(job_id__lt=job.remote_id).values_list("job_id", flat=True)
            named = [str(number) for number in earlier[:_MOST_READ]]
        elif kind.isdecimal():
            kind, named = "afterany", [kind]
        found |= {number[0]: kind for text in named if (number := re.match("[0-9]{1,12}", text))}
    return dict(list(found.items())[:_MOST_READ])


def _is_awaited(kind: str, other: Other) -> bool:
    if other.state is None:
        return True
    return other.state is State.QUEUED if kind == "after" else not other.state.is_final


def _never(job: Job, pairs: list[tuple[str, Other]]) -> Wait | None:
    ended = [(kind, other) for kind, other in pairs if other.state and other.state.is_final]
    failed = [other for kind, other in ended if kind in ("afterok", "aftercorr") and other.state is not State.COMPLETED]
    succeeded = [other for kind, other in ended if kind == "afternotok" and other.state is State.COMPLETED]
    unknown = [other for _kind, other in pairs if other.state is None]
    if failed:
        cause = _("%s had to succeed first, and did not") % listed(failed)
    elif succeeded:
        cause = _("it was to run only if %s failed") % listed(succeeded)
    elif unknown:
        cause = _("%s did not end as it required") % listed(unknown, any_one=True)
    else:
        return None
    if job.state == State.CANCELLED:
        text = _("The cluster cancelled it, because %s.")
    else:
        text = _("It will never start, because %s. Cancel it.")
    return Wait(text % cause, (failed or succeeded or unknown)[:MOST_LISTED])
