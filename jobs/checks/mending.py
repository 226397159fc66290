"""Applies every safe fix to a script. It needs no cluster and no database.

A fix is safe if it changes nothing but the script's text, and writes the one thing that the text can have meant.
So none picks a name, a size or a time for the person, makes a folder, stores a secret or switches a line off.
"""

import difflib
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice

from jobs.checks import body, pasting
from jobs.checks.problem import Draft, Problem
from schedulers.errors import Refused
from schedulers.slurm.script import normalise

# These are mended first, since other checks misread a line that has them.
_CHARACTERS = {"bom", "crlf", "cr", "odd-space", "pasted-dash", "pasted-quote"}
_SAFE = _CHARACTERS | {"no-shebang", "bad-shebang", "one-hyphen", "spaces-around-equals", "unknown-option"}
_SAFE |= {"bad-value", "bad-directive", "ignored-directive", "variable-in-directive", "windows-path"}
_SAFE |= {"broken-continuation", "spaced-assignment", "misspelt-command", "wrong-interpreter"}
_SAFE |= {"conda-hook", "venv-as-conda", "called-script-crlf", "quoted-home"}
_SAFE |= {"foreign-notation", "literal-value", "quoted-variable", "equals-after-letter"}
MAX_ROUNDS, MAX_CPU_SECONDS = 40, 2  # Only a script with many hundreds of faults reaches either.
MAX_COMPARED_LINES, MAX_SHOWN_LINES = 2000, 200

Find = Callable[[str], Iterable[Problem]]


@dataclass(frozen=True)
class Mended:
    script: str
    fixes: tuple[str, ...] = ()  # These are the labels of the fixes that were applied, each once.


def is_safe(problem: Problem) -> bool:
    return problem.code in _SAFE and bool(problem.fix and problem.fix.edit and not problem.fix.is_guess)


def mend(text: str, find: Find) -> Mended:
    """Apply the safe fixes of the problems that `find` gives, until none is left."""
    if not text.strip():  # A first line would make an empty file look like a sound script.
        return Mended(text)
    mended = _until_none_is_left(text, find, lambda _before, _after: True)
    if mended.script == text or _is_no_worse(text, mended.script):
        return mended
    # One fix may uncover a fault that the next mends, so each is judged alone only if all together did harm.
    return _until_none_is_left(text, find, _is_no_worse)


def _until_none_is_left(text: str, find: Find, accepts: Callable[[str, str], bool]) -> Mended:
    labels: list[str] = []
    seen, deadline = {text}, time.thread_time() + MAX_CPU_SECONDS
    for _round in range(MAX_ROUNDS):
        safe = list(filter(is_safe, find(text)))
        step = _apply_together(text, [problem for problem in safe if problem.code in _CHARACTERS], accepts, deadline)
        if step.script == text:
            step = _apply_together(text, safe, accepts, deadline)
        if step.script in seen:
            break
        text, labels = step.script, [*labels, *step.fixes]
        seen.add(text)
    return Mended(text, tuple(dict.fromkeys(labels)))


def _apply_together(text: str, problems: list[Problem], accepts: Callable[[str, str], bool], deadline: float) -> Mended:
    """Apply the fixes that change different lines. One that adds or removes a line gets a round to itself."""
    before = normalise(text).split("\n")
    lines, labels = list(before), list[str]()
    for fix in (problem.fix for problem in problems if time.thread_time() < deadline):
        assert fix
        assert fix.edit
        edited = normalise(fix.edit())
        after = edited.split("\n")
        if len(after) != len(before):
            if not labels and accepts(text, edited):
                return Mended(edited, (fix.label,))
            continue
        changed = {index: new for index, (old, new) in enumerate(zip(before, after, strict=True)) if old != new}
        merged = [changed.get(index, line) for index, line in enumerate(lines)]
        if all(lines[index] == before[index] for index in changed) and accepts("\n".join(lines), "\n".join(merged)):
            lines, labels = merged, [*labels, fix.label]
    return Mended("\n".join(lines) if labels else text, tuple(labels))


def _is_no_worse(before: str, after: str) -> bool:
    try:
        return all(new <= old for old, new in zip(_faults(before), _faults(after), strict=True))
    except Refused:  # The fixes have made the script too large.
        return False


def _faults(text: str) -> tuple[int, int]:
    """Count the lines that sbatch refuses, and those that bash does. A placeholder is asked for, and is not counted."""
    draft = Draft(text)
    lines = (draft.lines[error.line - 1] for error in draft.errors if error.code != "no-shebang")
    refused = sum(not pasting.PLACEHOLDER.search(pasting.plain_spaces(line[:2000])) for line in lines)
    with_shebang = draft if draft.text.startswith("#!") else Draft(f"#!/bin/bash\n{draft.text}")
    return refused, len(list(body.syntax_problems(with_shebang)))


def difference(before: str, after: str) -> list[tuple[str, str]]:
    """Return the first lines that differ, each with its sign, - or +. An invisible character is shown as a dot."""
    old, new = normalise(before).split("\n"), normalise(after).split("\n")
    left_out = max(len(old) - MAX_COMPARED_LINES, 0)
    lines = difflib.unified_diff(old[: len(old) - left_out], new[: len(new) - left_out], n=0)
    changed = (line for line in islice(lines, 2, None) if not line.startswith("@@"))
    return [(line[0], pasting.ODD_SPACE.sub("·", line[1:500])) for line in islice(changed, MAX_SHOWN_LINES)]
