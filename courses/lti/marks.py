"""Compare the released marks with what each column was last sent, and send the difference."""

import time
from datetime import timedelta
from typing import Any

from django.db import transaction
from django.db.models import F, QuerySet
from django.utils import timezone
from django.utils.translation import gettext as _
from pylti1p3.grade import Grade
from pylti1p3.lineitem import LineItem

from core import clock
from courses import rights
from courses.lti import calls, columns
from courses.lti.models import Column, Identity, Link, SentMark
from courses.marks import released, sheet
from courses.models import Member

State = SentMark.State
Scores = dict[tuple[int, str], dict[str, Any]]  # Each is under a member's id and their id on the platform.
FIRST_PAUSE, LONGEST_PAUSE = timedelta(seconds=30), timedelta(hours=1)
COLUMN_PAUSE = timedelta(minutes=10)
TURN_SECONDS = 30  # The platform's other courses then get their turn.


def pause_after(failures: int) -> timedelta:
    return min(FIRST_PAUSE * (1 << min(failures, 20)), LONGEST_PAUSE)


def unsent(link: Link) -> QuerySet[SentMark]:
    """Return what the platform has yet to take. Nothing more is sent for a student who has been dropped."""
    enrolled = SentMark.objects.filter(column__link=link, member__state=Member.State.ACTIVE)
    return enrolled.exclude(state=State.SENT)


def compare(link: Link) -> bool:
    """Note what is to be sent, and return whether that has changed."""
    proven = Identity.objects.filter(platform=link.platform, user__memberships__course=link.course)
    subs = dict(link.enrolments.exclude(sub__in=proven.values("sub")).values_list("member", "sub"))
    subs |= dict(proven.values_list("user__memberships", "sub"))
    has_changed = False
    for column in link.columns.select_related("assignment"):
        marks = released.marks_of(column.assignment)
        wanted = {(mark.member.pk, subs.get(mark.member.pk, "")): _score(mark) for mark in marks}
        has_changed |= _store(column, link, _being_regraded(column, link, wanted) | wanted)
    return has_changed


def send(link: Link, connector: calls.Connector) -> bool:
    """Send what is due, and return whether all of it had its turn. Raise `Failed` if the platform does not work."""
    deadline = time.monotonic() + TURN_SECONDS
    for column in link.columns.filter(clock.due("retry_at", COLUMN_PAUSE)).select_related("assignment__template"):
        _prepare(column, connector)
    ready = unsent(link).exclude(sub="").exclude(column__url="").select_related("column")
    # A mark that the platform chokes on comes last, so that it does not keep the others back.
    for mark in ready.filter(clock.due("retry_at", LONGEST_PAUSE)).order_by("failures", "pk"):
        if time.monotonic() > deadline:
            return False
        _send_one(mark, link, connector)
    return True


def _score(mark: released.ReleasedMark) -> dict[str, Any]:
    handed_in_at = mark.handed_in_at and mark.handed_in_at.isoformat(timespec="milliseconds")
    return {"points": max(mark.points, 0), "out_of": mark.out_of, "comment": mark.comment, "at": handed_in_at}


def _being_regraded(column: Column, link: Link, wanted: Scores) -> Scores:
    """Return the scores that stand while a grading is under way. A regrade would otherwise empty the column."""
    marked = {member_id for member_id, _sub in wanted}
    given = column.marks.filter(was_tried=True, score__isnull=False, member__state=Member.State.ACTIVE)
    rows = [row for row in given.select_related("member") if row.member_id not in marked and not row.member.is_staff]
    if not (rows and released.is_released(column.assignment)):
        return {}
    tasks = list(sheet.marked_tasks(link.course).filter(pk=column.assignment_id))
    under_way = (sheet.Status.WAITING, sheet.Status.MARKED)  # The grading may have ended since the marks were read.
    kept = {line.member.pk for line in sheet.lines(tasks, [row.member for row in rows]) if line.status in under_way}
    return {(row.member_id, row.sub): row.score for row in rows if row.member_id in kept and row.score}


@transaction.atomic
def _store(column: Column, link: Link, wanted: Scores) -> bool:
    rights.locked(link.course)
    if not Column.objects.filter(pk=column.pk).exists():
        return False
    rows = {(row.member_id, row.sub): row for row in column.marks.select_related("member")}
    marked = {sub for _member, sub in wanted}
    changed, needless = [], []
    for key, row in rows.items():
        score = wanted.get(key)
        if score is None and (not row.was_tried or row.sub in marked):
            needless.append(row.pk)
        elif score != row.score and row.member.state == Member.State.ACTIVE:  # A dropped student's mark stays there.
            row.score, row.state, row.fault, row.failures, row.retry_at = score, State.WAITING, "", 0, timezone.now()
            changed.append(row)
    new = [
        SentMark(column=column, member_id=key[0], sub=key[1], score=wanted[key]) for key in wanted if key not in rows
    ]
    column.marks.filter(pk__in=needless).delete()
    SentMark.objects.bulk_update(changed, ["score", "state", "fault", "failures", "retry_at"], batch_size=100)
    SentMark.objects.bulk_create(new, batch_size=500)
    return bool(needless or changed or new)


def _prepare(column: Column, connector: calls.Connector) -> None:
    row = Column.objects.filter(pk=column.pk)
    try:
        if not column.url and column.marks.exists():
            columns.locate(column, connector)
        if current := row.exclude(url="").first():
            columns.update_terms(current, connector)
    except calls.Failed as error:
        row.update(fault=str(error), retry_at=timezone.now() + COLUMN_PAUSE)
    else:
        row.exclude(fault="").update(fault="")


def _send_one(mark: SentMark, link: Link, connector: calls.Connector) -> None:
    row, gradebook = SentMark.objects.filter(pk=mark.pk), columns.service(link, connector)
    if not gradebook.can_put_grade():
        raise calls.Failed(_("The platform does not let the portal send marks. Its admin can allow that."))
    if not row.update(was_tried=True):
        return
    try:
        with calls.reading_answers():
            gradebook.put_grade(_grade(mark), LineItem({"id": mark.column.url}))
    except calls.Failed as error:
        is_refused, retry_at = isinstance(error, calls.Refused), timezone.now() + pause_after(mark.failures)
        state = State.REFUSED if is_refused else State.WAITING
        row.update(state=state, fault=str(error), failures=F("failures") + 1, retry_at=retry_at)
        if not is_refused:
            raise
    else:
        row.update(state=State.SENT, fault="", failures=0)


def _grade(mark: SentMark) -> Grade:
    """Build the score. Times are given as text, since the library would cut them to seconds, and two might tie."""
    grade = Grade().set_user_id(mark.sub).set_timestamp(timezone.now().isoformat(timespec="milliseconds"))
    if mark.score is None:
        return grade.set_activity_progress("Initialized").set_grading_progress("NotReady")
    grade.set_score_given(mark.score["points"]).set_score_maximum(mark.score["out_of"])
    if mark.score["comment"]:
        grade.set_comment(mark.score["comment"])
    if mark.score["at"]:
        grade.set_submitted_at(mark.score["at"])
    return grade.set_activity_progress("Completed").set_grading_progress("FullyGraded")
