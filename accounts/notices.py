"""Tells users things."""

import logging
from collections.abc import Iterable
from datetime import timedelta
from smtplib import SMTPException

from django.conf import settings
from django.core.mail import send_mail
from django.utils import timezone

from accounts import people
from accounts.models import Notice, User
from clusters.dispatch import enqueue

logger = logging.getLogger(__name__)

RETRY_AFTER = timedelta(minutes=2)
GIVE_UP_AFTER = timedelta(days=2)


def notify(user: User, subject: str, body: str, *, path: str = "", mail: bool = True) -> None:
    subject = " ".join(subject.split())[:255]  # It becomes a mail header.
    due = timezone.now() if user.email and mail else None
    Notice.objects.create(user=user, subject=subject, body=body, path=path, mail_due_at=due)
    if due:
        enqueue("send_mail")


def notify_role(roles: Iterable[str], subject: str, body: str, *, path: str, but: User | None = None) -> None:
    for user in people.with_role(*roles):
        if user != but:
            notify(user, subject, body, path=path)


def mail_is_due() -> bool:
    return Notice.objects.filter(mail_due_at__lte=timezone.now()).exists()


def send_due_mail() -> None:
    now = timezone.now()
    for notice in Notice.objects.filter(mail_due_at__lte=now).select_related("user").order_by("pk")[:200]:
        row = Notice.objects.filter(pk=notice.pk)
        if not row.filter(mail_due_at__lte=now).update(mail_due_at=timezone.now() + RETRY_AFTER):
            continue
        body = f"{notice.body}\n\n{settings.BASE_URL}{notice.path}\n"
        try:
            send_mail(f"[{settings.SITE.name}] {notice.subject}", body, None, [notice.user.email])
        except (SMTPException, OSError, ValueError) as error:
            logger.warning("Notice %s was not mailed: %s", notice.pk, error)
            if now - notice.created_at < GIVE_UP_AFTER:
                return  # The server may be down; each further try would hold this worker for a time-out.
        row.update(mail_due_at=None)
