"""Finds the commands of a shell script, as far as they can be known without running it."""

import posixpath
import re
import shlex
from collections import Counter
from dataclasses import dataclass, field
from itertools import islice, takewhile

import tree_sitter_bash
from tree_sitter import Language, Node, Parser, Query, QueryCursor

from schedulers.slurm.render import CONTAINED

MAX_BYTES = 48 * 1024  # Later commands are not looked at. Only scripts with data in them are longer.
# tree-sitter's time and memory grow with the square of a pipeline's length, and its time with that of a run of errors.
_SYMBOL_LIMITS = ((re.compile(rb"\|"), 500), (re.compile(rb"[][(){}<>&;`$!\\\x00-\x08]"), 3000))
_FIRST_BYTES, _MAX_STRAY_TOKENS = MAX_BYTES // 8, 200
BASH = Language(tree_sitter_bash.language())
_ERRORS = Query(BASH, "(ERROR) @error")
_MAY_NOT_RUN = {"if_statement", "case_statement", "while_statement", "function_definition", "subshell", "ERROR"}
_NOT_CODE = {"comment", "heredoc_body", "string", "raw_string", "ansi_c_string"}
_WRAPPERS = {"srun", "time", "exec", "nohup", "env", "stdbuf", "mpirun", "mpiexec", "nice"}
_WRAPPER_OPTION_WITH_VALUE = re.compile(r"(?:-[nNcoe]|-np|--map-by|--bind-to) ")
# These are from `srun --help`. A site's plugins have more, so a word that looks like a program is taken for one.
_SRUN_SWITCHES = """bcast compress contiguous disable-status exact exclusive help hold immediate kill-on-bad-exit
    label multi-prog nice no-[a-z-]+ oom-kill-step overcommit overlap oversubscribe preserve-env propagate pty
    quiet quit-on-interrupt reboot resv-ports send-libs spread-job unbuffered usage use-min-nodes verbose version"""
SRUN_OPTION_WITH_VALUE = re.compile(
    rf"(?:-[ABbCcDdeGiJLMmNnopqrSTtWwx]|--(?!(?:{'|'.join(_SRUN_SWITCHES.split())}) )[\w-]+) +"
    r"(?![\\-]|\./|python|torchrun|accelerate|bash|apptainer|singularity|mpi)\S+"
)
_TEST = re.compile(r"\[|\(\(|(?:command|which|type|hash|test) ")
_WITH_MESSAGE = re.compile(r"\s*\$\{\w+:?\?")
_MESSAGE = re.compile(rb"\$\{\w{1,80}:?\?[^${}\n]*+\}")
# People turn lines off with a here-document that has no command. tree-sitter needs one in front of it.
_BARE_DOCUMENT = re.compile(rb"""(?m)^(?<!\\\n)(?=[ \t]*+<<-? *+["']?\w++["']? *$)""")
# Such a command may call a function without its name, as "run_$STAGE" or a file that is read in does.
_MAY_CALL_ANY = re.compile(r"(?:eval|source|\.) (?!.*(?:activate|conda|bashrc))|trap \S*\$|set (?:-\w*a|.*allexport)")
MARK = re.compile("[\U000f0000-\U000fffff]")  # These characters are for private use, which the dry run makes of them.
UNKNOWN = "\0"  # This stands for a word that depends on a variable or a pattern.


@dataclass(frozen=True)
class Command:
    line: int
    words: list[str]  # Wrappers such as srun are taken off the front, and $HOME is written as ~.
    source: str
    is_certain: bool  # It runs whatever happens before it, and the script does not provide for its failure.
    inputs: list[str]  # These files are redirected into it.
    is_contained: bool = False  # It runs in the container that the form set up.

    @property
    def name(self) -> str:
        return posixpath.basename(self.words[0])

    @property
    def is_apptainer(self) -> bool:
        return self.name in ("apptainer", "singularity")

    def line_of(self, word: str) -> int:
        return self.line + self.source.count("\n", 0, max(self.source.find(word), 0))


@dataclass
class Parsed:
    root: Node
    written: list[Command] = field(default_factory=list)
    commands: list[Command] = field(default_factory=list)  # These are the written ones that the script can come to.
    comment_lines: set[int] = field(default_factory=set)
    code: list[str] = field(default_factory=list)  # These lines have comments, strings and here-documents blanked.
    has_background: bool = False
    exit_line: int = 0  # An exit that always runs stands here. People keep old commands below one.
    uncalled: set[int] = field(default_factory=set)  # These are the lines of the functions that nothing calls.

    def is_below_exit(self, line: int) -> bool:
        return 0 < self.exit_line < line

    def is_dead(self, line: int) -> bool:
        return self.is_below_exit(line) or line in self.uncalled


def parse(text: str) -> Parsed:
    head = MARK.sub("\ufffd", text[: MAX_BYTES + 1])
    source, root = _parse_until_garbled(_truncate(head.encode(errors="replace")))
    parsed, blanked, contained, ampersands = Parsed(root), list[tuple[int, int]](), range(0), list[int]()
    stack: list[tuple[Node, bool, list[str]]] = [(root, True, [])]
    while stack:
        node, is_certain, inputs = stack.pop()
        is_text = node.type in _NOT_CODE
        is_text |= node.type == "expansion" and bool(_WITH_MESSAGE.match(text_of(node)))
        if is_text and (not blanked or node.start_byte >= blanked[-1][1]):
            blanked.append((node.start_byte, node.end_byte))
        if node.type == "comment":
            parsed.comment_lines.add(node.start_point[0] + 1)
        elif node.type == "&":
            ampersands.append(node.start_point[0] + 1)
        if node.type == "command" and (words := _unwrap(_words(node))) and words[0]:
            line = node.start_point[0] + 1
            parsed.written.append(Command(line, words, text_of(node)[:5000], is_certain, inputs, line in contained))
        children = node.children
        redirects = [child for child in children if child.type == "file_redirect" and text_of(child).startswith("<")]
        inputs = [_literal(redirect.children[-1]) for redirect in redirects]
        if node.type == "function_definition" and text_of(children[0]) == CONTAINED:
            contained = range(node.start_point[0] + 1, node.end_point[0] + 2)
        else:
            is_certain &= node.type not in _MAY_NOT_RUN and not _is_guarded(node, children)
        stack += [(child, is_certain, inputs) for child in reversed(children)]
    parsed.code = _blank_spans(source, blanked).split("\n")
    _find_dead_lines(parsed, text)
    parsed.commands = [command for command in parsed.written if not parsed.is_dead(command.line)]
    parsed.has_background = not all(map(parsed.is_dead, ampersands))
    return parsed


def _find_dead_lines(parsed: Parsed, text: str) -> None:
    """Any mention of a function counts as a call, since trap, xargs and export -f take only its name."""
    words = Counter(re.findall(r"\w++(?:(?:[.-]|::)\w++)*+", text))
    may_call_any = any(one.name == UNKNOWN or _MAY_CALL_ANY.match(one.source) for one in parsed.written)
    for node in takewhile(lambda node: not node.has_error, () if parsed.root.is_error else parsed.root.children):
        name, after = node.child_by_field_name("name"), node.next_sibling
        first, last = node.start_point[0] + 1, node.end_point[0] + 1
        if name and node.type == "command" and text_of(name) == "exit" and not (after and after.type == "&"):
            parsed.exit_line = last
            return
        if name and node.type == "function_definition" and words[text_of(name)] == 1 and not may_call_any:
            parsed.uncalled.update(range(first + 1, last))  # Other commands may share its first or last line.


def _truncate(source: bytes) -> bytes:
    """Return the whole lines that come before any limit is passed."""
    head = source[:MAX_BYTES]
    excess = (found.start() for signs, most in _SYMBOL_LIMITS for found in islice(signs.finditer(head), most, most + 1))
    end = min(excess, default=len(head))
    return source if end == len(source) else source[: source.rfind(b"\n", 0, end) + 1]


def _parse_until_garbled(source: bytes) -> tuple[bytes, Node]:
    """Parse twice as much each time, until all is parsed or there is a mass of errors, which makes parsing slow."""
    source, size = _BARE_DOCUMENT.sub(b":", source), _FIRST_BYTES
    while True:
        part = source if len(source) <= size else source[: source.rfind(b"\n", 0, size) + 1]
        root = Parser(BASH).parse(_for_the_parser(part)).root_node
        if len(source) <= size or _count_stray_tokens(root) > _MAX_STRAY_TOKENS:
            return part, root
        size *= 2


def _for_the_parser(source: bytes) -> bytes:
    """Smooth over what bash accepts and tree-sitter does not: a last line that is continued, and ; in a message."""
    source = _MESSAGE.sub(lambda found: found[0].replace(b";", b","), source)
    return source + b"\n" * source.endswith(b"\\\n")


def _count_stray_tokens(root: Node) -> int:
    """Count the tokens that fit nowhere. Whole commands inside a block that was cut off are not among them."""
    errors = QueryCursor(_ERRORS).captures(root).get("error", [])
    return sum(not child.child_count and child.type != "comment" for error in errors for child in error.children)


def _is_guarded(node: Node, children: list[Node]) -> bool:
    """Return whether the node is conditional or may fail, as in `[[ -f a ]] && b`, `which a && a` or `a || true`."""
    if node.type != "list":
        return False
    has_fallback = any(child.type == "||" for child in children) and not text_of(children[-1]).startswith("exit")
    first = children[0]
    return has_fallback or (first.type != "list" and bool(_TEST.match(text_of(first))))


def _blank_spans(source: bytes, spans: list[tuple[int, int]]) -> str:
    """Replace each character of the spans with a space, so that columns still match."""
    pieces, position = [], 0
    for start, end in spans:
        pieces += [source[position:start].decode(errors="replace")]
        pieces += [re.sub(".", " ", source[start:end].decode(errors="replace"))]
        position = end
    return "".join(pieces) + source[position:].decode(errors="replace")


def _words(command: Node) -> list[str]:
    name = command.child_by_field_name("name")
    return [_literal(word) for word in [name, *command.children_by_field_name("argument")]] if name else []


def _literal(node: Node) -> str:
    if node.end_byte - node.start_byte > 1000:
        return UNKNOWN
    text = re.sub(r"""^("?)\$(?:HOME\b|\{HOME\})""", r"\1~", text_of(node))
    if re.search(r"[$`*?\[{(<>\0]", text):
        return UNKNOWN
    try:
        return "".join(shlex.split(text))
    except ValueError:
        return UNKNOWN


def _unwrap(words: list[str]) -> list[str]:
    start = 0
    while start < len(words) and words[start] in _WRAPPERS:
        with_value = SRUN_OPTION_WITH_VALUE if words[start] == "srun" else _WRAPPER_OPTION_WITH_VALUE
        start += 1
        while start < len(words) and (words[start].startswith("-") or "=" in words[start]):
            start += 2 if with_value.match(" ".join(words[start : start + 2])) else 1
    return words[start:]


def text_of(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")
