"""Writes a batch script. Only `command` is shell code; every other value is quoted for whoever reads it."""

import shlex
from dataclasses import dataclass

from schedulers.slurm.directives import quote
from schedulers.slurm.values import format_mib, format_minutes


@dataclass(frozen=True)
class Recipe:
    command: str
    name: str = ""
    partition: str = ""
    account: str = ""
    qos: str = ""
    gpu_type: str = ""
    gpus: int = 0
    cpus: int | None = None
    memory_mib: int | None = None
    minutes: int | None = None
    nodes: int | None = None
    tasks: int | None = None
    nodelist: str = ""
    folder: str = ""
    stdout: str = ""
    stderr: str = ""
    mail_events: tuple[str, ...] = ()
    mail_user: str = ""
    modules: tuple[str, ...] = ()
    conda: str = ""
    venv: str = ""


def render(recipe: Recipe) -> str:
    directives = {
        "job-name": recipe.name,
        "partition": recipe.partition,
        "account": recipe.account,
        "qos": recipe.qos,
        "gres": recipe.gpus and ":".join(filter(None, ["gpu", recipe.gpu_type, str(recipe.gpus)])),
        "nodes": recipe.nodes,
        "ntasks": recipe.tasks,
        "nodelist": recipe.nodelist,
        "cpus-per-task": recipe.cpus,
        "mem": recipe.memory_mib and format_mib(recipe.memory_mib),
        "time": recipe.minutes and format_minutes(recipe.minutes),
        "chdir": recipe.folder,
        "output": recipe.stdout,
        "error": recipe.stderr,
        "mail-type": ",".join(recipe.mail_events),
        "mail-user": recipe.mail_events and recipe.mail_user,
    }
    lines = ["#!/bin/bash -l"]  # `module` exists only in a login shell.
    lines += [f"#SBATCH --{name}={quote(str(value))}" for name, value in directives.items() if value]
    # Being a command, this line also ends the directives: an #SBATCH line in `command` is just a comment.
    lines += ["", "export PYTHONUNBUFFERED=1  # show Python's output as it is printed"]
    if recipe.modules:
        lines.append(f"module load {shlex.join(recipe.modules)} || exit")
    if recipe.conda:
        lines += ['eval "$(conda shell.bash hook)"', f"conda activate {_path(recipe.conda)} || exit"]
    if recipe.venv:
        lines.append(f"source {_path(recipe.venv.rstrip('/') + '/bin/activate')} || exit")
    return "\n".join([*lines, "", recipe.command.strip("\n"), ""])


def _path(path: str) -> str:
    return "~/" + shlex.quote(path[2:]) if path.startswith("~/") else shlex.quote(path)
