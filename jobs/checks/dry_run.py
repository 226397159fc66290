"""Follows a script as a job would run it, without running anything, and notes where a missing value matters.

A condition that can be decided is followed. Otherwise every branch is read, and what it sets is unknown afterwards.
A loop is read once, with its first value.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice

from tree_sitter import Node

from jobs.checks.commands import UNKNOWN, text_of
from jobs.checks.expanding import Expander, Gap, Truth, line_of, marks, matches, negated, plain
from schedulers.slurm.render import CONTAINED

_MAX_STEPS = 20_000
_ONLY_TELLS = {"echo", "printf", ":", "true", "false", "trap", "wait", "kill", "date", "hostname", "pwd", "which"}
_ONLY_TELLS |= {"tee", "logger", "scontrol", "squeue", "sacct", "sstat", "seff"}
_PREPARES = {"cd", "mkdir", "module", "ml", "conda", "cat", "ls", "nvidia-smi", "ulimit", "sleep"}
_PREPARES |= {"source", ".", "eval", "mv", "cp", "rm", "ln", "touch", "chmod"}
_SETS_ITS_WORDS = {"read", "readarray", "mapfile", "getopts", "let"}
# Such a file sets up software, and knows nothing of one job's settings.
_SETS_NO_SETTINGS = re.compile(
    r"(?i)activate\b|(?:conda|mamba)\S*(?:\.sh| .?shell)|bashrc|profile(?![\w.])|/init/\w*sh\b"
    r"|/cuda[/-]|(?:modules|lmod|setvars)\.sh|/spack/setup-env"
)
_ONLY_PRINTS = re.compile(r"""echo |(?:cat|:|true) *<<-? *\w+ *(?:>&2 *)?\n""")
FOR_EXTRAS = re.compile(r"(?i).*(?:args|opts|options|params\b|flags?\b|extra|resume|suffix|overrides).*")
_COMMENT_OR_LABEL = re.compile(r"(?m)^[ \t]*#(?!SBATCH ++(?!-[Joe]|--(?:job-name|output|error))).*")
_ONE_ENTRY = re.compile(r"""(?:"[^"@`]*+"|'[^']*+'|[\w./,:=+-])+""")
_ASSIGNED = re.compile(r"(?<![\w-])(\w+)(?:\[[^]\n]{0,80}\])?\+?=|\b(?:read|mapfile|readarray|for) ([\w -]+)")


@dataclass(frozen=True)
class Use:
    """A command, as it is after expansion, in which a value is missing."""

    text: str
    is_certain: bool  # The script comes to it whatever happens, and has no fallback for it.


class _Ends(Exception):
    """The script ends here."""


class _Leaves(Exception):
    """A function or a turn of a loop ends here."""


class _TooLong(Exception):
    pass


class DryRun(Expander):
    def __init__(self, root: Node, is_given: Callable[[str], bool], flags: str, values: dict[str, str]) -> None:
        """The `flags` are those of the first line, such as -eu."""
        super().__init__(is_given)
        self.values |= values
        # For want of this value, the script ends on this line or does nothing.
        self.stop: tuple[int, Gap] | None = None
        self.strict_reads: list[Gap] = []  # These come after `set -u`.
        self.uses: list[Use] = []
        self.left_out: list[Node] = []  # The script's own settings keep it from running these.
        self.first_set: dict[str, int] = {}
        self._is_certain, self._has_worked = True, False
        self._flags, self._steps = set(flags), 0
        self._functions: dict[str, Node] = {}
        self._changed: list[str] = []
        self._captured: list[str] | None = None
        self._cause: tuple[int, str] | None = None  # The script is in this branch because this mark's value is missing.
        self._skipped: tuple[int, str] | None = None
        if root.has_error:  # An assignment may have been misread.
            self._forget(root)
        with suppress(_Ends, _Leaves, _TooLong, RecursionError):
            self._run(root)
            if self._skipped and not self._has_worked:
                self.demand(self._skipped[1], self._skipped[0])

    def count_step(self) -> None:
        self._steps += 1
        if self._steps > _MAX_STEPS or len(self.gaps) > _MAX_STEPS:
            raise _TooLong

    def assign(self, name: str, value: str) -> None:
        self.values[name] = value[:2000]
        self.lists.pop(name, None)
        self._changed.append(name)

    def read_unset(self, mark: str) -> None:
        if "u" in self._flags and self._is_certain:
            self.strict_reads.append(self.gap(mark))

    def demand(self, mark: str, line: int) -> None:
        if self._is_certain:
            self.stop = (line, self.gap(mark))
            raise _Ends

    def use(self, text: str) -> None:
        if marks(text):
            self.uses.append(Use(text[:4000], self._is_certain))

    def combine(self, first: Truth, decisive: bool, second: Callable[[], Truth]) -> Truth:
        if first is decisive:
            return first
        truth = None
        with self._branch(is_certain=first is not None):
            truth = second()
        return truth if first is not None or truth is decisive else None

    def capture(self, node: Node) -> str:
        outer, self._captured = self._captured, []
        with self._branch(is_certain=False):
            self._run_all(node.named_children)
        missing, self._captured = marks("".join(self._captured)), outer
        if "||" in text_of(node) or ("basename" in text_of(node) and "dirname" not in text_of(node)):
            missing = "".join(mark for mark in missing if not self.gap(mark).name.startswith("0"))
        return self.folder_of(UNKNOWN + missing) if "dirname" in text_of(node) else UNKNOWN + missing

    @contextmanager
    def _branch(self, *, is_certain: bool) -> Iterator[None]:
        if is_certain:
            yield
            return
        was_certain, start, arguments = self._is_certain, len(self._changed), self.arguments
        self._is_certain = False
        try:
            yield
        except _Ends:
            pass
        except _Leaves:
            was_certain = False  # The rest of the function or loop may be left out.
        self._is_certain = was_certain
        self.arguments = arguments if self.arguments == arguments else None
        self._doubt_changes(start)

    def _doubt_changes(self, start: int) -> None:
        changed, self._changed[start:] = set(self._changed[start:]), []
        for name in changed:
            self.assign(name, UNKNOWN)

    @contextmanager
    def _because(self, start: int, line: int) -> Iterator[None]:
        """Blame what happens inside on the first missing value that a condition has turned on since `start`."""
        outer = self._cause
        if self.tested[start : start + 1]:
            self._cause = (line, self.tested[start])
        try:
            yield
        finally:
            self._cause = outer

    def _skip(self, nodes: list[Node], start: int, line: int) -> None:
        self.left_out += [node for node in nodes if node.is_named]
        has_work = (re.search(r"python|srun|torchrun|\.(?:py|sh)\b", text_of(node)) for node in nodes)
        if not self._skipped and self.tested[start : start + 1] and any(has_work):
            self._skipped = (line, self.tested[start])

    def _forget(self, node: Node) -> None:
        self._steps += (node.end_byte - node.start_byte) // 50
        for name, names in _ASSIGNED.findall(text_of(node)):
            for each in [name, *names.split()]:
                self.assign(each, UNKNOWN)

    def _load(self) -> None:
        """Allow for a file or a text that is read in, which may set any variable."""
        self.has_loaded = True
        self._steps += len(self.values) // 10
        for name, value in self.values.items():
            if not plain(value) and all(self.gap(mark).is_blank for mark in marks(value)):
                self.values[name] = UNKNOWN

    def _run_all(self, nodes: list[Node]) -> Truth:
        truth = None
        for node in nodes:
            if node.is_named and node.type != "comment":
                truth = self._run(node)
        return truth

    def _run(self, node: Node) -> Truth:
        self.count_step()
        children = node.children
        match node.type:
            case "command":
                return self._command(node)
            case "test_command" | "compound_statement" if children[0].type in ("[", "[[", "(("):
                return self.test(children[1:-1], children[0].type)
            case "negated_command":
                return self.opposite(partial(self._run_all, children))
            case "list":
                return self._list(node)
            case "redirected_statement":
                truth = self._run(children[0])
                if not _ONLY_PRINTS.match(text_of(node)):  # The job goes on without a line of its log.
                    self._run_all(children[1:])
                return truth
            case "variable_assignment":
                self._assignment(node)
            case "declaration_command":
                self._declaration(node)
            case "if_statement":
                self._choose(self._clauses(node), len(self.tested), line_of(node))
            case "case_statement":
                self._case(node)
            case "for_statement" | "while_statement" | "c_style_for_statement":
                self._loop(node)
            case "function_definition" if text_of(children[0]) != CONTAINED:
                self._functions[text_of(node.named_children[0])] = node.named_children[1]
            case "file_redirect" | "herestring_redirect":
                sign = "<" if children[0].type == "<" else ">"
                self._note(" ".join([sign, *map(self.expand, node.named_children)]))
            case "heredoc_redirect":
                self._document(node)
            case "pipeline" | "subshell" | "ERROR":
                with self._branch(is_certain=False):
                    self._run_all(children)
            case "unset_command":
                pass
            case _:
                self._run_all(children)
        return None

    def _list(self, node: Node) -> Truth:
        start, uses, (left, *rest) = len(self.tested), len(self.uses), node.children
        first, is_or = self._run(left), any(child.type == "||" for child in rest)
        if is_or and left.type != "list" and not re.search(r"\b(?:exit|die|return)\b", text_of(rest[-1])):
            self.uses[uses:] = [Use(use.text, is_certain=False) for use in self.uses[uses:]]
        with self._because(start, line_of(node)):
            return self.combine(first, is_or, lambda: self._run_all(rest))

    def _assignment(self, node: Node) -> str:
        name = text_of(node.children[0]).partition("[")[0]
        value = "".join(map(self.expand, node.children[2:]))
        if node.children[0].type == "subscript":
            value = UNKNOWN
        elif node.children[1].type == "+=":
            value = f"{self.values.get(name, UNKNOWN)}{' ' * ('(' in text_of(node))}{value}"
        for own in (mark for mark in marks(value) if self.gap(mark).name == name):
            # A list may grow from nothing, and so may a count.
            value = re.sub(own if "$((" in text_of(node) else f"^{own}(?=[ ,:;])|(?<=[ ,:;]){own}$", "", value)
        is_all_arguments = [self.gap(mark).name for mark in marks(value)] == ["#"]
        if not value or (FOR_EXTRAS.fullmatch(name) and not plain(value) and not is_all_arguments):
            value = self.mark(Gap(name, line_of(node), is_blank=True))
        self.assign(name, value)
        if [child.type for child in node.children] == ["variable_name", "=", "array"]:
            entries = [text_of(entry) for entry in node.children[2].named_children if entry.type != "comment"]
            if entries and all(map(_ONE_ENTRY.fullmatch, entries)):
                self.lists[name] = [UNKNOWN if "$" in entry else re.sub("[\"']", "", entry) for entry in entries]
        self.first_set.setdefault(name, line_of(node))
        return value

    def _declaration(self, node: Node) -> None:
        is_export = node.children[0].type == "export"
        for child in node.named_children:
            if child.type == "variable_assignment":
                value = self._assignment(child)
                if is_export:
                    self.use(f"export {text_of(child.children[0])}={value}")
            elif child.type == "variable_name" and not is_export:
                is_new_list = re.match(r"declare -[aA] ", text_of(node)) and text_of(child) not in self.values
                empty = self.mark(Gap(text_of(child), line_of(child), is_blank=True))
                self.assign(text_of(child), empty if is_new_list else UNKNOWN)
            elif text_of(child).startswith("`") and (left := child.prev_sibling) and left.end_byte == child.start_byte:
                self.assign(text_of(left).partition("=")[0], value := self.expand(child))  # It is the rest of a value.
                self.use(f"export {value}")
            elif re.search("[$=`]|^-n$", text_of(child)):
                self._load()

    def _document(self, node: Node) -> None:
        """Read a here-document, in which tree-sitter overlooks some expansions."""
        is_literal = re.match(r"\d*<<-? *['\"\\]", text_of(node))
        self._run_all([child for child in node.named_children if not child.type.startswith("heredoc")])
        for body in (child for child in node.named_children if child.type == "heredoc_body" and not is_literal):
            text = _COMMENT_OR_LABEL.sub("", text_of(body))
            for found in islice(re.finditer(r"(?<!\\)\$\{?([1-9]|[A-Za-z_]\w*+)(?!:?[-+=])", text), 50):
                value, line = self.value(found[1], body), line_of(body) + text.count("\n", 0, found.start())
                self.use(f"<< {self.mark(Gap(found[1], line)) if value is None else marks(value)}")

    def _clauses(self, node: Node) -> list[tuple[Callable[[], Truth], list[Node]]]:
        clauses: list[tuple[Callable[[], Truth], list[Node]]] = []
        for clause in [node, *(child for child in node.children if child.type.endswith("_clause"))]:
            own = [child for child in clause.children if not child.type.endswith("_clause")]
            then = next((index for index, child in enumerate(own) if child.type == "then"), 0)
            clauses.append((partial(self._run_all, own[:then]) if then else lambda: True, own[then:]))
        return clauses

    def _case(self, node: Node) -> None:
        start, value = len(self.tested), self.expand(node.named_children[0])
        self.tested += marks(value) if UNKNOWN not in value else ""

        def fits(patterns: list[Node]) -> Truth:
            truths = {matches(value, self.expand(pattern)) for pattern in patterns}
            return True if True in truths else None if None in truths else False

        clauses: list[tuple[Callable[[], Truth], list[Node]]] = []
        for item in (child for child in node.children if child.type == "case_item"):
            patterns = item.children_by_field_name("value")
            clauses.append((partial(fits, patterns), item.named_children[len(patterns) :]))
        self._choose(clauses, start, line_of(node))

    def _choose(self, clauses: list[tuple[Callable[[], Truth], list[Node]]], start: int, line: int) -> None:
        is_certain = True
        for condition, body in clauses:
            truth = None
            with self._branch(is_certain=is_certain):
                truth = condition()
            if truth is False:
                self._skip(body, start, line)
                continue
            is_certain &= truth is True
            with self._because(start, line), self._branch(is_certain=is_certain):
                self._run_all(body)
            if truth:
                return

    def _loop(self, node: Node) -> None:
        start, (*head, body) = len(self.tested), node.named_children
        enters: Truth = None
        if node.type == "while_statement":
            enters = self._run_all(head)
            enters = negated(enters) if node.children[0].type == "until" else enters
        elif node.type == "for_statement":
            words = [self.expand(word) for word in head[1:]] or [self.value("@", node) or ""]
            is_a_search = "[@]" in text_of(head[-1]) and re.search(r"\bbreak\b", text_of(body)[:2000])
            with self._branch(is_certain=len(words) == 1 and not is_a_search):  # Several words may be places to try.
                self.use(f"for {marks(''.join(words))}")
            is_over_nothing = len(words) == 1 and not plain(words[0])
            self.tested += marks(words[0]) if is_over_nothing else ""
            is_literal = re.fullmatch(r"[\w./-]+", words[0])
            enters = False if is_over_nothing else True if is_literal else None
            self.assign(text_of(head[0]), words[0] if is_literal else UNKNOWN)
        else:
            for name in re.findall(r"(\w+) *=", " ".join(map(text_of, head))[:500]):
                self.assign(name, UNKNOWN)
        if enters is False:
            self._skip([body], start, line_of(node))
            return
        was_certain = self._is_certain
        with suppress(_Leaves), self._branch(is_certain=bool(enters)):
            self._run(body)
        self._is_certain = was_certain
        self._has_worked = True  # A later turn may take another branch.
        self._forget(node)

    def _call(self, body: Node, arguments: list[str] | None) -> None:
        """With no `arguments`, the function is given those of its caller."""
        outer, start = (self.arguments, self.is_in_function, self._is_certain), len(self._changed)
        if arguments is not None:
            self.arguments = None if any(UNKNOWN in word or " " in word for word in arguments) else arguments
            self.is_in_function = True
        try:
            with suppress(_Leaves):
                self._run(body)
        finally:
            self.arguments, self.is_in_function, self._is_certain = outer
        self._doubt_changes(start)  # Some of them were local.

    def _command(self, node: Node) -> Truth:
        parts = [child for child in node.named_children if not child.type.endswith("redirect")]
        source = text_of(node)[:2000]
        settings = [child for child in parts if child.type == "variable_assignment"]
        parts = parts[len(settings) :]
        if settings and parts and settings[-1].end_byte == parts[0].start_byte and text_of(parts[0]):
            self._forget(node)  # tree-sitter cuts a value such as a/$b-$c-d in two, and takes the rest for a command.
            return None
        for setting in settings:  # tree-sitter takes a line of assignments for a part of the next line's command.
            if (
                not parts
                or not text_of(parts[0])
                or re.search(r"(?<!\\)\n", source[: parts[0].start_byte - node.start_byte])
            ):
                self._assignment(setting)
            else:
                value = "".join(map(self.expand, setting.children[2:]))
                self.use(f"export {text_of(setting.children[0])}={value}")
        if parts and text_of(parts[0]) == "test":
            return self.test(parts[1:], "[")
        words = [self.expand(part) for part in parts]
        name, arguments = plain("".join(words[:1])), words[1:]
        if name in self._functions:
            is_all = [text_of(part).strip('"') in ("$@", "$*") for part in parts[1:]] == [True]
            self._call(self._functions[name], None if is_all else arguments)
            return None
        if name == "getopts" and self.arguments == []:
            return False
        if (
            name in ("source", ".", "eval")
            and any(map(plain, arguments))
            and not _SETS_NO_SETTINGS.search(source + arguments[0])
        ):
            self._load()
        if not self._builtin(node, name, arguments):
            quoted = (
                f'"{word}"' if part.type == "string" and not plain(word) else word
                for part, word in zip(parts, words, strict=True)
            )
            self._note(" ".join(quoted), is_shown=name in _ONLY_TELLS)
            may_work = name not in _ONLY_TELLS | _PREPARES or "run" in arguments or self.has_loaded
            self._has_worked |= may_work and self._captured is None
        if name == "exec" and arguments:
            raise _Ends
        return {"true": True, "echo": True, "false": False}.get("".join(words[:1]))

    def _note(self, text: str, *, is_shown: bool = False) -> None:
        if self._captured is not None:
            self._captured.append(marks(text))
        if not is_shown and (self._captured is None or text.startswith(("python", "srun"))):
            self.use(text)

    def _builtin(self, node: Node, name: str, arguments: list[str]) -> bool:
        """Do what the command does to the shell itself. Return whether that is all that it does."""
        rest = plain(" ".join(arguments))
        if name == "exit" or name in ("die", "usage", "fail"):
            has_failed = name != "exit" or re.fullmatch(r"-?[1-9]\d*", rest) or not self._has_worked
            if self._cause and has_failed:
                self.demand(self._cause[1], self._cause[0])
            raise _Ends
        if name in ("return", "break", "continue"):
            raise _Leaves
        if name == "shift":
            if self.arguments == [] and "e" in self._flags and node.parent and node.parent.type == "program":
                self.demand(self.mark(Gap("#", line_of(node))), line_of(node))
            self.arguments = self.arguments and (
                self.arguments[int(rest or 1) :] if re.fullmatch("[0-9]?", rest) else None
            )
        elif name == "set":
            rest = re.sub(r"o (\w+)", lambda found: {"nounset": "u", "errexit": "e"}.get(found[1], "o"), rest)
            for word in rest.split():
                if not re.fullmatch(r"[-+]\w+", word):
                    self.arguments = None
                    break
                self._flags = (
                    self._flags | set(word) if word[0] == "-" and self._is_certain else self._flags - set(word)
                )
        elif name in _SETS_ITS_WORDS or (name == "printf" and rest.startswith("-v")):
            for word in re.findall(r"\w+", rest):
                self.assign(word, UNKNOWN)
            if name == "printf" and UNKNOWN in "".join(arguments[:2]):
                self._load()
        else:
            if name == "eval" and rest.startswith("set "):
                self.arguments = None
            return False
        return True
