"""Finds the values that are written as in another language, and that bash takes for plain text."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from django.utils.translation import gettext as _
from tree_sitter import Node

from jobs.checks.commands import text_of
from jobs.checks.expanding import line_of
from jobs.checks.problem import WARNING, Draft, Fix, Problem

MAX_STATEMENTS = 200
_ENTRY = r"""(?:"[^"]*"|'[^']*'|[\w./+-]+)"""
_WITH_COMMAS = rf"(?:{_ENTRY},\s+)+{_ENTRY},?"
_RANGE = re.compile(r"\{(\d+|\$\w+|\$\{\w+\})\.\.(\$\w+|\$\{\w+\}|\$\(\([^()]*\)\))\}")


def check(draft: Draft) -> Iterator[Problem]:
    text = text_of(draft.shell.root)
    read = set(re.findall(r"(?:\$\{?|export )(\w+)", text))
    mentions, never_read = Counter(re.findall(r"\w+", text)), set()
    for node in islice(draft.shell.root.children, MAX_STATEMENTS):
        if node.type == "for_statement":
            yield from _loop(draft, node)
        elif node.type == "variable_assignment":
            name, _sign, value = text_of(node)[:2000].partition("=")
            if name in read:
                yield from _assignment(draft, text, line_of(node), name, value)
            elif mentions[name] == 2 and (not name.isalpha() or name.isupper()):  # A plain word may be meant as one.
                never_read.add(name)
    for command in draft.shell.commands[:MAX_STATEMENTS]:
        for option in islice(re.finditer(r" --[\w-]+[= ](\{(\w+)\}|\w+)(?!\S)", command.source), 50):
            if (name := option[2] or option[1]) in never_read and not re.search("env|export|var", option[0]):
                message = _("Without a $, the program gets the name %s, and not its value.") % name
                mended = f'{option[0].removesuffix(option[1])}"${name}"'
                yield _problem(draft, command.line_of(option[0]), message, option[0], mended, is_guess=True)


def _assignment(draft: Draft, text: str, number: int, name: str, value: str) -> Iterator[Problem]:
    read = rf"\$\{{?{name}\b"
    if value in ("pwd", "'pwd'", '"pwd"') and re.search(rf'{read}\}}?"?/|cd "?{read}', text):
        message = _("This sets $%s to the word pwd. To get the folder that pwd prints, write $(pwd).") % name
        yield _problem(draft, number, message, f"={value}", "=$(pwd)")
    elif re.fullmatch(rf"\(\s*{_WITH_COMMAS}\s*\)", value) and re.search(rf'{read}\[[^@*]| in "?{read}', text):
        yield _commas_problem(draft, number, value)


def _loop(draft: Draft, node: Node) -> Iterator[Problem]:
    head = re.match(r"for \w+ in +([^;\n#]*)", text_of(node)[:2000])
    words = head[1].rstrip() if head else ""
    if re.fullmatch(rf"{_WITH_COMMAS}|\[{_WITH_COMMAS}\]", words):
        yield _commas_problem(draft, line_of(node), words)
    elif (ends := _RANGE.fullmatch(words)) and re.search(r"[/ ](?:ba)?sh\b", draft.lines[0]):
        message = _("bash counts only between numbers that are written out, so this loop runs once, with plain text.")
        yield _problem(draft, line_of(node), message, words, f"$(seq {ends[1]} {ends[2]})")


def _commas_problem(draft: Draft, number: int, entries: str) -> Problem:
    message = _("In bash, spaces separate the entries of a list. Each comma here would become part of a value.")
    return _problem(draft, number, message, entries, re.sub(rf"({_ENTRY}),?", r"\1", entries.strip("[]")))


def _problem(draft: Draft, number: int, message: str, written: str, meant: str, *, is_guess: bool = False) -> Problem:
    def edit() -> str:
        return "\n".join([*draft.lines[: number - 1], "\n".join(draft.lines[number - 1 :]).replace(written, meant, 1)])

    fix = Fix(_("Change it to %s") % " ".join(meant.split())[:60], edit, is_guess=is_guess)
    return Problem("literal-value", WARNING, number, message, fix)
