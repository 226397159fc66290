"""Add people to a course, drop them, and keep their grants in step."""

import logging
import secrets
from datetime import timedelta

from allauth.account.models import EmailAddress
from django.conf import settings
from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import Q, QuerySet
from django.urls import reverse
from django.utils import timezone
from django.utils.translation import gettext as _

from accounts import applying, audit, grants, mailing, people, provisioning
from accounts.models import Grant, User
from accounts.notices import notify
from core import clock, leases, live
from core.dispatch import enqueue
from core.live import topics
from courses import on_cluster, rights
from courses.models import Course, Member
from jobs.choices import Choices

logger = logging.getLogger(__name__)
State = Member.State
MAX_MEMBERS = 10_000


def what_staff_see(course: Course) -> str:
    if course.handed_over_at:
        return _("The staff of %s can see your use, and list the jobs that you charge to it. ") % course + _(
            "They see none of your scripts, output or files."
        )
    return (
        _("The staff of %s can see your use, and the scripts and output of the jobs that you charge to it. ") % course
    ) + _("They see none of your other jobs or files.")


def invitations(user: User) -> QuerySet[Member]:
    addresses = EmailAddress.objects.filter(user=user, verified=True).values("email")
    waiting = Member.objects.filter(email__in=addresses, state=State.INVITED, course__state=Course.State.APPROVED)
    last = timezone.localdate() - timedelta(days=settings.SITE.access.grace_days)
    return waiting.filter(course__ends_on__gte=last, course__closed_at=None).select_related("course__lead")


def is_setting_up(member: Member) -> bool:
    """Say whether the job form has yet to offer the member the course's account."""
    course, user = member.course, member.user
    if not (user and course.is_open) or (member.grant and not member.grant.is_active):
        return False
    has_cluster = member.grant and people.cluster_for(user, course.cluster)
    return not has_cluster or course.account not in Choices(user, {"cluster": course.cluster}, any_kind=True).accounts


def invite_all(course: Course) -> None:
    course.members.filter(state=State.INVITED).update(invite_at=timezone.now(), invite_error="")
    enqueue("keep_courses")


def all_changed(course: Course) -> None:
    course.members.exclude(user=None).update(is_due=True)
    enqueue("keep_courses")


@transaction.atomic
def add(course: Course, by: User, email: str, role: str, section: str = "") -> None:
    """Invite someone. With no role, a member of the course keeps theirs, and anyone else is a student."""
    course = open_course(course)
    if not settings.SITE.sign_in.allows(email):
        raise ValidationError(_("Nobody can sign in here with that address's domain."))
    member = course.members.get_or_create(email=email.lower(), defaults={"state": State.DROPPED})[0]
    role = role or (member.role if member.state in (State.ACTIVE, State.INVITED) else Member.Role.STUDENT)
    if member.user_id == course.lead_id and role != Member.Role.INSTRUCTOR:
        raise ValidationError(_("That is the lead, who stays an instructor."))
    if member.state in (State.DROPPED, State.ASKING):
        member.state, member.invite_at, member.invite_error = State.INVITED, timezone.now(), ""
    if by.is_admin and member.grant and member.grant.ended_at:
        member.grant = None
    member.role, member.section, member.is_due = role, section or member.section, bool(member.user)
    member.save()
    if member.is_staff:  # They no longer have a budget of their own to top up.
        course.top_ups.filter(member=member).delete()
    audit.record("course.invited", by, by, f"{member.email} as {role} to {course}")
    enqueue("keep_courses")


@transaction.atomic
def accept(user: User, member_id: int) -> Course:
    """Accept an invitation, and with it the usage policy, which the page shows."""
    member = invitations(user).filter(pk=member_id).first()
    if member:
        rights.locked(member.course)
    if member is None or not invitations(user).filter(pk=member_id).exists():
        raise ValidationError(_("That invitation is no longer open."))
    applying.accept_policy(user)
    enrol(member, user, user)
    return member.course


@transaction.atomic
def join(user: User, course: Course) -> Member:
    """Join by the link. Someone who was dropped needs approval, whatever the link says."""
    course = open_course(course)
    applying.accept_policy(user)
    if invited := invitations(user).filter(course=course).first():
        return enrol(invited, user, user)
    member = course.members.filter(user=user).first() or course.members.filter(email=user.email, user=None).first()
    if member and member.state in (State.ACTIVE, State.ASKING):
        return member
    if course.members.count() >= MAX_MEMBERS:
        raise ValidationError(_("The course is full. Ask its instructor."))
    is_new, member = member is None, member or Member(course=course, email=user.email.lower())
    if is_new and member.email and course.members.filter(email=member.email).exists():
        raise ValidationError(_("Someone else is enrolled under your address. Ask the instructor."))
    member.role = Member.Role.STUDENT
    if is_new and not course.join_needs_approval:
        return enrol(member, user, user)
    member.user, member.name, member.state = user, member.name or user.name, State.ASKING
    member.save()
    if course.members.filter(state=State.ASKING).count() == 1:  # A whole class that waits causes one mail.
        notify_instructors(course, _("People ask to join %s") % course, str(member), "courses:people")
    return member


@transaction.atomic
def admit(course: Course, by: User, chosen: QuerySet[Member]) -> None:
    open_course(course)
    for member in chosen.filter(course=course, state=State.ASKING).select_related("user", "course"):
        assert member.user
        enrol(member, member.user, by)
    enqueue("keep_courses")


@transaction.atomic
def drop(course: Course, by: User | None, chosen: QuerySet[Member]) -> None:
    rights.locked(course)
    chosen = chosen.filter(course=course).exclude(user=course.lead_id).exclude(state=State.DROPPED)
    if addresses := list(chosen.values_list("email", flat=True)):
        audit.record("course.dropped", by, by or course.lead, f"From {course}: {', '.join(addresses)}")
        course.top_ups.filter(member__in=chosen).delete()
        chosen.update(state=State.DROPPED, is_due=True, invite_at=None)
        enqueue("keep_courses")


@transaction.atomic
def set_link(course: Course, *, is_on: bool, needs_approval: bool, by: User | None = None) -> None:
    """Set the join link. Turning it off and on gives a new one."""
    secret = (course.join_secret or secrets.token_urlsafe(18)) if is_on else ""
    Course.objects.filter(pk=course.pk).update(join_secret=secret, join_needs_approval=needs_approval)
    state = ("on, with approval" if needs_approval else "on") if is_on else "off"
    audit.record("course.link", by, course.lead, f"{course}: {state}")


def notify_instructors(course: Course, subject: str, body: str, view: str = "courses:home") -> None:
    leads = course.members.filter(state=State.ACTIVE, role=Member.Role.INSTRUCTOR, user__is_active=True)
    for user in User.objects.filter(pk__in=leads.values("user")):
        notify(user, subject, body, path=reverse(view, args=[course.pk]))


def open_course(course: Course) -> Course:
    course = rights.locked(course)
    if not course.is_open:
        raise ValidationError(_("This has ended. Copy it to the next term, or ask an admin to extend it."))
    return course


def send_invitations() -> None:
    """Enrol at once those with a verified address who have accepted the policy, and mail the others."""
    is_due = Q(invite_at__isnull=False, invite_error="") | clock.due("invite_at", mailing.RETRY_AFTER)
    last = timezone.localdate() - timedelta(days=settings.SITE.access.grace_days)
    due = Member.objects.filter(is_due, state=State.INVITED, course__state=Course.State.APPROVED)
    due = due.filter(course__ends_on__gte=last, course__closed_at=None)
    batch = list(due.select_related("course__lead").order_by("invite_at", "pk")[:500])
    addresses = EmailAddress.objects.filter(email__in=[member.email for member in batch], verified=True)
    ready = addresses.filter(user__is_active=True, user__accepted_policy=applying.policy_version())
    known = {address.email: address.user for address in ready.select_related("user")}
    for member in (member for member in batch if member.email in known):
        with transaction.atomic():
            rights.locked(member.course)
            if current := due.filter(pk=member.pk).first():
                enrol(current, known[member.email], None)
    if unknown := [member.pk for member in batch if member.email not in known]:
        with leases.hold("invitations") as is_held:
            if is_held:
                _mail_invitations(due.filter(pk__in=unknown))
                live.announce(topics.ACCOUNTS, *map(topics.person, addresses.values_list("user", flat=True)))


def update_grants(course: Course) -> None:
    """Update the grants that are due. One that an admin has ended stays so, until an admin adds that person again."""
    for key in list(course.members.filter(is_due=True).values_list("pk", flat=True)):
        with transaction.atomic():
            member = rights.locked(course).members.select_related("grant", "user").filter(pk=key).first()
            if member and course.members.filter(pk=key, is_due=True).update(is_due=False) and member.user:
                _update_grant(member, member.user)
                live.announce(topics.person(member.user.pk), topics.ACCOUNTS)


def _update_grant(member: Member, user: User) -> None:
    course, grant = member.course, member.grant
    if member.state != State.ACTIVE or course.closed_at:
        if grant and grant.ended_at is None:
            grants.end(grant, by=None, why="grant.course_closed" if course.closed_at else "grant.dropped")
            Member.objects.filter(pk=member.pk).update(grant=None)
        return
    terms = {
        "title": str(course),
        "gpus": course.gpus,
        "hours": course.job_hours,
        "ends_on": course.lapses_on,
        "gpu_minutes": on_cluster.gpu_minutes(course, member.budget),
        "is_spent": member.is_spent,
    }
    if grant is None and course.is_open:
        place = {"cluster": course.cluster, "slurm_account": course.account, "is_enrolment": True}
        Member.objects.filter(pk=member.pk).update(grant=Grant.objects.create(user=user, **place, **terms))
    elif grant and any(getattr(grant, name) != value for name, value in terms.items()):
        warned = grant.warned_days if grant.ends_on == course.lapses_on else None
        Grant.objects.filter(pk=grant.pk).update(**terms, warned_days=warned)
    else:
        return
    provisioning.schedule_provisioning(user)


def enrol(member: Member, user: User, by: User | None) -> Member:
    course = member.course
    # They are listed under an earlier address.
    if other := course.members.filter(user=user).exclude(pk=member.pk).first():
        member.delete()
        is_in = other.state == State.ACTIVE
        other.email, other.role = member.email, other.role if is_in and other.is_staff else member.role
        other.name, other.section = member.name or other.name, member.section or other.section
        member = other
    if member.name and not user.name:
        user.name = member.name
        user.save(update_fields=["name"])
    member.user, member.name = user, member.name or user.name
    member.state, member.invite_at, member.is_due = State.ACTIVE, None, True
    member.save()
    audit.record("course.joined", by, user, f"{course}, as {member.role}")
    body = "" if member.is_staff else what_staff_see(course)
    notify(user, _("You are enrolled in %s") % course, body, path=course.get_absolute_url(), mail=by != user)
    if by == user:
        enqueue("keep_courses")
    return member


def _mail_invitations(due: QuerySet[Member]) -> None:
    for member in due.select_related("course__lead").order_by("invite_at", "pk"):
        row = due.filter(pk=member.pk)
        if not row.exists():  # They were dropped, or have joined, while the others' mail went out.
            continue
        try:
            _mail_invitation(member)
        except mailing.NotSent as error:
            logger.warning("The invitation of member %s was not mailed: %s", member.pk, error.__cause__)
            retry_at = None if isinstance(error, mailing.Rejected) else timezone.now() + mailing.RETRY_AFTER
            (due if isinstance(error, mailing.ServerDown) else row).update(invite_at=retry_at, invite_error=str(error))
        else:
            row.update(invite_at=None, invite_error="")


def _mail_invitation(member: Member) -> None:
    course = member.course
    values = {"lead": course.lead, "course": course, "email": member.email}
    body = _("%(lead)s invites you to use the GPU cluster for %(course)s. To accept, sign in or sign up as %(email)s:")
    link = settings.BASE_URL + reverse("courses:index")
    mailing.send(member.email, _("You are invited: %s") % course, f"{body % values}\n\n{link}\n")
