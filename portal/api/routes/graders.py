"""These routes read and save an assignment's grader."""

from django.core.exceptions import ValidationError
from django.core.files.uploadedfile import SimpleUploadedFile
from django.shortcuts import get_object_or_404
from django.utils.translation import gettext as _
from ninja import Field, Schema
from pydantic import Base64Bytes

from accounts.web import Request
from courses import rights
from courses.grading import graders, terms
from courses.grading.forms import GraderForm
from courses.models import Assignment, Course, Grader
from jobs.choices import NO_GPU
from portal.api.common import Id, Input, Line, area, cleaned

router = area("grades")
GRADER = "/{course_id}/assignments/{assignment_id}/grader"
_NAMES = {"file": "archive", "place": "gpu", "minutes": "time", "memory_mib": "memory"}  # The form's, and the API's.


class GraderIn(Input):
    archive: Base64Bytes = Field(b"", description="The grader's zip, which the first call needs.")
    gpu: Line = Field("", description="A GPU type, or none. By default, the first that the course can use.")
    partition: Line = Field("", description="By default, the first that has the GPU.")
    time: Line = Field("10m", description="For each of the grader's programs.")
    cpus: int = 2
    memory: Line = "8 GB"
    at_once: int | None = Field(None, description="How many hand-ins are graded at once. Null for the course's share.")
    environment: Line = Field("", description="A venv, a conda environment or an image in the course's materials.")
    runs_setup: bool = False


class GraderOut(Schema):
    state: str = Field(description="waiting, preparing, ready or broken.")
    fault: str = Field(description="Why it is not ready.")
    version: int
    gpu: str
    partition: str
    minutes: int
    cpus: int
    memory_mib: int
    at_once: int | None
    environment: str = Field(description="Below the course's materials.")
    runs_setup: bool

    @staticmethod
    def resolve_gpu(grader: Grader) -> str:
        return grader.gpu_type or NO_GPU


@router.get(GRADER, response=GraderOut)
def get_grader(request: Request, course_id: Id, assignment_id: Id) -> Grader:
    """For its staff."""
    return get_object_or_404(Grader, assignment=_task(request, course_id, assignment_id))


@router.patch(GRADER, response=GraderOut)
def save_grader(request: Request, course_id: Id, assignment_id: Id, body: GraderIn) -> Grader:
    """For its staff. What is left out stays, and results stay until they are regraded."""
    task = _task(request, course_id, assignment_id)
    if reason := terms.why_not(task.course):
        raise ValidationError(reason)
    grader, given = Grader.objects.filter(assignment=task).first() or Grader(), body.model_dump(exclude_unset=True)
    data = {**GraderForm(task.course, grader, None, None).initial, **given}
    data |= {name: given[_NAMES[name]] for name in ("minutes", "memory_mib") if _NAMES[name] in given}
    if not grader.pk or body.gpu or body.partition:
        gpu = body.gpu or (GraderOut.resolve_gpu(grader) if grader.pk else "")
        data["place"] = _place(task.course, body.partition, gpu)
    files = {"file": SimpleUploadedFile("grader.zip", body.archive)} if body.archive else None
    packed = cleaned(form := GraderForm(task.course, grader, data, files), _NAMES)["file"]
    return graders.save(task, request.user, form.settings(), packed)


def _task(request: Request, course_id: int, assignment_id: int) -> Assignment:
    return get_object_or_404(rights.seat(request.user, course_id, "reads_work").course.assignments, pk=assignment_id)


def _place(course: Course, partition: str, gpu: str) -> str:
    """Return the first place on offer that fits, as the form writes it."""
    places = terms.places(course)
    for name, key in places:
        if partition in ("", name) and gpu in ("", key or NO_GPU):
            return f"{name}/{key}"
    offered = ", ".join(f"{key or NO_GPU} in {name}" for name, key in places)
    raise ValidationError(_("gpu, partition: choose one of these: %s.") % (offered or _("none is known yet")))
