"""Runs a command in a copy of the user's folder, on any kind of cluster."""

import hashlib
import math
import posixpath
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from django.utils.translation import gettext as _

from accounts.models import User
from clusters.gpus import UNTYPED
from clusters.site import Cluster
from files import changing
from files.place import Place, find
from jobs import amounts, submission
from jobs.choices import NO_GPU, Choices
from jobs.models import Job
from schedulers.errors import Refused
from schedulers.kubernetes import manifest
from schedulers.kubernetes import request as kubernetes
from schedulers.ray import code as archives
from schedulers.ray import request as ray
from schedulers.slurm import render, script
from workloads import publishing, uploads

RUNS = "gpu-portal-runs"  # In the home folder.
_PACKAGES = ".pip-packages"


@dataclass(frozen=True)
class Run:
    command: str  # For sh.
    name: str
    gpus: float
    gpu_type: str
    cpus: float | None
    memory_mib: int | None
    minutes: int | None
    account: str
    image: str
    pip: list[str]
    variables: dict[str, str]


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
) -> Job:
    """`code` is a zip. Raises ValidationError, KeyReused, or Unavailable if a login node does not take the code."""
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
        )
        check(run, config)
        if config.has_shell:
            return _on_slurm(user, config, run, code, key)
        digest = "" if code is None else uploads.keep(user, config, code)
        source = yaml_of(run, config, digest)
    return publishing.publish(user=user, clusters=[config], source=source, key=key)[0]


def check(run: Run, cluster: Cluster) -> None:
    for field in ("name", "gpu_type", "account", "image"):
        if not (text := getattr(run, field)).isprintable() or len(text) > (500 if field == "image" else 200):
            raise Refused(_("%s must be one short line of text.") % field, field=field)
    if re.search("[\0\ud800-\udfff]", "".join([run.command, *run.variables.values()])):
        raise Refused(_("The command and its variables must be text, with no NUL."), field="command")
    for field, least, most in (
        ("gpus", 0, 1e4),
        ("cpus", 0.001, 1e5),
        ("memory_mib", 1, 2**30),
        ("minutes", 1, amounts.MAX_MINUTES),
    ):
        if (amount := getattr(run, field)) is not None and not least <= amount <= most:
            message = _("%(field)s must be from %(least)g to %(most)d.")
            raise Refused(message % {"field": field, "least": least, "most": most}, field=field)
    if run.gpus % 1 and not cluster.ray:
        raise Refused(_("Only Ray gives fractions of a GPU. Ask for a whole number, or for a slice."), field="gpus")
    if run.image and cluster.ray:
        raise Refused(_("Ray runs no image of yours. Name pip packages instead."), field="image")
    ray.packages(run.pip)
    ray.variables(run.variables)


def yaml_of(run: Run, cluster: Cluster, digest: str, *, for_tasks: bool = False) -> str:
    """`digest` is that of the code, if it has any. With `for_tasks`, Ray leaves the GPUs to the job's own tasks."""
    seconds, env = run.minutes and run.minutes * 60, {"PYTHONUNBUFFERED": "1"} | run.variables
    gpu_type = run.gpu_type if run.gpus else ""
    if cluster.kubernetes:
        pod = kubernetes.KubernetesRequest(
            image=run.image or cluster.kubernetes.default_image,
            command=run.command and "\n".join([*_installing(run.pip), run.command]),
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


def _installing(packages: list[str]) -> list[str]:
    """Into the working directory, which is the job's own."""
    install = f"python3 -m pip install --quiet --target {_PACKAGES} {shlex.join(packages)} || exit"
    export = f'export PYTHONPATH="$PWD/{_PACKAGES}${{PYTHONPATH:+:$PYTHONPATH}}" PATH="$PWD/{_PACKAGES}/bin:$PATH"'
    return [install, export] if packages else []


def _on_slurm(user: User, cluster: Cluster, run: Run, archive: bytes | None, key: str) -> Job:
    text = render.render(_recipe(user, cluster, run))
    script.parse(text)
    folder = ""
    if archive is not None or run.pip:
        mark = hashlib.sha256(ascii(key).encode() + (archive or b"")).hexdigest()[:10]
        folder = f"{RUNS}/{manifest.slug(run.name, 40) or 'run'}-{mark}"
        if archive is not None:
            archives.read(archive)
        if not submission.is_used(user, key):
            _fill(Place(user, cluster), folder, archive)
    return submission.request_job(user=user, cluster_name=cluster.name, script=text, key=key, folder=folder)


def _recipe(user: User, cluster: Cluster, run: Run) -> render.Recipe:
    """In the partition that the job form would choose. With no type named, on the most modest that has enough."""
    picked = {"cluster": cluster.name, "account": run.account, "gpus": str(int(run.gpus))}
    choices = Choices(user, picked)
    if run.gpus and run.gpu_type and choices.is_known and run.gpu_type not in choices.offers:
        message = _("No GPU of type %(asked)s is open to you. The types are: %(open)s.")
        raise Refused(message % {"asked": run.gpu_type, "open": ", ".join(choices.offers) or _("none")}, field="gpus")
    enough = next((key for key, offer in choices.offers.items() if offer.most >= run.gpus), "")
    choices = Choices(user, picked | {"gpu": (run.gpu_type or enough) if run.gpus else NO_GPU}, run.minutes)
    exports = [f"export {name}={shlex.quote(value)}" for name, value in run.variables.items()]
    is_file = "://" in run.image or run.image.endswith(".sif") or run.image.startswith(("/", "~", "."))
    return render.Recipe(
        command="\n".join([*exports, *_installing(run.pip), run.command]),
        name=run.name,
        partition=choices.partition.name if choices.partition else "",
        account=run.account or choices.account,
        gpu_type=choices.gres_type if choices.is_known else run.gpu_type,
        gpus=int(run.gpus),
        cpus=math.ceil(run.cpus) if run.cpus else None,
        memory_mib=run.memory_mib,
        minutes=run.minutes,
        container=run.image if is_file or not run.image else f"docker://{run.image}",
        sampled=True,
    )


def _fill(place: Place, folder: str, archive: bytes | None) -> None:
    """The folder appears whole or not at all, so one that is there is from an earlier try."""
    place.run('mkdir -p -- "$1"', folder if archive is None else RUNS)
    if archive is None:
        return
    with place.open(folder) as disk:
        target = posixpath.join(disk.home, folder)
        if find(disk, target):
            return
        upload = f"{target}.zip"
        if find(disk, upload) is None:
            disk.create(upload, 0o600)
        disk.write(upload, 0, archive)
    try:
        changing.unpack(place, upload, posixpath.basename(target))
    finally:
        place.run('rm -f -- "$1"', upload)
