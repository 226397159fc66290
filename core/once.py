"""Makes a form act once, however often it is sent.

`{% once %}` gives each drawing of a form a key. The same key with the same fields is the same act: a double click, a
reload, or Back and Submit. The middleware lets the first through, and leads the others to where the first led.

A form has acted when its view redirects with no error message, or calls `note_act`. Otherwise it can be sent again.
"""

import hashlib
from collections.abc import Callable
from contextlib import ExitStack
from datetime import timedelta
from typing import Any
from uuid import uuid4

from django.contrib import messages
from django.http import HttpRequest, HttpResponseBase, HttpResponseRedirect
from django.shortcuts import render
from django.utils import timezone
from django.utils.crypto import salted_hmac
from django.utils.translation import gettext as _

from core import leases, unchanged
from core.models import SentForm

FIELD = "_once"
RETENTION = timedelta(days=14)  # A sign-in lasts this long.
WAIT_SECONDS = 60


class ActOnce:
    def __init__(self, get_response: Callable[[HttpRequest], HttpResponseBase]) -> None:
        self._get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponseBase:
        with ExitStack() as held:
            vars(request)["held_leases"] = held
            response = self._get_response(request)
            if sent := _sent_form(request):
                _note_outcome(sent, request, response)
        return response

    def process_view(self, request: HttpRequest, *_view: Any) -> HttpResponseBase | None:
        """Answer a repeated or stale form. Let htmx through, since it sends fields only to ask, as for a preview."""
        if request.method != "POST" or "HX-Request" in request.headers or not request.POST.get(FIELD):
            return None
        held, digest, records = vars(request)["held_leases"], _digest(request), unchanged.posted(request)
        for name in [f"form {digest}", *sorted({f"form on {record.model} {record.pk}" for record in records})]:
            if not held.enter_context(leases.hold(name, wait_seconds=WAIT_SECONDS)):
                return _conflict(
                    request, _("The portal is still working on this. Wait a minute, then reload the page.")
                )
        earlier = SentForm.objects.filter(digest=digest).first()
        if earlier and earlier.location:
            messages.info(request, _("That form had been sent already, so it was not acted on again."))
            return HttpResponseRedirect(earlier.location)
        if earlier and not earlier.is_resumable:
            advice = _("Open the form's page again to see whether it took effect, and if not, send it from there.")
            return _conflict(request, _("The portal was interrupted while it acted on this form.") + " " + advice)
        if not earlier and (refusal := unchanged.refuse_stale(request, records)):
            return refusal
        vars(request)["sent_form"] = earlier or SentForm.objects.create(digest=digest)
        return None


def key(request: HttpRequest) -> str:
    """Return the name of this act, for a service that stores it in a unique column beside what it makes.

    Such a form can be sent again even after the portal was interrupted in the middle of it.
    """
    sent = _sent_form(request)
    if sent is None:
        return uuid4().hex
    if not sent.is_resumable:
        sent.is_resumable = True
        sent.save(update_fields=["is_resumable"])
    return sent.act.hex


def note_act(request: HttpRequest) -> None:
    """Record that the form took effect, for a view that cannot redirect, such as one that shows a secret once."""
    if sent := _sent_form(request):
        sent.location = request.path


def note_arrival(location: str) -> None:
    """Note that the page has been shown. Until then, the same form again may be a retry after a lost answer."""
    SentForm.objects.filter(location=location, has_arrived=False).update(has_arrived=True)


def allow_again(location: str, *, if_arrived: bool = False) -> None:
    """Let the forms that led to this page act anew, because what they started is over."""
    SentForm.objects.filter(location=location, **{"has_arrived": True} if if_arrived else {}).delete()


def forget_old() -> None:
    SentForm.objects.filter(created_at__lt=timezone.now() - RETENTION).delete()


def file_digests(request: HttpRequest) -> list[tuple[str, str | None, bytes]]:
    found = []
    for name, uploads in sorted(request.FILES.lists()):
        for upload in uploads:
            upload.seek(0)
            found.append((name, upload.name, hashlib.sha256(upload.read()).digest()))
            upload.seek(0)
    return found


def _sent_form(request: HttpRequest) -> SentForm | None:
    return vars(request).get("sent_form")


def _digest(request: HttpRequest) -> str:
    """Return a digest of the form. It is keyed, so that a password among the fields cannot be guessed from it."""
    fields = (request.user.pk, request.POST[FIELD], sorted(unchanged.typed(request)))
    sent = (request.get_full_path(), fields, file_digests(request))
    return salted_hmac("core.once", ascii(sent), algorithm="sha256").hexdigest()


def _note_outcome(sent: SentForm, request: HttpRequest, response: HttpResponseBase) -> None:
    if isinstance(response, HttpResponseRedirect) and not _has_error_message(request):
        sent.location = response.url if len(response.url) <= 500 else request.path
    if sent.location:
        sent.save(update_fields=["location"])
    elif response.status_code != 500:  # After a crash, nobody knows whether it acted.
        sent.delete()


def _has_error_message(request: HttpRequest) -> bool:
    waiting = list(messages.get_messages(request))
    for message in waiting:  # Reading them has used them up.
        messages.add_message(request, message.level, message.message, message.extra_tags)
    return any(message.level >= messages.ERROR for message in waiting)


def _conflict(request: HttpRequest, problem: str) -> HttpResponseBase:
    return render(request, "problem.html", {"problem": problem}, status=409)
