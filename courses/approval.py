"""Ask for a course, decide on it, change it, and copy it to the next term."""

import secrets
from typing import Any

from anyascii import anyascii
from django.conf import settings
from django.core.exceptions import PermissionDenied, ValidationError
from django.db import transaction
from django.db.models import F
from django.utils import timezone
from django.utils.text import slugify
from django.utils.translation import gettext as _

from accounts import applying, audit, people
from accounts.models import Role, User
from accounts.notices import notify, notify_role
from clusters.site import Cluster
from core.dispatch import enqueue
from courses import assignments, members, rights
from courses.handin import rules as hand_in_rules
from courses.models import Course, LabHour, Member

MAX_OPEN = 5


def clusters() -> list[Cluster]:
    """Return the clusters on which the portal can make a Slurm account, and those that need none."""
    return [
        cluster
        for cluster in settings.SITE.clusters
        if not cluster.supports.direct_use or (cluster.provisioning and cluster.provisioning.slurm_account)
    ]


@transaction.atomic
def ask(user: User, fields: dict[str, Any], *, copy_of: Course | None = None) -> Course:
    """Request a course. Asking twice for the same, as a double click does, gives the request that is open."""
    people.locked(user)
    if not applying.has_accepted_policy(user):
        raise ValidationError(_("Accept the usage policy first."))
    waiting = user.led_courses.filter(state=Course.State.ASKED)
    if same := waiting.filter(**fields).first():
        return same
    if waiting.count() >= MAX_OPEN:
        raise ValidationError(_("You have %d open requests. Wait for an answer, or withdraw one.") % MAX_OPEN)
    stem = slugify(anyascii(fields["title"]))[:16].strip("-_") or "course"
    course = Course.objects.create(lead=user, account=f"{stem}-{secrets.token_hex(3)}", **fields)
    if copy_of:
        _copy(copy_of, course)
    audit.record("course.asked", user, user, f"{course}: {terms_of(course)}")
    subject = _("%(name)s asks for the cluster: %(title)s") % {"name": user, "title": course}
    notify_role([Role.ADMIN], subject, terms_of(course), path=course.get_absolute_url(), but=user)
    return course


@transaction.atomic
def approve(course: Course, admin: User, terms: dict[str, Any]) -> None:
    course = _undecided(course, admin)
    vars(course).update(terms, state=Course.State.APPROVED)
    course.save()
    lead = people.locked(course.lead)
    if course.is_course and lead.role == Role.STUDENT:
        User.objects.filter(pk=lead.pk).update(role=Role.INSTRUCTOR)
        audit.record("role.changed", admin, lead, f"student to instructor, with {course}")
    members.invite_all(course)
    known = {"name": lead.name or lead.username, "role": Member.Role.INSTRUCTOR, "state": Member.State.ACTIVE}
    Member.objects.create(course=course, user=lead, email=lead.email.lower(), is_due=True, **known)
    audit.record("course.approved", admin, lead, f"{course}: {terms_of(course)}")
    notify(lead, _("Approved: %s") % course, terms_of(course), path=course.get_absolute_url())
    enqueue("keep_courses")


@transaction.atomic
def decline(course: Course, admin: User, reason: str) -> None:
    course = _undecided(course, admin)
    if not reason:
        raise ValidationError(_("Give a reason. The applicant will read it."))
    Course.objects.filter(pk=course.pk).update(state=Course.State.DECLINED, answer=reason)
    audit.record("course.declined", admin, course.lead, f"{course}: {reason}")
    notify(course.lead, _("Declined: %s") % course, reason, path=course.get_absolute_url())


@transaction.atomic
def withdraw(course: Course, user: User) -> None:
    course = rights.locked(course)
    if user != course.lead or course.state == Course.State.APPROVED:
        raise PermissionDenied
    audit.record("course.withdrawn", user, user, str(course))
    for assignment in course.assignments.all():
        assignments.delete(assignment, user)
    course.delete()


@transaction.atomic
def change(course: Course, by: User, fields: dict[str, Any]) -> None:
    course = rights.locked(course)
    before, was_open = terms_of(course), course.is_open
    vars(course).update(fields)
    course.save()
    if terms_of(course) != before:
        audit.record("course.changed", by, course.lead, f"{course}: from {before} to {terms_of(course)}")
    if course.is_open and not was_open:  # Those whose grants ran out get new ones.
        withdrawn = list(
            course.members.filter(grant__ended_at__date__lte=F("grant__ends_on")).values_list("pk", flat=True)
        )
        course.members.filter(grant__ended_at__isnull=False).exclude(pk__in=withdrawn).update(grant=None)
    members.all_changed(course)


@transaction.atomic
def set_closed(course: Course, admin: User, is_closed: bool) -> None:
    """Close or reopen a course. Closing ends everyone's access through it at once, but deletes nothing."""
    if not admin.is_admin:
        raise PermissionDenied
    course = rights.locked(course)
    if course.state != Course.State.APPROVED:
        raise ValidationError(_("Only an approved course or project can be closed or opened again."))
    if course.handed_back_at:
        raise ValidationError(_("Its account was handed back. Hand it over again, under Adopt."))
    if is_closed == bool(course.closed_at):
        return
    change(course, admin, {"closed_at": timezone.now() if is_closed else None})
    if is_closed:
        course.top_ups.all().delete()
    audit.record("course.closed" if is_closed else "course.reopened", admin, course.lead, str(course))
    subject = _("An admin has closed %s") if is_closed else _("An admin has opened %s again")
    members.notify_instructors(course, subject % course, "")


def terms_of(course: Course) -> str:
    parts = [
        _("%(first)s to %(last)s") % {"first": course.starts_on, "last": course.ends_on},
        _("%d GPU hours") % course.gpu_hours,
        course.member_hours is not None and _("%g for each student") % course.member_hours,
        _("GPUs at once for each: %d") % course.gpus,
        course.all_gpus is not None and _("for all: %d") % course.all_gpus,
        course.job_hours and _("jobs of up to %d h") % course.job_hours,
        course.lab_nodes
        and _("labs on %(nodes)d nodes for %(hours)d h a week")
        % {"nodes": course.lab_nodes, "hours": course.lab_hours},
    ]
    return ", ".join(str(part) for part in parts if part)


def _undecided(course: Course, admin: User) -> Course:
    if not admin.is_admin:
        raise PermissionDenied
    if admin == course.lead and people.with_role(Role.ADMIN).count() != 1:  # The only admin has nobody to ask.
        raise ValidationError(_("Nobody decides their own request. Another admin must."))
    course = rights.locked(course)
    if course.state != Course.State.ASKED:
        raise ValidationError(_("This has been decided already."))
    return course


def _copy(old: Course, new: Course) -> None:
    """Copy the staff, the assignments and the lab hours, but no student."""
    staff = old.members.filter(state=Member.State.ACTIVE).exclude(role=Member.Role.STUDENT).exclude(user=new.lead)
    Member.objects.bulk_create(
        Member(course=new, **person)
        for person in staff.exclude(email__in=["", new.lead.email.lower()]).values("email", "name", "role")
    )
    hand_in_rules.copy_policy(old, new)
    if new.cluster == old.cluster:
        for assignment in old.assignments.all():
            assignments.copy(assignment, new)
        labs = old.labs.values("weekday", "starts", "minutes", "partition", "nodes")
        LabHour.objects.bulk_create(LabHour(course=new, **lab) for lab in labs)
