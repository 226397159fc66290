"""YAML from users, read into what JSON can hold, within limits of size, depth and aliases."""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from gpu_portal_client import text as texts
from schedulers.errors import Refused

MAX_CHARACTERS = 64 * 1024
MAX_DEPTH = 24
MAX_ALIASES = 50
MAX_EXPANDED = 4 * MAX_CHARACTERS

_PARSER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # It only parses: the values are built here.
_UNPRINTABLE = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ud800-\udfff\ufffe\uffff]")
_ODD_INDENT = re.compile(r" *(?:- +)*([\t\xa0])")
_CONSTANTS = {"": None, "~": None} | {
    spelling: value
    for words, value in (("null", None), ("true yes on", True), ("false no off", False))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
}


def normalise(source: str | bytes) -> str:
    """Return the text of a file as it is previewed and stored, however it was saved."""
    if len(source) <= 4 * MAX_CHARACTERS + 4:
        text = texts.decode(source) if isinstance(source, bytes) else source
        text = re.sub(r"(?<!\r)\r+\n|\r", "\n", text.lstrip("\ufeff").rstrip("\x1a"))
        if len(text) <= MAX_CHARACTERS:
            return text
    raise Refused(f"The YAML is over {MAX_CHARACTERS // 1024} KiB. Move code and data out of it.", field="script")


def load(source: str | bytes, *, typed: bool = True) -> list[Any]:
    """Return the documents that are not empty. Unless `typed`, every value stays the text that was written."""
    text = normalise(source)
    if odd := _UNPRINTABLE.search(text):
        message = f"it has the control character U+{ord(odd[0]):04X}. Save the file as plain text in UTF-8."
        raise _error(text.count("\n", 0, odd.start()), message)
    try:
        documents = _Builder(yaml.parse(text, _PARSER), typed).documents()
    except yaml.YAMLError as error:
        raise _explain_error(error, text.split("\n")) from None
    return [document for document in documents if document not in (None, "")]


def dump(document: dict[str, Any]) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=MAX_CHARACTERS)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def text(self, data: str) -> yaml.ScalarNode:
        style = '"' if not data.replace("\n", "").isprintable() else "|" if "\n" in data else None
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)


_Dumper.add_representer(str, _Dumper.text)


class _Builder:
    def __init__(self, events: Iterator[Any], typed: bool) -> None:
        self._events = events
        self._typed = typed
        self._anchors: dict[str, tuple[Any, int, int]] = {}  # The value, its size and its depth.
        self._aliases = self._size = self._deepest = 0

    def documents(self) -> list[Any]:
        starts = (event for event in self._events if isinstance(event, yaml.DocumentStartEvent))
        return [self._value(next(self._events), 0) for _ in starts]

    def _value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, depth)
        line, size, deepest, self._deepest = event.start_mark.line, self._size, self._deepest, 0
        self._count_against_limits(line, 1 + len(getattr(event, "value", "")), depth)
        if event.tag not in (None, "!", "tag:yaml.org,2002:str"):
            raise _error(line, f"the tag {event.tag[:60]} is not supported. Remove it, or put the value in quotes.")
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            if "\0" in event.value or re.search("[\ud800-\udfff]", event.value):
                raise _error(line, "an escape stands for a character that no program can be given. Remove it.")
            value = _parse_scalar(event.value) if self._typed and not event.style and not event.tag else event.value
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(item, depth + 1) for item in self._until(yaml.SequenceEndEvent)]
        else:
            value = self._mapping(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = (value, self._size - size, self._deepest - depth)
        self._deepest = max(deepest, self._deepest)
        return value

    def _mapping(self, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key in self._until(yaml.MappingEndEvent):
            line = key.start_mark.line
            if not isinstance(key, yaml.ScalarEvent):
                raise _error(line, "a key must be plain text. Put quotes round a value that starts with { or [.")
            if key.value.startswith("\xa0") and not key.style:
                raise _indentation_error("\xa0", line)
            self._value(key, depth)
            if key.value in own:
                raise _error(line, f"{key.value[:60]} is given twice. Keep one, or put --- between two documents.")
            value = self._value(next(self._events), depth)
            if key.value != "<<" or key.style:
                own[key.value] = value
                continue
            for other in value if isinstance(value, list) else [value]:
                if not isinstance(other, dict):
                    raise _error(line, "<< takes a mapping, or a list of them.")
                merged |= {name: item for name, item in other.items() if name not in merged}
        return merged | own

    def _alias(self, event: Any, depth: int) -> Any:
        line = event.start_mark.line
        self._aliases += 1
        if self._aliases > MAX_ALIASES:
            raise _error(line, f"it has more than {MAX_ALIASES} aliases. Write the values out.")
        if event.anchor not in self._anchors:
            raise _error(
                line, f"*{event.anchor[:60]} names no finished anchor. Put quotes round text that starts with *."
            )
        value, size, height = self._anchors[event.anchor]
        self._count_against_limits(line, size, depth + height)
        return value

    def _count_against_limits(self, line: int, size: int, depth: int) -> None:
        self._size += size
        self._deepest = max(self._deepest, depth)
        if depth > MAX_DEPTH:
            raise _error(line, f"it is nested more than {MAX_DEPTH} deep. Check the brackets and the indentation.")
        if self._size > MAX_EXPANDED:
            raise _error(line, f"its aliases expand to over {MAX_EXPANDED // 1024} KiB. Use fewer.")

    def _until(self, end: type) -> Iterator[Any]:
        while not isinstance(event := next(self._events), end):
            yield event


def _parse_scalar(text: str) -> Any:
    """Read an unquoted value as kubectl reads YAML 1.1, in which dates and 1:30 are text."""
    if text in _CONSTANTS:
        return _CONSTANTS[text]
    if re.fullmatch(r"[-+]?0[0-7]{1,18}", text):
        return int(text, 8)
    if re.fullmatch(r"[-+]?(?:0|[1-9][0-9]{0,17})", text):
        return int(text)
    return float(text) if re.fullmatch(r"[-+]?[0-9]{1,18}\.[0-9]{0,18}|\.[0-9]{1,18}", text) else text


def _explain_error(error: yaml.YAMLError, lines: list[str]) -> Refused:
    mark = getattr(error, "problem_mark", None)
    line = min(mark.line if mark else 0, len(lines) - 1)
    for near in (line, max(line - 1, 0)):
        if odd := _ODD_INDENT.match(lines[near]):
            return _indentation_error(odd[1], near)
        if ":\xa0" in lines[near]:
            return _error(near, "a no-break space follows the colon. Type an ordinary space there.")
        if lines[near].startswith("```"):
            return _error(near, "the ``` lines belong to the page that it was copied from. Remove them.")
    problem = getattr(error, "problem", None) or "it cannot be read"
    return _error(line, f"{problem}. Check the indentation, and put quotes round text that has a colon or brackets.")


def _indentation_error(character: str, line: int) -> Refused:
    what = "a tab" if character == "\t" else "a no-break space, as text copied from a web page often is"
    return _error(line, f"it is indented with {what}. Use ordinary spaces.")


def _error(line: int, message: str) -> Refused:
    return Refused(f"Line {line + 1} of the YAML: {message}", field="script")
