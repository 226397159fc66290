"""Splits a script's #SBATCH lines into options, by sbatch's rules, which are not the shell's."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from schedulers.errors import Refused
from schedulers.slurm import options

_SPACE = " \t\r\v\f"
_PREFIX = re.compile(r"#SBATCH|#SLURM")
_COMPONENT = re.compile(r"\s*(?:hetjob|packjob)(?=\s|$)", re.IGNORECASE | re.ASCII)

Word = tuple[int, str]


class ScriptError(Refused):
    """sbatch would refuse the script on any cluster."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(f"Line {line}: {message}", field="script")
        self.line = line


@dataclass(frozen=True)
class Directive:
    line: int
    name: str  # The long name, in full.
    value: str  # Empty for a flag.


def read_directives(script: str) -> list[list[Directive]]:
    """One list per component; only a heterogeneous job has several. Reading stops at the first command."""
    components: list[list[Word]] = [[]]
    for number, line in enumerate(script.split("\n"), start=1):
        if prefix := _PREFIX.match(line):
            rest = line[prefix.end() :]
            if separator := _COMPONENT.match(rest):
                components.append([])
                rest = rest[separator.end() :]
            components[-1] += [(number, word) for word in _words(rest, number)]
        elif line.lstrip(_SPACE)[:1] not in ("", "#"):
            break
    return [list(_options(iter(words))) for words in components]


def quote(value: str) -> str:
    """The text that sbatch reads back as exactly `value`."""
    if re.search(r"[\x00-\x1f\x7f]", value):
        raise ValueError("a directive cannot hold a line break or another control character")
    if re.fullmatch(r"[\w@%+=:,./\[\]-]+", value, re.ASCII):
        return value
    return '"' + re.sub(r'["\\]', r"\\\g<0>", value) + '"'


def _words(text: str, line: int) -> Iterator[str]:
    word: list[str] = []
    open_quote, escaped = "", False
    for char in text + "\n":
        ends_word = char in _SPACE and not open_quote and not (escaped and char == " ")
        if char == "\n" or ends_word or (char == "#" and not open_quote and not escaped):
            if open_quote:
                raise ScriptError(line, f"the quote {open_quote} is never closed. Close it or remove it.")
            if word:
                yield "".join(word)
            if not ends_word:
                return
            word, escaped = [], False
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


def _options(words: Iterator[Word]) -> Iterator[Directive]:
    """As getopt_long reads them: a long name may be cut short, and short flags may be run together."""
    for line, word in words:
        if word.startswith("--") and word != "--":
            typed, has_value, value = word[2:].partition("=")
            name = _long_name(typed, line)
            if has_value and name in options.FLAGS:
                raise ScriptError(line, f"--{name} takes no value. Remove the = and what follows it.")
            if not has_value and name in options.REQUIRED:
                value = _next_value(words, name, line)
            yield Directive(line, options.ALIASES.get(name, name), value)
        elif word.startswith("-") and word not in ("-", "--"):
            yield from _short_options(word, words, line)
        elif word[0] in "–—−":
            raise ScriptError(line, f"“{word[:60]}” starts with a typographic dash. Type two plain hyphens (--).")
        else:
            hint = "Write --name=value with no space around the =, and put quotes around a value with spaces."
            raise ScriptError(line, f"“{word[:60]}” is not an option. {hint}")


def _short_options(word: str, words: Iterator[Word], line: int) -> Iterator[Directive]:
    for position, letter in enumerate(word[1:], start=2):
        name = options.SHORT.get(letter)
        if name is None:
            raise ScriptError(line, f"sbatch has no option -{letter}. A long option starts with two hyphens.")
        if name in options.FLAGS:
            yield Directive(line, name, "")
            continue
        value = word[position:]
        yield Directive(line, name, value if value or name in options.OPTIONAL else _next_value(words, name, line))
        return


def _long_name(typed: str, line: int) -> str:
    if typed in options.ALL:
        return typed
    candidates = sorted(name for name in options.ALL if name.startswith(typed))
    if len(candidates) > 1:
        names = ", ".join(f"--{name}" for name in candidates[:6])
        raise ScriptError(line, f"--{typed} could mean any of {names}. Write the name in full.")
    if not candidates:
        raise ScriptError(line, f"sbatch has no option --{typed[:60]}. Check its spelling.")
    return candidates[0]


def _next_value(words: Iterator[Word], name: str, line: int) -> str:
    following = next(words, None)
    if following is None:
        raise ScriptError(line, f"--{name} needs a value. Write --{name}=VALUE.")
    return following[1]
