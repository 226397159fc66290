"""Finds paths that are written as on Windows, with a backslash between folders or with a drive letter."""

import re
from collections.abc import Iterator

from django.utils.translation import gettext as _

from jobs.checks.commands import Command
from jobs.checks.problem import NOTE, WARNING, Draft, Problem

_PART = r"(?!_|\.\w)[\w.${}-]{1,100}"  # A backslash before _ ends a variable's name, and one before a dot escapes it.
_PATH = re.compile(rf"""(?<![^\s="'])(?:[A-Za-z]:|[\w.${{}}/~-]{{1,200}})(?:\\{{1,2}}{_PART}){{1,20}}(?![^\s"';])""")
_ENDS_AS_FILE = re.compile(r"\\[\w${}-][\w.${}-]*\.[A-Za-z]\w{0,7}$|\\activate$")
_TAKES_PATHS = re.compile(
    r"python[\d.]*|torchrun|accelerate|deepspeed|Rscript|julia|bash|sh|source|\.|cd|pip3?|apptainer|singularity|mkdir|cp"
)
_IN_DIRECTIVE = re.compile(r"(?<!\S)(--output|--error|--input|--chdir|-[oeiD])[= ]*(\S*[\w.]\\[\w%.]\S*)")


def check(draft: Draft) -> Iterator[Problem]:
    for number, line in enumerate(draft.lines[: draft.request.header_lines], start=1):
        if line.startswith("#SBATCH") and (found := _IN_DIRECTIVE.search(line[:2000].partition(" #")[0])):
            is_log = found[1] in ("--output", "--error", "-o", "-e")  # It is written all the same, under an odd name.
            yield _problem(draft, number, found[2], NOTE if is_log else WARNING)
    for command in draft.shell.written:
        if "\\" in command.source:
            yield from (_problem(draft, command.line_of(path), path, WARNING) for path in _paths(command))


def _paths(command: Command) -> Iterator[str]:
    takes_paths = _TAKES_PATHS.fullmatch(command.name) and "-c" not in command.words
    for found in _PATH.finditer(command.source):
        is_path = (
            command.name in ("cd", "mkdir") or re.match(r"\w:\\+[^\\nt]", found[0]) or _ENDS_AS_FILE.search(found[0])
        )
        if is_path and (takes_paths or found.start() == 0):
            yield found[0]


def _problem(draft: Draft, number: int, path: str, severity: str) -> Problem:
    if re.match(r"""["']?[A-Za-z]:|.*\\Scripts\\""", path):
        message = _("%s is a path on a Windows computer. Write where the file is on the cluster.") % path
        return Problem("windows-path", severity, number, message, None, path)
    meant = re.sub(r"\\+", "/", path)
    fix = draft.replace_line(_("Change it to %s") % meant, number, draft.lines[number - 1].replace(path, meant))
    message = _("On the cluster, folders are separated by /. The \\ in %s is not read that way.") % path
    return Problem("windows-path", severity, number, message, fix, path)
