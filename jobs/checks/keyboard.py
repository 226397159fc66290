"""Finds commands that need a person at a terminal. A batch job has no screen, and its input is empty."""

import re
from collections.abc import Iterator

from django.utils.translation import gettext as _

from jobs.checks import harm, work
from jobs.checks.commands import MAX_BYTES, Command
from jobs.checks.problem import NOTE, WARNING, Draft, Problem

_ASKS = re.compile(r"""read (?:-[rse] +|-[rse]*p *(?:"[^"]*"|'[^']*') +)*(\w+)""")
_UNINSTALLS = re.compile(r"(?:python[\d.]* -m )?pip3? uninstall (?!(?:.*\s)?(?:-\w*y|--yes))", re.DOTALL)


def check(draft: Draft) -> Iterator[Problem]:
    for command in draft.shell.commands[:200]:
        if not command.is_certain:
            continue
        if command.source == "clear":
            yield from _clearing(draft, command)
        elif command.name in ("read", "ssh") or "uninstall" in command.words:
            yield from _question(draft, command)


def _clearing(draft: Draft, command: Command) -> Iterator[Problem]:
    found = re.match(r"(\s*)clear *(?:; *|$)", draft.lines[command.line - 1])
    if found and "TERM=" not in draft.text and work.stops_on_error(draft, command.line):
        message = _("clear fails in a job, which has no screen, and after set -e that ends the script here.")
        rest = draft.lines[command.line - 1][found.end() :]
        fix = draft.replace_line(_("Remove clear"), command.line, *([found[1] + rest] if rest else []))
        yield Problem("no-terminal", WARNING, command.line, message, fix)


def _question(draft: Draft, command: Command) -> Iterator[Problem]:
    # What stands in a pipeline or a block, or has a redirection, may have an input.
    is_alone = any(
        one.type == "command" and one.start_point[0] + 1 == command.line for one in draft.shell.root.children
    )
    is_fed = "<" in draft.shell.code[command.line - 1] or re.search(r"\bexec 0?<", draft.text)
    if "input" in draft.request or is_fed or not is_alone:
        return
    if (found := _ASKS.match(command.source)) and _needs_an_answer(draft, found[1], command.line):
        message = _("No one can answer a question in a batch job, so $%s stays empty. Set it in the script.") % found[1]
        yield Problem("no-terminal", WARNING, command.line, message)
    elif _UNINSTALLS.match(command.source):
        message = _("pip asks before it removes a package, and fails when no one answers.")
        fix = draft.replace_word(_("Add -y"), command.line, "uninstall", "uninstall -y")
        severity = NOTE if work.survives_a_failed_line(draft, command.line) else WARNING
        yield Problem("no-terminal", severity, command.line, message, fix)
    elif re.fullmatch(r"ssh +\w[\w.@-]*", command.source):
        message = _("With no command, ssh ends at once. The lines below run on the node that the job was given.")
        yield Problem("no-terminal", NOTE, command.line, message)


def _needs_an_answer(draft: Draft, name: str, number: int) -> bool:
    """Say whether the script uses the variable, and neither tests it nor gives it a value of its own."""
    text, read = draft.text[:MAX_BYTES], rf"\$\{{?{name}\b"
    has_fallback = re.search(rf"\{{{name}:?[-=]|(?<![\w-]){name}=|(?:\[|-[nz]|case) \"?{read}", text)
    return not has_fallback and re.search(read, text) is not None and harm.is_used(draft, name, number)
