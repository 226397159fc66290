"""Tells the commands that do a job's work from those that prepare it or report on it."""

import re

from jobs.checks.commands import Command
from jobs.checks.inputs import is_setup_command
from jobs.checks.problem import Draft

SETS_UP = re.compile(
    r"(?:module|ml) (?!av|spider)|(?:cd|set) |eval .*\bhook\b|(?:conda|mamba|micromamba) (?:de)?activate\b"
    r"""|(?:source|\.) .*(?:\b(?:de)?activate|conda\.sh|rc)["']?(?!\S)"""
)
MOVES_FILES = re.compile(
    r"(?:wget|curl|aria2c|gdown|rsync|scp|cp|mv|tar|zip|unzip|gzip|gunzip|pigz|git clone|aws s3"
    r"|(?:hf|huggingface-cli|kaggle \w+) download) "
)
COMPILES = re.compile(r"(?:cmake|nvcc|gcc|g\+\+|\./configure) |make(?: +(?:-j ?\S*|clean|all|install))*$")
INSTALLS = re.compile(
    r"(?:conda|mamba|micromamba) (?:env )?(?:create|update|install|remove) |(?:python[\d.]* -m |uv )?pip3? install "
    r"|python[\d.]* -m venv |uv sync\b|(?:apptainer|singularity) (?:pull|build) "
)
_REPORTS = {"echo", "date", "pwd", "mkdir", "hostname"}
_LISTS = re.compile(r"scontrol show |pip3? (?:freeze|list|show)\b|conda (?:init|info|list|env list)\b")
_MAY_RUN_ANYTHING = {"source", ".", "eval", "conda", "mamba", "micromamba"}
# These are over in a moment.
_QUICK = {"rm", "du", "df", "wc", "ln", "chmod", "touch", "dirname", "basename", "realpath", "readlink", "nproc"}
_QUICK |= {"head", "cut", "grep", "sort", "tr", "tee", "uname", "free", "lscpu", "seq"}
_ONLY_ASKS = re.compile(
    r"python[\d.]* (?:-V|--version|-c .{0,200}print\(.{0,100}(?:version|is_available|device_name).{0,100}$)"
)
_STOPS_ON_ERROR = re.compile(r"^(?:[ \t]*set|#!\S+) +(?:-\w+ +){0,5}(?:-\w*e|-o errexit)", re.MULTILINE)


def is_preparation(command: Command) -> bool:
    is_report = command.name in _REPORTS or _LISTS.match(command.source)
    return bool(SETS_UP.match(command.source) or is_report) or "conda shell." in command.source


def may_compute(command: Command) -> bool:
    if is_preparation(command) or command.name in _QUICK or _ONLY_ASKS.match(command.source):
        return False
    return command.name in _MAY_RUN_ANYTHING or not is_setup_command(command)


def only_prepares(command: Command) -> bool:
    """Say whether this program only fetches, builds or installs something, or submits another job."""
    is_known = any(kind.match(command.source) for kind in (MOVES_FILES, COMPILES, INSTALLS))
    return is_known or command.name in ("source", ".", "eval", "sbatch", "git")


def programs(draft: Draft) -> list[Command]:
    return [command for command in draft.shell.commands if may_compute(command)]


def programs_after(draft: Draft, number: int) -> list[Command]:
    return [command for command in draft.shell.commands if command.line > number and may_compute(command)]


def stops_on_error(draft: Draft) -> bool:
    return _STOPS_ON_ERROR.search(draft.text) is not None


def survives_a_failed_line(draft: Draft, number: int) -> bool:
    """Say whether the script goes on to a program when the command on this line fails."""
    return not stops_on_error(draft) and bool(programs_after(draft, number))


def needs_no_environment(draft: Draft, number: int) -> bool:
    """Say whether the script goes on if the activation on this line fails, to programs that bring their own Python."""
    later = programs_after(draft, number)
    is_alone = not re.search(r"&&|\|\|", draft.lines[number - 1])
    brings_python = ("/bin/python" in one.words[0] or one.name in ("apptainer", "singularity") for one in later)
    return is_alone and all(brings_python) and survives_a_failed_line(draft, number)
