"""Asks the syntax tree how a piece of a script is quoted, so that other text can be written in its place."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from tree_sitter import Node, Query, QueryCursor

from jobs.checks import commands
from jobs.checks.commands import BASH, text_of


class Kind(Enum):
    BARE = auto()  # It is outside quotes, or directly inside $(…) or backticks.
    SINGLE = auto()
    DOUBLE = auto()
    PARAMETER = auto()  # It is the word in ${NAME:-word}.
    COMMENT = auto()
    DOCUMENT = auto()  # It is in a here-document, where the shell fills in variables.
    LITERAL_DOCUMENT = auto()  # It is in a here-document whose end word is quoted.
    UNKNOWN = auto()  # The tree is in doubt, or the place has rules of its own, as $'…' and arithmetic have.


@dataclass(frozen=True)
class Quoting:
    kind: Kind = Kind.UNKNOWN
    in_backticks: bool = False  # There, no quote protects a backtick or a backslash.
    starts_command: bool = False
    variable: str = ""  # The place is in the value that this variable is given,
    command: str = ""  # or else among the words of this command.
    quoted: str = ""  # This is the whole text in quotes, in which each span has become a plain word.
    reader: str = ""  # For a here-document, it is the statement's first line, such as python - <<'END'.


_MAX_DEPTH = 100  # Each step to a parent costs as much as the way down from the root.
_KINDS = {"raw_string": Kind.SINGLE, "string": Kind.DOUBLE, "expansion": Kind.PARAMETER, "comment": Kind.COMMENT}
_KINDS |= dict.fromkeys(("program", "command_substitution", "process_substitution"), Kind.BARE)
_KINDS["heredoc_body"] = Kind.DOCUMENT
_TEXT = {"word", "regex", "extglob_pattern", "raw_string", "string_content", "comment"}
_TEXT |= {"heredoc_body", "heredoc_content"}
_OWN_RULES = {"ERROR", "arithmetic_expansion", "subscript"}
_DOCUMENTS = Query(BASH, "(heredoc_start) @start (heredoc_end) @end")
_NEXT_DOCUMENT = re.compile(rb"[^\n]{0,2000}?(?<!<)<<(?!<)")
_MISREAD = re.compile(rb"""\$\{[^}\n]{0,200}\\["']""")  # tree-sitter may take this escaped quote for a real one.
_QUOTES = re.compile(r"""["'`]|\$[({]|<<""")


def at(text: str, start: int, end: int) -> Quoting:
    """Return how text[start:end] is quoted."""
    return of_spans(text, [(start, end)])[0]


def of_spans(text: str, spans: Sequence[tuple[int, int]]) -> list[Quoting]:
    """Return how each span is quoted, from one parse. The spans are in order and apart.

    Each is read as a plain word, whatever it holds, since <name> would otherwise be two redirections.
    """
    head, offsets, position = bytearray(), [], 0
    for start, end in spans:
        head += commands.MARK.sub("\ufffd", text[position:start]).encode(errors="replace")
        offsets.append(len(head))
        head += b"word"
        position = end
    source = bytes(head) + text[position:].encode(errors="replace")
    root = commands.parse(source.decode()).root
    misread = _MISREAD.search(source, 0, root.end_byte)
    sure_until = min([misread.end() if misread else root.end_byte, *_stray_quotes(root), *_lost_in(root, source)])
    return [_quoting(root, source, offset) if offset < sure_until else Quoting() for offset in offsets]


def _stray_quotes(root: Node) -> Iterator[int]:
    """Yield the offsets of the quotes that the parser could not pair. What follows one may be read inside out."""
    stack = [root]
    while stack:
        node = stack.pop()
        for child in node.children:
            if child.is_missing and (child.type in ('"', "`", ")", "}", "heredoc_end")):
                yield node.start_byte
            elif node.is_error and not child.child_count and child.type != "comment" and _QUOTES.search(text_of(child)):
                yield child.start_byte
            elif child.has_error:
                stack.append(child)


def _lost_in(root: Node, source: bytes) -> Iterator[int]:
    """Yield the offsets where tree-sitter misreads here-documents.

    It follows only one of those that open on a line, and it ends one on a line that holds more than the end word.
    """
    found = QueryCursor(_DOCUMENTS).captures(root)
    yield from (start.start_byte for start in found.get("start", []) if _NEXT_DOCUMENT.match(source, start.start_byte))
    for end in found.get("end", []):
        indent = source[source.rfind(b"\n", 0, end.start_byte) + 1 : end.start_byte]
        may_have_tabs = end.parent and any(child.type == "<<-" for child in end.parent.children)
        if indent.strip(b"\t" if may_have_tabs else b"") or source[end.end_byte : end.end_byte + 1].strip(b"\n"):
            yield end.start_byte


def _quoting(root: Node, source: bytes, offset: int) -> Quoting:
    path = _path(root, offset)
    if not path or path[0].type not in _TEXT or any(node.type in _OWN_RULES for node in path):
        return Quoting()
    if path[1].type == "function_definition" and path[0].type == "word":  # A function's name is taken as it stands.
        return Quoting()
    inner, *outer = (node for node in path if node.type in _KINDS)
    kind, before = _KINDS[inner.type], source[path[0].start_byte : offset]
    in_backticks = any(node.type == "command_substitution" and node.children[-1].type == "`" for node in path)
    if kind is Kind.DOCUMENT:
        return _in_document(path[path.index(inner) :], source, offset, in_backticks)
    is_escaped = kind not in (Kind.SINGLE, Kind.COMMENT) and source[offset - 1 : offset] in (b"\\", b"$")
    hides_quotes = kind in (Kind.BARE, Kind.PARAMETER) and re.search(rb"""(?<!\\)["'`]""", before)
    # In "${A:-'b'}" the single quotes are text, which the tree does not know.
    around = next((node.type for node in outer if node.type != "expansion"), "")
    if is_escaped or hides_quotes or (kind is Kind.SINGLE and around in ("string", "heredoc_body")):
        return Quoting()
    starts_command = any(node.type == "command_name" and node.start_byte == offset for node in path)
    quoted = text_of(inner) if kind in (Kind.SINGLE, Kind.DOUBLE) else ""
    return Quoting(kind, in_backticks, starts_command, *_owners(path), quoted)


def _owners(path: list[Node]) -> tuple[str, str]:
    """Return the name of the variable or of the command that the place belongs to, and an empty one for the other."""
    for node in path:
        if node.type == "test_command":
            return "", "test"
        if node.type in ("variable_assignment", "command") and (name := node.child_by_field_name("name")):
            return ("", text_of(name)) if node.type == "command" else (text_of(name), "")
    return "", ""


def _path(root: Node, offset: int) -> list[Node]:
    """Return the nodes that hold this byte, from the innermost to the root, or none if they are too many."""
    path, node = list[Node](), root.descendant_for_byte_range(offset, offset + 1)
    while node and len(path) < _MAX_DEPTH:
        path.append(node)
        node = node.parent
    return [] if node else path


def _in_document(path: list[Node], source: bytes, offset: int, in_backticks: bool) -> Quoting:
    body, redirect, statement = path[:3]
    reader = text_of(statement).partition("\n")[0]
    if any(child.type == "heredoc_start" and re.search(r"""["'\\]""", text_of(child)) for child in redirect.children):
        return Quoting(Kind.LITERAL_DOCUMENT, in_backticks, reader=reader)
    # The tree does not show the backticks in a here-document.
    if b"`" in source[body.start_byte : offset] or source[offset - 1 : offset] in (b"\\", b"$"):
        return Quoting()
    return Quoting(Kind.DOCUMENT, in_backticks, reader=reader)
