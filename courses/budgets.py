"""Count what has been used of a budget, price a job, warn, and handle top-ups."""

import hashlib
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from django.core.exceptions import PermissionDenied, ValidationError
from django.db import transaction
from django.db.models import F, Sum
from django.utils.translation import gettext as _

from accounts import audit, limits
from accounts.models import Role, User
from accounts.notices import notify, notify_role
from clusters.ledger.prices import Prices
from clusters.site import Cluster
from core import live
from core.dispatch import enqueue
from core.live import topics
from courses import ledger, members, rights
from courses.models import Course, DailyUse, Ledger, Member, TopUp
from jobs.fitting import Fit

WARN_AT = 0.8


@dataclass(frozen=True)
class Cost:
    member: Member
    per_hour: float
    most: float | None  # This is the cost if the job runs to its time limit.
    caveats: list[str]

    @property
    def is_too_much(self) -> bool:
        return (self.most or 0) > self.member.hours_left


def cost(fit: Fit) -> Cost | None:
    """Return None for a job that is charged to no course."""
    enrolled = Member.objects.filter(state=Member.State.ACTIVE, user__cluster_username=fit.rights.username)
    member = enrolled.filter(course__cluster=fit.cluster.name, course__account=fit.account).first()
    if member is None:
        return None
    prices, parts = Prices(fit.cluster), [part.held for part in fit.components]
    per_hour = fit.request.runs * sum(prices.gpu_hours({kind: 3600 * n for kind, n in held.items()}) for held in parts)
    caveats = sorted({prices.type_of(kind).caveat for held in parts for kind in held} - {""})
    minutes = fit.request.total_minutes or fit.minutes
    return Cost(member, per_hour, per_hour * minutes / 60 if minutes else None, caveats)


def refuse_if_spent(member: Member) -> None:
    """Raise if the member's budget is spent, before work is begun whose job would be refused."""
    if member.user and member.course.config:
        allowance = limits.of(member.user, member.course.config).allowances.get(member.course.account)
        if allowance and allowance.is_spent:
            allowance.check(gpus=1)


def recount(course: Course) -> None:
    """Bring the hours used up to date, and act on them. With no job running, that is once per import of history."""
    cluster = course.config
    if cluster is None:
        return
    with transaction.atomic():
        # The lock keeps any run from being seen twice.
        summed = Ledger.objects.select_for_update().filter(cluster=cluster.name).first()
        summed_to, prices, course = summed.summed_to if summed else 0, Prices(cluster), rights.locked(course)
        recent = [(row.login, row.gpu_type, row.gpu_seconds) for row in ledger.unsummed(cluster, [course], summed_to)]
        digest = prices_digest(cluster) + _digest((summed_to, recent))
        if digest == course.counted and not course.members.filter(is_due=True).exists():
            _warn_staff(course)
            return
        stored = DailyUse.objects.filter(course=course).values_list("login", "gpu_type").annotate(Sum("gpu_seconds"))
        used: dict[str, float] = defaultdict(float)
        for login, kind, seconds in [*stored, *recent]:
            used[login] += prices.gpu_hours({kind: float(seconds)})
        is_repriced = not course.counted.startswith(prices_digest(cluster))
        for member in course.members.exclude(user=None).select_related("user", "grant"):
            assert member.user
            _update_member(member, member.user, used[member.user.cluster_username], is_repriced=is_repriced)
        course.used_hours = sum(used.values())
        Course.objects.filter(pk=course.pk).update(used_hours=course.used_hours, counted=digest)
        _warn_staff(course)


def prices_digest(cluster: Cluster) -> str:
    """Return what `Course.counted` starts with if it was counted with the GPU types and shares that hold now."""
    prices = Prices(cluster)
    return _digest([(kind, prices.type_of(kind).counts_as) for kind in (*prices.kinds, *sorted(cluster.gpus))])


def _digest(basis: object) -> str:
    return hashlib.sha256(repr(basis).encode()).hexdigest()[:32]


@transaction.atomic
def ask_top_up(seat: rights.Seat, hours: int, reason: str) -> None:
    """Ask for more hours: a student for their own budget, or an instructor for the course's."""
    course = members.open_course(seat.course)
    member = None if seat.is_staff and seat.leads else seat.member
    if seat.member is None or (member and member.budget is None):
        raise ValidationError(_("You have no budget of your own here. An instructor can ask for more for everyone."))
    is_new = not course.top_ups.filter(member=member).delete()[0]
    TopUp.objects.create(course=course, member=member, asker=seat.user, hours=hours, reason=reason)
    subject = _("%(name)s asks for %(hours)d more GPU hours: %(course)s")
    subject %= {"name": seat.user, "hours": hours, "course": course}
    if is_new and member:
        members.notify_instructors(course, subject, reason)
    elif is_new:
        notify_role([Role.ADMIN], subject, reason, path=course.get_absolute_url())


@transaction.atomic
def answer_top_up(seat: rights.Seat, top_up_id: int, *, grants: bool) -> None:
    course = rights.locked(seat.course)
    top_up = course.top_ups.filter(pk=top_up_id).first()
    if top_up is None:
        raise ValidationError(_("That has been answered already."))
    if not (seat.leads if top_up.member else seat.user.is_admin):
        raise PermissionDenied
    if grants and top_up.member:
        Member.objects.filter(pk=top_up.member.pk).update(extra_hours=F("extra_hours") + top_up.hours, is_due=True)
    elif grants:
        Course.objects.filter(pk=course.pk).update(gpu_hours=F("gpu_hours") + top_up.hours)
    audit.record("top_up.granted" if grants else "top_up.declined", seat.user, top_up.asker, f"{course}: {top_up}")
    subject = _("%(hours)d more GPU hours were granted: %(course)s") if grants else _("No more GPU hours: %(course)s")
    notify(top_up.asker, subject % {"hours": top_up.hours, "course": course}, "", path=course.get_absolute_url())
    top_up.delete()
    enqueue("keep_courses")


def _update_member(member: Member, user: User, used: float, *, is_repriced: bool) -> None:
    changes: dict[str, Any] = {}
    if abs(used - member.used_hours) > 1e-9:
        changes = {"used_hours": used}
        member.used_hours = used
    # A grant holds the budget in Slurm's minutes of each type, which depend on the shares.
    if member.grant and (member.grant.is_spent != member.is_spent or (is_repriced and member.grant.is_active)):
        changes["is_due"] = True
    if member.state == Member.State.ACTIVE and (warning := _warning_due(used, member.budget, member.told)):
        changes["told"] = warning
        values = {"used": used, "budget": member.budget, "course": member.course}
        subject = _("You have used %(used).1f of your %(budget)g GPU hours in %(course)s") % values
        notify(user, subject, _("You can ask for more on its page."), path=member.course.get_absolute_url())
    if changes:
        Member.objects.filter(pk=member.pk).update(**changes)
    if changes or member.is_staff:  # Staff are shown how many need help.
        live.announce(topics.person(user.pk))


def _warn_staff(course: Course) -> None:
    if warning := _warning_due(course.used_hours, course.gpu_hours, course.told):
        Course.objects.filter(pk=course.pk).update(told=warning)
        values = {"used": course.used_hours, "budget": course.gpu_hours, "course": course}
        subject = _("%(course)s has used %(used).1f of its %(budget)d GPU hours") % values
        members.notify_instructors(course, subject, _("You can ask an admin for more on its page."))


def _warning_due(used: float, budget: float | None, told: str) -> str:
    """Return the warning that is due, if any. Each of the two is given once for each size of the budget."""
    if not budget or used < WARN_AT * budget:
        return ""
    warning = f"{'spent' if used >= budget else 'low'} {budget:g}"
    return "" if told in (warning, f"spent {budget:g}") else warning
