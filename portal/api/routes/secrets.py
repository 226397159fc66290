"""These routes store, list and delete secrets. None of them gives a value back."""

from datetime import datetime

from django.db.models import QuerySet
from ninja import Field, Schema

from accounts.web import Request
from jobs.models import Secret
from jobs.secrets import storing
from portal.api.common import Input, Line, area, paged, place_of

router = area("jobs")


class SecretIn(Input):
    value: str = Field(max_length=2 * storing.MAX_LENGTH, json_schema_extra={"writeOnly": True})
    cluster: Line = Field("", description="By default, your first that has a login node.")


class SecretOut(Schema):
    name: str
    cluster: str
    changed_at: datetime


@router.get("", response=list[SecretOut])
@paged
def list_secrets(request: Request, cluster: Line = "") -> QuerySet[Secret]:
    """The names of your secrets on one cluster. Ray and Kubernetes have none."""
    place = place_of(request, cluster)
    storing.refresh(place.user, place.cluster)
    return storing.stored(place.user, place.cluster)


@router.put("/{secret_name}", response=SecretOut)
def store_secret(request: Request, secret_name: str, body: SecretIn) -> Secret:
    """Stores or replaces it, in a file in your home folder that only you can read."""
    return storing.store(request.user, place_of(request, body.cluster).cluster, secret_name, body.value)


@router.delete("/{secret_name}", response={204: None})
def delete_secret(request: Request, secret_name: str, cluster: Line = "") -> None:
    """Deleting one that you do not have changes nothing."""
    storing.delete(request.user, place_of(request, cluster).cluster, secret_name)
