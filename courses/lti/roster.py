"""Read the platform's list of a course's people, and bring the course's students in step with it."""

from collections import Counter
from datetime import timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone
from django.utils.text import Truncator
from django.utils.translation import gettext as _
from pylti1p3.names_roles import NamesRolesProvisioningService

from accounts.models import User
from core import live
from core.live import topics
from courses import enrolling, members, rights
from courses.lti import calls
from courses.lti.claims import Listed, RosterPage
from courses.lti.models import Enrolment, Identity, Link
from courses.models import Member
from courses.roster import Roster, Student

State = Member.State
SCOPE = "https://purl.imsglobal.org/spec/lti-nrps/scope/contextmembership.readonly"
MAX_PAGES = 1000
MISSING_FOR = timedelta(hours=1)  # So two reads must agree.
DROPS_ONE_IN = 10
_ENROLLED = (State.ACTIVE, State.INVITED)


def read(link: Link, connector: calls.Connector) -> list[Listed]:
    """Return the whole list, or raise `Failed`. A part of it is never returned."""
    service = NamesRolesProvisioningService(connector, {"context_memberships_url": link.roster_url})
    people: list[Listed] = []
    url, seen = link.roster_url, set[str]()
    while url:
        if url in seen or len(seen) >= MAX_PAGES or len(people) > members.MAX_MEMBERS:
            raise calls.Failed(_("The platform's list does not end, or is too long."))
        seen.add(url)
        with calls.reading_answers():
            answer = service.get_nrps_data(url)
            page = RosterPage.model_validate(answer["body"])
        if page.context and page.context.id != link.context_id:
            raise calls.Failed(_("The platform sent the list of another course."))
        people += page.members
        url = answer["next_page_url"] or ""
    if not people:
        raise calls.Failed(_("The platform's list is empty, so nothing was changed."))
    return people


@transaction.atomic
def apply(link: Link, people: list[Listed]) -> str:
    """Invite the new students, drop the few who have left, and return a report."""
    course = members.open_course(link.course)
    if not Link.objects.filter(pk=link.pk).exists():
        return ""
    active = {person.sub: person for person in people if person.status == "Active"}
    students = [person for person in active.values() if person.role(has_course_roles=True) == Member.Role.STUDENT]
    # Whoever was dropped with the roster and is enrolled again has been added by hand.
    link.enrolments.filter(was_dropped=True, member__state__in=_ENROLLED).update(
        was_dropped=False, is_from_platform=False
    )
    invited, left_out = _invite(link, students)
    rows, missed_before = list(link.enrolments.all()), set(missing(link).values_list("pk", flat=True))
    for row in rows:
        row.missing_since = None if row.sub in active else row.missing_since or timezone.now()
    Enrolment.objects.bulk_update(rows, ["missing_since"], batch_size=500)
    gone = list(missing(link).filter(missing_since__lt=timezone.now() - MISSING_FOR).values_list("pk", flat=True))
    size = course.members.filter(state__in=_ENROLLED, role=Member.Role.STUDENT).count()
    is_few = bool(students) and missing(link).count() <= max(size // DROPS_ONE_IN, 1)
    dropped = drop_missing(link, gone, by=None) if is_few else 0
    if newly_missing := missing(link).exclude(pk__in=missed_before).select_related("member").order_by("member"):
        _tell_instructors(link, [row.member for row in newly_missing], is_few)
    counts = {"listed": len(students), "invited": invited, "dropped": dropped}
    report = _("Students listed: %(listed)d. Newly invited: %(invited)d. Dropped: %(dropped)d.") % counts
    if left_out:
        report += " " + _("Not invited, for want of an address of their own that can sign in here: %d.") % left_out
    return report


def missing(link: Link) -> QuerySet[Enrolment]:
    """Return the students who came from the platform, and whom it no longer lists."""
    students = link.enrolments.filter(member__state__in=_ENROLLED, member__role=Member.Role.STUDENT)
    return students.filter(is_from_platform=True, was_dropped=False).exclude(missing_since=None)


@transaction.atomic
def drop_missing(link: Link, enrolment_ids: list[int], by: User | None) -> int:
    rights.locked(link.course)
    leaving = list(missing(link).filter(pk__in=enrolment_ids).values_list("member", flat=True))
    link.enrolments.filter(member__in=leaving).update(was_dropped=True)
    members.drop(link.course, by, Member.objects.filter(pk__in=leaving))
    live.announce(topics.lti(link.course_id))
    return len(leaving)


def _tell_instructors(link: Link, absent: list[Member], is_few: bool) -> None:
    """Name those who have just gone from the list, since a drop takes them out of the gradebook."""
    names = Truncator(", ".join(map(str, absent))).chars(1000)
    outcome = _("They are too many to be dropped unasked. If they have left, choose “Drop them”.")
    if is_few:
        outcome = _("They are dropped if a later reading lacks them too. Their hand-ins and marks are kept.")
    subject = _("%(platform)s no longer lists some students of %(course)s")
    values = {"platform": link.platform, "course": link.course}
    members.notify_instructors(link.course, subject % values, f"{names}\n\n{outcome}", "courses:lti")


def _invite(link: Link, students: list[Listed]) -> tuple[int, int]:
    """Return how many were invited, and how many could not be. An invitation is taken up by a confirmed address."""
    course = link.course
    known = {row.sub: row for row in link.enrolments.select_related("member")}
    proven = dict(Identity.objects.filter(platform=link.platform).values_list("user", "sub"))
    everyone = list(course.members.all())
    by_sub = {proven[member.user_id]: member for member in everyone if member.user_id in proven}
    by_email = _by_address(link, everyone)
    taken = {row.member_id for row in known.values()}
    claims = Counter(person.email for person in students)
    new, back, matched, left_out = [], [], [], 0
    for person in students:
        if row := known.get(person.sub):
            back += [row.member] if row.was_dropped and row.member.state == State.DROPPED else []
            continue
        is_own = person.email and claims[person.email] == 1
        member = by_sub.get(person.sub) or (by_email.get(person.email) if is_own else None)
        if member and member.pk not in taken and proven.get(member.user_id or 0, person.sub) == person.sub:
            matched.append(Enrolment(link=link, member=member, sub=person.sub))
            taken.add(member.pk)
        elif not member and is_own and settings.SITE.sign_in.allows(person.email):
            new.append(person)
        else:
            left_out += 1
    listed = [Student(person.email, person.full_name) for person in new]
    listed += [Student(member.email) for member in back if member.email]
    added = enrolling.apply(course, None, Roster(listed), set()).added if listed else []
    made = {member.email: member for member in added}
    matched += [Enrolment(link=link, member=made[each.email], sub=each.sub, is_from_platform=True) for each in new]
    Enrolment.objects.bulk_create(matched, batch_size=500)
    link.enrolments.filter(member__in=back, member__state=State.INVITED).update(was_dropped=False)
    return len(added), left_out


def _by_address(link: Link, everyone: list[Member]) -> dict[str, Member]:
    """Return the members by the address that they are listed under, and by those that they have confirmed."""
    by_id = {member.pk: member for member in everyone}
    confirmed = link.course.members.filter(user__emailaddress__verified=True)
    found = {email: by_id[key] for email, key in confirmed.values_list("user__emailaddress__email", "pk")}
    return found | {member.email: member for member in everyone}
