"""Builds what Ray is sent for one job: the body of the request, and the packages that it names."""

import json
import shlex
from pathlib import Path

from schedulers.https import Json
from schedulers.ray import code, launcher, records
from schedulers.ray.request import RayRequest


def packages(request: RayRequest, job_id: str, archive: bytes) -> dict[str, bytes]:
    """Return the zips by address. Each is the job's own, since jobs that name one package share one folder."""
    files = code.read(archive) if archive else {}
    settings = {
        "seconds": request.time_limit_seconds or 0,
        "programs": [name for name, entry in files.items() if entry.is_program],
        "cpus": request.cpus,
        "gpus": request.gpus,
        "labels": list(_labels(request)),
        "start_name": records.START_PREFIX + records.ID_PREFIX + job_id if request.used_by == "tasks" else "",
    }
    own = {"py": Path(launcher.__file__).read_bytes(), "json": json.dumps(settings).encode()}
    found = {_uri(job_id, "launcher"): code.pack({f"{launcher.MODULE}.{kind}": text for kind, text in own.items()})}
    if archive:  # Ray skips a name with backslashes, as Windows may write it.
        is_plain = not any("\\" in name for name in code.names(archive))
        found[_uri(job_id, "code")] = archive if is_plain else code.pack({k: v.content for k, v in files.items()})
    return found


def body(request: RayRequest, job_id: str, user: str, marker: str) -> Json:
    facts = records.Facts(
        user=user,
        marker=marker,
        name=request.name or "ray",
        account=request.account,
        cpus=request.cpus,
        gpus=request.gpus,
        gpu_type=request.gpu_type,
        memory_mib=request.memory_mib,
        seconds=request.time_limit_seconds,
        waits_inside=request.used_by == "tasks",
    )
    environment = {
        "working_dir": request.working_dir and _uri(job_id, "code"),
        "py_modules": [_uri(job_id, "launcher")],
        "pip": request.pip,
        "env_vars": request.env,
    }
    held = {
        "entrypoint_num_cpus": request.cpus,
        "entrypoint_num_gpus": request.gpus,
        "entrypoint_memory": request.memory_mib and request.memory_mib * 2**20,
        "entrypoint_resources": _labels(request),
    }
    return {
        "submission_id": records.ID_PREFIX + job_id,
        "entrypoint": f"exec python3 -m {launcher.MODULE} {shlex.quote(request.entrypoint)}",
        "metadata": {records.METADATA_KEY: facts.model_dump_json(), "job_name": facts.name},
        "runtime_env": {key: value for key, value in environment.items() if value},
        **{key: value for key, value in held.items() if value and request.used_by == "entrypoint"},
    }


def _labels(request: RayRequest) -> dict[str, float]:
    return {records.GPU_TYPE_PREFIX + request.gpu_type: 0.001} if request.gpu_type else {}


def _uri(job_id: str, part: str) -> str:
    return f"gcs://{records.ID_PREFIX}{part}-{job_id}.zip"
