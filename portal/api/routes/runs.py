"""These routes submit jobs that are not batch scripts: a command in a copy of a folder, or YAML."""

from typing import Any

from ninja import Field, Schema, UploadedFile
from ninja.params.functions import File

from accounts import people
from accounts.web import Request
from jobs import amounts, code_version
from jobs.models import Job
from jobs.schema import JobOut
from jobs.workloads import launching, publishing
from portal.api.common import IDEMPOTENCY_KEY, AllowTokens, Input, Line, SecretNames, area, request_key

router = area("jobs")
_CODE = File(None, description="A zip of the folder. The whole request can be 12 MB.")


class RunIn(Input):
    command: list[str] = Field(min_length=1, max_length=10_000, description="The program and its arguments; no shell.")
    cluster: Line = Field("", description="By default, your first.")
    name: Line = ""
    gpus: float = Field(0, description="Only Ray takes a fraction.")
    gpu_type: Line = ""
    cpus: float | None = None
    memory: str = Field("", max_length=40, description="Such as 16G.")
    time: str = Field("", max_length=60, description="The time limit, such as 30m, 2h or 1:30:00.")
    keep_going: bool = Field(False, description="On Slurm, starts it again at each time limit until it is done.")
    total: str = Field("", max_length=60, description="With keep_going, the most time for all legs together.")
    saves_in: Line = Field("", description="With keep_going, the folder in which each leg must save something new.")
    account: Line = ""
    image: Line = Field("", description="A container image. Not on Ray.")
    pip: list[Line] = []
    variables: dict[str, str] = {}
    secrets: SecretNames = []
    allow_tokens: AllowTokens = False
    git_commit: str = Field("", pattern=f"^(?:{code_version.COMMIT})?$", description="Of the folder that is sent.")
    git_is_clean: bool | None = None
    ray: bool = Field(False, description="On Slurm, starts a Ray of the job's own for ray.init() to join.")


class ManifestIn(Input):
    clusters: list[Line] = Field(min_length=1, max_length=100)
    yaml: str = Field(description="A Pod or a Job.")
    account: Line = ""
    allow_tokens: AllowTokens = False


class PublishedOut(Schema):
    items: list[JobOut]
    count: int


@router.post("runs", response={201: JobOut})
def run_command(request: Request, run: RunIn, code: UploadedFile | None = _CODE, key: str = IDEMPOTENCY_KEY) -> Job:
    """Runs a command in a copy of a folder, on any kind of cluster. The part named run is JSON."""
    given: dict[str, Any] = dict(run) | {"cluster": run.cluster or people.clusters_for(request.user)[0]}
    for name, amount, parse in (
        ("memory", "memory_mib", amounts.parse_memory),
        ("time", "minutes", amounts.parse_time),
        ("total", "total_minutes", amounts.parse_time),
    ):
        given[amount] = parse(text) if (text := given.pop(name)) else None
    given["with_ray"] = given.pop("ray")
    archive = None if code is None else code.read()
    commit, is_clean = given.pop("git_commit"), given.pop("git_is_clean")
    job = launching.launch(user=request.user, code=archive, key=request_key(key), **given)
    if commit:
        code_version.note_commit(job, commit, is_clean)
    return job


@router.post("manifests", response={201: PublishedOut})
def publish_manifest(request: Request, body: ManifestIn, key: str = IDEMPOTENCY_KEY) -> dict[str, Any]:
    """Publishes Kubernetes YAML: one job for each cluster if all of them pass it in a dry run, and else none."""
    jobs = publishing.publish(
        user=request.user,
        clusters=body.clusters,
        source=body.yaml,
        key=request_key(key),
        account=body.account or None,
        allow_tokens=body.allow_tokens,
    )
    return {"items": jobs, "count": len(jobs)}
