from datetime import datetime
from typing import Any, Literal
from uuid import UUID

from django.conf import settings
from django.utils.translation import gettext as _
from ninja import Field, Schema
from pydantic import StrictBool, StrictFloat

from accounts.web import Request
from clusters.site.interactive import App
from jobs import importing, waiting
from jobs.choices import NO_GPU
from jobs.forms import DEFAULTS
from jobs.schema import AwaitedOut, awaited_by
from portal.api.common import IDEMPOTENCY_KEY, Input, Line, SecretNames, area, cleaned, paged, place_of, request_key
from schedulers.errors import Refused
from workspace.files.place import Place
from workspace.sessions import app_fields, catalog, sessions, ssh_access
from workspace.sessions.forms import SessionForm
from workspace.sessions.models import Session, SessionQuerySet
from workspace.sessions.views.lookup import own_session
from workspace.software import environments

router = area("sessions")
_NAMES = {"gpu": "gpu_type", "nodelist": "node"}


class AppFieldOut(Schema):
    name: str
    label: str
    kind: str = Field(description="text, number, choice or tick.")
    help: str
    default: bool | float | str | None
    required: bool
    choices: list[str]
    min: float | None
    max: float | None
    decimals: bool = Field(description="A number need not be whole.")


class AppOut(Schema):
    name: str
    title: str
    description: str
    protocol: str
    fields: list[AppFieldOut] = Field(description="The app's own settings, which a new session takes as `fields`.")


class SessionIn(Input):
    app: Line
    cluster: Line = ""
    gpus: int | None = Field(None, ge=0, le=10_000, description="By default 1, for an app that wants a GPU.")
    gpu_type: Line = ""
    cpus: int = 2
    memory: Line = "8G"
    time: Line = Field("1h", description="The time limit. A course that keeps its sessions short lowers it.")
    account: Line = ""
    partition: Line = ""
    node: Line = ""
    folder: Line = ""
    modules: Line = Field("", description="With spaces between them.")
    environment_kind: Literal["conda", "venv"] = "conda"
    environment: Line = ""
    container: Line = ""
    secrets: SecretNames = []
    allow_tokens: bool = Field(False, description="Store with it a token that cannot be moved to a secret.")
    fields: dict[Line, StrictBool | StrictFloat | Line] = Field(
        {}, description="Values for the app's own fields, by name. One that is left out gets its default."
    )


class SessionOut(Schema):
    id: UUID
    state: str = Field(description="waiting, starting, ready, paused, outdated, stopping or ended.")
    trouble: str = Field(description="Why the portal cannot reach it just now, or empty.")
    title: str
    app: str
    cluster: str
    job_id: UUID | None = Field(description="Null for a shell that has no job of its own.")
    url: str = Field(description="Its page, for a browser in which you are signed in.")
    created_at: datetime
    idle_ends_at: datetime | None = Field(description="Set while it is about to be ended for being idle.")
    time_limit_minutes: int | None = Field(description="What its job was given.")
    cut_at: datetime | None = Field(description="Set if it ends before that, as its course keeps sessions short.")

    @staticmethod
    def resolve_time_limit_minutes(session: Session) -> int | None:
        return session.job.time_limit_minutes if session.job else None

    @staticmethod
    def resolve_url(session: Session) -> str:
        return f"{settings.BASE_URL}{session.get_absolute_url()}"


class SessionDetail(SessionOut):
    ssh_config: str | None = Field(description="For ~/.ssh/config, once an SSH session is ready.")
    message: str = Field(description="Why it waits, in plain words. Empty in any other state.")
    waits_for: list[AwaitedOut] = Field(description="Up to ten of your jobs that hold what it needs.")

    @staticmethod
    def resolve_message(session: Session) -> str:
        return waiting.why(session.job).text if session.job and session.state == "waiting" else ""

    @staticmethod
    def resolve_waits_for(session: Session) -> list[dict[str, Any]]:
        return awaited_by(session.job) if session.job else []

    @staticmethod
    def resolve_ssh_config(session: Session) -> str | None:
        directions = ssh_access.directions(session)
        return directions.config if directions else None


@router.get("apps", response=list[AppOut])
@paged
def list_apps(request: Request, cluster: Line = "") -> list[App]:
    return list(catalog.offered(place_of(request, cluster).cluster).values())


@router.get("sessions", response=list[SessionOut])
@paged
def list_sessions(request: Request, live: bool = False) -> SessionQuerySet:
    """Yours, newest first. With live, only those that have not ended."""
    mine = Session.objects.visible_to(request.user)
    return mine.live() if live else mine


@router.post("sessions", response={201: SessionOut})
def start_session(request: Request, body: SessionIn, key: str = IDEMPOTENCY_KEY) -> Session:
    cluster = place_of(request, body.cluster).cluster
    if (app := catalog.offered(cluster).get(body.app)) is None:
        raise Refused(_("This cluster offers these apps: %s.") % ", ".join(catalog.offered(cluster)))
    gpus = int(app.wants_gpu) if body.gpus is None else body.gpus
    typed: dict[str, Any] = DEFAULTS | {name: str(value) for name, value in body}
    typed |= {
        "secrets": body.secrets,
        "environment_kind": environments.kind_of(Place(request.user, cluster), body.environment, body.environment_kind),
        "cluster": cluster.name,
        "gpu": body.gpu_type if gpus else NO_GPU,
        "gpus": str(gpus),
        "nodelist": body.node,
    }
    typed |= app_fields.form_data(app, body.fields)
    form = SessionForm(request.user, importing.form_data(typed), body.app)
    cleaned(form, _NAMES | {app_fields.PREFIX + field.name: f"fields.{field.name}" for field in app.fields})
    if form.choices.count != gpus and (body.gpus or body.gpu_type):
        raise Refused(_("No GPU is open to you there, or the cluster has yet to say what it has."))
    session = sessions.start(
        user=request.user,
        cluster=cluster,
        app_name=body.app,
        recipe=form.recipe(),
        key=request_key(key),
        typed=form.typed(),
        allow_unmovable=body.allow_tokens,
    )
    return session


@router.get("sessions/{session_id}", response=SessionDetail)
def get_session(request: Request, session_id: str) -> Session:
    return own_session(request, session_id)


@router.post("sessions/{session_id}/keep", response=SessionOut)
def keep_session(request: Request, session_id: str) -> Session:
    """Says that it is in use, which ends the countdown of an idle session."""
    sessions.keep_alive(own_session(request, session_id))
    return own_session(request, session_id)


@router.post("sessions/{session_id}/stop", response=SessionOut)
def stop_session(request: Request, session_id: str) -> Session:
    sessions.stop(own_session(request, session_id))
    return own_session(request, session_id)
