"""Finds the placeholders in a script, asks for their values, and writes those in, quoted for where they stand."""

import hashlib
import re
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, groupby, islice

from django.utils.translation import gettext as _

from jobs.checks import activation, pasting, quoting, variables, work
from jobs.checks.problem import NOTE, WARNING, Draft, Problem, Question, once
from jobs.checks.quoting import Kind
from schedulers.errors import Refused
from schedulers.slurm import directives, options, script

MAX_ANSWER, MAX_ON_A_LINE, MAX_IN_COMMANDS = 500, 6, 300
# For these options a guide's whole value is a stand-in, as in <userid>@example.edu or def-<group>.
_WHOLE_VALUE = re.compile(r"""(?<!\S)(?:--(mail-user|account|partition)[= ]|-([Ap])) *((?:"[^"]*"|'[^']*'|[^\s"'])*)""")
_ROOT = re.compile(r"""(?:(?<![^\s="'])|(?<=:-))(?:~|\.|\$HOME|\$\{HOME\})?/?$""")
_ENDING = re.compile(r"(?:\.[A-Za-z]\w{0,5}\b)?")
_USERNAME = re.compile(r"(?i)\W*(?:your[-_. ]?)?(?:user[-_ ]?(?:name|id)?|net[-_ ]?id|login)\W*")
_SEVERAL_WORDS = re.compile(r"(?i)command|\bargs\b|arguments|options|flags|modules|packages")
_NEEDS_ENVIRONMENT = re.compile(r"\b(?:python[\d.]*|pip3?|torchrun|accelerate|deepspeed|jupyter|Rscript)\b")
# A here-document is read by another program, whose quoting is not known.
_TAKES_ANSWERS = {Kind.BARE, Kind.SINGLE, Kind.DOUBLE, Kind.PARAMETER}
# These commands look for a placeholder, in order to replace it or to warn of it.
_SEARCHES = {"sed", "grep", "test", "awk"}
_BEFORE_A_VALUE = re.compile(r"""(?:(?<![\w-])(?:--[\w-]+|cd|source|activate|python[\d.]*) +|=)["']?$""")
_SHOWS = re.compile(r"echo|printf|mail\w*|log\w*|info|warn\w*|err\w*|die|fail|usage|read")
_ONLY_SETS = re.compile(r"""\s*\w+=(?:"[^"]*"|'[^']*'|[\w./-]+)\s*(?:#.*)?""")
_MAY_PASS_ON = re.compile(r"set -\w*a|allexport|\$\{!|(?:source|^\.) (?!.*(?:activate|conda|bashrc))", re.MULTILINE)
_FOR_MAIL_OR_A_LABEL = re.compile(r"(?i)\w*mail\w*|wandb_(?:project|name|run_name)")


def check(draft: Draft) -> Iterator[Problem]:
    """Yield a problem for each line of commands that has placeholders."""
    numbers = range(1, len(draft.shell.code) + 1)
    found = list(islice((one for number in numbers for one in _in_command(draft, number)), MAX_IN_COMMANDS))
    if not found:
        return
    starts = [0, *accumulate(len(line) + 1 for line in draft.lines)]
    spans = [(starts[one.line - 1] + one.start, starts[one.line - 1] + one.end) for one in found]
    found = [replace(one, quoting=how) for one, how in zip(found, quoting.of_spans(draft.text, spans), strict=True)]
    left_out = {(node.start_point[0], node.end_point[0] + 1) for node in variables.follow(draft, {}).left_out}
    for number, on_line in groupby((one for one in found if _is_meant(draft, one)), key=lambda one: one.line):
        problem = _problem(draft, list(on_line))
        yield replace(problem, severity=NOTE) if any(above < number <= last for above, last in left_out) else problem


def _is_meant(draft: Draft, found: Question) -> bool:
    """Return whether the text stands for a value, and is not a part of a comment, a message or a pattern."""
    how = found.quoting
    if how.command in _SEARCHES:
        return False
    if how.kind is Kind.BARE or draft.shell.code[found.line - 1][found.start : found.end].strip():
        return True
    before = draft.lines[found.line - 1][max(found.start - 200, 0) : found.start]
    is_value = not re.search(r"\s", how.quoted) or _BEFORE_A_VALUE.search(before)
    return how.kind in _TAKES_ANSWERS and bool(is_value) and not (_SHOWS.fullmatch(how.command) or ":?" in before)


def _matters(draft: Draft, found: Question) -> bool:
    how, line = found.quoting, draft.lines[found.line - 1][:2000]
    if not how.variable:
        return not _SHOWS.fullmatch(how.command) and not _is_an_unused_environment(draft, found)
    if how.variable in _unread_names(draft) and _ONLY_SETS.fullmatch(line) and work.programs(draft):
        return False
    is_searched = how.variable.endswith("PATH") and re.search(r":\$\{?\w*PATH|PATH\}?:[^-=]", line)
    return not (is_searched or _FOR_MAIL_OR_A_LABEL.fullmatch(how.variable))


@once
def _unread_names(draft: Draft) -> set[str]:
    words = Counter(re.findall(r"(?<![\w/])\w+", "" if _MAY_PASS_ON.search(draft.text) else draft.text))
    return {word for word, count in words.items() if count == 1}


def _is_an_unused_environment(draft: Draft, found: Question) -> bool:
    activates = re.fullmatch(r"(?:source|conda) activate [\w./-]+\s*", draft.lines[found.line - 1])
    return bool(activates) and activation.is_needless(draft, found.line)


def _takes_an_answer(found: Question) -> bool:
    """A quoted text of several words may be code that another shell reads, where no answer would be safe."""
    return found.quoting.kind in _TAKES_ANSWERS and not re.search(r"\s", found.quoting.quoted)


def _problem(draft: Draft, found: list[Question]) -> Problem:
    number, placeholder = found[0].line, found[0].placeholder
    line, questions = draft.lines[number - 1], tuple(filter(_takes_an_answer, found))
    message = _("%s is a placeholder from a guide. Put your own value in its place.") % placeholder
    # Only a line that sets up software can go. Without a cd, say, what follows would run in the wrong place.
    is_optional = bool(re.fullmatch(r"(?:(?:source|conda) activate|module load) [^;&|\\]*", line))
    if is_optional and any(map(_NEEDS_ENVIRONMENT.search, draft.shell.code[number:])):
        is_optional = False
        if "activate" in line:
            message = (
                _("%s is a placeholder from a guide. Put the name of your environment in its place.") % placeholder
            )
    fix = draft.replace_line(_("Do without this line"), number, f"# {line}") if is_optional else None
    severity = WARNING if any(_matters(draft, one) for one in found) else NOTE
    return Problem("placeholder", severity, number, message, other_fix=fix, questions=questions)


def in_directive(number: int, line: str) -> tuple[Question, ...]:
    """Return the questions for an #SBATCH line, which is given without its comment."""
    line, questions = pasting.ODD_SPACE.sub(" ", line), list[Question]()
    for found in islice(pasting.PLACEHOLDER.finditer(line), MAX_ON_A_LINE):
        start, end = _extent(line, found)
        option = next((one for one in _WHOLE_VALUE.finditer(line) if one.start(3) <= start < one.end(3)), None)
        if option:
            start, end = option.start(3), max(option.end(3), end + len(re.split(r"\s", line[end:])[0]))
        if not questions or start >= questions[-1].end:
            kind = option[1] or options.SHORT[option[2]] if option else ""
            questions.append(_question(number, line, start, end, kind))
    return tuple(questions)


def _in_command(draft: Draft, number: int) -> tuple[Question, ...]:
    line, code = (pasting.ODD_SPACE.sub(" ", lines[number - 1]) for lines in (draft.lines, draft.shell.code))
    found = list(islice(pasting.PLACEHOLDER_IN_CODE.finditer(code), MAX_ON_A_LINE))
    if not line.lstrip().startswith("#"):
        found += islice(pasting.PLACEHOLDER_IN_QUOTES.finditer(line), MAX_ON_A_LINE)
    questions: list[Question] = []
    for one in sorted(found, key=re.Match.start):
        start, end = _extent(line, one)
        if not questions or start >= questions[-1].end:
            questions.append(_question(number, line, start, end, ""))
    return tuple(questions)


def _extent(line: str, found: re.Match[str]) -> tuple[int, int]:
    """Return the columns that an answer replaces. It replaces all of ~/path/to/data, and all of your_script.py."""
    start, end = found.span()
    if re.match(r"(?i)/?path[/_]to[/_]|/your/", found[0]):
        if root := _ROOT.search(line, max(start - 10, 0), start):
            start = root.start()
        elif found[0][0] == "/" and line[:start].endswith(("}", ")")):  # The slash parts it from a variable.
            start += 1
    ending = _ENDING.match(line, end)
    return start, ending.end() if ending else end


def _question(number: int, line: str, start: int, end: int, kind: str) -> Question:
    # The key changes with the line, so that an answer never lands in a line that has been edited since.
    digest = hashlib.sha256(ascii((line, start)).encode()).hexdigest()[:8]
    kind = kind or "username" * bool(_USERNAME.fullmatch(line[start:end]))
    return Question(f"{number}-{digest}", line[start:end], number, start, end, kind)


def with_choices(question: Question, known: Mapping[str, Sequence[str]]) -> Question:
    """Return the question with the person's own values of its kind. The first is the default."""
    return replace(question, choices=tuple(filter(None, known.get(question.kind, ()))))


def fill(text: str, questions: Iterable[Question], answers: Mapping[str, str]) -> str:
    """Return the script with each answer in its placeholder's place. One with no answer stays as it is."""
    answered = [question for question in questions if answers.get(question.key, "").strip()]
    if not answered:
        return text
    lines = script.normalise(text).split("\n")
    for question in sorted(answered, key=lambda question: -question.start):
        line, value = lines[question.line - 1], _checked(question, answers[question.key])
        before, after = line[: question.start], line[question.end :]
        is_directive = line.startswith(("#SBATCH", "#SLURM"))
        written = _for_sbatch(value, before) if is_directive else _for_shell(value, before, question)
        lines[question.line - 1] = before + written + after
    return "\n".join(lines)


def _checked(question: Question, answer: str) -> str:
    value = re.sub(r"^\$(?:HOME|\{HOME\})(?=/|$)", "~", pasting.plain_spaces(answer).strip())
    if len(value) > MAX_ANSWER or not value.isprintable():
        message = _("Keep the value for %(name)s on one line, of at most %(most)d characters.")
        raise Refused(message % {"name": question.placeholder, "most": MAX_ANSWER}, field="answers")
    if re.search(r"\$[A-Za-z_{(]", value):
        message = _("The value for %s goes in as plain text. To use a variable, write it in the script itself.")
        raise Refused(message % question.placeholder, field="answers")
    return value


def _for_sbatch(value: str, before: str) -> str:
    unclosed = re.sub(r"""\\.|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""", "", before)
    return re.sub(r"""["'\\]""", r"\\\g<0>", value) if re.search("[\"']", unclosed) else directives.quote(value)


def _for_shell(value: str, before: str, question: Question) -> str:
    kind = question.quoting.kind
    # Between backticks, no quote protects a backtick or a backslash, and that includes one which escapes a sign.
    unsafe = r'["\\$`]' if kind in (Kind.DOUBLE, Kind.PARAMETER) else r"[`\\]"
    if question.quoting.in_backticks and re.search(unsafe, value):
        message = _("The value for %s cannot stand between backticks. Write $(…) in the script in their place.")
        raise Refused(message % question.placeholder, field="answers")
    home, rest = ("$HOME", value[1:]) if re.match("~(/|$)", value) else ("", value)
    if kind is Kind.SINGLE:
        return (home and f"""'"{home}"'""") + rest.replace("'", "'\\''")
    if kind in (Kind.DOUBLE, Kind.PARAMETER):
        escaped = home + re.sub(r'["\\$`]', r"\\\g<0>", rest)
        return escaped if kind is Kind.DOUBLE else f'"{escaped}"'
    starts_word = not before or before[-1].isspace()
    if starts_word and (question.quoting.starts_command or _SEVERAL_WORDS.search(question.placeholder)):
        try:
            return " ".join(_word(word, starts_word) for word in shlex.split(value))
        except ValueError as error:
            raise Refused(_("The value for %s has an open quote.") % question.placeholder, field="answers") from error
    return _word(value, starts_word)


def _word(value: str, starts_word: bool) -> str:
    if not re.match("~(/|$)", value):
        return shlex.quote(value)
    return ("~" if starts_word else '"$HOME"') + value[1:2] + (value[2:] and shlex.quote(value[2:]))
