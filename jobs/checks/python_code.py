"""Recognises Python that was typed where the shell's commands belong."""

import ast
import re
import warnings

from django.utils.translation import gettext as _

from jobs.checks import commands, pasting, work
from jobs.checks.problem import NOTE, WARNING, Draft, Fix, Problem
from schedulers.slurm import unrender

CODE = "python-as-command"
_MODULE = r"[A-Za-z_][\w.]*+(?: as \w+)?"
# None of these is a command that a job could mean.
_ONLY_PYTHON = re.compile(
    rf"import {_MODULE}(?:, *{_MODULE})* *(?:;|#|$)|from [\w.]+ import [\w*(]|print ?\((?!\) *(?:\{{|$))"
    r"|def \w+\(|class \w+(?:\(.*\))?: *$|for [\w, ]+ in [\w.]*[(\[].*[)\]]:|with [\w.]+\(.*:|while True:"
    r"|(?:\w+ = [\w.]+|[A-Za-z_]\w*+(?:\.\w++)+)\("
)
_MAX_LINES_ABOVE = 30


def find(draft: Draft) -> tuple[Problem, range] | None:
    """Return the problem, and the numbers of the lines that hold the Python."""
    code = (pasting.plain_spaces(line[:500]) for line in draft.shell.code)
    found = [number for number, line in enumerate(code, start=1) if _ONLY_PYTHON.match(line)]
    first = next((number for number in found if not draft.lines[number - 2].endswith("\\")), 0)
    if not first or any("<<" in line for line in draft.shell.code[: first - 1]):
        return None
    top, last = _command_lines(draft)
    message = _("This is Python, but a job's commands are read by the shell, as in a terminal.")
    for start in range(max(top, first - _MAX_LINES_ABOVE), min(first, last) + 1):
        typed = "\n".join(draft.lines[start - 1 : last])
        if program := next(filter(_is_program, dict.fromkeys([typed, pasting.plain_spaces(typed)])), ""):
            return Problem(CODE, WARNING, first, message, _run_it(draft, start, last, program)), range(start, last + 1)
    message += " " + _("Save it in a file such as train.py, and write python3 train.py here.")
    # bash passes over an import that has strayed among its commands, with a message.
    only_imports = all(draft.lines[number - 1].startswith(("import", "from")) for number in found)
    if only_imports and not work.stops_on_error(draft, first):
        return Problem(CODE, NOTE, first, message), range(0)
    return Problem(CODE, WARNING, first, message), range(first, last + 1)


def _command_lines(draft: Draft) -> tuple[int, int]:
    """Return the first and the last line of what the person wrote, without what the form puts around it."""
    command = unrender.read_body(unrender.split(draft.text)[1]).command
    top = draft.text.count("\n", 0, max(draft.text.rfind(command), 0)) + 1
    return top, top + command.count("\n")


def _is_program(text: str) -> bool:
    """Say whether all of it is Python. Commands such as `nvidia-smi` and `cd /data` parse too, but as bare sums."""
    if len(text) > commands.MAX_BYTES:
        return False
    try:
        with warnings.catch_warnings(action="ignore"):
            statements = ast.parse(text).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    bare = (statement.value for statement in statements if isinstance(statement, ast.Expr))
    return all(isinstance(value, ast.Call | ast.Constant) for value in bare)


def _run_it(draft: Draft, start: int, last: int, program: str) -> Fix:
    above, end = draft.lines[: start - 1], "PYTHON"
    if above and re.fullmatch(r"python3? *", above[-1]):  # It was typed as at a prompt.
        above.pop()
    while end in program.split("\n"):
        end += "_"
    lines = [*above, f"python3 - <<'{end}'", program, end, *draft.lines[last:]]
    return Fix(_("Run it as Python"), lambda: "\n".join(lines))
