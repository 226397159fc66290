"""The API's routes share these types and functions."""

from typing import Annotated, Any
from uuid import uuid4

from django.core.exceptions import NON_FIELD_ERRORS, PermissionDenied, ValidationError
from django.forms import BaseForm
from django.http import Http404
from django.utils.translation import gettext as _
from ninja import Field, Router, Schema
from ninja.pagination import LimitOffsetPagination, paginate
from ninja.params.functions import Header
from pydantic import BaseModel, BeforeValidator, ConfigDict

from accounts import people
from accounts.web import Request
from portal.api.guard import Token
from schedulers.errors import Refused
from workspace.files.place import Place

Line = Annotated[str, Field(max_length=4000, pattern=r"^[^\x00-\x1f]*$")]
Prose = Annotated[str, Field(max_length=5000, pattern=r"^[^\x00]*$")]
Id = Annotated[int, Field(ge=0, lt=2**53)]
Named = Annotated[str, BeforeValidator(str)]  # An answer gives a person or a course by its name.
SecretNames = Annotated[list[Line], Field(max_length=50, description="It gets these of your secrets, as variables.")]
AllowTokens = Annotated[bool, Field(description="Store it as it is, and move no token in it to a secret.")]
IDEMPOTENCY_KEY = Header("", alias="Idempotency-Key", description="The same key does the thing only once.")


class Input(BaseModel):
    """A misspelt key is refused, not ignored."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class TextIn(Input):
    text: Prose = Field(min_length=1)


class _Pages(LimitOffsetPagination):
    class Input(Schema):
        limit: int = Field(100, ge=1, le=1000)
        offset: int = Field(0, ge=0, le=2**31)


paged = paginate(_Pages)


def area(name: str) -> Router:
    """Return the router of one area. Its tag is also the first half of its scopes."""
    return Router(tags=[name], auth=Token(name))


def cleaned(form: BaseForm, names: dict[str, str] | None = None) -> dict[str, Any]:
    """Validate the API's input with a page's form. `names` are the API's, where they differ from the form's."""
    if not form.is_valid():
        faults = []
        for name, messages in form.errors.items():
            label = "" if name == NON_FIELD_ERRORS else f"{(names or {}).get(name, name)}: "
            faults += [f"{label}{message}" for message in messages]
        raise ValidationError(" ".join(faults))
    return form.cleaned_data


def place_of(request: Request, name: str) -> Place:
    """Return the user's place on the named cluster or, with no name, on their first that has a login node."""
    named = [option for option in people.clusters_for(request.user) if name in ("", option.name)]
    if not named:
        raise Http404
    if (cluster := next((option for option in named if option.supports.login_node), None)) is None:
        raise Refused(_("%s has no login node, and so no files, batch scripts or sessions.") % named[0].label)
    return Place(request.user, cluster)


def request_key(key: str) -> str:
    return f"api:{key or uuid4().hex}"


def require_admin(request: Request) -> None:
    if not request.user.is_admin:
        raise PermissionDenied


def binary(media_type: str) -> dict[str, Any]:
    return {"content": {media_type: {"schema": {"type": "string", "format": "binary"}}}}
