"""Tells a person's own servers of their jobs: in order, at least once, and signed as Standard Webhooks describes."""

import base64
import hmac
import json
import secrets
import time
from collections.abc import Collection
from datetime import timedelta

import httpx
from django.conf import settings
from django.core.exceptions import ValidationError
from django.core.serializers.json import DjangoJSONEncoder
from django.db import transaction
from django.db.models import F
from django.utils import timezone
from django.utils.translation import gettext as _

from accounts import audit, people
from accounts.models import User
from clusters.site.api import origin_of
from gpu_portal_client.causes import cause
from jobs import wording
from jobs.models import JobEvent
from jobs.schema import JobOut
from jobs.webhooks.models import Delivery, Webhook

EVENTS = tuple(f"job.{kind}" for kind in wording.EVENTS if kind not in ("new", "submitting", "running"))
MAX_WEBHOOKS = 5
TIMEOUT_SECONDS = 5
TURN_SECONDS = 4  # It is less than the time between two runs, so dead receivers cannot take every thread.
LEASE = timedelta(minutes=2)
FIRST_PAUSE, LONGEST_PAUSE = timedelta(seconds=10), timedelta(hours=1)
GIVE_UP, FORGET = timedelta(days=3), timedelta(days=7)
_PREFIX = "whsec_"


@transaction.atomic
def add(user: User, url: str, events: Collection[str] = ()) -> Webhook:
    hosts = settings.SITE.api.webhook_hosts
    if not hosts:
        raise ValidationError(_("This site sends no webhooks. An admin can allow hosts with api.webhook_hosts."))
    if not settings.SITE.api.allows_webhook(url):
        raise ValidationError(_("Give a plain address on a host that this site allows: %s.") % ", ".join(hosts))
    if not set(events) <= set(EVENTS):
        raise ValidationError(_("The events are: %s.") % ", ".join(EVENTS))
    if people.locked(user).webhooks.count() >= MAX_WEBHOOKS:
        raise ValidationError(_("You can have %d webhooks. Remove one first.") % MAX_WEBHOOKS)
    audit.record("webhook.added", user, user, origin_of(url))  # The path may be a secret.
    secret = _PREFIX + base64.b64encode(secrets.token_bytes(32)).decode()
    return user.webhooks.create(url=url, events=sorted(set(events)), secret=secret)


@transaction.atomic
def remove(webhook: Webhook) -> None:
    if Webhook.objects.filter(pk=webhook.pk).delete()[0]:
        audit.record("webhook.removed", webhook.owner, webhook.owner, origin_of(webhook.url))


@transaction.atomic
def queue_deliveries(happened: JobEvent) -> None:
    """Write a message for each webhook of the job's owner that wants this event."""
    if not settings.SITE.api.webhook_hosts:
        return
    event = f"job.{happened.kind}"
    # The rows are locked, so that removing a webhook at this moment cannot undo the job's change.
    mine = Webhook.objects.filter(owner=happened.job.owner_id).select_for_update(no_key=True)
    if wanting := [hook for hook in mine if not hook.events or event in hook.events]:
        message = {"type": event, "timestamp": happened.at, "data": JobOut.from_orm(happened.job).model_dump()}
        message |= {"task": happened.reason} if happened.kind == "run_stopped" else {}
        body = json.dumps(message, cls=DjangoJSONEncoder)
        Delivery.objects.bulk_create(Delivery(webhook=hook, event=event, body=body) for hook in wanting)


def send_due() -> None:
    now, deadline = timezone.now(), time.monotonic() + TURN_SECONDS
    waiting = Delivery.objects.filter(state=Delivery.State.WAITING)
    if Delivery.objects.filter(created_at__lt=now - GIVE_UP).exists():
        waiting.filter(created_at__lt=now - GIVE_UP).update(state=Delivery.State.ABANDONED)
        Delivery.objects.filter(created_at__lt=now - FORGET).delete()
    due = Webhook.objects.filter(pk__in=waiting.values("webhook"), retry_at__lte=now, owner__is_active=True)
    if not (webhooks := list(due.order_by("failures", "retry_at")[:500])):
        return
    with httpx.Client(timeout=TIMEOUT_SECONDS, follow_redirects=False) as client:
        for webhook in webhooks:
            if time.monotonic() > deadline:
                return
            if Webhook.objects.filter(pk=webhook.pk, retry_at=webhook.retry_at).update(retry_at=now + LEASE):
                _drain(client, webhook, deadline)


def _drain(client: httpx.Client, webhook: Webhook, deadline: float) -> None:
    fault, failures = "", webhook.failures
    for delivery in list(webhook.deliveries.filter(state=Delivery.State.WAITING).order_by("pk")[:100]):
        fault = _post(client, webhook, delivery)
        failures = failures + 1 if fault else 0
        state = Delivery.State.WAITING if fault else Delivery.State.DELIVERED
        Delivery.objects.filter(pk=delivery.pk).update(state=state, attempts=F("attempts") + 1)
        if fault or time.monotonic() > deadline:
            break
    pause = min(FIRST_PAUSE * 2 ** min(failures - 1, 20), LONGEST_PAUSE) if fault else timedelta()
    Webhook.objects.filter(pk=webhook.pk).update(fault=fault[:300], failures=failures, retry_at=timezone.now() + pause)


def _post(client: httpx.Client, webhook: Webhook, delivery: Delivery) -> str:
    """Return what went wrong. The answer's body is never read."""
    if not settings.SITE.api.allows_webhook(webhook.url):
        return _("The site no longer allows this host.")
    message_id, moment = str(delivery.message_id), str(int(time.time()))
    key = base64.b64decode(webhook.secret.removeprefix(_PREFIX))
    signature = hmac.digest(key, f"{message_id}.{moment}.{delivery.body}".encode(), "sha256")
    headers = {
        "Content-Type": "application/json",
        "User-Agent": "gpu-portal",
        "Webhook-Id": message_id,
        "Webhook-Timestamp": moment,
        "Webhook-Signature": f"v1,{base64.b64encode(signature).decode()}",
    }
    client.cookies.clear()  # The next webhook on this host may be another person's.
    try:
        with client.stream("POST", webhook.url, content=delivery.body, headers=headers) as answer:
            if answer.is_redirect:
                return _("It answered with a redirect, which is not followed. Give the final address.")
            return "" if answer.is_success else _("It answered with status %d.") % answer.status_code
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        return _("It could not be reached: %s.") % cause(error)
