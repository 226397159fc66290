"""These routes store, list and delete secrets. None of them gives a value back."""

from datetime import datetime

from django.db.models import QuerySet
from django.http import Http404
from ninja import Field, Schema

from accounts.web import Request
from clusters.site import Cluster
from jobs.models import Secret
from jobs.secrets import storing
from portal.api.common import Input, Line, area, paged

router = area("jobs")


class SecretIn(Input):
    value: str = Field(max_length=2 * storing.MAX_LENGTH, json_schema_extra={"writeOnly": True})
    cluster: Line = Field("", description="By default, your first that has a login node, or else on Kubernetes.")


class SecretOut(Schema):
    name: str
    cluster: str
    changed_at: datetime


def _cluster(request: Request, name: str) -> Cluster:
    cluster = next((each for each in storing.clusters_for(request.user) if name in ("", each.name)), None)
    if cluster is None:
        raise Http404
    storing.require_offered(cluster)
    return cluster


@router.get("", response=list[SecretOut])
@paged
def list_secrets(request: Request, cluster: Line = "") -> QuerySet[Secret]:
    """The names of your secrets on one cluster. Ray has none."""
    chosen = _cluster(request, cluster)
    storing.refresh(request.user, chosen)
    return storing.stored(request.user, chosen)


@router.put("/{secret_name}", response=SecretOut)
def store_secret(request: Request, secret_name: str, body: SecretIn) -> Secret:
    """Stores or replaces it, in a private file in your home folder, or in a Secret in your own namespace."""
    return storing.store(request.user, _cluster(request, body.cluster), secret_name, body.value)


@router.delete("/{secret_name}", response={204: None})
def delete_secret(request: Request, secret_name: str, cluster: Line = "") -> None:
    """Deleting one that you do not have changes nothing."""
    storing.delete(request.user, _cluster(request, cluster), secret_name)
