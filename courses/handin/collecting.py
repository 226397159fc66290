"""Copy the folder of a hand-in that has been stored. Any process may try, and the first copy counts."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any

from django.conf import settings
from django.utils import timezone
from django.utils.translation import gettext as _

from accounts import credentials
from accounts.notices import notify
from clusters import connections
from core import clock, live
from core.dispatch import enqueue
from core.live import topics
from courses.handin import copies, folders, lateness, receipts, standing
from courses.models import Member, Submission
from schedulers.errors import SchedulerError

RETRY_AFTER = timedelta(seconds=15)
GIVE_UP_AFTER = timedelta(days=7)
TRIALS_APART = timedelta(seconds=10)  # The staff do hand in the same files again, to try a changed grader.


def begin(submission: Submission) -> None:
    """Copy it in the web process if that needs no new certificate, and so no worker. Otherwise ask a worker."""
    try:
        cluster, login = folders.account_of(submission.sender)
    except SchedulerError:
        return
    if not settings.BROKER_URL or credentials.web_shell(cluster).is_signed_in(login):
        collect(str(submission.pk), in_web=True)
    else:
        enqueue("collect_hand_in", submission.pk, lane=(cluster.name, str(submission.sender_id)))


def sweep() -> None:
    """Queue the hand-ins that still wait for their copy, whatever became of the last try."""
    due = receipts.waiting().filter(clock.due("collect_at", RETRY_AFTER))
    rows = list(due.order_by("collect_at").values_list("pk", "assignment__course__cluster", "sender")[:500])
    due.filter(pk__in=[row[0] for row in rows]).update(collect_at=timezone.now() + RETRY_AFTER)
    for key, cluster, sender in rows:
        enqueue("collect_hand_in", key, lane=(cluster, str(sender)))


def collect(submission_id: str, *, in_web: bool = False) -> None:
    row = receipts.waiting().filter(pk=submission_id)
    related = ("assignment__rules", "assignment__course", "assignment__template", "sender__user", "sender__course")
    if (submission := row.select_related(*related).first()) is None:
        return
    try:
        cluster, login = folders.account_of(submission.sender)
        shell = credentials.web_shell(cluster) if in_web else connections.shell(cluster)
    except SchedulerError as error:
        _note_fault(submission, str(error), was_let_in=False)
        return
    try:
        reading = folders.read(shell, login, submission.assignment.rules)
    except SchedulerError as error:
        _note_fault(submission, str(error), was_let_in=not in_web and shell.is_signed_in(login))
    else:
        _settle(submission, reading)


def repeated(submission: Submission, authors: Iterable[Member], sha256: str) -> Submission | None:
    """Return the last hand-in of these authors if it has these very files, as after Back or from a second tab."""
    theirs = submission.assignment.submissions.filter(authors=submission.sender, failed_at=None)
    last = theirs.exclude(pk=submission.pk).last()
    if not (last and last.sha256 == sha256 and last.uses_attempt and set(last.authors.all()) == set(authors)):
        return None
    if submission.is_trial:
        return last if submission.handed_in_at - last.handed_in_at < TRIALS_APART else None
    now = standing.of(submission.assignment.rules, submission.sender)
    is_better = last.counts_from > submission.handed_in_at and now.costs_more(last.counts_from, submission)
    return None if is_better else last  # A click that waited for its copy may be the one that was in time.


def _note_fault(submission: Submission, cause: str, *, was_let_in: bool) -> None:
    """Note why it still waits. While only its sender's login is in the way, the hand-in's time runs on.

    Start-up files can both hold the copy up and falsify the files' ages, so no age is believed after that. They
    run only once sshd has let the sender in, which a worker says with `was_let_in`.
    """
    now, own = timezone.now(), _("The cluster works, but your own login does not.")
    if now - submission.handed_in_at > GIVE_UP_AFTER:
        receipts.fail(submission, _("The folder could not be copied for a week. %s") % cause)
        return
    values: dict[str, Any] = {"fault": cause}
    if was_let_in and _works_for_the_lead(submission, now):
        values["fault"] = f"{own} {cause}"
        if submission.fault.startswith(own):  # Once may be chance, such as the last moment of an outage.
            values["changed_at"] = now
    is_news = receipts.waiting().filter(pk=submission.pk).exclude(**values).update(**values)
    if is_news and (sender := submission.sender).user:
        live.announce(topics.person(sender.user.pk), topics.hand_ins(sender.course_id))
        if "changed_at" in values and not submission.changed_at:
            subject = _("Your login holds up your hand-in of %s") % submission.assignment
            body = _("It counts from when that is mended, unless an instructor excuses it.")
            notify(sender.user, subject, f"{values['fault']} {body}", path=submission.get_absolute_url())


def _works_for_the_lead(submission: Submission, now: datetime) -> bool:
    """Try the same as the course's lead, but only once the wait could be worth something to the student."""
    rules, course = submission.assignment.rules, submission.assignment.course
    moment = now - lateness.COPIED_AT_ONCE
    if submission.is_trial or not standing.of(rules, submission.sender).costs_more(moment, submission):
        return False
    lead = course.members.filter(user=course.lead_id).first()
    return bool(lead and folders.can_be_read(lead, rules))


def _settle(submission: Submission, reading: folders.Reading) -> None:
    listing, changed = reading.listing, reading.changed_after(submission.handed_in_at)
    if not listing.has_folder:
        receipts.fail(submission, _("You have no folder ~/%s that can be read.") % submission.assignment.folder)
    elif not listing.files or (listing.missing and not changed):  # What was removed since the click voids nothing.
        receipts.fail(submission, copies.lack(listing.missing, listing.left_out))
    else:
        gone = dict.fromkeys(listing.missing, _("It is required, and was not there when the folder was copied."))
        packed = copies.pack(reading.files, gone | listing.left_out)
        if repeated(submission, submission.authors.all(), packed.sha256):
            receipts.fail(submission, _("These very files are handed in already."), is_superseded=True)
        else:
            receipts.freeze(submission, packed, changed)
