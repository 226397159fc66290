"""Link a platform's course to one here, and enrol those who launch from it."""

from django.core.exceptions import ValidationError
from django.db import IntegrityError, transaction
from django.db.models import QuerySet
from django.utils import timezone
from django.utils.translation import gettext as _

from accounts import audit
from accounts.models import User
from core import live
from core.live import topics
from courses import members, rights
from courses.lti.claims import Message
from courses.lti.models import Enrolment, Link, Platform
from courses.models import Course, Member

State = Member.State


def find(platform: Platform, message: Message) -> Link | None:
    links = platform.links.select_related("course")
    return links.filter(deployment=message.deployment, context_id=message.context.id).first()


def may_link(platform: Platform, message: Message) -> bool:
    """Say whether they teach the platform's course. Some platforms call an assistant an instructor too."""
    role = message.role(has_course_roles=platform.links.filter(has_course_roles=True).exists())
    return role == Member.Role.ASSISTANT and "TeachingAssistant" not in message.course_roles


def linkable(user: User) -> list[Course]:
    taught = user.memberships.filter(state=State.ACTIVE, role=Member.Role.INSTRUCTOR).values("course")
    courses = Course.objects.filter(pk__in=taught, kind=Course.Kind.COURSE, lti_link=None)
    return [course for course in courses if course.is_open]


def link_course(user: User, course_id: int, platform: Platform, message: Message, *, follows_roster: bool) -> None:
    course = next((course for course in linkable(user) if course.pk == course_id), None)
    if course is None or not may_link(platform, message):
        raise ValidationError(_("Choose an open course that you teach, and that is not linked yet."))
    try:
        with transaction.atomic():
            link = Link.objects.create(
                course=course,
                platform=platform,
                deployment=message.deployment,
                context_id=message.context.id,
                has_course_roles=bool(message.course_roles),
                follows_roster=follows_roster,
                roster_due_at=timezone.now() if follows_roster else None,
            )
            note_services(link, message)
            audit.record("lti.linked", user, user, f"{course} to {link}")
    except IntegrityError as error:
        raise ValidationError(_("Someone else has just linked one of these courses.")) from error


@transaction.atomic
def unlink(link: Link, by: User) -> None:
    """Undo the link. Its people stay enrolled, and the marks that were sent stay on the platform."""
    rights.locked(link.course)
    if Link.objects.filter(pk=link.pk).delete()[0]:
        audit.record("lti.unlinked", by, by, f"{link.course} from {link}")
        live.announce(topics.lti(link.course_id))


def note_services(link: Link, message: Message) -> None:
    """Keep the addresses that a launch names. One that names none, as a deep link's may, changes nothing."""
    told: dict[str, object] = {"title": message.context.title or link.title}
    if message.roster:
        told["roster_url"] = message.roster.context_memberships_url
    if message.gradebook:
        told |= {"columns_url": message.gradebook.lineitems or link.columns_url}
        told |= {"scopes": sorted(message.gradebook.scope) or link.scopes}
    if changed := {name: value for name, value in told.items() if getattr(link, name) != value}:
        vars(link).update(changed)
        Link.objects.filter(pk=link.pk).update(**changed)
        live.announce(topics.lti(link.course_id))


@transaction.atomic
def enrol(link: Link, user: User, message: Message) -> Member:
    """Enrol a student. The platform's staff, and whoever an instructor has dropped, must be admitted by one."""
    course = rights.locked(link.course)
    if not Link.objects.filter(pk=link.pk).exists():
        raise ValidationError(_("The instructor has just undone this course's link to the portal."))
    member = course.members.filter(user=user, state__in=(State.ACTIVE, State.ASKING)).first()
    has_come_in = False
    if member is None:
        member = _place_for(link, user, message.sub)
        role = message.role(has_course_roles=link.has_course_roles)
        if member.state != State.INVITED and role is None:
            raise ValidationError(_("You are not a student or on the staff of this course on the platform."))
        is_welcome = not member.pk or link.enrolments.filter(member=member, was_dropped=True).exists()
        has_come_in = is_welcome and member.state != State.INVITED
        if member.state != State.INVITED:
            member.role = role or Member.Role.STUDENT
        if member.state == State.INVITED or (is_welcome and not member.is_staff):
            member = members.enrol(member, user, user)
        else:
            member = _ask(member, user)
    _note_enrolment(link, member, message.sub, has_come_in)
    return member


def _place_for(link: Link, user: User, sub: str) -> Member:
    """Return their row in the course, or a new one. The launch's address is not used, since nobody has confirmed it."""
    course, email = members.open_course(link.course), user.email.lower()
    unclaimed = course.members.filter(user=None).exclude(email="")
    found = members.invitations(user).filter(course=course).first() or course.members.filter(user=user).first()
    if found := found or unclaimed.filter(email=email).first():
        return found
    if email and course.members.filter(email=email).exists():
        raise ValidationError(_("Someone else is enrolled under your address. Ask the instructor."))
    if listed := _listed_only(link, sub).first():
        listed.email = email
        return listed
    if course.members.count() >= members.MAX_MEMBERS:
        raise ValidationError(_("The course is full. Ask its instructor."))
    return Member(course=course, email=email, state=State.DROPPED)


def _listed_only(link: Link, sub: str) -> QuerySet[Member]:
    """Return the row that the roster made for this person, if nobody has taken it up."""
    made = link.enrolments.filter(sub=sub, is_from_platform=True).values("member")
    return Member.objects.filter(pk__in=made, user=None, role=Member.Role.STUDENT)


def _ask(member: Member, user: User) -> Member:
    course = member.course
    member.user, member.name, member.state = user, member.name or user.name, State.ASKING
    member.save()
    members.notify_instructors(course, _("People ask to join %s") % course, str(member), "courses:people")
    return member


def _note_enrolment(link: Link, member: Member, sub: str, has_come_in: bool) -> None:
    _listed_only(link, sub).delete()  # The roster invited them under another address.
    link.enrolments.filter(sub=sub).exclude(member=member).delete()
    known = {"sub": sub, "missing_since": None}
    came_in = {"is_from_platform": True, "was_dropped": False} if has_come_in else {}
    Enrolment.objects.update_or_create(link=link, member=member, defaults=known | came_in)
    live.announce(topics.lti(link.course_id), topics.ACCOUNTS)
