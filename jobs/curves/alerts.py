"""Tells a job's owner, once, that its loss has turned NaN or that it is too slow for its time limit."""

from datetime import timedelta

from django.db import transaction
from django.utils import timezone
from django.utils.translation import gettext as _

from accounts.notices import notify
from core import clock
from jobs import amounts, timing
from jobs.curves import names, sources
from jobs.curves.models import RunCurves, Watch
from jobs.models import Job
from schedulers.types import JobStatus, State

SHORTEST_MEASURE_SECONDS = 60
MARGIN = 1.1
NEWS_FOR = timedelta(hours=1)  # Nobody is told of a run that ended longer ago.


def broken_loss(results: dict[str, float | None]) -> str:
    """Return the name of a loss that is now NaN or infinite. One that has recovered, as after an overflow, is not."""
    return next((name for name, value in results.items() if value is None and names.is_loss(name)), "")


def measure_pace(job: Job, status: JobStatus, row: RunCurves, now: float) -> None:
    """Note the run time that the log's counts lead to, if that is beyond the limit. Call it after each reading.

    Each guess errs on the quick side. A count that has just moved may have done so right after the reading before, and
    one that covers only an epoch still takes no longer than the whole run.
    """
    run, used, limit = row.run, timing.run_time(status, timezone.now()), status.time_limit_minutes
    is_running = status.state is State.RUNNING and not status.is_suspended
    if not (is_running and used and limit) or run.unread_bytes or job.keeps_going:
        run.marks, row.needed_seconds = {}, None
        return
    counters = {
        f"{source.group} {key}": counter
        for source in run.sources.values()
        for key, counter in (source.log.counters if source.log else {}).items()
        if counter.done > 1  # The first step includes loading and compiling.
    }
    run.marks = {key: mark for key, mark in run.marks.items() if key in counters}
    needs = []
    for key, counter in counters.items():
        mark = run.marks.get(key)
        if mark is None or mark.setbacks != counter.setbacks or mark.at > now:
            run.marks[key] = sources.Mark(now, counter.done, counter.setbacks, counter.done)
            continue
        seconds = run.read_at - mark.at
        if counter.done > mark.latest and seconds >= SHORTEST_MEASURE_SECONDS:
            left = (counter.total - counter.done - 1) * seconds / (counter.done - mark.done)
            mark.needed = used.total_seconds() - (now - run.read_at) + left
        mark.latest = counter.done
        needs.append(mark.needed)
    row.needed_seconds = max(needs) if max(needs, default=0) > MARGIN * 60 * limit else None


@transaction.atomic
def tell(job: Job, status: JobStatus, row: RunCurves, *, was_broken: bool = False) -> None:
    """A sweep gets one notice of each kind, for the first run that calls for it.

    A log may grow faster than it is read. So a loss that `was_broken` at an earlier point does not wait for its end.
    """
    is_old = status.ended_at and clock.age(status.ended_at) > NEWS_FOR
    if (row.unread_bytes and not was_broken) or job.cancel_asked_at or is_old:
        return
    watch, subject = Watch.objects.filter(job=job), f"{job.name}, {_('run')} {row.task}" if row.task else job.name
    path = job.get_absolute_url() + (f"?task={row.task}" if row.task else "")
    if (loss := broken_loss(row.results)) and watch.filter(told_of_nan=False).update(told_of_nan=True):
        title = _("%s: the loss has turned NaN") % subject
        notify(job.owner, title, nan_advice(loss, status), path=path, mail=not job.from_shell)
    if row.needed_seconds and watch.filter(told_of_pace=False).update(told_of_pace=True):
        title = _("%s: it will not finish within its time limit") % subject
        notify(job.owner, title, pace_advice(row.needed_seconds, status), path=path, mail=not job.from_shell)


def nan_advice(loss: str, status: JobStatus) -> str:
    advice = _("%s is NaN or infinite. Try a lower learning rate, and check the data for missing values.") % loss
    return (
        advice
        if status.state.is_final
        else f"{advice} {_('The run is still using its time, so consider stopping it.')}"
    )


def pace_advice(needed_seconds: float, status: JobStatus) -> str:
    return _(
        "At its pace so far it needs at least %(needed)s, and its limit is %(limit)s. Unless it stops early by itself, "
        "see that it saves checkpoints, or start it again with more time."
    ) % {
        "needed": amounts.format_duration(timedelta(minutes=needed_seconds // 60)),
        "limit": amounts.format_duration(timedelta(minutes=status.time_limit_minutes or 0)),
    }
