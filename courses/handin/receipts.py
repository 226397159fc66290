"""Settle a hand-in, with its copy or with the reason why it has none, and tell its authors."""

from datetime import datetime
from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone
from django.utils.translation import gettext as _

from accounts import audit
from accounts.models import User
from accounts.notices import notify
from core import live, once
from core.live import topics
from courses import members
from courses.handin import lateness
from courses.handin.copies import Packed
from courses.handin.rules import on_clock
from courses.models import FrozenCopy, Submission

MAX_MAILED_FILES = 50


def waiting() -> QuerySet[Submission]:
    return Submission.objects.filter(frozen_at=None, failed_at=None)


@transaction.atomic
def freeze(submission: Submission, packed: Packed, changed: dict[str, datetime]) -> None:
    """Store the copy, unless another process was first. A change to a folder alone is noted, and moves no time."""
    moments = [at for path, at in changed.items() if not path.endswith("/")]
    changed_at = max(filter(None, [*moments, submission.changed_at]), default=None)
    values: dict[str, Any] = {"files": packed.files, "left_out": packed.left_out, "sha256": packed.sha256, "fault": ""}
    values |= {"frozen_at": timezone.now(), "collect_at": None, "changed": sorted(changed), "changed_at": changed_at}
    # The attempt comes back only once, because a student can bring this about at will.
    theirs = submission.assignment.submissions.filter(authors__in=submission.authors.all())
    if changed_at and not theirs.exclude(changed_at=None).exclude(pk=submission.pk).exists():
        values["uses_attempt"] = False
    if not waiting().filter(pk=submission.pk).update(**values):
        return
    FrozenCopy.objects.create(submission_id=submission.pk, archive=packed.archive)
    vars(submission).update(values)
    assessed, course = lateness.assess([submission]), submission.assignment.course
    subject = _("Your files changed after you handed in %s") if moments else _("Your receipt for %s")
    for (_submission, author), late in assessed.items():
        if author.user:
            body = _receipt(submission, late)
            notify(author.user, subject % submission.assignment, body, path=submission.get_absolute_url())
    if submission.is_in_doubt and any(late.is_late for late in assessed.values()):
        body = _("The portal could not copy the files as they were at the click, so it counts as late unless excused:")
        link = f"{body} {submission.sender}, {submission.assignment}."
        members.notify_instructors(course, _("A hand-in in %s needs your decision") % course, link)
    live.announce(topics.hand_ins(course.pk))


@transaction.atomic
def fail(submission: Submission, reason: str, *, is_superseded: bool = False) -> None:
    """Give up on a hand-in, and give the attempt back. Nobody needs to be told of one that is superseded."""
    values = {"failed_at": timezone.now(), "fault": reason, "collect_at": None, "uses_attempt": False}
    values["is_superseded"] = is_superseded
    if not waiting().filter(pk=submission.pk).update(**values):
        return
    vars(submission).update(values)
    for user in User.objects.filter(memberships__submissions=submission):
        live.announce(topics.person(user.pk))
        if not is_superseded:
            body = f"{reason}\n\n" + _("No attempt was used. Hand in again, or upload the files on its page.")
            notify(user, _("%s was NOT handed in") % submission.assignment, body, path=submission.get_absolute_url())
    if not is_superseded:
        once.allow_again(submission.get_absolute_url())
    live.announce(topics.hand_ins(submission.assignment.course_id))


@transaction.atomic
def excuse(submission: Submission, by: User, *, is_excused: bool) -> None:
    """Let a hand-in whose files may be newer count from the student's click, or take that back."""
    doubted = Submission.objects.filter(pk=submission.pk).exclude(changed_at=None, first_click_at=None)
    if not doubted.exclude(is_excused=is_excused).update(is_excused=is_excused):
        return
    submission.is_excused, task = is_excused, submission.assignment
    body = _("It counts from %s.") % on_clock(task.course, submission.counts_from)
    for user in User.objects.filter(memberships__submissions=submission):
        audit.record("hand_in.excused", by, user, f"{task} in {task.course}, {submission.pk}: {body}")
        notify(user, _("A decision on your hand-in of %s") % task, body, path=submission.get_absolute_url())
    live.announce(topics.hand_ins(task.course_id))


def _receipt(submission: Submission, late: lateness.Lateness) -> str:
    course = submission.assignment.course
    lines = [_("Handed in on %s.") % on_clock(course, submission.handed_in_at)]
    if submission.changed_at:
        names = ", ".join(submission.changed_files[:10])
        lines += [
            _("These changed before the portal could copy them: %s.") % names
            if names
            else _("Your login kept the portal from copying the files."),
            _("The copy counts from %s.") % on_clock(course, submission.changed_at),
            _("You can upload the files as they were, on the assignment's page, within two days."),
        ]
        lines += [] if submission.uses_attempt else [_("No attempt was used.")]
    if late.is_after_closing:
        lines.append(_("That is after hand-in closed, so it earns nothing unless your instructor excuses it."))
    elif late.days:
        cost = {"days": late.days, "grace": late.grace_days, "percent": late.percent}
        lines.append(_("Days late: %(days)d. Grace days used: %(grace)d. It costs %(percent)g %% of the mark.") % cost)
    else:
        lines.append(_("That is on time."))
    lines += ["", _("SHA-256 of the zip: %s") % submission.sha256]
    lines += [f"{file['sha256']}  {file['path']}" for file in submission.files[:MAX_MAILED_FILES]]
    if len(submission.files) > MAX_MAILED_FILES:
        lines.append(_("The receipt's page lists all %d files.") % len(submission.files))
    if submission.left_out:
        lines += ["", _("Left out: %s") % ", ".join(list(submission.left_out)[:10])]
    return "\n".join(lines)
