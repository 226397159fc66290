"""This module keeps a restore from giving back a place in a course, a closed course, an old link or wider terms."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db import connection, transaction

from accounts import audit
from accounts.models import AuditEvent
from courses import members
from courses.models import Course, Member
from operations.revocations import tighter

_LIMITS = ("ends_on", "gpu_hours", "member_hours", "gpus", "all_gpus", "job_hours", "lab_nodes", "lab_hours")
_NOT_ENROLLED = (Member.State.DROPPED, Member.State.ASKING)  # Someone who was dropped may have asked to join again.


@dataclass(frozen=True)
class CourseSnapshot:
    """This is the state of one course in the database that the restore replaces."""

    course: dict[str, Any]
    members: list[dict[str, Any]]


def read(since: datetime) -> list[CourseSnapshot]:
    """Return the courses' states, or nothing if none has changed since then, as in a database older than the backup."""
    if not AuditEvent.objects.filter(at__gte=since, action__startswith="course.").exists():
        return []
    with connection.cursor() as cursor:
        columns = connection.introspection.get_table_description(cursor, Course._meta.db_table)
    closing = {"closed_at"} & {column.name for column in columns}  # Release 0.1.0 could not close a course.
    approved = Course.objects.filter(state=Course.State.APPROVED)
    return [
        CourseSnapshot(
            course, [*map(dict, Member.objects.filter(course=course["pk"]).values("user", "email", "state", "role"))]
        )
        for course in approved.values("pk", "mark", "join_secret", "join_needs_approval", *_LIMITS, *closing)
    ]


@transaction.atomic
def repeat(snapshots: list[CourseSnapshot]) -> int:
    """Apply the later restrictions to the restored database, and return how many courses that changed."""
    count = 0
    for snapshot in snapshots:
        course = Course.objects.filter(mark=snapshot.course["mark"], state=Course.State.APPROVED).first()
        if course and (revoked := [*_restrict(course, snapshot.course), *_drop_and_demote(course, snapshot.members)]):
            detail = f"{course}: as before a restore, {', '.join(revoked)}."
            audit.record("course.restricted", None, course.lead, detail)
            members.all_changed(course)
            if course.is_ready:
                members.update_grants(course)
            count += 1
    return count


def _restrict(course: Course, later: dict[str, Any]) -> list[str]:
    wanted = {name: tighter(getattr(course, name), later[name]) for name in _LIMITS}
    wanted["starts_on"] = min(course.starts_on, wanted["ends_on"])
    wanted["closed_at"] = course.closed_at or later.get("closed_at")
    wanted["join_secret"] = course.join_secret and later["join_secret"]
    wanted["join_needs_approval"] = course.join_needs_approval or later["join_needs_approval"]
    changes = {name: value for name, value in wanted.items() if value != getattr(course, name)}
    vars(course).update(changes)
    course.save(update_fields=list(changes))
    if "closed_at" in changes:
        course.top_ups.all().delete()
    return list(changes)


def _drop_and_demote(course: Course, later_members: list[dict[str, Any]]) -> list[str]:
    by_user = {member["user"]: member for member in later_members if member["user"]}
    by_email = {member["email"]: member for member in later_members if member["email"]}
    revoked = []
    for member in course.members.exclude(state=Member.State.DROPPED).exclude(user=course.lead_id):
        later = by_user.get(member.user_id) or by_email.get(member.email)
        row = Member.objects.filter(pk=member.pk)
        if later and later["state"] in _NOT_ENROLLED and later["state"] != member.state:
            course.top_ups.filter(member=member).delete()
            row.update(state=Member.State.DROPPED, invite_at=None)
            revoked.append(f"{member.email} dropped")
        elif later and Member.Role.values.index(later["role"]) < Member.Role.values.index(member.role):
            row.update(role=later["role"])
            revoked.append(f"{member.email} as {later['role']}")
    return revoked
