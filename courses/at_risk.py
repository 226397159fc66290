"""Find the students who need help, judged by the last week."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

from django.db.models import Count, Exists, OuterRef
from django.utils import timezone

from clusters.ledger.prices import Prices
from clusters.models import PastRun, QueueEntry
from courses import reporting
from courses.models import Course, DailyUse, Member
from jobs.models import Job
from monitor.models import IdleSpell

DAYS = 7
MIN_FAILURES = 3
MAX_CAUSES = 5
StudentKey = tuple[int, str]  # These are a course's key and a login.


@dataclass(frozen=True)
class Needs:
    never_started: list[Member]
    failing: list[tuple[Member, int, int]]  # The numbers count failures and jobs.
    idle: list[tuple[Member, float]]  # The number is in GPU hours.
    causes: list[tuple[str, int]]  # A job from a shell is diagnosed only once it has been opened.

    @property
    def count(self) -> int:
        return len({*self.never_started, *(row[0] for row in [*self.failing, *self.idle])})


def needs(course: Course) -> Needs:
    return needs_of([course])[course]


def needs_of(courses: Sequence[Course]) -> dict[Course, Needs]:
    """Return each course's needs, in the same few queries however many courses there are."""
    if not courses:
        return {}
    since, login = timezone.now() - timedelta(days=DAYS), "user__cluster_username"
    by_account = {(course.cluster, course.account): course for course in courses}
    found = {course.pk: Needs([], [], [], []) for course in courses}
    accounts = [course.account for course in courses]
    failing, idle = _failing(courses), defaultdict[StudentKey, float](float)
    prices = {course.cluster: Prices(course.config) for course in courses}
    for spell in IdleSpell.objects.filter(account__in=accounts, until__gt=since):
        if course := by_account.get((spell.cluster, spell.account)):
            seconds = (spell.until - max(spell.since, since)).total_seconds()
            held = {kind: count * seconds for kind, count in spell.gpus.items()}
            idle[course.pk, spell.user] += prices[course.cluster].gpu_hours(held)

    states = (Member.State.ACTIVE, Member.State.INVITED)
    students = Member.objects.filter(course__in=courses, role=Member.Role.STUDENT, state__in=states)
    account = OuterRef("course__account")
    queued = QueueEntry.objects.filter(cluster=OuterRef("course__cluster"), account=account, user=OuterRef(login))
    ended = PastRun.objects.filter(cluster=OuterRef("course__cluster"), account=account, user=OuterRef(login))
    sent = Job.objects.filter(owner=OuterRef("user"), account=account)
    ran = DailyUse.objects.filter(course=OuterRef("course"), login=OuterRef(login))
    for member in students.filter(~Exists(ran), ~Exists(queued), ~Exists(ended), ~Exists(sent)):
        found[member.course_id].never_started.append(member)
    named = students.filter(**{f"{login}__in": {name for _course, name in [*failing, *idle]}}).select_related("user")
    people = {(member.course_id, member.user.cluster_username): member for member in named if member.user}
    for student in sorted(failing.keys() & people, key=lambda key: (-failing[key].failures, key)):
        found[student[0]].failing.append((people[student], failing[student].failures, failing[student].jobs))
    for student in sorted(idle.keys() & people, key=lambda key: (-idle[key], key)):
        found[student[0]].idle.append((people[student], idle[student]))

    diagnosed = Job.with_shell.filter(account__in=accounts, ended_at__gt=since, diagnosis__isnull=False)
    causes = diagnosed.values_list("cluster", "account", "diagnosis__title").annotate(count=Count("pk"))
    for cluster, name, title, count in causes.order_by("-count"):
        if (course := by_account.get((cluster, name))) and len(found[course.pk].causes) < MAX_CAUSES:
            found[course.pk].causes.append((title, count))
    return {course: found[course.pk] for course in courses}


def _failing(courses: Sequence[Course]) -> dict[StudentKey, reporting.Line]:
    lines: dict[StudentKey, reporting.Line] = {}
    for today in {course.today for course in courses}:  # Their zones may differ.
        same_day = [course for course in courses if course.today == today]
        week = reporting.Span(same_day, today - timedelta(DAYS - 1), today)
        lines |= reporting.summed(week.by("login"), lambda row: (row["course_id"], row["login"]))
    return {student: line for student, line in lines.items() if line.failures >= max(MIN_FAILURES, line.jobs / 2)}
