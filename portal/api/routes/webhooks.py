from datetime import datetime
from uuid import UUID

from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from ninja import Field, Schema

from accounts.web import Request
from jobs.webhooks import sending as webhooks
from jobs.webhooks.models import Delivery, Webhook
from portal.api.common import Input, area, paged

router = area("webhooks")


class WebhookIn(Input):
    url: str = Field(max_length=1000, description="On a host that the site allows.")
    events: list[str] = Field([], max_length=50, description=f"Empty for all: {', '.join(webhooks.EVENTS)}.")


class WebhookOut(Schema):
    id: UUID
    url: str
    events: list[str]
    fault: str = Field(description="Why the latest attempt failed. Empty if it did not.")
    created_at: datetime


class NewWebhookOut(WebhookOut):
    secret: str = Field(description="Signs each message. It is not shown again.")


class DeliveryOut(Schema):
    message_id: UUID = Field(description="Its Webhook-Id header.")
    event: str
    state: str = Field(description="waiting, delivered or abandoned.")
    attempts: int
    created_at: datetime


@router.get("", response=list[WebhookOut])
@paged
def list_webhooks(request: Request) -> QuerySet[Webhook]:
    return request.user.webhooks.all()


@router.post("", response={201: NewWebhookOut})
def add_webhook(request: Request, body: WebhookIn) -> Webhook:
    """It is told of your own jobs."""
    return webhooks.add(request.user, body.url, body.events)


@router.delete("/{webhook_id}", response={204: None})
def remove_webhook(request: Request, webhook_id: UUID) -> None:
    webhooks.remove(get_object_or_404(request.user.webhooks, pk=webhook_id))


@router.get("/{webhook_id}/deliveries", response=list[DeliveryOut])
@paged
def list_deliveries(request: Request, webhook_id: UUID) -> QuerySet[Delivery]:
    """Of the last 7 days, newest first."""
    return get_object_or_404(request.user.webhooks, pk=webhook_id).deliveries.defer("body")
