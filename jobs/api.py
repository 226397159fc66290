from datetime import datetime
from typing import Annotated, Literal
from uuid import UUID, uuid4

from django.http import HttpResponse, HttpResponseBase
from ninja import Field, Router, Schema, Status
from ninja.pagination import paginate
from ninja.params.functions import Header

from accounts.web import Request
from jobs import cancelling, logs, submission, wording
from jobs.fields import under_home
from jobs.models import Job, JobQuerySet
from jobs.views.lookup import own_job
from schedulers.types import State

router = Router(tags=["jobs"])
_IDEMPOTENCY_KEY = Header("", alias="Idempotency-Key")


class JobIn(Schema):
    cluster: str = Field(max_length=64)
    script: str
    folder: str = Field("", max_length=500, pattern=r"^[^\x00-\x1f]*$", description="Where sbatch would be run.")


class JobOut(Schema):
    id: UUID
    state: State
    name: str
    cluster: str
    remote_id: str = Field(description="The scheduler's id. Empty until it has accepted the job.")
    refused: bool = Field(description="The job failed because the scheduler would not take it.")
    message: str = Field(description="The state in plain words.")
    reason: str = Field(description="The scheduler's own words.")
    partition: str
    nodes: str
    gpus: dict[str, int]
    exit_code: int | None
    signal: int | None
    time_limit_minutes: int | None
    created_at: datetime
    started_at: datetime | None
    ended_at: datetime | None

    @staticmethod
    def resolve_refused(job: Job) -> bool:
        return bool(job.refusal)

    @staticmethod
    def resolve_message(job: Job) -> str:
        return wording.explanation(job)

    @staticmethod
    def resolve_reason(job: Job) -> str:
        return str(job.refusal["detail"]) if job.refusal else job.reason


class DiagnosisOut(Schema):
    cause: str
    title: str
    advice: str
    evidence: list[str]


class JobDetail(JobOut):
    script: str
    place: int | None = Field(description="In its partition's queue, from 1.")
    diagnosis: DiagnosisOut | None = Field(description="Null for a healthy job, and for a moment after a job ends.")


@router.get("", response=list[JobOut])
@paginate
def list_jobs(request: Request) -> JobQuerySet:
    return Job.objects.visible_to(request.user).for_lists()


@router.post("", response={201: JobOut})
def create_job(request: Request, body: JobIn, key: str = _IDEMPOTENCY_KEY) -> Status[Job]:
    folder = under_home(body.folder, "")
    key = f"api:{key or uuid4().hex}"
    job = submission.request_job(
        user=request.user, cluster_name=body.cluster, script=body.script, key=key, folder=folder
    )
    return Status(201, job)


@router.get("/{job_id}", response=JobDetail)
def get_job(request: Request, job_id: str) -> Job:
    return own_job(request, job_id)


@router.get("/{job_id}/log", openapi_extra={"responses": {200: {"content": {"text/plain": {}}}}})
def get_log(
    request: Request,
    job_id: str,
    stream: Literal["stdout", "stderr"] = "stdout",
    offset: Annotated[int, Field(ge=0, le=2**60)] = 0,
    task: str = "",
) -> HttpResponseBase:
    """The output from byte `offset` on. Empty until the job has written something."""
    log = logs.logs_of(own_job(request, job_id), task).get(stream)
    return (log and log.response(offset)) or HttpResponse(content_type="text/plain; charset=utf-8")


@router.post("/{job_id}/cancel", response=JobOut)
def cancel_job(request: Request, job_id: str) -> Job:
    cancelling.ask_to_cancel(Job.objects.filter(pk=own_job(request, job_id).pk))
    return own_job(request, job_id)
