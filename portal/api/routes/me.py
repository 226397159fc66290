from datetime import datetime
from typing import Any

from ninja import Field, Schema

from accounts.web import Request
from portal.api.common import area

router = area("me")


class TokenOut(Schema):
    name: str
    scopes: list[str]
    expires_at: datetime


class MeOut(Schema):
    name: str
    email: str
    role: str
    cluster_username: str = Field(description="Empty until you have been given access.")
    token: TokenOut


@router.get("", response=MeOut)
def get_me(request: Request) -> dict[str, Any]:
    """Who holds this token, and what it may do."""
    return vars(request.user) | {"name": str(request.user), "token": vars(request)["auth"]}
