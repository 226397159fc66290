"""These routes manage a course's assignments and lab hours, and list its jobs."""

from functools import partial

from django.core.exceptions import PermissionDenied
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db.models import Prefetch, QuerySet
from django.shortcuts import get_object_or_404
from django.utils.datastructures import MultiValueDict
from ninja import Field, Schema
from pydantic import Base64Bytes

from accounts.notices import notify
from accounts.web import Request
from courses import assignments, lab_hours, rights, student_jobs
from courses.forms.teaching import AssignmentForm, LabForm
from courses.handin.rules import visible_assignments
from courses.models import Assignment, LabHour, StarterFile
from jobs import presets
from jobs.models import Job, JobQuerySet
from jobs.schema import JobOut
from portal.api import guard
from portal.api.common import IDEMPOTENCY_KEY, Id, Input, Line, Prose, area, cleaned, paged, request_key
from portal.api.routes.courses import led_course

router = area("courses")


class AssignmentIn(Input):
    title: Line = ""
    instructions: Prose = ""
    source: Line = Field("", description="The job: a shipped template's name, or the id of a saved one.")
    starters: Base64Bytes = Field(b"", description="A zip of starter files. Each replaces the one of its path.")
    remove: list[Line] = Field([], max_length=200, description="The paths of starter files to remove.")
    locked: list[Line] = Field(["gpu", "size", "time"], max_length=20, description="What students cannot change.")
    is_published: bool = True


class AssignmentOut(Schema):
    id: int
    title: str = Field(alias="template.title")
    instructions: str
    folder: str = Field(description="In each student's home.")
    is_published: bool = Field(alias="template.is_published")
    starters: list[str] = Field(description="The starter files' paths.")

    @staticmethod
    def resolve_starters(task: Assignment) -> list[str]:
        return [file.path for file in task.files.all()]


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
    """For its instructors. It needs a title and a source."""
    task = Assignment(course=led_course(request, course_id))
    return _save_assignment(request, task, dict(body), body.starters)


@router.patch("/{course_id}/assignments/{assignment_id}", response=AssignmentOut)
def change_assignment(request: Request, course_id: Id, assignment_id: Id, body: AssignmentIn) -> Assignment:
    """For its instructors. What is left out stays."""
    task = get_object_or_404(_assignments(rights.seat(request.user, course_id, "leads")), pk=assignment_id)
    changes = body.model_dump(exclude_unset=True, exclude={"starters"})
    locked = [name for name in task.template.locked if name not in ("place", "folder")]  # Those two always are.
    present = vars(task.template) | {"instructions": task.instructions, "locked": locked}
    return _save_assignment(request, task, present | changes, body.starters)


@router.delete("/{course_id}/assignments/{assignment_id}", response={204: None})
def delete_assignment(request: Request, course_id: Id, assignment_id: Id) -> None:
    """For its instructors."""
    assignments.delete(get_object_or_404(_assignments(rights.seat(request.user, course_id, "leads")), pk=assignment_id))


@router.post(
    "/{course_id}/assignments/{assignment_id}/start", response={201: JobOut}, tags=["jobs"], auth=guard.Token("jobs")
)
def start_assignment(request: Request, course_id: Id, assignment_id: Id, key: str = IDEMPOTENCY_KEY) -> Job:
    """Copies the starter files that you lack or that were corrected, and submits the assignment's job."""
    seat = rights.seat(request.user, course_id)
    task = get_object_or_404(_assignments(seat), pk=assignment_id)
    if seat.member is None:
        raise PermissionDenied
    notify_user = partial(notify, request.user, str(task), path=seat.course.get_absolute_url(), mail=False)
    return assignments.start(task, seat.member, request_key(key), notify_user)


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


def _save_assignment(request: Request, task: Assignment, data: dict[str, object], starters: bytes) -> Assignment:
    files: dict[str, list[object]] = {"starters": [SimpleUploadedFile("starters.zip", starters)]} if starters else {}
    given = cleaned(AssignmentForm(request.user, data, MultiValueDict(files), initial={}, task=task))
    source = presets.find(request.user, given["source"])
    assignments.save(task, given, assignments.job_from(task.course, source) if source else None)
    return task
