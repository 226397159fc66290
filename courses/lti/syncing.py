"""Do each link's periodic work. Platforms have a lane each, so one that is dead holds up only its own courses."""

from datetime import timedelta

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from accounts import audit
from accounts.models import User
from core import clock, leases, live
from core.dispatch import enqueue
from core.live import topics
from courses.lti import calls, launching, marks, platforms, roster
from courses.lti.models import Launch, Link, RegistrationLink, SentMark

MARKS_EVERY, MARKS_EVERY_ONCE_ENDED = timedelta(minutes=1), timedelta(days=1)
ROSTER_EVERY, ROSTER_RETRY = timedelta(hours=6), timedelta(minutes=30)


def queue_due() -> None:
    for link in Link.objects.filter(_marks_are_due() | _roster_is_due(), platform__is_on=True):
        _queue(link)


def forget_old() -> None:
    Launch.objects.filter(created_at__lt=timezone.now() - launching.LIFETIME).delete()
    RegistrationLink.objects.filter(created_at__lt=timezone.now() - platforms.LINK_LIFETIME).delete()


def marks_changed(course_id: int) -> None:
    """Compare the course's marks now, and not within the minute. A platform that is failing keeps its pause."""
    for link in Link.objects.filter(course=course_id, marks_failures=0):
        Link.objects.filter(pk=link.pk).update(marks_due_at=timezone.now())
        _queue(link)


def read_roster_now(link: Link) -> None:
    Link.objects.filter(pk=link.pk).update(roster_due_at=timezone.now())
    _queue(link)


def follow_roster(link: Link, is_on: bool) -> None:
    Link.objects.filter(pk=link.pk).update(follows_roster=is_on, roster_due_at=timezone.now() if is_on else None)
    live.announce(topics.lti(link.course_id))


@transaction.atomic
def send_marks_now(link: Link, by: User, *, again: bool = False) -> None:
    """End every pause. `again` also repeats the marks that the platform has taken, in case it has lost them."""
    now, rows = timezone.now(), SentMark.objects.filter(column__link=link)
    if again:
        rows.filter(state=SentMark.State.SENT).exclude(score=None).update(state=SentMark.State.WAITING)
        audit.record("lti.marks_repeated", by, by, str(link.course))
    rows.update(retry_at=now)
    link.columns.update(retry_at=now)
    Link.objects.filter(pk=link.pk).update(marks_due_at=now)
    _queue(link)


def sync(link_id: str) -> None:
    with leases.hold(f"lti link {link_id}") as is_held:
        links = Link.objects.filter(pk=int(link_id), platform__is_on=True).select_related("course", "platform")
        if not is_held or not (link := links.first()):
            return
        connector = calls.Connector(link.platform)
        with connector.session:
            if links.filter(_roster_is_due()).exists():
                _sync_roster(link, connector)
            if links.filter(_marks_are_due()).exists():
                _sync_marks(link, connector)


def _queue(link: Link) -> None:
    enqueue("sync_lti", link.pk, lane=("", f"platform {link.platform_id}"))


def _marks_are_due() -> Q:
    return clock.due("marks_due_at", MARKS_EVERY_ONCE_ENDED)


def _roster_is_due() -> Q:
    return clock.due("roster_due_at", ROSTER_EVERY) & ~Q(roster_url="")


def _sync_roster(link: Link, connector: calls.Connector) -> None:
    row, now = Link.objects.filter(pk=link.pk), timezone.now()
    row.update(roster_due_at=now + ROSTER_RETRY)  # This stands if the worker is killed.
    pause = ROSTER_EVERY
    try:
        if link.course.is_open:
            report = roster.apply(link, roster.read(link, connector))
            row.update(roster_report=report, roster_read_at=now, roster_fault="")
    except (calls.Failed, ValidationError) as error:
        row.update(roster_fault=" ".join(error.messages) if isinstance(error, ValidationError) else str(error))
        pause = ROSTER_RETRY
    row.filter(roster_due_at=now + ROSTER_RETRY).update(roster_due_at=now + pause if link.follows_roster else None)
    live.announce(topics.lti(link.course_id), topics.ACCOUNTS)


def _sync_marks(link: Link, connector: calls.Connector) -> None:
    row, before = Link.objects.filter(pk=link.pk), _progress(link)
    # This is set first, so that a change during the turn makes the link due again.
    row.update(marks_due_at=timezone.now() + (MARKS_EVERY if link.course.is_open else MARKS_EVERY_ONCE_ENDED))
    if marks.compare(link):
        live.announce(topics.lti(link.course_id))
        before = _progress(link)
    try:
        is_done = marks.send(link, connector)
    except calls.Failed as error:
        due_at = timezone.now() + marks.pause_after(link.marks_failures)
        row.update(marks_fault=str(error), marks_failures=link.marks_failures + 1, marks_due_at=due_at)
    else:
        row.update(marks_fault="", marks_failures=0, **{} if is_done else {"marks_due_at": timezone.now()})
    if _progress(link) != before:
        live.announce(topics.lti(link.course_id))


def _progress(link: Link) -> list[object]:
    """Return what the link's page shows of the sending, so that the page is told only of a change."""
    faults = Link.objects.filter(pk=link.pk).values_list("marks_failures", "columns__fault").order_by("columns")
    return [*marks.unsent(link).order_by("pk").values_list("pk", "failures"), *faults]
