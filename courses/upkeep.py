"""Do the courses' periodic work. Each part finds its work in the database, and is safe to run twice."""

from datetime import timedelta

from django.conf import settings
from django.db.models import Q
from django.utils import timezone

from courses import budgets, ledger, members, on_cluster, weekly
from courses.models import Course, Member


def run() -> None:
    for cluster in settings.SITE.clusters:
        ledger.rebuild_corrected(cluster)
    approved = Course.objects.filter(state=Course.State.APPROVED)
    if not approved.exists():
        return
    for cluster in settings.SITE.clusters:
        ledger.catch_up(cluster)
    last = timezone.localdate() - timedelta(days=settings.SITE.access.grace_days + 14)  # Its last jobs may run on.
    for cluster in settings.SITE.clusters:  # A corrected run or share changes the hours of past courses too.
        past = approved.filter(cluster=cluster.name, ends_on__lt=last)
        for course in past.exclude(counted__startswith=budgets.prices_digest(cluster)):
            budgets.recount(course)
    members.send_invitations()
    for course in approved.filter(Q(ends_on__gte=last) | Q(pk__in=Member.objects.filter(is_due=True).values("course"))):
        budgets.recount(course)
        course.refresh_from_db()
        on_cluster.update(course)
        if course.is_ready:
            members.update_grants(course)
        weekly.send_if_due(course)
