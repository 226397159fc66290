"""Says whether a job still does its work when one line goes wrong. A problem on such a line is only a note."""

import re
from collections.abc import Iterable
from dataclasses import replace

from jobs.checks import pasting, work
from jobs.checks.problem import NOTE, WARNING, Draft, Problem

# Each of these spoils its own line and no other.
_OF_ONE_LINE = {"odd-space", "pasted-dash", "pasted-quote", "foreign-notation", "misspelt-command", "windows-path"}
_OF_ONE_LINE |= {"quoted-home", "quoted-variable", "wrong-interpreter", "lost-setting", "conda-hook", "needs-bash"}
_ONLY_TELLS = re.compile(
    r"[\s!$]*+(?:#(?!SBATCH).*|(?:echo|printf|date|hostname|pwd|which|nvidia-smi|module list|exit)(?!\S)"
    r"(?:[^>|;&`(]|\((?=date|hostname|pwd))*|)"
)
_HAS_FALLBACK = re.compile(r"\|\| *(?:cd|source|\.|conda)(?!\S)")


def weigh(draft: Draft, problems: Iterable[Problem]) -> list[Problem]:
    """Return the problems, with a note in place of each warning that the job survives."""

    def is_harmless(problem: Problem) -> bool:
        if problem.severity != WARNING or problem.line <= draft.request.header_lines:
            return False
        if problem.code == "shell-syntax":  # bash has to read a function, even if nothing calls it.
            return draft.shell.is_below_exit(problem.line)
        return draft.shell.is_dead(problem.line) or (problem.code in _OF_ONE_LINE and _may_fail(draft, problem.line))

    return [replace(problem, severity=NOTE) if is_harmless(problem) else problem for problem in problems]


def is_used(draft: Draft, name: str, number: int) -> bool:
    """Say whether a line other than this one names the variable, and for more than a message."""
    mention = re.compile(rf"(?:\$\{{?|(?<![\w./-])){name}(?![\w=])")
    others = (line for at, line in enumerate(draft.lines[: len(draft.shell.code)], start=1) if at != number)
    return any(mention.search(line) and not _ONLY_TELLS.fullmatch(line) for line in others)


def _may_fail(draft: Draft, number: int) -> bool:
    """Say whether the line only prints, has a fallback, or sets something up when all the work is done."""
    line, programs = draft.lines[number - 1][:2000], work.programs(draft)
    if draft.lines[number - 2].endswith("\\"):
        return False
    if _ONLY_TELLS.fullmatch(pasting.plain_spaces(line)):
        return line.lstrip(" \t").startswith("echo ") or not work.stops_on_error(draft, number)
    if any(one.line <= number <= one.line + one.source.count("\n") for one in programs):
        return False
    later = (one for one in draft.shell.commands if one.line > number)
    is_over = (
        programs and all(_ONLY_TELLS.fullmatch(one.source) for one in later) and not work.stops_on_error(draft, number)
    )
    return bool(is_over or _HAS_FALLBACK.search(line))
