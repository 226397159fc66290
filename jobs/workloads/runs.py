"""Describes a command with what it needs, in the same terms for every kind of cluster."""

import re
import shlex
from dataclasses import dataclass, field

from django.utils.translation import gettext as _

from clusters.site import Cluster
from jobs import amounts
from jobs.legs import planning
from jobs.secrets import storing
from schedulers.errors import Refused
from schedulers.ray import request as ray

_PACKAGES = ".pip-packages"  # It is in the working directory, which is the job's own.


@dataclass(frozen=True)
class Run:
    command: str  # sh runs it.
    name: str
    gpus: float = 0
    gpu_type: str = ""
    cpus: float | None = None
    memory_mib: int | None = None
    minutes: int | None = None
    keep_going: bool = False
    total_minutes: int | None = None
    saves_in: str = ""
    account: str = ""
    image: str = ""
    pip: list[str] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    secrets: list[str] = field(default_factory=list)
    allow_tokens: bool = False
    with_ray: bool = False  # On Slurm, the job starts a Ray of its own.


def check(run: Run, cluster: Cluster) -> None:
    for name in ("name", "gpu_type", "account", "image", "saves_in"):
        if not (text := getattr(run, name)).isprintable() or len(text) > (
            500 if name in ("image", "saves_in") else 200
        ):
            raise Refused(_("%s must be one short line of text.") % name, field=name)
    if re.search("[\0\ud800-\udfff]", "".join([run.command, *run.variables.values()])):
        raise Refused(_("The command and its variables must be text, with no NUL."), field="command")
    for name, least, most in (
        ("gpus", 0, 1e4),
        ("cpus", 0.001, 1e5),
        ("memory_mib", 1, 2**30),
        ("minutes", 1, amounts.MAX_MINUTES),
    ):
        if (amount := getattr(run, name)) is not None and not least <= amount <= most:
            message = _("%(field)s must be from %(least)g to %(most)d.")
            raise Refused(message % {"field": name, "least": least, "most": most}, field=name)
    if run.gpus % 1 and not cluster.supports.gpu_fractions:
        raise Refused(_("Only Ray gives fractions of a GPU. Ask for a whole number, or for a slice."), field="gpus")
    if run.image and not cluster.supports.images:
        raise Refused(_("Ray runs no image of yours. Name pip packages instead."), field="image")
    if run.with_ray and (run.image or cluster.kubernetes or cluster.transport == "local"):
        raise Refused(_("A job can start its own Ray only on Slurm, and outside a container."), field="cluster")
    if run.keep_going:
        planning.require_requeue(cluster)
    elif run.total_minutes or run.saves_in:
        raise Refused(_("A total, and a folder to save in, are for a job that keeps going."), field="keep_going")
    for name in run.secrets:
        storing.require_offered(cluster)
        storing.checked_name(name)
    ray.packages(run.pip)
    ray.variables(run.variables)


def package_path_lines(run: Run) -> list[str]:
    """Return the shell lines after which Python finds what `pip_install_lines` installs."""
    export = f'export PYTHONPATH="$PWD/{_PACKAGES}${{PYTHONPATH:+:$PYTHONPATH}}" PATH="$PWD/{_PACKAGES}/bin:$PATH"'
    return [f"mkdir -p {_PACKAGES} && {export}"] if run.pip else []


def pip_install_lines(run: Run) -> list[str]:
    return [f"python3 -m pip install --quiet --target {_PACKAGES} {shlex.join(run.pip)} || exit"] if run.pip else []
