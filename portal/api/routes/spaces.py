"""These routes list a person's shared spaces, and let staff fill them. Their files are reached under `files`."""

from datetime import datetime
from typing import Any, Literal

from django.db.models import F, QuerySet
from django.http import QueryDict
from django.shortcuts import get_object_or_404
from django.utils.datastructures import MultiValueDict
from ninja import Field, Schema

from accounts import credentials
from accounts.web import Request
from jobs import importing
from jobs.models import Job
from jobs.schema import JobOut
from portal.api import guard
from portal.api.common import IDEMPOTENCY_KEY, Id, Input, Line, Prose, area, cleaned, paged, request_key
from schedulers.shell.software import survey
from workspace.files.place import Place
from workspace.software.forms import BuildForm, ContainerForm, EnvironmentForm
from workspace.spaces import filling, tending
from workspace.spaces.forms import ModelForm
from workspace.spaces.models import Space

router = area("files")
_AS_JOB: dict[str, Any] = {"response": {201: JobOut}, "tags": ["jobs"], "auth": guard.Token("jobs")}


class SpaceItemOut(Schema):
    kind: str = Field(description="venv, conda, image, model or data.")
    name: str
    path: str


class SpaceOut(Schema):
    id: int
    title: str
    cluster: str
    parent_id: int | None = Field(description="For a team's space, its course's.")
    materials: str = Field(description="The folder that staff fill, and that the others can read.")
    shared: str = Field(description="The folder in which all of its people can write.")
    is_staff: bool = Field(description="You can write in its materials.")
    used_bytes: int | None
    quota_bytes: int | None = Field(description="Null where the site reports none.")
    free_bytes: int | None = Field(description="On its file system.")
    measured_at: datetime | None = Field(description="When the sizes were taken. Null before the first time.")
    contents: list[SpaceItemOut] = Field(alias="items")


class SpaceModelIn(Input):
    model: Line = Field(description="Its name at Hugging Face, such as distilbert/distilgpt2.")
    only: Line = Field("", description="Only the files that match these patterns, with blanks between them.")


class SpaceEnvironmentIn(Input):
    name: Line
    kind: Literal["venv", "conda", "conda-pip"] = "venv"
    python: Line = Field("", description="For conda, such as 3.12.")
    packages: Prose = Field("", description="Their names, or the content of a requirements.txt or environment.yml.")
    jupyter: bool = Field(True, description="Adds JupyterLab, which a notebook in this environment needs.")


class SpaceImageIn(Input):
    name: Line
    image: Line = Field("", description="Its name in a registry.")
    archive: Line = Field("", description="Or the path of what docker save wrote.")
    packages: Line = Field("", description="Python packages to add.")
    dockerfile: Prose = ""


@router.get("", response=list[SpaceOut])
@paged
def list_spaces(request: Request) -> QuerySet[Space]:
    """The spaces of your courses, projects and teams that the cluster has let you into."""
    return _spaces(request)


@router.get("/{space_id}", response=SpaceOut)
def get_space(request: Request, space_id: Id) -> Space:
    return get_object_or_404(_spaces(request), pk=space_id)


@router.post("/{space_id}/refresh", response={204: None})
def refresh_space(request: Request, space_id: Id) -> None:
    """Has the space measured and listed again soon, and what was moved into it opened to its people."""
    tending.ask(get_object_or_404(_spaces(request), pk=space_id))


@router.post("/{space_id}/models", **_AS_JOB)
def add_space_model(request: Request, space_id: Id, body: SpaceModelIn, key: str = IDEMPOTENCY_KEY) -> Job:
    """For its staff. Starts a job that downloads a model into the materials."""
    space, form = filling.target(request.user, space_id), ModelForm(dict(body))
    cleaned(form)
    return filling.start(request.user, space, form.recipe(space), request_key(key))


@router.post("/{space_id}/environments", **_AS_JOB)
def add_space_environment(request: Request, space_id: Id, body: SpaceEnvironmentIn, key: str = IDEMPOTENCY_KEY) -> Job:
    """For its staff. Starts a job that makes an environment in the materials."""
    data = importing.form_data(body.model_dump(exclude={"jupyter"}) | {"kernel": "on" * body.jupyter})
    return _build(request, space_id, EnvironmentForm, data, key)


@router.post("/{space_id}/images", **_AS_JOB)
def add_space_image(request: Request, space_id: Id, body: SpaceImageIn, key: str = IDEMPOTENCY_KEY) -> Job:
    """For its staff. Starts a job that builds an image in the materials, in the place of one of that name."""
    return _build(request, space_id, ContainerForm, importing.form_data(dict(body)), key)


def _spaces(request: Request) -> QuerySet[Space]:
    spaces: QuerySet[Space] = Space.objects.open_to(request.user).annotate(is_staff=F("accesses__is_staff"))
    return spaces.order_by("pk")


def _build(request: Request, space_id: int, form_class: type[BuildForm], data: QueryDict, key: str) -> Job:
    space = filling.target(request.user, space_id)
    place = Place.of(request.user, space.cluster)
    software = survey(credentials.web_shell(place.cluster), as_user=place.login)
    form = form_class(software, data, MultiValueDict(), space=space)
    cleaned(form)
    return filling.start(request.user, space, form.recipe(), request_key(key))
