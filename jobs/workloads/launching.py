"""Runs a command in a copy of the user's folder, on any kind of cluster."""

import posixpath
import shlex
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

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
    *, user: User, cluster: Cluster | str, command: list[str], key: str, code: bytes | None = None, **asked: Any
) -> Job:
    """Run a command with the zip `code`. `asked` has the other fields of a `Run`. It raises what `send` raises."""
    with publishing.as_bad_input():
        config = submission.open_cluster(user, cluster if isinstance(cluster, str) else cluster.name)
        if not (command and command[0]):
            raise Refused(_("Give the command to run, such as python train.py."), field="command")
        name = asked.pop("name", "") or posixpath.basename(command[0])[:200]
        run = Run(shlex.join(command), name, **asked)
        script = script_of(user, config, run, code)
    return send(user, config, run, script, code, key)


def script_of(
    user: User, cluster: Cluster, run: Run, code: bytes | None, *, mail: Sequence[str] = (), for_tasks: bool = False
) -> str:
    """Return a run's batch script or YAML, or raise Refused. With `for_tasks`, tasks run on the cluster's own Ray."""
    run = replace(run, gpu_type="") if run.gpu_type == UNTYPED else run
    check(run, cluster)
    if cluster.supports.batch_scripts:
        return on_slurm.script_of(user, cluster, run, mail)
    return _yaml_of(run, cluster, "" if code is None else archives.digest(code), for_tasks)


def send(user: User, cluster: Cluster, run: Run, script: str, code: bytes | None, key: str, **options: Any) -> Job:
    """Submit a run's script. Raise ValidationError, KeyReused, or Unavailable if the upload fails.

    `options` are for `publishing.publish`. A batch script has no use for them.
    """
    with publishing.as_bad_input():
        if cluster.supports.batch_scripts:
            return on_slurm.send(user, cluster, run, script, code, key)
        if code is not None:
            uploads.keep(user, cluster, code)
    options |= {"allow_tokens": run.allow_tokens}
    return publishing.publish(user=user, clusters=[cluster], source=script, key=key, **options)[0]


def _yaml_of(run: Run, cluster: Cluster, digest: str, for_tasks: bool) -> str:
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
            secrets=sorted(set(run.secrets)),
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
