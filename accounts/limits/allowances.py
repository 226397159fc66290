"""This module works out what a person's grants and budgets allow in each account."""

from dataclasses import dataclass, replace
from typing import Any

from django.db.models import Exists
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from accounts.models import Grant, Resident, User
from accounts.models.access import Terms
from clusters.site import Cluster
from schedulers.errors import Refused


@dataclass(frozen=True)
class Allowance:
    account: str  # This is empty for a person's own access that names none.
    title: str
    gpus: int | None = None  # This many may be in use at once.
    minutes: int | None = None  # One job may run this long.
    qos: str = ""  # If this is empty, the account's QoS applies.
    is_enrolment: bool = False
    hours_left: float | None = None  # This is the GPU time that is left, where there is a budget.
    is_course_spent: bool = False

    @property
    def is_spent(self) -> bool:
        return self.hours_left is not None and self.hours_left <= 0

    def check(self, gpus: float, seconds: int | None = None, qos: str = "") -> None:
        """Raise Refused, with the field at fault, for a job that asks for more than this allows."""
        if gpus and self.is_course_spent:
            message = _("%s has used up its GPU hours. Its instructor can ask an admin for more.")
            raise Refused(message % self.title, field="account")
        if gpus and self.is_spent:
            message = _("You have used up your GPU hours in %s. Ask for more on its page, under Courses.")
            raise Refused(message % self.title, field="account")
        if self.gpus is not None and round(gpus, 4) > self.gpus:
            message = _("The job asks for %(asked)g GPUs, and you may use %(most)d at once. Ask for fewer.")
            raise Refused(message % {"asked": gpus, "most": self.gpus}, field="gpus")
        if self.minutes and (seconds or 0) > self.minutes * 60:
            raise Refused(_("Your jobs here may run for at most %s. Ask for less time.") % self.longest, field="time")
        if self.qos and qos and qos.lower() != self.qos:
            message = _("Your access here is for the QoS %(own)s, not %(asked)s. Ask for that one, or for none.")
            raise Refused(message % {"own": self.qos, "asked": qos[:100]}, field="qos")

    @property
    def longest(self) -> str:
        """Return the time limit in words. Grants are given in whole hours."""
        hours = (self.minutes or 0) // 60
        return ngettext("%d hour", "%d hours", hours) % hours


def account_of(terms: Terms, cluster: Cluster) -> str:
    return terms.slurm_account or (cluster.provisioning.slurm_account if cluster.provisioning else "")


def held_by(user: User, cluster: Cluster) -> dict[str, Allowance]:
    """Return the allowances by account, the person's own first.

    Standing access, and an account that the cluster has of its own, have only the cluster's limits.
    """
    grants = Grant.objects.active().filter(user=user, cluster=cluster.name).select_related("member__course")
    adopted = Resident.objects.held_by(user).filter(cluster=cluster.name)
    in_order: list[Any] = list(grants.annotate(is_resident=Exists(adopted)).order_by("is_enrolment", "pk"))
    has_own = user.standing_access or (in_order[0].is_resident if in_order else adopted.exists())
    found = {"": Allowance("", _("My own access"))} if has_own else {}
    for grant in in_order:
        if grant.is_enrolment or not has_own or (account_of(grant, cluster) and not user.standing_access):
            has_account = cluster.supports.accounts or grant.is_enrolment
            new = _from_grant(grant, account_of(grant, cluster) if has_account else "")
            found[new.account] = _more_generous(found.get(new.account, new), new)
    longest = cluster.service.max_hours * 60 if cluster.service else None
    return {name: replace(held, minutes=least(held.minutes, longest)) for name, held in found.items()}


def least(*limits: int | None) -> int | None:
    return min((limit for limit in limits if limit is not None), default=None)


def _from_grant(grant: Grant, account: str) -> Allowance:
    member: Any = getattr(grant, "member", None)  # The course membership that gave the grant has the budget.
    return Allowance(
        account=account,
        title=grant.title if grant.is_enrolment else _("My own access"),
        gpus=grant.gpus,
        minutes=grant.hours * 60 if grant.hours else None,
        qos=grant.qos,
        is_enrolment=grant.is_enrolment,
        hours_left=member.hours_left if member else 0 if grant.is_spent else None,
        is_course_spent=bool(member and member.course.is_spent and not member.is_spent),
    )


def _more_generous(one: Allowance, other: Allowance) -> Allowance:
    """Merge two grants in one account. They share one association in Slurm, which gets the higher of each limit."""
    minutes = max(one.minutes, other.minutes) if one.minutes and other.minutes else None
    return replace(other, gpus=max(one.gpus or 0, other.gpus or 0), minutes=minutes, qos=other.qos or one.qos)
