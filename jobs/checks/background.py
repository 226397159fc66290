"""Finds programs that are still running in the background when the script, and so the job, ends."""

import re
from collections.abc import Iterator

from django.utils.translation import gettext as _
from tree_sitter import Query, QueryCursor

from jobs.checks import work
from jobs.checks.commands import BASH, Command
from jobs.checks.problem import WARNING, Draft, Fix, Problem

_AMPERSANDS = Query(BASH, '"&" @sign')
# What reads from a pipe waits for all that may write to it, so `{ a & } | tee log` does wait for a.
_PIPED = Query(BASH, '(pipeline (_) @part . "|")')
_A_MOMENT = re.compile(r"sleep [0-5]?\ds?")
# Such a program is of use only while the one in front runs, or ends together with it.
_SERVES = re.compile(r"(?i)serve|worker|master|rank|monitor")


def check(draft: Draft) -> Iterator[Problem]:
    commands = draft.shell.commands
    if not draft.shell.has_background or len(draft.shell.code) < len(draft.lines):
        return
    programs = [command for command in commands if work.may_compute(command) or _passes_time(command)]
    ends = _background_lines(draft)
    left = [
        command
        for command in programs
        if command.line in ends and command.name != "sleep" and _is_behind(draft, command)
    ]
    if not left or any(re.match(r"mkfifo |trap .*wait", command.source, re.DOTALL) for command in commands):
        return
    last, end = programs[-1], ends[left[-1].line]
    if any(
        command.name == "wait" and (command.line >= left[-1].line or not command.is_certain) for command in commands
    ):
        return
    is_one_of_a_kind = _script(last) and _script(last) == _script(left[-1]) and not _SERVES.search(left[-1].source)
    if last is left[-1] or (is_one_of_a_kind and "$!" not in draft.text):
        message = _("The job ends with its script, and Slurm then stops what & has left running. End with wait.")
        fix: Fix | None = Fix(_("Add wait"), lambda: f"{draft.text}wait\n")
        if stop := next((one.line for one in commands if one.name == "exit" and one.line >= end), 0):
            is_last = stop == draft.shell.exit_line and draft.lines[stop - 1].startswith("exit")
            fix = draft.insert_line(_("Add wait"), stop, "wait") if is_last else None
        yield Problem("no-wait", WARNING, end, message, fix)


def _passes_time(command: Command) -> bool:
    return command.name == "sleep" and not (command.is_certain and _A_MOMENT.fullmatch(command.source))


def _background_lines(draft: Draft) -> dict[int, int]:
    """Return each line of a statement that is sent to the background, with the line of its &."""
    signs = QueryCursor(_AMPERSANDS).captures(draft.shell.root).get("sign", [])
    piped = QueryCursor(_PIPED).captures(draft.shell.root).get("part", [])
    lines: dict[int, int] = {}
    for sign in sorted(signs, key=lambda node: node.start_byte)[-50:]:
        statement, end = sign.prev_sibling, sign.start_point[0] + 1
        is_piped = any(one.start_byte < sign.start_byte < one.end_byte for one in piped)
        if statement and sign.parent and sign.parent.type not in ("binary_expression", "ERROR") and not is_piped:
            lines |= dict.fromkeys(range(statement.start_point[0] + 1, end + 1), end)
    return lines


def _is_behind(draft: Draft, command: Command) -> bool:
    """Say whether the command is not the one in front on a line such as `a & b`."""
    before = draft.lines[command.line - 1].rpartition(command.source.partition("\n")[0])[0]
    return not re.search(r"(?<![&>|])&(?![&>])", before) or draft.shell.code[command.line - 1].rstrip().endswith("&")


def _script(command: Command) -> str:
    return next((word for word in command.words if word.endswith((".py", ".sh", ".R", ".jl"))), "")
