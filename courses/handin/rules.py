"""Set an assignment's rules and extensions, and say which assignments a person may see."""

from datetime import datetime
from typing import Any

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import QuerySet
from django.urls import reverse
from django.utils.translation import gettext as _

from accounts import audit
from accounts.models import User
from accounts.notices import notify
from core import live
from core.live import topics
from courses import rights
from courses.models import Assignment, Course, Extension, HandInPolicy, HandInRules, Member

TIMES = ("opens_at", "due_at", "closes_at")
FIELDS = (*TIMES, "points", "by_team", "late_percent", "max_grace_days", "attempts", "wanted", "required")


def visible_assignments(seat: rights.Seat) -> QuerySet[Assignment]:
    """Start every lookup of an assignment here. A student sees one only when it is published and has opened."""
    tasks = seat.course.assignments.select_related("template")
    return tasks if seat.oversees else tasks.open_to_students()


def rules_of(assignment: Assignment) -> HandInRules | None:
    if found := HandInRules.objects.filter(assignment=assignment).first():
        found.assignment = assignment
    return found


def on_clock(course: Course, moment: datetime) -> str:
    """Write a time for a mail or a message, where no script puts it into the reader's zone."""
    return f"{moment.astimezone(course.clock):%a %d %b %Y, %H:%M:%S %Z}"


@transaction.atomic
def save(assignment: Assignment, by: User, given: dict[str, Any]) -> HandInRules:
    course = rights.locked(assignment.course)
    before = rules_of(assignment)
    rules = HandInRules.objects.update_or_create(assignment=assignment, defaults=given)[0]
    changes = [f"{name} {given[name]}" for name in given if not before or getattr(before, name) != given[name]]
    if changes:
        audit.record("hand_in.rules", by, by, f"{assignment} in {course}: {', '.join(changes)}")
        live.announce(topics.deadlines(course.pk), topics.hand_ins(course.pk))
    return rules


@transaction.atomic
def remove(assignment: Assignment, by: User) -> None:
    """Make it an assignment that is only run."""
    rights.locked(assignment.course)
    delete_trials(assignment)
    assignment.extensions.all().delete()
    if HandInRules.objects.filter(assignment=assignment).delete()[0]:
        audit.record("hand_in.rules", by, by, f"{assignment} in {assignment.course}: removed")
        live.announce(topics.deadlines(assignment.course_id))


def delete_trials(assignment: Assignment) -> None:
    """Clear the way for deleting an assignment or its rules, unless students have handed it in or have marks."""
    if assignment.submissions.filter(is_trial=False, failed_at=None).exists():
        raise ValidationError(
            _("Students have handed this in, so it stays. To take no more, set a closing time, or make it a draft.")
        )
    if assignment.marks.exclude(by_hand=None, adjustment=0, comment="").exists():
        raise ValidationError(_("Students have marks for this, so it stays. To hide it, make it a draft."))
    assignment.submissions.exclude(is_trial=False, failed_at=None).delete()


@transaction.atomic
def set_policy(course: Course, by: User, given: dict[str, int | None]) -> HandInPolicy:
    before = HandInPolicy.of(rights.locked(course))
    if changes := [f"{name} {value}" for name, value in given.items() if getattr(before, name) != value]:
        audit.record("hand_in.policy", by, by, f"{course}: {', '.join(changes)}")
        live.announce(topics.deadlines(course.pk), topics.hand_ins(course.pk))
    return HandInPolicy.objects.update_or_create(course=course, defaults=given)[0]


@transaction.atomic
def extend(assignment: Assignment, by: User, people: list[Member], due_at: datetime | None, extra: int | None) -> None:
    """Give each of these a due time and extra attempts of their own. What is None stays as it is."""
    course, rules = rights.locked(assignment.course), rules_of(assignment)
    if rules is None:
        raise ValidationError(_("This assignment is not handed in. Save its rules first."))
    usual = rules.due_at or rules.closes_at
    if due_at and not (usual and due_at > usual):
        raise ValidationError(_("An extension must end after the assignment's own due time, and needs one."))
    if extra and rules.attempts is None:
        raise ValidationError(_("Attempts are not limited here, so nobody needs extra ones."))
    given = {name: value for name, value in {"due_at": due_at, "extra_attempts": extra}.items() if value is not None}
    terms = [_("It is due for you on %s.") % on_clock(course, due_at)] if due_at else []
    terms += [_("Your extra attempts: %d.") % extra] if extra is not None else []
    for member in people:
        if Extension.objects.filter(assignment=assignment, member=member, **given).exists():
            continue
        Extension.objects.update_or_create(assignment=assignment, member=member, defaults=given)
        _note_extension(assignment, by, member, _("You have an extension for %s") % assignment, " ".join(terms))


@transaction.atomic
def end_extension(extension: Extension, by: User) -> None:
    assignment = extension.assignment
    if Extension.objects.filter(pk=extension.pk).delete()[0]:
        subject = _("Your extension for %s was taken back") % assignment
        _note_extension(assignment, by, extension.member, subject, _("The assignment's own rules apply to you."))


def copy(old: Assignment, new: Assignment) -> None:
    """Copy the rules. Their times keep their day of the term, and their hour on the course's clock."""
    if rules := rules_of(old):
        values, shift = {name: getattr(rules, name) for name in FIELDS}, new.course.starts_on - old.course.starts_on
        for name in (name for name in TIMES if values[name]):
            values[name] = (values[name].astimezone(old.course.clock) + shift).replace(tzinfo=new.course.clock)
        HandInRules.objects.create(assignment=new, **values)


def copy_policy(old: Course, new: Course) -> None:
    if (policy := HandInPolicy.of(old)).pk:
        HandInPolicy.objects.create(course=new, grace_days=policy.grace_days, team_size=policy.team_size)


def _note_extension(assignment: Assignment, by: User, member: Member, subject: str, terms: str) -> None:
    course = assignment.course
    audit.record("hand_in.extension", by, member.user or by, f"{assignment} in {course}, {member.email}: {terms}")
    live.announce(topics.deadlines(course.pk), topics.hand_ins(course.pk))
    if member.user:
        notify(member.user, subject, terms, path=reverse("courses:assignment", args=[course.pk, assignment.pk]))
