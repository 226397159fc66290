"""Who needs help, judged by the last week."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import timedelta

from django.db.models import Count, Exists, OuterRef
from django.utils import timezone

from clusters import gpus
from clusters.models import QueueEntry
from courses import reporting
from courses.models import Course, DailyUse, Member
from jobs.models import Job
from monitor.models import IdleSpell

DAYS = 7
FAILURES = 3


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
    since, login = timezone.now() - timedelta(days=DAYS), "user__cluster_username"
    students = course.members.filter(role=Member.Role.STUDENT, state__in=(Member.State.ACTIVE, Member.State.INVITED))
    queued = QueueEntry.objects.filter(cluster=course.cluster, account=course.account, user=OuterRef(login))
    sent = Job.objects.filter(owner=OuterRef("user"), account=course.account)
    ran = DailyUse.objects.filter(course=course, login=OuterRef(login))
    week = reporting.Span([course], course.today - timedelta(days=DAYS - 1), course.today)
    lines = reporting.summed(week.by("login"), lambda row: row["login"])
    failing = {name: each for name, each in lines.items() if each.failures >= max(FAILURES, each.jobs / 2)}
    idle: dict[str, float] = defaultdict(float)
    for spell in IdleSpell.objects.filter(cluster=course.cluster, account=course.account, until__gt=since):
        weight = sum(count * gpus.describe(course.config, name).weight for name, count in spell.gpus.items())
        idle[spell.user] += weight * (spell.until - max(spell.since, since)) / timedelta(hours=1)
    named = students.filter(**{f"{login}__in": [*failing, *idle]}).select_related("user")
    people = {each.user.cluster_username: each for each in named if each.user}
    diagnosed = Job.objects.filter(account=course.account, cluster=course.cluster, ended_at__gt=since)
    causes = diagnosed.filter(diagnosis__isnull=False).values_list("diagnosis__title").annotate(Count("pk")).order_by()
    return Needs(
        never_started=list(students.filter(~Exists(ran), ~Exists(queued), ~Exists(sent))),
        failing=sorted(
            ((people[name], each.failures, each.jobs) for name, each in failing.items() if name in people),
            key=lambda each: -each[1],
        ),
        idle=sorted(((people[name], idle[name]) for name in idle if name in people), key=lambda each: -each[1]),
        causes=Counter(dict(causes)).most_common(5),
    )
