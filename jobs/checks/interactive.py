"""Recognises a line that asks for a shell on a node, as `salloc` and `srun --pty bash` do."""

import re
import shlex
from collections.abc import Iterator
from itertools import islice

from django.utils.translation import gettext as _

from jobs.checks import pasting
from jobs.checks.problem import NOTE, WARNING, Draft, Problem
from schedulers.slurm import directives, options, script

CODE = "interactive"
_START = re.compile(r"(?:(?:\S*\$|\[[^]]*\]\$) +)?(?=(?:salloc|srun)(?!\S))")  # A prompt is often copied too.
_PROMPT = re.compile(r"(?:(?:\S*/)?(?:(?:ba|z|t?c|k)?sh|fish|i?python3?)|\$\{?SHELL\}?)(?: -[il]+| --login)*|")
_MAX_LINES = 10


def check(draft: Draft) -> Iterator[Problem]:
    code = (pasting.plain_spaces(line[:2000]) for line in draft.shell.code)
    starts = ((number, found) for number, line in enumerate(code, start=1) if (found := _START.match(line)))
    for number, start in islice(starts, _MAX_LINES):
        try:
            words = shlex.split(_whole_command(draft, number)[start.end() :], comments=True)
        except ValueError:
            continue
        given, program = _split(words[1:])
        if words[0] == "salloc" and program[:1] == ["srun"]:
            program = _split(program[1:])[1]
        is_prompt = bool(_PROMPT.fullmatch(" ".join(program)))
        is_alone = sum(command.line != number for command in draft.shell.commands) <= 1
        if (words[0] != "salloc" and "--pty" not in words) or not (is_prompt or is_alone):
            continue
        message = _("This line is for working by hand, but a batch job has no terminal. A terminal session has one.")
        # The shell may get its commands through a pipe. Below the job's work, it only ends at once.
        is_harmless = draft.lines[number - 2].endswith(("|", "\\")) or any(
            one.line < number and ".py" in one.source for one in draft.shell.commands
        )
        yield Problem(
            CODE, WARNING if is_prompt and not is_harmless else NOTE, number, message, session=_request(draft, given)
        )


def _whole_command(draft: Draft, number: int) -> str:
    parts = []
    for line in draft.lines[number - 1 : number + 20]:
        parts.append(line[:500].removesuffix("\\"))
        if not line.endswith("\\"):
            break
    return pasting.plain_dashes(pasting.plain_spaces(" ".join(parts)))


def _split(words: list[str]) -> tuple[list[tuple[str, str]], list[str]]:
    """Return the options that have a value and that sbatch has too, and the words of the program."""
    given, rest = [], list(words)
    while rest and rest[0].startswith("-"):
        word = rest.pop(0)
        name, _equals, value = word[2:].partition("=")
        if not word.startswith("--"):
            name, value = options.SHORT.get(word[1:2], ""), word[2:]
        if name in options.REQUIRED and (value or rest):
            given.append((name, value or rest.pop(0)))
    return given, rest


def _request(draft: Draft, given: list[tuple[str, str]]) -> script.Request:
    """Return what the line asks for. With no options of its own, that is what the script asks for."""
    if not given:
        return draft.request
    given = [("account", draft.request.text("account")), *given]
    lines = (f"#SBATCH --{name}={directives.quote(value)}\n" for name, value in given if value and value.isprintable())
    return script.scan("#!/bin/bash\n" + "".join(lines))[0]
