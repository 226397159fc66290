"""What a person's grants allow on a cluster that knows nothing of them, and the namespace that follows from it."""

from dataclasses import dataclass
from datetime import timedelta

from django.db.models import Q
from django.utils.translation import gettext as _

from accounts import people
from accounts.models import Grant, User
from clusters.site import Cluster
from courses.models import Course
from jobs import amounts
from jobs.models import Job
from schedulers.errors import Refused, Unavailable
from schedulers.kubernetes.namespaces import Quota, Tenant
from schedulers.ray import request as ray
from schedulers.types import State
from workloads.asks import Ask


@dataclass(frozen=True)
class Allowance:
    account: str  # A course's. Empty for the person's own access.
    title: str
    gpus: int | None  # At once.
    minutes: int
    is_spent: bool = False

    def check(self, ask: Ask) -> None:
        if ask.gpus and self.is_spent:
            message = _("You have used up your GPU hours in %s. Ask for more on its page, under Courses.")
            raise Refused(message % self.title, field="account")
        if self.gpus is not None and ask.gpus > self.gpus:
            message = _("The job asks for %(asked)g GPUs, and you may use %(most)d at once. Ask for fewer.")
            raise Refused(message % {"asked": ask.gpus, "most": self.gpus}, field="gpus")
        if (ask.seconds or 0) > self.minutes * 60:
            most = amounts.say_time(timedelta(minutes=self.minutes))
            raise Refused(_("Your jobs here may run for at most %s. Ask for less time.") % most, field="time")


def held_by(user: User, cluster: Cluster) -> dict[str, Allowance]:
    """By account, the default first. Of two grants of a person's own, the more generous of each limit holds."""
    assert cluster.service
    longest = cluster.service.max_hours
    grants = Grant.objects.active().filter(user=user, cluster=cluster.name).order_by("pk")
    own, found = [each for each in grants if not each.is_enrolment], {}
    if user.standing_access:
        found[""] = Allowance("", _("My own access"), None, longest * 60)
    elif own:
        hours = min(max(each.hours or longest for each in own), longest)
        found[""] = Allowance("", _("My own access"), max(each.gpus for each in own), hours * 60)
    for each in (each for each in grants if each.is_enrolment):
        minutes = min(each.hours or longest, longest) * 60
        found[each.slurm_account] = Allowance(each.slurm_account, each.title, each.gpus, minutes, each.is_spent)
    return found


def find(user: User, cluster: Cluster, account: str | None) -> Allowance:
    """With None, the default."""
    held = held_by(user, cluster)
    if found := next(iter(held.values()), None) if account is None else held.get(account):
        return found
    names = ", ".join(filter(None, held)) or _("none")
    if not account:
        raise Refused(_("Your own access to this cluster has ended. Your courses here: %s.") % names, field="account")
    message = _("You are not in the course %(account)s on this cluster. Your courses here: %(names)s.")
    raise Refused(message % {"account": account[:100], "names": names}, field="account")


def require_room(job: Job, cluster: Cluster, allowance: Allowance, ask: Ask) -> None:
    """Holds a job back while others have the GPUs that its owner, or its course, may use at once."""
    if not ask.gpus or (cluster.kubernetes and not allowance.account):  # A person's ResourceQuota does it.
        return
    ahead = Q(state__in=[State.QUEUED, State.RUNNING]) | Q(state=State.SUBMITTING, claimed_at__lte=job.claimed_at)
    others = Job.objects.filter(ahead, cluster=cluster.name, account=allowance.account).exclude(pk=job.pk)
    course = _course(cluster, allowance.account)
    for jobs, most, words in (
        (others.filter(owner=job.owner), allowance.gpus, _("Your other jobs hold the GPUs that you may use at once.")),
        (others, course.all_gpus if course else None, _("The course's jobs hold the GPUs that it may use at once.")),
    ):
        if most is None:
            continue
        if ask.gpus > most:
            raise Refused(_("The course may use only %d GPUs at once. Ask for fewer.") % most, field="gpus")
        held = sum(ray.parse(each.script).gpus if cluster.ray else sum(each.gpus.values()) for each in jobs)
        if round(held + ask.gpus, 4) > most:
            raise Unavailable(words)


def namespace(
    user: User, cluster: Cluster, allowance: Allowance, *, is_trusted: bool
) -> tuple[Tenant, Quota, list[str]]:
    """Whose it is, its quota and its members."""
    config, login = cluster.kubernetes, people.login_name(user, cluster)
    assert config
    if is_trusted:
        return Tenant("trusted"), Quota(), []
    tenant, gpus, members = Tenant("user", login), allowance.gpus, [login]
    if course := _course(cluster, allowance.account):
        enrolled = Grant.objects.active().filter(cluster=cluster.name, slurm_account=course.account, is_enrolment=True)
        members = list(enrolled.exclude(user__cluster_username="").values_list("user__cluster_username", flat=True))
        together = course.gpus * len(members) if course.all_gpus is None else course.all_gpus
        tenant, gpus = Tenant("course", course.account), 0 if course.is_spent else together
    cpus, memory_gb = (each and each * len(members) for each in (config.cpus_per_person, config.memory_gb_per_person))
    return tenant, Quota(gpus=gpus, cpus=cpus, memory_mib=memory_gb and memory_gb * 1024), members


def _course(cluster: Cluster, account: str) -> Course | None:
    return Course.objects.filter(cluster=cluster.name, account=account).first() if account else None
