"""Read what a platform says in a launch or a roster, and map its roles."""

from typing import Annotated, Any

from django.core.exceptions import ValidationError
from django.core.validators import validate_email
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints

from courses.lti.models import URL_LENGTH
from courses.models import Member

_LTI = "https://purl.imsglobal.org/spec/lti"
_ROLES = "http://purl.imsglobal.org/vocab/lis/v2/"


def _one_line(value: object) -> str:
    return "".join(filter(str.isprintable, " ".join(value.split())))[:150] if isinstance(value, str) else ""


def _address(value: Any) -> str:
    """Return the address in lower case, or nothing if it is none."""
    text = value.strip().lower() if isinstance(value, str) else ""
    try:
        validate_email(text)
    except ValidationError:
        return ""
    return text if len(text) <= 254 and text.isascii() and text.isprintable() else ""


Id = Annotated[str, StringConstraints(pattern=r"^[^\x00-\x1f]*$", min_length=1, max_length=255)]
Url = Annotated[str, StringConstraints(pattern=r"^[ -~]*$", max_length=URL_LENGTH)]
Line = Annotated[str, BeforeValidator(_one_line)]


class Claim(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, serialize_by_alias=True)


class Person(Claim):
    sub: Id
    roles: list[Id]
    name: Line = ""
    given_name: Line = ""
    family_name: Line = ""
    email: Annotated[str, BeforeValidator(_address)] = ""

    @property
    def full_name(self) -> str:
        return self.name or f"{self.given_name} {self.family_name}".strip()[:150]

    @property
    def course_roles(self) -> set[str]:
        """Return the last word of each role in the course. LTI 1.3 still allows that word alone."""
        in_course = (role for role in self.roles if role.startswith(f"{_ROLES}membership") or ":" not in role)
        return {role.rpartition("#")[2] for role in in_course}

    def role(self, *, has_course_roles: bool) -> Member.Role | None:
        """Return what they may be here: at most a teaching assistant, and nothing for an observer or a designer.

        A role on the campus counts only where the platform gives no other, since a visitor to the course has one too.
        """
        roles = self.course_roles
        if not (roles or has_course_roles):
            roles = {role.removeprefix(f"{_ROLES}institution/person#") for role in self.roles}
        if roles & {"Instructor", "TeachingAssistant"}:
            return Member.Role.ASSISTANT
        return Member.Role.STUDENT if roles & {"Learner", "Student"} else None


class Listed(Person):
    sub: Id = Field(alias="user_id")
    status: Line = "Active"


class Named(Claim):
    id: Id
    title: Line = ""


class RosterPage(Claim):
    context: Named | None = None
    members: list[Listed]


class Custom(Claim):
    assignment: Line = ""


class Gradebook(Claim):
    scope: list[Id] = []
    lineitems: Url | None = None
    lineitem: Url | None = None


class RosterService(Claim):
    context_memberships_url: Url


class DeepLinking(Claim):
    deep_link_return_url: Annotated[str, StringConstraints(pattern=r"^https?://[!-~]+$")]
    data: Any = None


class Message(Person):
    roles: list[Id] = Field(alias=f"{_LTI}/claim/roles")
    kind: Id = Field(alias=f"{_LTI}/claim/message_type")
    deployment: Id = Field(alias=f"{_LTI}/claim/deployment_id")
    context: Named = Field(alias=f"{_LTI}/claim/context")
    resource_link: Named | None = Field(None, alias=f"{_LTI}/claim/resource_link")
    custom: Annotated[Custom, BeforeValidator(lambda value: value or {})] = Field(
        Custom(), alias=f"{_LTI}/claim/custom"
    )
    gradebook: Gradebook | None = Field(None, alias=f"{_LTI}-ags/claim/endpoint")
    roster: RosterService | None = Field(None, alias=f"{_LTI}-nrps/claim/namesroleservice")
    deep_linking: DeepLinking | None = Field(None, alias=f"{_LTI}-dl/claim/deep_linking_settings")

    @property
    def is_deep_link(self) -> bool:
        return self.kind == "LtiDeepLinkingRequest"
