"""Makes the checks that need only the script. Here an error is exactly what sbatch would refuse on any cluster."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from django.utils.translation import gettext as _

from jobs.checks import (
    activation,
    background,
    body,
    directives,
    gpu_signs,
    gpu_use,
    harm,
    interactive,
    keyboard,
    launching,
    notation,
    python_code,
    signals,
    slips,
    variables,
    windows_paths,
)
from jobs.checks.problem import ERROR, NOTE, WARNING, Draft, Fix, Problem
from jobs.secrets import rewriting
from schedulers.slurm.gres import MIG_PROFILE

MAX_PROBLEMS = 50
_PROGRAM = r"((?:ba|z|k|t?c|da)?sh|python[\d.]*|Rscript|perl|julia)((?: -[\w-]+)*)\s*"
_SHEBANG = re.compile(rf"\s*(?:(?:#\s*!|!#)\s*(?:/?[\w/]*bin/(?:env )?)?|[#!]/(?:usr/)?bin/(?:env )?){_PROGRAM}")


def check(text: str) -> list[Problem]:
    draft = Draft(text)
    has_slices = any(MIG_PROFILE.search(name) for name in draft.request.gpus)
    return ordered(chain(check_text(text, draft), gpu_use.check(draft, has_slices, gpu_signs.Offer()), _tokens(draft)))


def check_text(text: str, draft: Draft) -> Iterator[Problem]:
    """Yield the problems of the text. A line that is not meant for a batch shell gets no remarks on its syntax."""
    python, python_lines = python_code.find(draft) or (None, range(0))
    by_hand = list(interactive.check(draft))
    explained = {*python_lines, *(problem.line for problem in by_hand if problem.holds_back)}
    for problem in _without_consequences(harm.weigh(draft, _shell_and_slurm_problems(text, draft))):
        is_of_file = problem.severity == ERROR or problem.code in ("cr", "placeholder")
        if is_of_file or not (problem.line in explained or (python and problem.code == "shell-syntax")):
            yield problem
    yield from harm.weigh(draft, filter(None, [python, *by_hand]))


def _without_consequences(problems: list[Problem]) -> list[Problem]:
    """Leave out what only follows from another slip on its line, such as the empty $rate of `$rate=1`."""
    causes = ("foreign-notation", "lost-setting", "wrong-interpreter")
    lines = {problem.line for problem in problems if problem.code in causes and problem.holds_back}
    return [one for one in problems if not (one.line in lines and one.code in ("unset-variable", "conda-hook"))]


def _tokens(draft: Draft) -> Iterator[Problem]:
    message = _("The portal moves it to a secret when you submit there. With sbatch, others could read it.")
    return (token.problem(message) for token in rewriting.find(draft.text))


def _shell_and_slurm_problems(text: str, draft: Draft) -> Iterator[Problem]:
    for module in (activation, background, keyboard, notation, signals):
        yield from islice(module.check(draft), MAX_PROBLEMS)
    # Of two problems with one key the later is kept, and body knows more exact causes than slips does.
    for found in (slips.check(draft), variables.check(draft), launching.check(draft), windows_paths.check(draft)):
        yield from islice(found, MAX_PROBLEMS)
    for found in (_file_problems(text, draft), directives.check(draft), body.check(draft)):
        yield from islice(found, MAX_PROBLEMS)


def ordered(problems: Iterable[Problem]) -> list[Problem]:
    unique = {problem.key: problem for problem in problems}.values()
    kept = sorted(unique, key=lambda problem: (ERROR, WARNING, NOTE).index(problem.severity))[:MAX_PROBLEMS]
    return sorted(kept, key=lambda problem: problem.line)


def _file_problems(text: str, draft: Draft) -> Iterator[Problem]:
    to_unix = Fix(_("Use Unix line ends"), lambda: draft.text)
    if text.startswith("\ufeff"):
        message = _("The file starts with an invisible byte-order mark, which hides its first line from sbatch.")
        yield Problem("bom", ERROR, 1, message, Fix(_("Remove the mark"), lambda: text[1:]))
    if "\r\n" in text:
        message = _("The file has Windows line ends (CRLF), which sbatch refuses. It needs Unix ones (LF).")
        yield Problem("crlf", ERROR, text.count("\n", 0, text.index("\r\n")) + 1, message, to_unix)
    elif "\r" in text and "\n" not in text:
        message = _("The file has old Mac line ends (CR), so sbatch reads it as one line. It needs Unix ones (LF).")
        yield Problem("cr", WARNING, 1, message, to_unix)
    for error in (error for error in draft.errors if error.code == "not-text"):
        message = _("There are bytes here that are not text. Save the file as plain UTF-8 text.")
        yield Problem("not-text", ERROR, error.line, message)
    if not re.match(r"#!\s*/", draft.text):
        yield _shebang_problem(draft)
    elif found := re.fullmatch(
        r"#! */usr/bin/env +bash( +-[a-z-]+)\s*|#! */(?:bash/bin|bin/bas|bin/batch|bash)\s*", draft.lines[0]
    ):
        first = f"#!/bin/bash{found[1] or ''}"
        message = _("Linux cannot start the script with this first line, so the job would fail at once.")
        yield Problem("bad-shebang", WARNING, 1, message, draft.replace_line(_("Start with %s") % first, 1, first))


def _shebang_problem(draft: Draft) -> Problem:
    lines = enumerate(draft.lines[: min(draft.request.header_lines + 1, 20)])
    number, meant = next(((number, found) for number, line in lines if (found := _SHEBANG.fullmatch(line))), (0, None))
    first, rest = "#!/bin/bash", draft.lines
    if meant:
        first = f"#!/bin/{meant[1]}{meant[2]}" if meant[1] in ("bash", "sh") else f"#!/usr/bin/env {meant[1]}"
        rest = rest[:number] + rest[number + 1 :]
    fix = Fix(_("Start with %s") % first[:40], lambda: "\n".join([first, *rest]))
    if draft.text.startswith("#!"):
        message = _("After #! comes a program's full path, such as /bin/bash.")
        return Problem("bad-shebang", WARNING, 1, message, fix if meant else None)
    return Problem("no-shebang", ERROR, 1, _("The very first line must say what runs the script: #!/bin/bash"), fix)
