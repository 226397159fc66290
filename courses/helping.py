"""Who needs help, judged by the last week."""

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
FAILURES = 3
CAUSES = 5
Whose = tuple[int, str]  # A course's key, and a login.


@dataclass(frozen=True)
class Needs:
    never_started: list[Member]
    failing: list[tuple[Member, int, int]]  # Failures, and jobs.
    idle: list[tuple[Member, float]]  # GPU hours.
    causes: list[tuple[str, int]]  # Of the jobs sent through the portal, which are the ones that it diagnoses.

    @property
    def count(self) -> int:
        return len({*self.never_started, *(each[0] for each in [*self.failing, *self.idle])})


def needs(course: Course) -> Needs:
    return needs_of([course])[course]


def needs_of(courses: Sequence[Course]) -> dict[Course, Needs]:
    """In the same few queries, however many courses there are."""
    if not courses:
        return {}
    since, login = timezone.now() - timedelta(days=DAYS), "user__cluster_username"
    by_account = {(each.cluster, each.account): each for each in courses}
    found = {each.pk: Needs([], [], [], []) for each in courses}
    accounts, failing, idle = [each.account for each in courses], _failing(courses), defaultdict[Whose, float](float)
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
    people = {(each.course_id, each.user.cluster_username): each for each in named if each.user}
    for whose in sorted(failing.keys() & people, key=lambda each: (-failing[each].failures, each)):
        found[whose[0]].failing.append((people[whose], failing[whose].failures, failing[whose].jobs))
    for whose in sorted(idle.keys() & people, key=lambda each: (-idle[each], each)):
        found[whose[0]].idle.append((people[whose], idle[whose]))

    diagnosed = Job.objects.filter(account__in=accounts, ended_at__gt=since, diagnosis__isnull=False)
    causes = diagnosed.values_list("cluster", "account", "diagnosis__title").annotate(count=Count("pk"))
    for cluster, name, title, count in causes.order_by("-count"):
        if (course := by_account.get((cluster, name))) and len(found[course.pk].causes) < CAUSES:
            found[course.pk].causes.append((title, count))
    return {each: found[each.pk] for each in courses}


def _failing(courses: Sequence[Course]) -> dict[Whose, reporting.Line]:
    lines: dict[Whose, reporting.Line] = {}
    for today in {each.today for each in courses}:  # Their zones may differ.
        week = reporting.Span([each for each in courses if each.today == today], today - timedelta(DAYS - 1), today)
        lines |= reporting.summed(week.by("login"), lambda row: (row["course_id"], row["login"]))
    return {whose: each for whose, each in lines.items() if each.failures >= max(FAILURES, each.jobs / 2)}
