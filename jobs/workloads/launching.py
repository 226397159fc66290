"""Runs a command in a copy of the user's folder, on any kind of cluster."""

import posixpath
import shlex
from collections.abc import Mapping, Sequence

from django.utils.translation import gettext as _

from accounts.models import User
from clusters.gpus import UNTYPED
from clusters.site import Cluster
from jobs import submission
from jobs.models import Job
from jobs.workloads import on_slurm, publishing, uploads
from jobs.workloads.runs import Run, check, package_path_lines, pip_install_lines
from schedulers.errors import Refused
from schedulers.kubernetes import request as kubernetes
from schedulers.ray import code as archives
from schedulers.ray import request as ray


def launch(
    *,
    user: User,
    cluster: Cluster | str,
    command: list[str],
    key: str,
    name: str = "",
    gpus: float = 0,
    gpu_type: str = "",
    cpus: float | None = None,
    memory_mib: int | None = None,
    minutes: int | None = None,
    account: str = "",
    image: str = "",
    code: bytes | None = None,
    pip: Sequence[str] = (),
    variables: Mapping[str, str] | None = None,
    with_ray: bool = False,
) -> Job:
    """Run a command with the zip `code`. Raise ValidationError, KeyReused, or Unavailable if the upload fails."""
    with publishing.as_bad_input():
        config = submission.open_cluster(user, cluster if isinstance(cluster, str) else cluster.name)
        if not (command and command[0]):
            raise Refused(_("Give the command to run, such as python train.py."), field="command")
        run = Run(
            command=shlex.join(command),
            name=name or posixpath.basename(command[0])[:200],
            gpus=gpus or 0,
            gpu_type="" if gpu_type == UNTYPED else gpu_type or "",
            cpus=cpus,
            memory_mib=memory_mib,
            minutes=minutes,
            account=account or "",
            image=image or "",
            pip=list(pip or ()),
            variables=dict(variables or {}),
            with_ray=with_ray,
        )
        check(run, config)
        if config.supports.batch_scripts:
            return on_slurm.send(user, config, run, on_slurm.script_of(user, config, run), code, key)
        digest = "" if code is None else uploads.keep(user, config, code)
        source = yaml_of(run, config, digest)
    return publishing.publish(user=user, clusters=[config], source=source, key=key)[0]


def yaml_of(run: Run, cluster: Cluster, digest: str, *, for_tasks: bool = False) -> str:
    """Return a run's YAML. `digest` names its code, if any. With `for_tasks`, tasks run on the cluster's own Ray."""
    seconds, env = run.minutes and run.minutes * 60, {"PYTHONUNBUFFERED": "1"} | run.variables
    gpu_type = run.gpu_type if run.gpus else ""
    if cluster.kubernetes:
        pod = kubernetes.KubernetesRequest(
            image=run.image or cluster.kubernetes.default_image,
            command=run.command and "\n".join([*package_path_lines(run), *pip_install_lines(run), run.command]),
            name=run.name,
            env=env,
            cpus=run.cpus or 1,
            memory_mib=run.memory_mib or 2048,
            gpus=int(run.gpus),
            gpu_type=gpu_type,
            time_limit_seconds=seconds,
            account=run.account,
            code=digest,
        )
        return kubernetes.render(pod)
    job = ray.RayRequest(
        entrypoint=run.command,
        name=run.name,
        working_dir=digest and archives.uri_of(digest),
        pip=run.pip,
        env=env,
        cpus=run.cpus or 0,
        gpus=run.gpus,
        gpu_type=gpu_type,
        memory_mib=run.memory_mib,
        used_by="tasks" if for_tasks else "entrypoint",
        time_limit_seconds=seconds,
        account=run.account,
    )
    return ray.render(job)
