"""Tells the commands that do a job's work from those that prepare it or report on it."""

import re

from jobs.checks.commands import Command
from jobs.checks.inputs import is_setup_command
from jobs.checks.problem import Draft

SETS_UP = re.compile(
    r"(?:module|ml) (?!av|spider)|(?:cd|set) |eval .*\bhook\b|(?:conda|mamba|micromamba) (?:de)?activate\b"
    r"""|(?:source|\.) .*(?:\b(?:de)?activate|conda\.sh|rc)["']?(?!\S)"""
)
_REPORTS = {"echo", "date", "pwd", "mkdir", "hostname"}
_MAY_RUN_ANYTHING = {"source", ".", "eval", "conda", "mamba", "micromamba"}
# These are over in a moment.
_QUICK = {"rm", "du", "df", "wc", "ln", "chmod", "touch", "dirname", "basename", "realpath", "readlink", "nproc"}
_QUICK |= {"head", "cut", "grep", "sort", "tr", "tee", "uname", "free", "lscpu"}
_ONLY_ASKS = re.compile(
    r"python[\d.]* (?:-V|--version|-c .{0,200}print\(.{0,100}(?:version|is_available|device_name).{0,100}$)"
)
_STOPS_ON_ERROR = re.compile(r"^(?:[ \t]*set|#!\S+) +(?:-\w+ +){0,5}(?:-\w*e|-o errexit)", re.MULTILINE)


def is_preparation(command: Command) -> bool:
    return bool(SETS_UP.match(command.source)) or command.name in _REPORTS or "conda shell." in command.source


def may_compute(command: Command) -> bool:
    if is_preparation(command) or command.name in _QUICK or _ONLY_ASKS.match(command.source):
        return False
    return command.name in _MAY_RUN_ANYTHING or not is_setup_command(command)


def programs(draft: Draft) -> list[Command]:
    return [command for command in draft.shell.commands if may_compute(command)]


def stops_on_error(draft: Draft) -> bool:
    return _STOPS_ON_ERROR.search(draft.text) is not None


def survives_a_failed_line(draft: Draft, number: int) -> bool:
    """Say whether the script goes on to a program when the command on this line fails."""
    return not stops_on_error(draft) and any(command.line > number for command in programs(draft))
