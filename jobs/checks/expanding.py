"""Works out what a script's words and tests come to in a job, which is given no arguments and few variables.

A value is a string. UNKNOWN stands in it for any text, and a mark for the place where a missing value would have been.
A mark is one character, whose number leads to its Gap.
"""

import operator
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase

from tree_sitter import Node

from jobs.checks import sums
from jobs.checks.commands import MARK, UNKNOWN, text_of

OWN_FILE, OWN_FOLDER = "0", "0/"
_FIRST_MARK, _MAX_VALUE = 0xF0000, 2000
_ORDERS = {"-eq": operator.eq, "-ne": operator.ne, "-lt": operator.lt, "-le": operator.le, "-gt": operator.gt}
_ORDERS |= {"-ge": operator.ge, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}

# The message of ${NAME:?…} says that the value comes from whoever submits the job, and from no file.
_ASKS_THE_SENDER = re.compile(
    r"(?i)(?!.*(?:source|\.env|\b(?:in|by) \S+\.sh)).*\b(?:export|sbatch|submit|pass\b|usage)"
)
_IN_A_SUM = re.compile(r"\$\{#(\w+)\[[@*]\]\}|\$\{(\w+)(?::-\d+)?\}|\$?([A-Za-z_]\w*)")

Truth = bool | None  # None is for what only a real run can tell.


@dataclass(frozen=True)
class Gap:
    """A place where the script reads a variable or an argument that has no value."""

    name: str
    line: int
    is_blank: bool = False  # The script itself has left it empty, as with NAME= or ${NAME:-}.
    entries: int = 0  # The variable is a list of this length, and the script reads past its end.


def plain(value: str) -> str:
    return MARK.sub("", value)


def marks(value: str) -> str:
    return "".join(MARK.findall(value)[:5])


def has_text(value: str) -> Truth:
    return True if plain(value).strip(UNKNOWN) else None if UNKNOWN in value else False


def negated(truth: Truth) -> Truth:
    return None if truth is None else not truth


def matches(value: str, pattern: str) -> Truth:
    value, pattern = plain(value), plain(pattern)
    if UNKNOWN in value + pattern or re.search(r"[(\\]", pattern) or len(pattern) > 100:
        return True if pattern == "*" else None
    return fnmatchcase(value, pattern)


def line_of(node: Node) -> int:
    return node.start_point[0] + 1


class Expander:
    def __init__(self, is_given: Callable[[str], bool]) -> None:
        self.is_given = is_given
        self.values: dict[str, str] = {}
        self.lists: dict[str, list[str]] = {}  # The entries of these are all written out.
        self.arguments: list[str] | None = []
        self.is_in_function = False
        self.has_loaded = False  # A file has been read in, which may have set anything.
        self.gaps: list[Gap] = []
        self.tested: list[str] = []  # These are the marks on which conditions have turned.
        self.examined: set[str] = set()  # Conditions that could not be decided have turned on these.
        self.optional: set[str] = set()  # The script has asked whether these are empty.

    def gap(self, mark: str) -> Gap:
        return self.gaps[ord(mark) - _FIRST_MARK]

    def mark(self, gap: Gap) -> str:
        self.gaps.append(gap)
        return chr(_FIRST_MARK + len(self.gaps) - 1)

    def expand(self, node: Node) -> str:
        self.count_step()
        if node.type in ("expansion", "simple_expansion"):
            return self._parameter(node)
        if node.type in ("command_substitution", "process_substitution"):
            return self.capture(node)
        if node.type == "arithmetic_expansion" and (number := self._sum(text_of(node))) is not None:
            return str(number)
        if node.type == "arithmetic_expansion" and re.search(r"\+\+|--|[^=!<>]=[^=]", text_of(node)):
            self.test(node.named_children, "((")  # It changes a variable.
        # tree-sitter takes the start of the word in ${A:-b-c} for a name.
        is_word = node.type == "variable_name" and node.parent and node.parent.type == "concatenation"
        if is_word or node.type in ("word", "number", "string_content", "raw_string", "extglob_pattern"):
            return plain(text_of(node)[1:-1] if node.type == "raw_string" else text_of(node))[:_MAX_VALUE]
        if node.type == "variable_name":  # In a sum, a name needs no $.
            name = text_of(node)
            return self.value(name, node) or self.mark(Gap(name, line_of(node), not name.startswith("SLURM_")))
        parts = [self.expand(child) for child in node.named_children if child.type != "comment"]
        if node.type == "array":
            return " ".join([*parts, UNKNOWN])[:_MAX_VALUE] if parts else ""
        if node.type in ("string", "concatenation", "command_name"):
            return "".join(parts)[:_MAX_VALUE] or text_of(node).strip('"')[:1]
        return UNKNOWN + marks("".join(parts))

    def _sum(self, text: str) -> int | None:
        def number(found: re.Match[str]) -> str:
            if found[1]:
                return str(len(self.lists[found[1]])) if found[1] in self.lists else UNKNOWN
            value = self.values.get(found[2] or found[3], "")
            return value if value.isdecimal() else UNKNOWN

        return sums.result(_IN_A_SUM.sub(number, text[:200]).replace("$((", "((").replace('"', ""))

    def _entry(self, name: str, node: Node) -> str | None:
        """Return one entry of a list, or None if the list ends before it."""
        index = self._sum(text_of(node).partition("[")[2][:-1])
        if index is None or name not in self.lists:
            return UNKNOWN + marks("".join(map(self.expand, node.named_children[1:])))
        return self.lists[name][index] if index < len(self.lists[name]) else None

    def value(self, name: str, node: Node) -> str | None:
        """Return None if the variable is not set."""
        if name in (OWN_FILE, "BASH_SOURCE") and name not in self.values:
            return UNKNOWN + self.mark(Gap(OWN_FILE, line_of(node)))
        if name in ("#", "@", "*") or name.isdecimal():
            return self._argument(name, node)
        if name in self.values:
            return self.values[name]
        if self.is_given(name):  # A script often asks for one of the first few to learn whether it is in a job.
            return f"1{UNKNOWN}" if name in ("SLURM_JOB_ID", "SLURM_JOBID", "SLURM_SUBMIT_DIR") else UNKNOWN
        is_the_jobs = name.startswith(("SLURM_", "PBS_"))
        return UNKNOWN if not name.isidentifier() or (self.has_loaded and not is_the_jobs) else None

    def _argument(self, name: str, node: Node) -> str | None:
        if self.arguments is None or len(name) > 3:
            return UNKNOWN
        if name.isdecimal():
            absent = "" if self.is_in_function else None
            return self.arguments[int(name) - 1] if 0 < int(name) <= len(self.arguments) else absent
        none = "" if self.arguments else self.mark(Gap("#", line_of(node), is_blank=True))
        return none + (str(len(self.arguments)) if name == "#" else " ".join(self.arguments)[:_MAX_VALUE])

    def _parameter(self, node: Node) -> str:
        parts = node.children[1:-1] if node.type == "expansion" else node.children[1:]
        prefix = parts.pop(0).type if len(parts) > 1 and parts[0].type in ("!", "#") else ""
        if not parts or text_of(node).startswith("$ "):  # tree-sitter takes a copied prompt for a variable.
            return UNKNOWN
        name, sign = text_of(parts[0]).partition("[")[0], parts[1].type if parts[1:] else ""
        if prefix == "!" and parts[0].type == "subscript":  # These are a list's keys, of which an empty one has none.
            keys = self.values.get(name, UNKNOWN)
            return UNKNOWN if plain(keys) else keys
        if prefix == "!":
            name = plain(self.value(name, node) or UNKNOWN)
        value = self.value(name, node)
        if sign.endswith("?") and self._comes_from_the_sender(name, text_of(node)):
            value = None
        is_all = text_of(parts[0]).endswith(("[@]", "[*]"))
        if parts[0].type == "subscript" and not is_all and name != "BASH_SOURCE":
            value = self._entry(name, parts[0])
            if value is None and not sign:
                value = self.mark(Gap(name, line_of(node), entries=len(self.lists[name])))
                self.read_unset(value)
            return UNKNOWN + marks(value or "") if value is None or prefix or sign else value
        if sign.lstrip(":") in ("-", "=", "+", "?") and (sign != ":" and sign):
            return self._with_default(node, name, value, sign, parts[2:])
        if value is None and parts[0].type == "subscript":  # Even after set -u, a list that is not set is empty.
            value = self.mark(Gap(name, line_of(node), is_blank=True))
        elif value is None:
            value = self.mark(Gap(name, line_of(node)))
            self.read_unset(value)
        if prefix == "#" and is_all and name in self.lists:
            return str(len(self.lists[name]))
        if prefix == "#":
            return UNKNOWN if plain(value) else f"0{marks(value)}"
        if not sign:
            return value
        if sign == "%" and text_of(node).endswith("/*}"):
            value = self.folder_of(value)
        return (UNKNOWN if plain(value) else "") + marks(value)

    def _comes_from_the_sender(self, name: str, expansion: str) -> bool:
        is_open = name.isidentifier() and name not in self.values and not self.is_given(name)
        return is_open and bool(_ASKS_THE_SENDER.match(expansion[:300].partition("?")[2]))

    def _with_default(self, node: Node, name: str, value: str | None, sign: str, words: list[Node]) -> str:
        is_set = has_text(value or "") if sign[0] == ":" or value == UNKNOWN else value is not None
        origin = self.gap(marks(value)[0]) if value and marks(value) else Gap(name, line_of(node))
        if sign[-1] == "?":
            value = self.mark(origin) if is_set is False else value or ""
            if is_set is False:
                self.demand(value, line_of(node))
            return value
        if is_set is None:
            return UNKNOWN
        if is_set and sign[-1] != "+":
            return value or ""
        result = "".join(map(self.expand, words)) if is_set or sign[-1] != "+" else ""
        result = result or self.mark(Gap(origin.name, origin.line, is_blank=True))
        if sign[-1] == "=":
            self.assign(name, result)
        return result

    def folder_of(self, value: str) -> str:
        own = (gap for gap in map(self.gap, marks(value)) if gap.name == OWN_FILE)
        return next((UNKNOWN + self.mark(Gap(OWN_FOLDER, gap.line)) for gap in own), value)

    def test(self, nodes: list[Node], opener: str) -> Truth:
        """Evaluate a test that starts with `[`, `[[` or `((`. tree-sitter gets the precedence inside `[` wrong."""
        terms = [term for node in nodes for term in self._flatten(node)]
        for signs, decisive in ((("||", "-o"), True), (("&&", "-a"), False)):
            at = next((index for index, term in enumerate(terms) if index and text_of(term) in signs), 0)
            if at:
                first = self.test(terms[:at], opener)
                rest = terms[at + 1 :]
                return self.combine(first, decisive, lambda: self.test(rest, opener))  # noqa: B023
        if terms[1:] and text_of(terms[0]) == "!":
            return self.opposite(lambda: self.test(terms[1:], opener))
        if len(terms) == 1 and terms[0].type == "parenthesized_expression":
            return self.test(terms[0].named_children, opener)
        if opener == "((" and any(re.fullmatch(r"\+\+|--|[-+*/]?=", term.type) for term in terms):
            for name in (term for term in terms if term.type == "variable_name"):
                self.assign(text_of(name), UNKNOWN)
            return None
        if len(terms) == 2 and text_of(terms[0]) == "-v":
            return None if self.value(text_of(terms[1]), terms[1]) is not None else self._unset(terms[1])
        values = [
            self.expand(term) if term.is_named and term.type != "test_operator" else text_of(term) for term in terms
        ]
        truth = self._compare(values, opener, is_bare=bool(terms) and opener == "[" and terms[-1].type != "string")
        if truth is not None:
            self.tested += marks("".join(values))
        else:
            self.examined = self.examined | {self.gap(mark).name for mark in marks("".join(values))}
        return truth

    def opposite(self, test: Callable[[], Truth]) -> Truth:
        """A value that has failed a test, as in `[ ! -f out/$1 ]`, is not thereby known to be there."""
        examined = self.examined
        truth, self.examined = negated(test()), examined
        return truth

    def _unset(self, name: Node) -> bool:
        self.tested.append(self.mark(Gap(text_of(name), line_of(name))))
        return False

    def _flatten(self, node: Node) -> Iterator[Node]:
        self.count_step()
        if node.type in ("unary_expression", "binary_expression", "postfix_expression"):
            for child in node.children:
                yield from self._flatten(child)
        else:
            yield node

    def _compare(self, values: list[str], opener: str, *, is_bare: bool) -> Truth:
        match values:
            case ["-z", value] | ["-n", value] | [value] if opener != "((":
                self.optional |= {self.gap(mark).name for mark in marks(value)}
                if values[0] == "-n" and is_bare:  # With no word after it, -n is true.
                    return None
                return negated(has_text(value)) if values[0] == "-z" else has_text(value)
            case [value] if re.fullmatch("[0-9]{1,9}", plain(value)):
                return int(plain(value)) != 0
            case ["-f" | "-d" | "-e" | "-r" | "-s" | "-x", value] if not plain(value) and not is_bare:
                return False
            case [left, "=" | "==" | "!=" as sign, right]:
                if not plain(right):
                    self.optional |= {self.gap(mark).name for mark in marks(left)}
                is_same = matches(left, right) if opener != "((" or plain(left).isdecimal() else None
                return negated(is_same) if sign == "!=" else is_same
            case [left, sign, right] if sign in _ORDERS and (sign[0] == "-" or opener == "(("):
                return self._order(left, sign, right, opener)
            case [left, "<" | ">" as sign, right] if opener == "[[" and re.fullmatch("[0-9]+", plain(left + right)):
                return bool(_ORDERS[sign](plain(left), plain(right)))  # It compares them as texts.
        return None

    def _order(self, left: str, sign: str, right: str, opener: str) -> Truth:
        """Compare two numbers. With an empty one, `[` prints a message and fails, and the other tests read it as 0."""
        sides = [plain(left), plain(right)]
        if any(self.gap(mark).name == "SLURM_ARRAY_TASK_ID" for mark in marks(left + right)):
            self.use(f"[ {marks(left + right)} ]")
        if opener == "[" and "" in sides:
            return False
        if all(re.fullmatch("[0-9]{0,9}", side) for side in sides):
            return bool(_ORDERS[sign](*(int(side or 0) for side in sides)))
        return None

    def count_step(self) -> None:
        raise NotImplementedError

    def assign(self, name: str, value: str) -> None:
        raise NotImplementedError

    def capture(self, node: Node) -> str:
        """Return what a command substitution comes to."""
        raise NotImplementedError

    def combine(self, first: Truth, decisive: bool, second: Callable[[], Truth]) -> Truth:
        """Return the truth of `first || second` if `decisive` is true, and otherwise of `first && second`."""
        raise NotImplementedError

    def read_unset(self, mark: str) -> None:
        raise NotImplementedError

    def demand(self, mark: str, line: int) -> None:
        raise NotImplementedError

    def use(self, text: str) -> None:
        raise NotImplementedError
