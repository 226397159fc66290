"""Defines how the API and its webhooks show a job."""

from datetime import datetime
from typing import Any
from uuid import UUID

from django.conf import settings
from ninja import Field, Schema

from jobs import waiting, wording
from jobs.models import Job
from schedulers.types import State


class JobOut(Schema):
    id: UUID
    state: State
    name: str
    cluster: str
    remote_id: str = Field(description="The scheduler's id. Empty until it has accepted the job.")
    from_shell: bool = Field(description="It was sent without the portal, as with sbatch.")
    refused: bool = Field(description="The job failed because the scheduler would not take it.")
    message: str = Field(description="The state in plain words.")
    notice: str = Field("", description="In the answer to a submission only: a token was moved to a secret.")
    reason: str = Field(description="The scheduler's own words.")
    partition: str
    nodes: str
    gpus: dict[str, int]
    gpu_fraction: float = Field(description="The part of each of those GPUs that it holds.")
    is_suspended: bool = Field(description="Its state is running, but the scheduler has paused it.")
    exit_code: int | None
    signal: int | None
    time_limit_minutes: int | None
    total_minutes: int | None = Field(description="Set if it keeps going: the most for all its legs.")
    git_commit: str = Field(description="Of its code when it was sent. Empty if that was in no git repository.")
    git_is_clean: bool | None = Field(description="The code had no changes beyond that commit. Null if unknown.")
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
    task: str = Field("", description="For an array, the index of the task that it is about.")


class AwaitedOut(Schema):
    remote_id: str
    id: UUID | None = Field(description="Set for a job of your own, which you can then read or cancel.")
    state: State | None = Field(description="Null where the portal does not know, or you may not.")
    url: str = Field(description="Its page, or empty.")


def awaited_by(job: Job) -> list[dict[str, Any]]:
    return [
        {
            "remote_id": other.number,
            "id": other.job.pk if other.job else None,
            "state": other.state,
            "url": other.url and f"{settings.BASE_URL}{other.url}",
        }
        for other in waiting.why(job).others
    ]


class JobDetail(JobOut):
    script: str = Field(description="For a job from a shell, empty where Slurm does not have it.")
    place: int | None = Field(description="In its partition's queue, from 1.")
    diagnosis: DiagnosisOut | None = Field(description="Null for a healthy job, and for a moment after a job ends.")
    task_diagnoses: list[DiagnosisOut] = Field(description="For an array, one for each task that went wrong.")
    folder: str = Field(description="Where it runs. Empty until the scheduler has said, and with no login node.")
    waits_for: list[AwaitedOut] = Field(description="Up to ten jobs that it depends on, or that hold what it needs.")

    @staticmethod
    def resolve_message(job: Job) -> str:
        return waiting.why(job).text

    @staticmethod
    def resolve_waits_for(job: Job) -> list[dict[str, Any]]:
        return awaited_by(job)

    @staticmethod
    def resolve_task_diagnoses(job: Job) -> list[dict[str, Any]]:
        return [job.task_diagnoses[index] for index in sorted(job.task_diagnoses, key=int)]

    @staticmethod
    def resolve_folder(job: Job) -> str:
        return job.statuses[0].folder if job.statuses else ""
