from datetime import date

from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from ninja import Field, Schema

from accounts import keys
from accounts.models import SshKey
from accounts.web import Request, limit_rate
from portal.api.common import Id, area, paged

router = area("keys")


class KeyIn(Schema):
    public_key: str
    label: str = Field("", max_length=100, pattern=r"^[^\x00-\x1f]*$")
    expires_on: date | None = None


class KeyOut(Schema):
    id: int
    fingerprint: str = Field(description="As ssh-keygen -l prints it.")
    kind: str
    label: str
    expires_on: date | None


@router.get("", response=list[KeyOut])
@paged
def list_keys(request: Request) -> QuerySet[SshKey]:
    return request.user.keys.all()


@router.post("", response={201: KeyOut})
def add_key(request: Request, body: KeyIn) -> SshKey:
    """An SSH public key. Adding one that you have changes nothing."""
    limit_rate(request, "ssh_key")
    return keys.add(request.user, body.public_key, label=body.label, expires_on=body.expires_on)


@router.delete("/{key_id}", response={204: None})
def remove_key(request: Request, key_id: Id) -> None:
    keys.remove(get_object_or_404(request.user.keys, pk=key_id), by=request.user)
