"""Finds the notation of a notebook, a guide or another language, to which bash gives a meaning of its own."""

import re
from collections.abc import Iterator
from dataclasses import replace

from django.utils.translation import gettext as _

from jobs.checks import work
from jobs.checks.problem import NOTE, WARNING, Draft, Problem

_PROMPT = re.compile(r"(?:!|%(?=cd |pip |conda )|\$ +)(?=[a-z.][\w./-]*(?: |$))")
_BOUND = re.compile(r"(?<= )[A-Za-z][\w.\[\]-]*(?:[<>]=?\d[\w.*]*,?)+(?!\S)")
_TEST = re.compile(r"((?:if|elif|while) +\[)(?!\[)([^][;]+)\]( *(?:; *(?:then|do))? *)")
_SENTENCE = re.compile(r"(?!Rscript)[A-Z][a-z]+(?: [a-z]+){2,}[.:]?")
_END_WORD = re.compile(r"EOF|EOT|EOL|END")


def check(draft: Draft) -> Iterator[Problem]:
    starts = {command.line for command in draft.shell.written}  # An entry of a list may look like any of these.
    for number, code in enumerate(draft.shell.code[: len(draft.lines)], start=1):
        line = draft.lines[number - 1]
        is_start = code.strip() and code.lstrip()[0] == line.lstrip()[:1] and not draft.lines[number - 2].endswith("\\")
        if is_start and len(line) < 1000 and (number in starts or _TEST.match(line.lstrip())):
            yield from _of_a_line(draft, number, line.lstrip(), code.strip())
    yield from _stray_text(draft)


def _of_a_line(draft: Draft, number: int, line: str, code: str) -> Iterator[Problem]:
    def problem(message: str, label: str, corrected: str, severity: str = WARNING) -> Problem:
        fix = draft.replace_line(label, number, draft.lines[number - 1].removesuffix(line) + corrected)
        return Problem("foreign-notation", severity, number, message, fix)

    if found := _PROMPT.match(line):
        message = _("The %s belongs to a notebook or a guide. With it, bash does not find the command.") % line[0]
        fix = draft.replace_line(_("Remove the %s") % line[0], number, line[found.end() :])
        # What a guide shows after a prompt may be meant for the login node, as sbatch is.
        yield Problem("foreign-notation", WARNING, number, message, replace(fix, is_guess=line[0] == "$"))
    elif (found := re.match(r"\$(\w+)=", line)) and not found[1].isdecimal():
        yield problem(_("To set a variable, write its name without the $."), _("Remove the $"), line[1:])
    elif (found := _TEST.fullmatch(line)) and not (found[2][0].isspace() and found[2][-1].isspace()):
        message = _("A test needs a space after [ and before ]. Without them it fails, whatever it compares.")
        yield problem(message, _("Add the spaces"), f"{found[1]} {found[2].strip()} ]{found[3]}")
    elif re.search(r"\b(?:pip3?|conda|mamba) install ", code) and (bounds := _BOUND.findall(code)):
        message = _("Outside quotes, bash takes the < or > in %s for a redirection, so the version is lost.")
        quoted = _BOUND.sub(lambda bound: f'"{bound[0]}"' if bound[0] in bounds else bound[0], line)
        # With > alone, the newest release is installed. With <, bash finds no such file and runs nothing.
        yield problem(message % bounds[0], _("Put it in quotes"), quoted, WARNING if "<" in "".join(bounds) else NOTE)


def _stray_text(draft: Draft) -> Iterator[Problem]:
    for command in draft.shell.commands[:200]:
        is_text = _SENTENCE.fullmatch(command.source) or _END_WORD.fullmatch(command.source)
        if not is_text or not command.is_certain or draft.lines[command.line - 1].strip() != command.source:
            continue
        if not re.search(rf"<<\W{{0,4}}{command.name}|{command.name} *\(\)|function {command.name}", draft.text):
            message = _("bash takes this text for a command, and finds none called %s.") % command.name
            fix = draft.replace_line(_("Make it a comment"), command.line, f"# {command.source}")
            severity = WARNING if work.stops_on_error(draft, command.line) else NOTE
            yield Problem("stray-text", severity, command.line, message, replace(fix, is_guess=True))
