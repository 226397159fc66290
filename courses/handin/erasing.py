"""Remove a person from what was handed in."""

from django.db.models import Q
from django.utils.translation import gettext as _

from accounts.models import User
from courses.handin import receipts
from courses.models import Member, Submission, Team


def erase(person: User) -> None:
    """Delete what they handed in alone. What a team handed in is the others' work too, and stays without them."""
    seats = Member.objects.filter(user=person)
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
