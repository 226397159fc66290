"""A worker fetches a user's home folder and Unix groups, which are kept for the pages."""

from datetime import timedelta

from django.utils import timezone

from clusters import connections
from clusters.models import Login
from clusters.polling import log_scheduler_errors
from clusters.site import Cluster
from core.dispatch import enqueue
from schedulers.shell import files

REFRESH_EVERY = timedelta(minutes=15)
RETRY_AFTER = timedelta(seconds=30)


def known(cluster: Cluster, username: str) -> Login:
    """Return what is known now, which at first is nothing, and ask for a refresh when one is due."""
    if not cluster.supports.login_node:
        return Login(cluster=cluster.name, username=username)
    now = timezone.now()
    first = {"due_at": now + RETRY_AFTER}
    login, is_due = Login.objects.get_or_create(cluster=cluster.name, username=username, defaults=first)
    if not is_due and not now < login.due_at <= now + (REFRESH_EVERY if login.home else RETRY_AFTER) * 2:
        is_due = bool(Login.objects.filter(pk=login.pk, due_at=login.due_at).update(due_at=now + RETRY_AFTER))
    if is_due:
        enqueue("refresh_login", cluster.name, username)
    return login


def refresh(cluster: Cluster, username: str) -> None:
    with log_scheduler_errors(cluster):
        identity = files.identity(connections.shell(cluster), as_user=username)
        Login.objects.filter(cluster=cluster.name, username=username).update(
            home=identity.home, groups=identity.groups, due_at=timezone.now() + REFRESH_EVERY
        )
