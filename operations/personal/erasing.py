"""This module erases a person. Their row stays, empty, so that decisions and sums that others rely on still add up."""

import re

from django.conf import settings
from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import Q
from django.urls import reverse
from django.utils.translation import gettext as _

from accounts import audit, people, signed_in
from accounts.models import AuditEvent, Notice, User
from clusters.models import PastRun, QueueEntry
from core.dispatch import enqueue
from courses.handin import erasing as hand_ins
from courses.lti import identities as lti
from monitor.reports import summing
from operations.deleting import audit_trail_unlocked, delete_unprotected
from operations.personal.rules import addresses_of, rows_of

NAME = "Erased person"


def obstacles(person: User) -> list[str]:
    """Return why they cannot be erased yet. The portal must withdraw their cluster access before it forgets it."""
    in_queue = person.cluster_username and QueueEntry.objects.filter(user=person.cluster_username).exists()
    found = {
        _("They have been erased already."): person.is_erased,
        _("Suspend them first, on their page under People."): person.is_active,
        _("Their account on a cluster has yet to be closed. Their page shows how far that is."): (
            not person.is_active and person.accounts.exclude(due_at=None).exists()
        ),
        _("They have jobs that have not ended. Wait, or cancel them in the queue."): (
            in_queue or person.jobs.live().exists()
        ),
        _("They lead a course or project that is still open, or waits for a decision."): any(
            course.is_open or course.state == course.State.ASKED for course in person.led_courses.all()
        ),
    }
    return [message for message, applies in found.items() if applies]


def erase(person: User, *, by: User | None) -> None:
    with transaction.atomic():
        person = people.locked(person)
        if found := obstacles(person):
            raise ValidationError(found)
        audit.record("person.erased", by, wipe(person))


def wipe(person: User) -> User:
    """Erase them whatever stands in the way, and return the empty row."""
    signed_in.sign_out_everywhere(person)
    with audit_trail_unlocked():
        summing.interrupt()
        _erase_mentions(person)
        _blank_runs(person)
        lti.forget(person)
        hand_ins.erase(person)
        for column, rule, rows in list(rows_of(person)):
            if rule.fate == "delete":
                delete_unprotected(rows)
            if changes := rule.blank | ({} if column.is_relation else {column.name: person.pseudonym}):
                rows.update(**changes)
        # The time of joining stays, since a restore knows them by it in an earlier backup.
        empty = User(
            pk=person.pk, username=person.pseudonym, name=NAME, is_active=False, date_joined=person.date_joined
        )
        empty.set_unusable_password()
        empty.save()
    if any(cluster.supports.pods for cluster in settings.SITE.clusters):
        enqueue("drop_secrets")
    return empty


def _blank_runs(person: User) -> None:
    """Blank the scheduler's record of each of their runs, which repeats the columns beside it."""
    for run in PastRun.objects.filter(user=person.cluster_username).exclude(user="").only("status").iterator():
        run.status |= {"user": person.pseudonym, "name": "erased", "folder": "", "comment": ""}
        run.save(update_fields=["status"])


def _erase_mentions(person: User) -> None:
    """Delete notices that others got about them, and remove their addresses from others' audit events."""
    paths = [request.get_absolute_url() for request in person.requests.all()]
    paths += [report.get_absolute_url() for report in person.reports.all()]
    paths += [question.get_absolute_url() for question in person.questions.all()]
    about = Q(path__in=[*paths, reverse("accounts:person", args=[person.pk])])
    addresses = {*addresses_of(person), *_former_addresses(person)}
    for word in [*addresses, *[person.name] * (" " in person.name)]:  # One word alone may be anything.
        about |= Q(subject__icontains=word) | Q(body__icontains=word)
    Notice.objects.filter(about).delete()
    for address in addresses:
        whole = re.compile(rf"(?<![\w.+-]){re.escape(address)}(?![\w-]|\.\w)", re.IGNORECASE)
        for event in AuditEvent.objects.filter(detail__icontains=address):
            AuditEvent.objects.filter(pk=event.pk).update(detail=whole.sub(NAME, event.detail))


def _former_addresses(person: User) -> set[str]:
    """Return their earlier addresses from the audit trail, except any that has passed to someone else."""
    labels = person.audit_events.order_by().values_list("subject_label", flat=True).distinct()
    found = {match[1].lower() for label in labels if (match := re.search(r"<([^<>\s]+@[^<>\s]+)>( \S+)?$", label))}
    return found - set(User.objects.filter(email__in=found).values_list("email", flat=True))
