"""These routes manage a course's assignments and lab hours, and list its jobs."""

from datetime import datetime
from functools import partial
from typing import Any, Literal
from uuid import UUID

from django.core.exceptions import PermissionDenied, ValidationError
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db.models import Prefetch, QuerySet
from django.shortcuts import get_object_or_404
from django.utils.datastructures import MultiValueDict
from django.utils.translation import gettext as _
from ninja import Field, Schema
from pydantic import Base64Bytes

from accounts.notices import notify
from accounts.web import Request
from core import masking
from courses import assignments, corrections, lab_hours, notebooks, publishing, rights, student_jobs
from courses.forms.teaching import MAX_INSTRUCTIONS, AssignmentForm, LabForm
from courses.handin.rules import visible_assignments
from courses.models import Assignment, Course, LabHour, Member, StarterFile
from jobs import importing
from jobs.choices import NO_GPU
from jobs.forms import DEFAULTS, JobForm
from jobs.models import Job, JobQuerySet
from jobs.schema import JobOut
from portal.api import guard
from portal.api.common import IDEMPOTENCY_KEY, Id, Input, Line, Prose, area, cleaned, paged, request_key
from portal.api.routes.courses import led_course
from workspace.sessions.models import Session

router = area("courses")


class _SizeAndSoftware(Input):
    gpu: Line = Field("", description="A GPU type, or none. By default, the first that the course can use.")
    gpus: int = 1
    cpus: int = 2
    memory: Line = "8 GB"
    time: Line = "2h"
    environment_kind: Literal["conda", "venv"] = "conda"
    environment: Line = ""
    modules: Line = Field("", description="With spaces between them.")
    container: Line = ""


class NotebookIn(_SizeAndSoftware):
    path: Line = Field("", description="The starter file to open. It may be left out if only one is a notebook.")


class AssignmentJobIn(_SizeAndSoftware):
    name: Line = "assignment"
    command: Prose = Field(description="What you would type in a terminal, in the student's folder.")


class NotebookOut(Schema):
    path: str
    gpu: str
    gpus: int
    cpus: int
    memory: str
    time: str
    environment_kind: str
    environment: str
    modules: str
    container: str


class AssignmentIn(Input):
    title: Line = ""
    instructions: str = Field("", max_length=MAX_INSTRUCTIONS, pattern=r"^[^\x00]*$", description="In Markdown.")
    kind: Literal["job", "notebook", "files"] = Field("job", description="With files, there is nothing to run.")
    notebook: NotebookIn | None = Field(None, description="For the kind notebook. What is left out stays.")
    note: Prose = Field("", description="Sent, with any changed starter files, to the students who have started.")
    source: Line = Field("", description="The job: a shipped template's name, or the id of a saved one.")
    job: AssignmentJobIn | None = Field(None, description="In place of source. It replaces the whole job.")
    starters: Base64Bytes = Field(b"", description="A zip of starter files. Each replaces the one of its path.")
    remove: list[Line] = Field([], max_length=200, description="The paths of starter files to remove.")
    locked: list[Line] = Field(["gpu", "size", "time"], max_length=20, description="What students cannot change.")
    is_published: bool = True


class AssignmentOut(Schema):
    id: int
    title: str = Field(alias="template.title")
    instructions: str
    kind: str = Field(description="job, notebook or files.")
    notebook: NotebookOut | None
    folder: str = Field(description="In each student's home.")
    is_published: bool = Field(alias="template.is_published")
    starters: list[str] = Field(description="The starter files' paths.")

    @staticmethod
    def resolve_starters(task: Assignment) -> list[str]:
        return [file.path for file in task.files.all()]

    @staticmethod
    def resolve_notebook(task: Assignment) -> dict[str, Any] | None:
        chosen = notebooks.settings_of(task)
        return chosen | {"path": task.notebook, "gpus": chosen["gpus"] or 0} if task.is_notebook else None


class CorrectionOut(Schema):
    revision: int
    summary: str
    note: str
    created_at: datetime


class CorrectionsOut(Schema):
    corrections: list[CorrectionOut] = Field(description="The newest comes first.")
    started: int = Field(description="How many students have started.")
    delivered: int = Field(description="How many of them have the newest.")


class AssignmentJobOut(JobOut):
    session_id: UUID | None = Field(description="For a notebook, the session that this is the job of.")

    @staticmethod
    def resolve_session_id(job: Job) -> UUID | None:
        return Session.objects.filter(job=job).values_list("pk", flat=True).first()


class LabIn(Input):
    weekday: int = Field(description="Monday is 0.")
    starts: Line = Field(description="Such as 14:30, in the course's zone.")
    minutes: int = Field(ge=1, le=10_080)
    partition: Line
    nodes: int = 1


class LabOut(Schema):
    id: int
    weekday: int
    starts: str
    minutes: int
    partition: str
    nodes: int

    @staticmethod
    def resolve_starts(lab: LabHour) -> str:
        return f"{lab.starts:%H:%M}"


class CourseJobOut(JobOut):
    login: str


@router.get("/{course_id}/assignments", response=list[AssignmentOut])
@paged
def list_assignments(request: Request, course_id: Id) -> QuerySet[Assignment]:
    paths = Prefetch("files", StarterFile.objects.defer("content"))
    return _assignments(rights.seat(request.user, course_id)).prefetch_related(paths)


@router.post("/{course_id}/assignments", response={201: AssignmentOut})
def add_assignment(request: Request, course_id: Id, body: AssignmentIn) -> Assignment:
    """For its instructors. It needs a title and, for a batch job, either source or job."""
    task = Assignment(course=led_course(request, course_id))
    return _save_assignment(request, task, dict(body), body)


@router.patch("/{course_id}/assignments/{assignment_id}", response=AssignmentOut)
def change_assignment(request: Request, course_id: Id, assignment_id: Id, body: AssignmentIn) -> Assignment:
    """For its instructors. What is left out stays."""
    task = get_object_or_404(_assignments(rights.seat(request.user, course_id, "leads")), pk=assignment_id)
    changes = body.model_dump(exclude_unset=True, exclude={"starters"})
    locked = [name for name in task.template.locked if name not in ("place", "folder")]  # Those two always are.
    present = vars(task.template) | {"instructions": task.instructions, "locked": locked}
    return _save_assignment(request, task, present | changes, body)


@router.delete("/{course_id}/assignments/{assignment_id}", response={204: None})
def delete_assignment(request: Request, course_id: Id, assignment_id: Id) -> None:
    """For its instructors."""
    task = get_object_or_404(_assignments(rights.seat(request.user, course_id, "leads")), pk=assignment_id)
    assignments.delete(task, request.user)


@router.post(
    "/{course_id}/assignments/{assignment_id}/start",
    response={201: AssignmentJobOut},
    tags=["jobs"],
    auth=guard.Token("jobs"),
)
def start_assignment(request: Request, course_id: Id, assignment_id: Id, key: str = IDEMPOTENCY_KEY) -> Job:
    """Copies the starter files that you lack or that were corrected, and submits the assignment's job.

    For a notebook that is the job of a session, and of the one that you have already, if it still runs.
    """
    task, member, notify_user = _as_member(request, course_id, assignment_id)
    started = assignments.start(task, member, request_key(key), notify_user)
    return Job.objects.get(session=started) if isinstance(started, Session) else started


@router.post(
    "/{course_id}/assignments/{assignment_id}/files", response={204: None}, tags=["files"], auth=guard.Token("files")
)
def fetch_assignment_files(request: Request, course_id: Id, assignment_id: Id) -> None:
    """Copies the starter files that you lack or that were corrected to your folder, and starts nothing."""
    assignments.hand_out(*_as_member(request, course_id, assignment_id))


@router.get("/{course_id}/assignments/{assignment_id}/corrections", response=CorrectionsOut)
def get_corrections(request: Request, course_id: Id, assignment_id: Id) -> dict[str, Any]:
    """For its staff."""
    task = get_object_or_404(_assignments(rights.seat(request.user, course_id, "oversees")), pk=assignment_id)
    progress = corrections.progress(task)
    return {"corrections": task.corrections.all(), "started": progress.started, "delivered": progress.delivered}


@router.get("/{course_id}/labs", response=list[LabOut])
@paged
def list_labs(request: Request, course_id: Id) -> QuerySet[LabHour]:
    return rights.seat(request.user, course_id).course.labs.all()


@router.post("/{course_id}/labs", response={204: None})
def add_lab(request: Request, course_id: Id, body: LabIn) -> None:
    """For its instructors. Reserves nodes at that time each week."""
    course = led_course(request, course_id)
    lab_hours.add(course, request.user, **cleaned(LabForm(course, dict(body) | {"minutes": f"{body.minutes}m"})))


@router.delete("/{course_id}/labs/{lab_id}", response={204: None})
def remove_lab(request: Request, course_id: Id, lab_id: Id) -> None:
    """For its instructors."""
    get_object_or_404(led_course(request, course_id).labs, pk=lab_id).delete()


@router.get("/{course_id}/jobs", response=list[CourseJobOut])
@paged
def list_course_jobs(request: Request, course_id: Id) -> JobQuerySet:
    """For its staff: the jobs that were charged to it, also those from a shell."""
    return student_jobs.charged_jobs(rights.seat(request.user, course_id, "is_staff").course).for_lists()


def _assignments(seat: rights.Seat) -> QuerySet[Assignment]:
    return visible_assignments(seat)


def _as_member(request: Request, course_id: int, assignment_id: int) -> tuple[Assignment, Member, partial[None]]:
    """Return the assignment, the caller's membership, and a way to tell them what changed in their folder."""
    seat = rights.seat(request.user, course_id)
    task = get_object_or_404(_assignments(seat), pk=assignment_id)
    if seat.member is None:
        raise PermissionDenied
    return task, seat.member, partial(notify, request.user, str(task), path=seat.course.get_absolute_url(), mail=False)


def _save_assignment(request: Request, task: Assignment, data: dict[str, Any], body: AssignmentIn) -> Assignment:
    uploads = [SimpleUploadedFile("starters.zip", body.starters)] if body.starters else []
    chosen = body.notebook.model_dump(exclude_unset=True) if body.notebook else {}
    if chosen and data.get("kind", task.kind) != Assignment.Kind.NOTEBOOK:
        raise ValidationError(_("notebook: this is only for an assignment whose kind is notebook."))
    present = notebooks.settings_of(task)
    if chosen.get("gpus") == 0:
        chosen["gpu"] = NO_GPU
    elif "gpus" in chosen and present["gpu"] == NO_GPU:
        chosen.setdefault("gpu", "")
    data = data | present | chosen | {"notebook": chosen.get("path", task.notebook)}
    if body.job and (body.source or data.get("kind", task.kind) != Assignment.Kind.JOB):
        raise ValidationError(_("job: this is only for an assignment whose kind is job, and in place of source."))
    job = _typed_job(task.course, body.job) if body.job else None
    form = AssignmentForm(request.user, data, MultiValueDict({"starters": uploads}), initial={}, task=task, job=job)
    given = cleaned(form, {name: f"notebook.{name}" for name in notebooks.SETTINGS})
    publishing.check(task, request.user, given, form.typed)
    assignments.save(task, given, form.typed, request.user)
    return task


def _typed_job(course: Course, job: AssignmentJobIn) -> dict[str, list[str]]:
    """Return the job form's values, once that form has taken them in the name of the course's lead."""
    if assignments.choices_of(course) is None:
        raise ValidationError(_("The lead's account is not ready, so the course's GPUs are not known. Try again soon."))
    for name, value in job:
        if tokens := masking.find(str(value)):
            message = _("This seems to hold a token (%s), which every student could read. Take it out.")
            raise ValidationError(f"job.{name}: {message % tokens[0].name}")
    given = {name: str(value) for name, value in job} | ({} if job.gpus else {"gpu": NO_GPU})
    place = {"cluster": course.cluster, "account": course.account}
    form = JobForm(course.lead, importing.form_data(DEFAULTS | given | place))
    cleaned(form, {name: f"job.{name}" for name in given})
    return form.typed()
