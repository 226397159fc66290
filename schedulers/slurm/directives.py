"""Splits a script's #SBATCH lines into options, by sbatch's rules, which are not the shell's."""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from schedulers.errors import Refused
from schedulers.slurm import options

_SPACE = " \t\r\v\f"
_PREFIX = re.compile(r"#SBATCH|#SLURM")
_COMPONENTS = ("hetjob", "packjob")
_NAME = re.compile(r"[A-Za-z][\w-]*", re.ASCII)


class Word(NamedTuple):
    line: int
    text: str
    start: int  # Offsets in the script, quotes included.
    end: int


class ScriptError(Refused):
    """A refusal that one line of the script is to blame for."""

    def __init__(self, line: int, message: str, code: str = "bad-directive") -> None:
        super().__init__(f"Line {line}: {message}", field="script")
        self.line, self.message, self.code = line, message, code


@dataclass(frozen=True)
class Directive:
    line: int
    name: str  # The long name, in full. That of an unknown option is as it was typed.
    value: str  # Empty for a flag.
    words: tuple[Word, ...]  # One, or two where a space comes before the value. Short flags may share theirs.

    @property
    def is_known(self) -> bool:
        return self.name in options.ALL


@dataclass
class Header:
    components: list[list[Directive]] = field(default_factory=list)  # Only a heterogeneous job has several.
    errors: list[ScriptError] = field(default_factory=list)
    lines: int = 0  # How many come before the first command, where sbatch stops reading.


def read_header(script: str) -> Header:
    """Read the directives, going on after a mistake so that all mistakes can be shown at once."""
    header, offset = Header(), 0
    components: list[list[Word]] = [[]]
    for number, line in enumerate(script.split("\n"), start=1):
        if prefix := _PREFIX.match(line):
            try:
                for index, word in enumerate(_words(line[prefix.end() :], number, offset + prefix.end())):
                    if script[word.start : word.end].lower() in _COMPONENTS:
                        components += [] if index else [[]]
                        break
                    if script[word.start] == ":":
                        raise ScriptError(number, "a word here cannot start with a colon. Remove the space before it.")
                    components[-1].append(word)
            except ScriptError as error:
                header.errors.append(error)
        elif line.lstrip(_SPACE)[:1] not in ("", "#"):
            break
        header.lines, offset = number, offset + len(line) + 1
    header.components = [list(_options(deque(words), header.errors)) for words in components]
    return header


def quote(value: str) -> str:
    """Return the text that sbatch reads back as exactly `value`."""
    if re.search("[\0\n]", value):
        raise ValueError("a directive cannot hold a line break")
    if re.fullmatch(r"[\w@%+=:,./\[\]-]+", value, re.ASCII):
        return value
    return '"' + re.sub(r'["\\]', r"\\\g<0>", value) + '"'


def _words(text: str, line: int, offset: int) -> Iterator[Word]:
    word: list[str] = []
    open_quote, escaped, start = "", False, offset
    for position, char in enumerate(text + "\n", start=offset):
        ends_word = char in _SPACE and not open_quote and not (escaped and char == " ")
        if char == "\n" or ends_word or (char == "#" and not open_quote and not escaped):
            if open_quote:
                message = f"the quote {open_quote} is never closed. Close it or remove it."
                raise ScriptError(line, message, "open-quote")
            if word:
                yield Word(line, "".join(word), start, position)
            if not ends_word or (not word and position > start):  # An empty pair of quotes ends the line, too.
                return
            word, start = [], position + 1
        elif escaped:
            word.append(char)
            escaped = False
        elif char == "\\":
            escaped = True
        elif char == open_quote:
            open_quote = ""
        elif char in "\"'" and not open_quote:
            open_quote = char
        else:
            word.append(char)


def _options(words: deque[Word], errors: list[ScriptError]) -> Iterator[Directive]:
    """Read options as getopt_long does: a long name may be cut short, and short flags may be run together."""
    ended = False
    while words:
        word = words.popleft()
        try:
            if ended or not word.text.startswith("-") or word.text == "-":
                hint = "Write --name=value with no space around the =, and put quotes around a value with spaces."
                raise ScriptError(word.line, f"“{word.text[:60]}” is not an option. {hint}")
            if word.text == "--":
                ended = True
            elif word.text.startswith("--"):
                yield _long_option(word, words)
            else:
                yield from _short_options(word, words)
        except ScriptError as error:
            errors.append(error)


def _long_option(word: Word, words: deque[Word]) -> Directive:
    typed, has_value, value = word.text[2:].partition("=")
    name = _long_name(typed, word.line)
    if has_value and name in options.FLAGS:
        raise ScriptError(word.line, f"--{name} takes no value. Remove the = and what follows it.")
    # Only sbatch knows whether an unknown option takes a value. A plain word after it can be nothing else.
    seems_to_take_one = name not in options.ALL and words and words[0].line == word.line and words[0].text[0] != "-"
    if not has_value and (name in options.REQUIRED or seems_to_take_one):
        return _option_with_next_word(word, words, options.ALIASES.get(name, name))
    return Directive(word.line, options.ALIASES.get(name, name), value, (word,))


def _short_options(word: Word, words: deque[Word]) -> Iterator[Directive]:
    for position, letter in enumerate(word.text[1:], start=2):
        name = options.SHORT.get(letter)
        if name is None:
            message = f"sbatch has no option -{letter}. A long option starts with two hyphens."
            raise ScriptError(word.line, message, "unknown-option")
        if name in options.FLAGS:
            yield Directive(word.line, name, "", (word,))
            continue
        if (value := word.text[position:]) or name in options.OPTIONAL:
            yield Directive(word.line, name, value, (word,))
        else:
            yield _option_with_next_word(word, words, name)
        return


def _long_name(typed: str, line: int) -> str:
    if typed in options.ALL:
        return typed
    candidates = sorted(name for name in options.ALL if name.startswith(typed))
    if len({options.ALIASES.get(name, name) for name in candidates}) > 1:
        names = ", ".join(f"--{name}" for name in candidates[:6])
        raise ScriptError(line, f"--{typed} could mean any of {names}. Write the name in full.", "unknown-option")
    if not candidates and not _NAME.fullmatch(typed):
        raise ScriptError(line, f"sbatch has no option --{typed[:60]}. Check its spelling.", "unknown-option")
    return candidates[0] if candidates else typed


def _option_with_next_word(word: Word, words: deque[Word], name: str) -> Directive:
    if not words:
        raise ScriptError(word.line, f"--{name} needs a value. Write --{name}=VALUE.", "bad-value")
    following = words.popleft()
    return Directive(word.line, name, following.text, (word, following))
