"""This package brings clusters into line with people's grants and keys. A worker carries out each noted change."""

from django.conf import settings
from django.db.models import F
from django.utils import timezone

from accounts.models import Account, Grant, User
from core import live
from core.dispatch import enqueue
from core.live import topics

MAX_AT_ONCE = 3  # This holds over all workers, to spare the login node while a whole class is enrolled.


def schedule_provisioning(user: User) -> None:
    """Mark the user's accounts as due. Call this in the transaction that changes their grants, keys or status."""
    granted = set(Grant.objects.active().filter(user=user).values_list("cluster", flat=True))
    for cluster in settings.SITE.clusters:
        if cluster.name in granted or (user.standing_access and cluster.provisioning):
            Account.objects.get_or_create(user=user, cluster=cluster.name)
    if user.accounts.update(changes=F("changes") + 1, due_at=timezone.now(), failed_at=None):
        enqueue("provision")
    live.announce(topics.person(user.pk), topics.ACCOUNTS)


def is_due() -> bool:
    return Account.objects.due().exists()
