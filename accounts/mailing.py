"""This module hands a message to the mail server, and says what the server answered."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from smtplib import SMTPDataError, SMTPException, SMTPRecipientsRefused

from django.conf import settings
from django.core.mail import send_mail
from django.utils.translation import gettext as _

RETRY_AFTER = timedelta(minutes=2)


class NotSent(Exception):
    """The server did not take the message. It may do so later."""


class Rejected(NotSent):
    """The server will never take this message."""


class ServerDown(NotSent):
    """The server takes no message at all just now, so trying the next one would only wait for another time-out."""


def send(to: str, subject: str, body: str) -> None:
    with explain_failure():
        send_mail(f"[{settings.SITE.name}] {' '.join(subject.split())}", body, None, [to])


@contextmanager
def explain_failure() -> Iterator[None]:
    """Turn what smtplib raises into a `NotSent`, whose text is fit to show to whoever gave the address."""
    try:
        yield
    except SMTPRecipientsRefused as error:
        raise _refusal(*next(iter(error.recipients.values()))) from error
    except SMTPDataError as error:
        raise _refusal(error.smtp_code, error.smtp_error) from error
    except (SMTPException, OSError) as error:  # This comes first, since a bad certificate is a ValueError too.
        raise ServerDown(_("The mail server is not taking mail.")) from error
    except ValueError as error:
        raise Rejected(_("Mail cannot be sent to an address of that form.")) from error


def _refusal(code: int, reply: bytes | str) -> NotSent:
    answer = " ".join((reply.decode("ascii", "replace") if isinstance(reply, bytes) else reply).split())
    text = _("The mail server answered: %(code)d %(words)s") % {"code": code, "words": answer[:200].replace("\0", "")}
    return Rejected(text) if code >= 500 else NotSent(text)
