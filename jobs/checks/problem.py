"""Defines the script that the checks read, and the problems and fixes that they report."""

import difflib
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TypeVar
from weakref import WeakKeyDictionary

from django.utils.functional import cached_property

from jobs.checks import commands
from jobs.checks.quoting import Quoting
from schedulers.slurm import editing, legs, script
from schedulers.slurm.render import without_own_lines

# An error is a refusal. With a warning the job is queued, and then goes wrong. With a note it works all the same.
ERROR, WARNING, NOTE = "error", "warning", "note"
_Found = TypeVar("_Found")


@dataclass(frozen=True)
class Fix:
    label: str
    edit: Callable[[], str] | None = None  # It returns the corrected script.
    make_folder: str = ""
    is_guess: bool = False  # The person may have meant something else, so "Fix all" leaves it to them.


@dataclass(frozen=True)
class Question:
    """A placeholder, whose value only the person can give."""

    key: str
    placeholder: str
    line: int
    start: int  # These are columns of the line.
    end: int
    kind: str = ""  # It is mail-user, account, partition or username, where the portal may know the value.
    choices: tuple[str, ...] = ()
    quoting: Quoting = field(default_factory=Quoting)  # Only one in a command has it.

    @property
    def default(self) -> str:
        return self.choices[0] if self.choices else ""


@dataclass(frozen=True)
class Problem:
    code: str
    severity: str
    line: int
    message: str
    fix: Fix | None = None
    subject: str = ""  # It tells apart two problems of one kind on one line.
    other_fix: Fix | None = None
    questions: tuple[Question, ...] = ()
    session: script.Request | None = None  # The line asks for a terminal with these resources.
    session_url: str = ""

    @property
    def key(self) -> str:
        return f"{self.code}:{self.line}:{self.subject}"

    @property
    def holds_back(self) -> bool:
        return self.severity != NOTE


class Draft:
    """A script with Unix line ends, parsed once for all the checks. Its editing methods return a Fix to apply later."""

    def __init__(self, text: str, *, home: str = "") -> None:
        self.text, self.home = script.normalise(text), home
        self.lines = self.text.split("\n")
        self.request, self.errors = script.scan(self.text)
        self.inherited: set[str] = set()  # The person's profile is known to export these variables.

    @cached_property
    def shell(self) -> commands.Parsed:
        is_other_language = self.text.startswith("#!") and not re.search(r"[/ !](ba|da|z|k)?sh\b", self.lines[0])
        return commands.parse("" if is_other_language else without_own_lines(legs.unwrap(self.text, keep_lines=True)))

    def line_of(self, option: str) -> int:
        return self.request.directives[option].line if option in self.request else 1

    def set_options(self, label: str, changes: editing.Changes) -> Fix:
        return Fix(label, lambda: editing.set_options(self.text, changes))

    def replace_line(self, label: str, number: int, *lines: str) -> Fix:
        return Fix(label, lambda: "\n".join([*self.lines[: number - 1], *lines, *self.lines[number:]]))

    def insert_line(self, label: str, number: int, line: str) -> Fix:
        """Return a fix that inserts `line` above the whole command that line `number` is part of."""
        while number > 1 and re.match(r"[^#]*(\\|&&|\|)\s*$", self.lines[number - 2][:2000]):
            number -= 1
        below = self.lines[number - 1]
        return self.replace_line(label, number, below[: len(below) - len(below.lstrip())] + line, below)

    def replace_word(self, label: str, number: int, old: str, new: str) -> Fix | None:
        line, count = re.subn(
            rf"(?<![\w.-]){re.escape(old)}(?![\w./-])", lambda _: new, self.lines[number - 1], count=1
        )
        return self.replace_line(label, number, line) if count else None


def once(find: Callable[[Draft], _Found]) -> Callable[[Draft], _Found]:
    """Keep what `find` says of a draft for as long as that draft lives, since many checks ask."""
    found = WeakKeyDictionary[Draft, _Found]()
    return lambda draft: found[draft] if draft in found else found.setdefault(draft, find(draft))


def nearest(name: str, known: Iterable[str]) -> str:
    by_key = {candidate.lower(): candidate for candidate in known}
    name = name.lower()[:100]
    close = difflib.get_close_matches(name, by_key, n=1, cutoff=0.6)
    partial = sorted((key for key in by_key if len(name) > 2 and name in key), key=len)
    return next((by_key[key] for key in [*close, *partial]), "")
