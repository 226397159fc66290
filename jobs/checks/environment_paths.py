"""Checks that a path given to `conda activate` is a conda environment, and not a venv or gone."""

import re
from collections.abc import Iterator
from functools import partial

from django.utils.translation import gettext as _

from jobs.checks.commands import UNKNOWN, Command
from jobs.checks.problem import WARNING, Draft, Fix, Problem
from schedulers.shell.software import FIND_CONDA
from schedulers.slurm.render import CONDA_HOOK, shell_path


def questions(draft: Draft) -> list[str]:
    """Return lines for the command that `on_cluster.check` runs."""
    return [
        f'[[ ! -f {path}/pyvenv.cfg || -d {path}/conda-meta ]] || say "venv {command.line}" ""\n'
        f'[[ -e {path} ]] || say "no-environment {command.line}" ""'
        for command in _activations(draft)
        for path in [shell_path(command.words[2])]
    ]


def problems(draft: Draft, answers: dict[str, str]) -> Iterator[Problem]:
    for command in _activations(draft):
        path, above = command.words[2], draft.lines[: command.line - 1]
        is_from_form = above[-2:] == [FIND_CONDA, CONDA_HOOK]
        if f"venv {command.line}" in answers:
            line = draft.lines[command.line - 1]
            line = line.replace(command.source, f"source {shell_path(path.rstrip('/') + '/bin/activate')}")
            lines = [*(above[:-2] if is_from_form else above), line, *draft.lines[command.line :]]
            fix = Fix(_("Use it as a venv"), partial("\n".join, lines))
            message = _("%s is a Python venv, which conda cannot activate.") % path
            yield Problem("venv-as-conda", WARNING, command.line, message, fix)
        elif f"no-environment {command.line}" in answers and is_from_form and not re.match("/(opt|usr|local)", path):
            message = _("The environment %s does not exist. Pick another, or make it on the Software page.") % path
            yield Problem("unknown-environment", WARNING, command.line, message)


def _activations(draft: Draft) -> list[Command]:
    return [
        command
        for command in draft.shell.commands
        if command.words[:2] == ["conda", "activate"] and len(command.words) == 3
        if "/" in command.words[2] and UNKNOWN not in command.words[2] and not command.is_contained
    ][:5]
