from datetime import date

from django.db.models import QuerySet
from ninja import Field, Router, Schema, Status
from ninja.pagination import paginate

from accounts import keys
from accounts.models import SshKey
from accounts.web import Request, limit_rate

router = Router(tags=["keys"])


class KeyIn(Schema):
    public_key: str
    label: str = Field("", max_length=100, pattern=r"^[^\x00-\x1f]*$")
    expires_on: date | None = None


class KeyOut(Schema):
    fingerprint: str = Field(description="As ssh-keygen -l prints it.")
    kind: str
    label: str
    expires_on: date | None


@router.get("", response=list[KeyOut])
@paginate
def list_keys(request: Request) -> QuerySet[SshKey]:
    return request.user.keys.all()


@router.post("", response={201: KeyOut})
def add_key(request: Request, body: KeyIn) -> Status[SshKey]:
    limit_rate(request, "ssh_key")
    return Status(201, keys.add(request.user, body.public_key, label=body.label, expires_on=body.expires_on))
