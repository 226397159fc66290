"""Decide who may do what in a course."""

from dataclasses import dataclass

from django.core.exceptions import PermissionDenied
from django.db.models import Q, QuerySet
from django.http import Http404

from accounts.models import User
from courses.models import Course, Member


@dataclass(frozen=True)
class Seat:
    """A seat is a person's place in a course. An admin runs any course, but reads students' work only as its staff."""

    user: User
    course: Course
    member: Member | None

    @property
    def is_staff(self) -> bool:
        return bool(self.member and self.member.is_staff)

    @property
    def reads_work(self) -> bool:
        """Say whether they may read scripts and output. The members of a handed-over account never chose to join."""
        return self.is_staff and not self.course.handed_over_at

    @property
    def oversees(self) -> bool:
        return self.is_staff or self.user.is_admin

    @property
    def leads(self) -> bool:
        return self.user.is_admin or bool(self.member and self.member.role == Member.Role.INSTRUCTOR)


def courses_of(user: User) -> QuerySet[Course]:
    enrolled = user.memberships.filter(state=Member.State.ACTIVE).values("course")
    return Course.objects.filter(Q(pk__in=enrolled) | (Q(lead=user) & ~Q(state=Course.State.APPROVED)))


def seat(user: User, course_id: int, needs: str = "") -> Seat:
    """Return the user's seat if it has the property that `needs` names. Another's course looks like a missing one."""
    course = (Course.objects.all() if user.is_admin else courses_of(user)).filter(pk=course_id).first()
    if course is None:
        raise Http404
    found = Seat(user, course, course.members.filter(user=user, state=Member.State.ACTIVE).first())
    if needs and not (getattr(found, needs) and course.state == Course.State.APPROVED):
        raise PermissionDenied
    return found


def locked(course: Course) -> Course:
    """Lock the course for this transaction and return it as it is now, so that changes to it take turns."""
    return Course.objects.select_for_update(no_key=True).get(pk=course.pk)
