"""Record a change to an assignment that students have started, and deliver it to each of them with a notice."""

from dataclasses import dataclass
from datetime import timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import F, QuerySet
from django.utils import timezone
from django.utils.translation import gettext as _

from accounts import audit, people
from accounts.models import Grant, User
from accounts.notices import notify
from clusters import connections
from clusters.models import ClusterState
from core import clock, live
from core.dispatch import enqueue
from core.live import topics
from courses import handing_out, starters
from courses.models import Assignment, HandOut, Member
from jobs.models import Job
from schedulers.errors import SchedulerError

RETRY_AFTER = timedelta(minutes=1)
AT_ONCE = 40  # Each is a sign-in at the login node, so a large class gets its turns over several sweeps.


@dataclass(frozen=True)
class Progress:
    started: int
    behind: list[HandOut]
    is_held: bool  # Nothing is delivered while students cannot open the assignment.

    @property
    def delivered(self) -> int:
        return self.started - len(self.behind)


def issue(assignment: Assignment, change: starters.Change, note: str, has_new_text: bool, by: User | None) -> None:
    """Record a correction, if there is something to tell and someone to tell it to. Hold the course's lock."""
    if not (change.changes_files or note):
        return
    _note_earlier_starts(assignment)
    if not _of_students().filter(assignment=assignment).exists():
        return
    summary = f"{change.summary} {_('The instructions have changed.') if has_new_text else ''}".strip()
    assignment.revision += 1
    assignment.save(update_fields=["revision"])
    assignment.corrections.create(revision=assignment.revision, summary=summary, note=note)
    assignment.hand_outs.update(retry_at=timezone.now())
    audit.record(
        "assignment.corrected", by, by or assignment.course.lead, f"{assignment.course}: {assignment}. {summary}"
    )
    live.announce(topics.corrections(assignment.course_id))
    enqueue("send_corrections")


def progress(assignment: Assignment) -> Progress:
    started = _of_students().filter(assignment=assignment)
    behind = started.filter(revision__lt=assignment.revision).select_related("member__user").defer("digests")
    is_open = Assignment.objects.open_to_students().filter(pk=assignment.pk, course__closed_at=None).exists()
    return Progress(started.count(), list(behind.order_by("member__name", "pk")), is_held=not is_open)


def sweep() -> None:
    down = ClusterState.objects.exclude(error="").values("name")
    known = [cluster.name for cluster in settings.SITE.clusters]
    due = _undelivered().filter(clock.due("retry_at", RETRY_AFTER), member__course__cluster__in=known)
    reachable = due.exclude(member__course__cluster__in=down).order_by("retry_at")
    rows = reachable.values_list("pk", "retry_at", "member__course__cluster", "member__user__cluster_username")
    for key, retry_at, *lane in list(rows[:AT_ONCE]):
        if HandOut.objects.filter(pk=key, retry_at=retry_at).update(retry_at=timezone.now() + RETRY_AFTER):
            enqueue("deliver_correction", key, lane=lane)


def deliver(hand_out_id: str) -> None:
    """Bring one student's folder up to date. Whatever is in the way is noted for the staff, and tried again."""
    hand_out = _undelivered().select_related("assignment__course", "member__user").filter(pk=hand_out_id).first()
    if hand_out is None:
        return
    try:
        with handing_out.turn(hand_out.assignment, hand_out.member, wait_seconds=0):
            _deliver(hand_out)
        return
    except SchedulerError as error:
        trouble = str(error)
    except OSError:
        trouble = _("The folder cannot be written to. The disk or their quota may be full.")
    if _undelivered().filter(pk=hand_out.pk).exclude(trouble=trouble).update(trouble=trouble):
        live.announce(topics.corrections(hand_out.assignment.course_id))


@transaction.atomic
def finish(assignment: Assignment, member: Member, delivery: handing_out.Delivery) -> None:
    """Record a delivery, and tell a student who had started of the corrections that came with it."""
    earlier = assignment.hand_outs.filter(member=member).first()
    handing_out.record(assignment, member, delivery)
    if earlier is None or earlier.revision >= delivery.revision or member.is_staff or member.user is None:
        return
    news = assignment.corrections.filter(revision__gt=earlier.revision, revision__lte=delivery.revision)
    parts = [text for correction in news.order_by("revision") for text in (correction.note, correction.summary)]
    body = "\n\n".join(filter(None, [*parts, "\n".join(delivery.sentences)]))
    subject = _("%(course)s: a correction to %(title)s") % {"course": assignment.course, "title": assignment}
    notify(member.user, subject, body, path=assignment.get_absolute_url())


def _deliver(hand_out: HandOut) -> None:
    assignment, member = hand_out.assignment, hand_out.member
    cluster = people.cluster_for(member.user, assignment.course.cluster) if member.user else None
    if not (member.user and cluster):
        raise SchedulerError(_("They have no access to the cluster just now."))
    handing_out.refuse_if_handing_in(assignment, member)
    with connections.shell(cluster).disk(as_user=people.login_name(member.user, cluster)) as disk:
        delivery = handing_out.copy_to(disk, assignment, member, only_changes=True)
    finish(assignment, member, delivery)


def _of_students() -> QuerySet[HandOut]:
    return HandOut.objects.filter(member__state=Member.State.ACTIVE, member__role=Member.Role.STUDENT)


def _undelivered() -> QuerySet[HandOut]:
    """Return what is to be delivered now. Corrections wait while an assignment is a draft or has not opened."""
    enrolled = _of_students().filter(member__grant__in=Grant.objects.active(), member__course__closed_at=None)
    return enrolled.filter(revision__lt=F("assignment__revision"), assignment__in=Assignment.objects.open_to_students())


def _note_earlier_starts(assignment: Assignment) -> None:
    """Count in those who have run it with no hand-out on record, since release 0.1.0 kept none."""
    jobs = Job.objects.filter(account=assignment.course.account, typed__template__0=str(assignment.template_id))
    unnoted = assignment.course.members.filter(user__in=jobs.values("owner")).exclude(hand_outs__assignment=assignment)
    HandOut.objects.bulk_create(
        [HandOut(assignment=assignment, member=member, digests={}, revision=assignment.revision) for member in unnoted],
        ignore_conflicts=True,
    )
