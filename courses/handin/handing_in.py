"""Take a hand-in. It is stored with the time of its click before anything is asked of a worker or a cluster."""

import hashlib
from datetime import datetime, timedelta

from django.core.exceptions import PermissionDenied, ValidationError
from django.db import transaction
from django.db.models import QuerySet
from django.http import Http404
from django.utils import timezone
from django.utils.translation import gettext as _

from accounts import audit
from courses import rights
from courses.handin import collecting, receipts, standing
from courses.handin.copies import Packed
from courses.handin.rules import rules_of, visible_assignments
from courses.models import HandInRules, Member, Submission, Team
from jobs.submission import KeyReused

TEAMMATES_APART = timedelta(seconds=30)
MOST_IN_AN_HOUR = 30


def rules_for(seat: rights.Seat, assignment_id: int) -> tuple[HandInRules, Member]:
    """Return what a hand-in needs, or raise the error with which a page or the API answers."""
    task = visible_assignments(seat).filter(pk=assignment_id).first()
    if task is None or (rules := rules_of(task)) is None:
        raise Http404
    if seat.member is None:
        raise PermissionDenied
    return rules, seat.member


def visible_submissions(seat: rights.Seat) -> QuerySet[Submission]:
    """Return a student's own hand-ins, or for the staff all. An admin who is not on the staff reads none."""
    rows = Submission.objects.filter(assignment__course=seat.course)
    if not seat.is_staff:
        rows = rows.filter(authors=seat.member) if seat.member else rows.none()
    return rows.select_related("assignment__template", "assignment__course", "sender", "team")


def hand_in_folder(rules: HandInRules, member: Member, *, clicked_at: datetime, key: str) -> Submission:
    if not member.course.supports.login_node:
        raise ValidationError(_("This course's cluster has no folders. Upload the files."))
    submission = _accept(rules, member, clicked_at, key, None)
    if submission.is_waiting:
        collecting.begin(submission)
        submission.refresh_from_db()
    return submission


def hand_in_upload(rules: HandInRules, member: Member, packed: Packed, *, clicked_at: datetime, key: str) -> Submission:
    return _accept(rules, member, clicked_at, key, packed)


@transaction.atomic
def _accept(rules: HandInRules, member: Member, clicked_at: datetime, key: str, packed: Packed | None) -> Submission:
    # Teammates take turns at these locks, which a change of teams takes too. Nobody else waits.
    Member.objects.select_for_update(no_key=True).get(pk=member.pk)
    list(Team.objects.select_for_update(no_key=True, of=["self"]).filter(members=member))
    task, key = rules.assignment, hashlib.sha256(key.encode(errors="replace")).hexdigest()
    if earlier := task.submissions.filter(sender=member, key=key).first():
        if earlier.is_upload != bool(packed) or (packed and packed.sha256 != earlier.sha256):
            raise KeyReused(_("This Idempotency-Key was used for a different hand-in. Send a new key."))
        return earlier
    now = standing.of(rules, member)
    submission = Submission(assignment=task, sender=member, team=now.team, key=key, handed_in_at=clicked_at)
    submission.is_upload, submission.is_trial = bool(packed), member.is_staff
    if packed and (earlier := collecting.repeated(submission, now.authors, packed.sha256)):
        return earlier
    if (spoilt := now.spoilt(clicked_at)) and packed and now.costs_more(clicked_at, spoilt):
        submission.first_click_at = spoilt.handed_in_at
    for earlier in now.replaced(clicked_at):  # A refusal below undoes this.
        receipts.fail(earlier, _("Your next hand-in took its place."), is_superseded=True)
        now = standing.of(rules, member)
    if not packed and (waiting := [row for row in now.hand_ins if row.is_waiting and row.sender_id == member.pk]):
        return waiting[0]  # That click brings the same folder, at a better time.
    _refuse_if_barred(now, submission)
    submission.collect_at = timezone.now() + collecting.RETRY_AFTER
    submission.save(force_insert=True)
    submission.authors.add(*now.authors)
    assert member.user
    audit.record("hand_in.sent", member.user, member.user, f"{task} in {task.course}, {submission.pk}")
    if packed:
        receipts.freeze(submission, packed, {})
    return submission


def _refuse_if_barred(now: standing.Standing, submission: Submission) -> None:
    moment = submission.handed_in_at
    for other in now.accepted:
        if other.sender_id != now.member.pk and abs(moment - other.handed_in_at) < TEAMMATES_APART:
            message = _(
                "%s has just handed in for your team, so yours was not taken. Look at that receipt. "
                "To replace it, hand in again in half a minute."
            )
            raise ValidationError(message % other.sender)
    if refusal := now.refusal(moment, is_upload=submission.is_upload):
        raise ValidationError(refusal)
    counted = now.accepted if submission.is_upload else now.hand_ins  # Clicks that failed never bar an upload.
    if sum(moment - other.handed_in_at < timedelta(hours=1) for other in counted) >= MOST_IN_AN_HOUR:
        raise ValidationError(_("You can hand in %d times an hour. Wait a while.") % MOST_IN_AN_HOUR, code="rate")
