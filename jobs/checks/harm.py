"""Says whether a job still does its work when one line goes wrong. A problem on such a line is only a note."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from itertools import takewhile

from jobs.checks import pasting, work
from jobs.checks.commands import UNKNOWN, Command, text_of
from jobs.checks.problem import NOTE, WARNING, Draft, Problem

# Each of these spoils its own line and no other.
_OF_ONE_LINE = {"odd-space", "pasted-dash", "pasted-quote", "foreign-notation", "misspelt-command", "windows-path"}
_OF_ONE_LINE |= {"quoted-home", "quoted-variable", "wrong-interpreter", "lost-setting", "conda-hook", "needs-bash"}
_ONLY_TELLS = re.compile(
    r"[\s!$]*+(?:#(?!SBATCH).*|(?:echo|printf|date|hostname|pwd|which|nvidia-smi|module list|exit)(?!\S)"
    r"(?:[^>|;&`(]|\((?=date|hostname|pwd))*|)"
)
_HAS_FALLBACK = re.compile(r"\|\| *(?:cd|source|\.|conda)(?!\S)")
_ERREXIT = re.compile(r"(?<!\S)([-+])(?:[a-zA-Z]*e|[a-z]*o errexit)")


def weigh(draft: Draft, problems: Iterable[Problem]) -> list[Problem]:
    """Return the problems, with a note in place of each warning that the job survives."""
    programs, dead = work.programs(draft), _dead_lines(draft)

    def is_harmless(problem: Problem) -> bool:
        if problem.severity != WARNING or problem.line <= draft.request.header_lines:
            return False
        is_spared = problem.code in _OF_ONE_LINE and _may_fail(draft, problem.line, programs)
        return is_spared or any(problem.line in lines for lines in dead)

    return [replace(problem, severity=NOTE) if is_harmless(problem) else problem for problem in problems]


def stops_at(draft: Draft, number: int) -> bool:
    """Say whether set -e holds on this line."""
    settings = [
        one.source for one in draft.shell.commands if one.name == "set" and one.line < number and one.is_certain
    ]
    return _ERREXIT.findall(" ".join([draft.lines[0][:200], *settings]))[-1:] == ["-"]


def is_used(draft: Draft, name: str, number: int) -> bool:
    """Say whether a line other than this one names the variable, and for more than a message."""
    mention = re.compile(rf"(?:\$\{{?|(?<![\w./-])){name}(?![\w=])")
    others = (line for at, line in enumerate(draft.lines[: len(draft.shell.code)], start=1) if at != number)
    return any(mention.search(line) and not _ONLY_TELLS.fullmatch(line) for line in others)


def _may_fail(draft: Draft, number: int, programs: list[Command]) -> bool:
    """Say whether the line only prints, has a fallback, or sets something up when all the work is done."""
    line = draft.lines[number - 1][:2000]
    if draft.lines[number - 2].endswith("\\"):
        return False
    if _ONLY_TELLS.fullmatch(pasting.plain_spaces(line)):
        return line.lstrip(" \t").startswith("echo ") or not stops_at(draft, number)
    if any(one.line <= number <= one.line + one.source.count("\n") for one in programs):
        return False
    later = (one for one in draft.shell.commands if one.line > number)
    is_over = programs and all(_ONLY_TELLS.fullmatch(one.source) for one in later) and not stops_at(draft, number)
    return bool(is_over or _HAS_FALLBACK.search(line))


def _dead_lines(draft: Draft) -> list[range]:
    """Return the lines below the script's exit, and those of each function that nothing calls."""
    dead: list[range] = []
    words = Counter(re.findall(r"[\w.:-]+", "\n".join(draft.lines[: len(draft.shell.code)])))
    may_call_any = any(command.words[0] == UNKNOWN for command in draft.shell.commands)  # As "run_$STAGE" does.
    for node in takewhile(lambda node: not node.has_error, draft.shell.root.children):
        name = node.child_by_field_name("name")
        if name and node.type == "command" and text_of(name) == "exit":
            return [*dead, range(node.end_point[0] + 2, len(draft.lines) + 1)]
        if name and node.type == "function_definition" and words[text_of(name)] == 1 and not may_call_any:
            dead.append(range(node.start_point[0] + 2, node.end_point[0] + 1))
    return dead
