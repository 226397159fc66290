"""Remove a person from what was handed in."""

from django.db.models import Q, QuerySet
from django.utils.translation import gettext as _

from accounts.models import User
from courses.handin import receipts
from courses.models import Extension, Member, Submission, Team


def erase(person: User) -> None:
    """Delete what they handed in alone. What a team handed in is the others' work too, and stays without them."""
    seats = Member.objects.filter(user=person)
    _pass_on_extensions(seats)
    for submission in list(Submission.objects.filter(Q(authors__in=seats) | Q(sender__in=seats)).distinct()):
        heir = submission.authors.exclude(pk__in=seats).first()
        if heir is None:
            submission.delete()
        elif submission.sender.user_id == person.pk:
            receipts.fail(submission, _("Its sender was erased before their folder could be copied."))
            Submission.objects.filter(pk=submission.pk).update(sender=heir, key="", is_sender_erased=True)
    for team in list(Team.objects.filter(members__in=seats)):
        if not team.members.exclude(pk__in=seats).exists():
            team.delete()


def _pass_on_extensions(seats: QuerySet[Member]) -> None:
    """A team's hand-in is due with its latest extension, and must not become late when its holder is erased."""
    for given in list(Extension.objects.filter(member__in=seats).exclude(due_at=None)):
        shared = Submission.objects.filter(assignment=given.assignment_id, authors=given.member_id, failed_at=None)
        for other in Member.objects.filter(submissions__in=shared).exclude(pk=given.member_id).distinct():
            own = Extension.objects.get_or_create(assignment_id=given.assignment_id, member=other)[0]
            Extension.objects.filter(pk=own.pk).exclude(due_at__gte=given.due_at).update(due_at=given.due_at)
