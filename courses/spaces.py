"""Give each course, project and team a space, and say who belongs in it."""

import secrets
from collections import defaultdict

from anyascii import anyascii
from django.conf import settings
from django.db import transaction
from django.db.models import F, Q
from django.utils.text import slugify

from accounts.models import Account
from clusters.site import Cluster
from core import leases
from core.dispatch import enqueue
from courses import rights
from courses.models import Course, Member, Team
from workspace.spaces import admitting, folders, tending
from workspace.spaces.admitting import People, Person
from workspace.spaces.models import Space


def queue_clusters() -> None:
    approved = Course.objects.filter(state=Course.State.APPROVED)
    for cluster in settings.SITE.clusters:
        if folders.root(cluster) and approved.filter(cluster=cluster.name).exists():
            enqueue("keep_spaces_of", cluster.name)


def keep(cluster: Cluster, *, wait_seconds: float = 0) -> None:
    """Bring the cluster's spaces into line. Their people are worked out anew each time, so no change can be missed."""
    with leases.hold(f"keep-spaces:{cluster.name}", wait_seconds=wait_seconds) as is_held:
        if is_held and folders.root(cluster):
            courses = list(Course.objects.filter(cluster=cluster.name, state=Course.State.APPROVED))
            _add_spaces([course for course in courses if course.is_open])
            admitting.admit(cluster, _people_by_space(cluster, courses))
            tending.queue_if_due(cluster)


def _add_spaces(courses: list[Course]) -> None:
    for course in (course for course in courses if course.space_id is None):
        with transaction.atomic():
            rights.locked(course)
            known = {"title": str(course), "mark": course.mark}
            name = _folder_name(course)
            course.space = Space.objects.get_or_create(cluster=course.cluster, name=name, defaults=known)[0]
            Course.objects.filter(pk=course.pk).update(space=course.space)
    for team in Team.objects.filter(course__in=courses, space=None).select_related("course__space"):
        parent = team.course.space
        assert parent
        # The random part keeps a later team of the same name out of an earlier one's files.
        name = f"{parent.name}/teams/{slugify(anyascii(team.name))[:18].strip('-_') or 'team'}-{secrets.token_hex(3)}"
        with transaction.atomic():
            known = {"title": _title(team.name, team.course), "mark": parent.mark}
            space = Space.objects.create(cluster=parent.cluster, name=name, parent=parent, **known)
            Team.objects.filter(pk=team.pk).update(space=space)


def _folder_name(course: Course) -> str:
    """Name the folder for the course's account. One that was handed over may have any name, and be so a second time."""
    return (
        f"{slugify(course.account)[:50].strip('-_') or 'project'}-{course.mark.hex[:6]}"
        if course.handed_over_at
        else course.account
    )


def _people_by_space(cluster: Cluster, courses: list[Course]) -> dict[Space, People]:
    staff: dict[int, list[Person]] = defaultdict(list)
    students: dict[int, dict[int, Person]] = defaultdict(dict)
    for course_id, member_id, role, person in _members(cluster, courses):
        if role == Member.Role.STUDENT:
            students[course_id][member_id] = person
        else:
            staff[course_id].append(person)
    in_team = defaultdict(list)
    teams = Team.objects.filter(course__cluster=cluster.name).order_by("members")
    for space_id, name, member_id in teams.values_list("space", "name", "members"):
        in_team[space_id].append((name, member_id))
    course_of = {course.space_id: course for course in courses if course.space_id}
    wanted = {}
    for space in Space.objects.filter(cluster=cluster.name).defer("contents"):
        if (course := course_of.get(space.parent_id or space.pk)) is None:
            wanted[space] = People()
        elif space.parent_id is None:
            graders = [course.grader_login] if course.grader_login and not course.closed_at else []
            wanted[space] = People(staff[course.pk], list(students[course.pk].values()), graders)
            _retitle(space, str(course))
        else:  # Only the staff are left in the space of a team that was deleted.
            enrolled, team = students[course.pk], in_team[space.pk]
            wanted[space] = People(staff[course.pk], [enrolled[key] for _name, key in team if key in enrolled])
            _retitle(space, _title(team[0][0], course) if team else space.title)
    return wanted


def _members(cluster: Cluster, courses: list[Course]) -> list[tuple[int, int, str, Person]]:
    """Return those who belong in their course's space. Its staff still do after its last day, to reuse its files."""
    is_open = Q(course__in=[course.pk for course in courses if course.is_open], grant__ended_at=None)
    ran_out = Q(grant__ended_at=None) | Q(grant__ended_at__date__gt=F("grant__ends_on"))
    members = Member.objects.filter(
        is_open | (ran_out & ~Q(role=Member.Role.STUDENT)),
        course__cluster=cluster.name,
        course__closed_at=None,
        state=Member.State.ACTIVE,
        grant__isnull=False,
        user__is_active=True,
        user__in=Account.objects.filter(cluster=cluster.name, is_ready=True).values("user"),
    ).exclude(user__cluster_username=F("user__unlinked_username"))
    rows = members.order_by("pk").values_list("course", "pk", "role", "user", "user__cluster_username", "user__mark")
    return [(course, key, role, Person(user, login, mark.hex)) for course, key, role, user, login, mark in rows]


def _title(team: str, course: Course) -> str:
    return f"{team} ({course})"[:200]


def _retitle(space: Space, title: str) -> None:
    if space.title != title[:200]:
        space.title = title[:200]
        space.save(update_fields=["title"])
