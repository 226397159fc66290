"""A real SMTP server that refuses what a test tells it to."""

from contextlib import contextmanager

from aiosmtpd.controller import Controller

from tests.support.services import Mailbox


class MailServer(Mailbox):
    """The portal's settings point at it from the start. It is down outside `running`."""

    def __init__(self, settings):
        super().__init__()
        self.replies = {}  # By recipient, such as "450 Try later".
        self.asked = []
        settings.EMAIL_BACKEND = "django.core.mail.backends.smtp.EmailBackend"
        settings.EMAIL_HOST, settings.EMAIL_PORT = "127.0.0.1", self.port

    async def handle_RCPT(self, server, session, envelope, address, options):
        self.asked.append(address)
        if address not in self.replies:
            envelope.rcpt_tos.append(address)
        return self.replies.get(address, "250 OK")

    @contextmanager
    def running(self, **options):
        controller = Controller(self, hostname="127.0.0.1", port=self.port, **options)
        controller.start()
        try:
            yield self
        finally:
            controller.stop()

    @property
    def recipients(self):
        return [message["To"] for message in self.messages]
