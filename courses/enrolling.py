"""Compare an uploaded roster with a course's people, and apply the difference."""

from dataclasses import dataclass, field

from allauth.account.models import EmailAddress
from django.conf import settings
from django.core.exceptions import ValidationError
from django.db import transaction
from django.utils import timezone
from django.utils.translation import gettext as _

from accounts import audit
from accounts.models import User
from core.dispatch import enqueue
from courses import members
from courses.models import Course, Member
from courses.roster import Roster, Skipped


@dataclass
class Difference:
    """A difference holds the members as they would be. None of it is saved."""

    added: list[Member] = field(default_factory=list)
    changed: list[Member] = field(default_factory=list)
    absent: list[Member] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    same: int = 0


def difference(course: Course, roster: Roster) -> Difference:
    found, known = Difference(skipped=list(roster.skipped)), {member.email: member for member in course.members.all()}
    others = EmailAddress.objects.filter(verified=True, user__memberships__course=course)
    listed = {student.email for student in roster.students}
    for address, known_as in others.values_list("email", "user__memberships__email"):
        if address in listed and address not in known and known_as in known and known_as not in listed:
            known[address] = known.pop(known_as)  # This is the same person, under another address of theirs.
    for student in roster.students:
        member = known.pop(student.email, None) or Member(
            course=course, email=student.email, state=Member.State.DROPPED
        )
        is_enrolled = member.state in (Member.State.ACTIVE, Member.State.INVITED)
        name, section = student.name or member.name, member.section if student.section is None else student.section
        if is_enrolled and member.is_staff:
            found.skipped.append(Skipped(0, student.email, _("They are on the staff already.")))
        elif not is_enrolled and not settings.SITE.sign_in.allows(student.email):
            found.skipped.append(Skipped(0, student.email, _("Nobody can sign in here with that address's domain.")))
        elif is_enrolled and (name, section) == (member.name, member.section):
            found.same += 1
        else:
            member.name, member.section = name, section
            (found.changed if is_enrolled else found.added).append(member)
    students = (member for member in known.values() if not member.is_staff)
    found.absent = [member for member in students if member.state in (Member.State.ACTIVE, Member.State.INVITED)]
    return found


@transaction.atomic
def apply(course: Course, by: User | None, roster: Roster, drop: set[int]) -> Difference:
    """Enrol the roster. `drop` holds those whom the instructor saw in the preview, and chose to drop."""
    found = difference(members.open_course(course), roster)
    new = [member for member in found.added if member.pk is None]
    if course.members.count() + len(new) > members.MAX_MEMBERS:
        raise ValidationError(_("A course can have %d people. Ask for a second one.") % members.MAX_MEMBERS)
    for member in found.added:
        member.state, member.role, member.invite_at = Member.State.INVITED, Member.Role.STUDENT, timezone.now()
        member.invite_error = ""
    old = [member for member in found.added if member.pk] + found.changed
    Member.objects.bulk_update(old, ["name", "section", "state", "role", "invite_at", "invite_error"], batch_size=100)
    Member.objects.bulk_create(new, batch_size=500)
    found.absent = [member for member in found.absent if member.pk in drop]
    members.drop(course, by, course.members.filter(pk__in=[member.pk for member in found.absent]))
    audit.record(
        "course.roster", by, by or course.lead, f"{course}: {len(found.added)} added, {len(found.changed)} changed"
    )
    enqueue("keep_courses")
    return found
