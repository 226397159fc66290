"""Finds slips that bash reads without complaint, but as something other than was meant."""

import re
from collections.abc import Iterator
from dataclasses import replace

from django.utils.translation import gettext as _

from jobs.checks import harm, option_names, work
from jobs.checks.commands import Command
from jobs.checks.problem import NOTE, WARNING, Draft, Fix, Problem

_OFTEN_TYPED = ("export", "module", "source", "python")
_NEXT_COMMAND = re.compile(
    r"\s*(?:(?:echo|srun|python3?|cd|source|pip install|module load) |(?:conda )?(?:de)?activate\b)"
)
_OPTION = re.compile(r"--?[A-Za-z]|\+*\w+(?:\.\w+)+=|\++\w+=")
# These are a redirection, and settings as Hydra and YACS take them. bash runs the first two without a word.
_ARGUMENT = re.compile(r"\s*(?:[12&]?>(?!&2 \w)|([a-z_]\w*)=(?!\$[?!(])\S* *\\?$|[A-Z_]+\.[A-Z_.]+ )")
_DOUBLED = re.compile(r"(?:srun +)?((python3?|cd|module load|conda activate) +\2|source (conda activate)) ")
_ENDS_A_PART = re.compile(r"(?:[;&|(){]|\b(?:then|do|else)) *(?:\\| #.*)?$")


def check(draft: Draft) -> Iterator[Problem]:
    for command in draft.shell.written:
        if found := _DOUBLED.match(command.source):
            once = found[2] or found[3]
            fix = draft.replace_word(_("Change it to %s") % once, command.line, found[1], once)
            message = _("This line names two commands, so the second is taken for a file or another name.")
            yield Problem("misspelt-command", WARNING, command.line, message, fix)
        elif re.match(r"module +[\w.+-]+/\d", command.source):
            fix = draft.replace_word(_("Change it to %s") % "module load", command.line, "module", "module load")
            message = _("The word load is missing before the module's name, so nothing is loaded.")
            yield Problem("misspelt-command", WARNING, command.line, message, fix)
        elif meant := next((name for name in _OFTEN_TYPED if option_names.is_slip(command.words[0], name)), ""):
            fix = draft.replace_word(_("Change it to %s") % meant, command.line, command.name, meant)
            yield Problem("misspelt-command", WARNING, command.line, _("There is no command %s.") % command.name, fix)
        yield from _joined_lines(draft, command)
        yield from _wrong_interpreter(draft, command)
        yield from _misread_path(draft, command)
    for number in _cut_off_lines(draft):
        yield from _cut_command(draft, number)
    yield from _empty_steps(draft)
    yield from _spaced_assignments(draft)


def _cut_off_lines(draft: Draft) -> Iterator[int]:
    """Yield the lines that hold arguments of the command above them, which has ended before."""
    start = last = 0
    variables = set(re.findall(r"\$\{?(\w+)", draft.text))
    for number, code in enumerate(draft.shell.code[: len(draft.lines)], start=1):
        if not _has_code(draft, number):
            continue
        # The parser may take too much for a comment, as with `# a remark` in backticks, so the line itself counts too.
        above = draft.lines[last - 1] if not re.search(r"(?<!\S)#", draft.lines[last - 1]) else ""
        is_continued = last > 0 and (draft.shell.code[last - 1].endswith("\\") or above.endswith("\\"))
        if not (is_continued and last + 1 == number):
            is_aligned = start < last and _indent(draft, start) < _indent(draft, last) == _indent(draft, number)
            found = _ARGUMENT.match(code) if is_aligned and (is_continued or last + 1 == number) else None
            is_argument = found and found[1] not in variables and not _ENDS_A_PART.search(draft.lines[last - 1][-200:])
            if (is_argument or _OPTION.match(code.lstrip())) and _starts_a_statement(draft, number):
                yield number
            start = number
        last = number


def _starts_a_statement(draft: Draft, number: int) -> bool:
    """Say whether the line starts a command with no quote, and is no entry of a list or pattern of a case."""
    line = draft.lines[number - 1]
    point = (number - 1, len(line) - len(line.lstrip()))
    node = draft.shell.root.descendant_for_point_range(point, (point[0], point[1] + 1))
    while (
        node
        and node.start_point == point
        and node.type not in ("command", "variable_assignment", "redirected_statement")
    ):
        node = node.parent
    return node is not None and node.start_point == point and line[point[1]] not in "\"'"


def _indent(draft: Draft, number: int) -> int:
    line = draft.lines[number - 1][:200].expandtabs()
    return len(line) - len(line.lstrip())


def _cut_command(draft: Draft, first: int) -> Iterator[Problem]:
    """Say why the arguments on this line stand where a command should."""
    last = next((number for number in range(first - 1, 0, -1) if _has_code(draft, number)), 0)
    if not last:
        return
    line, option = draft.lines[last - 1], draft.lines[first - 1].split()[0][:40]
    fix: Fix | None = None
    if line.endswith("\\") and last + 1 < first:
        message = _("A comment or an empty line ends the command here, so %s is run as a command of its own.") % option
        comments = [text for text in draft.lines[last : first - 1] if text.strip()]
        start = last
        while start > 1 and draft.lines[start - 2].endswith("\\"):
            start -= 1
        lines = [*draft.lines[: start - 1], *comments, *draft.lines[start - 1 : last], *draft.lines[first - 1 :]]
        fix = Fix(_("Move it out of the command"), lambda: "\n".join(lines))
        yield Problem("broken-continuation", WARNING, last + 1, message, fix)
        return
    message = _("This line does not end with a \\, so %s is run as a command of its own.") % option
    if last + 1 == first and last not in draft.shell.comment_lines:
        fix = draft.replace_line(_("Continue the line"), last, line.rstrip(" \t\\") + " \\")
    # Options that stand apart are often kept for later, or belong to a command that is turned off.
    is_apart = last + 1 < first and not work.stops_on_error(draft, first)
    yield Problem("broken-continuation", NOTE if is_apart else WARNING, last, message, fix)


def _has_code(draft: Draft, number: int) -> bool:
    return draft.lines[number - 1].lstrip()[:1] not in ("", "#")


def _joined_lines(draft: Draft, command: Command) -> Iterator[Problem]:
    """Find a backslash that glues two options together, or that makes the next command an argument."""
    code = draft.shell.code
    script = re.search(r"\.py\s", command.source)
    if not script and (command.name not in ("conda", "pip", "module") or command.words[1:2] == ["run"]):
        return  # What follows may be a command that this one starts.
    first = command.line_of(script[0] if script else command.name)
    for number in range(first, min(command.line + command.source.count("\n"), len(code))):
        line, below = draft.lines[number - 1], code[number]
        if not code[number - 1].endswith("\\"):
            continue
        is_outdented = _indent(draft, number + 1) <= _indent(draft, command.line)
        if _NEXT_COMMAND.match(below) and is_outdented and not line.endswith("-- \\"):
            message = _("This \\ makes the next line part of the command, though that is a command of its own.")
            fix = replace(draft.replace_line(_("Remove the \\"), number, line[:-1].rstrip()), is_guess=True)
            yield Problem("broken-continuation", WARNING, number, message, fix)
        elif below.startswith("--") and line[-2:-1].strip():
            message = _("With no space before the \\, the next line is joined to the last word of this one.")
            fix = draft.replace_line(_("Add the space"), number, f"{line[:-1]} \\")
            yield Problem("broken-continuation", WARNING, number, message, fix)


def _wrong_interpreter(draft: Draft, command: Command) -> Iterator[Problem]:
    first, second = [*(word for word in command.words[1:] if word != "-u"), "", ""][:2]
    is_python = re.fullmatch(r"python[\d.]*", command.name)
    if is_python and first == "-m" and re.fullmatch(r"[\w./-]+\.py|[\w-]+/[\w/-]+", second):
        module = second.removesuffix(".py").removeprefix("./").replace("/", ".")
        fix = draft.replace_word(_("Change it to %s") % module, command.line_of(second), second, module)
        message = _("After -m comes a module's name, with dots in place of slashes and without .py.")
        yield Problem("wrong-interpreter", WARNING, command.line, message, fix if module[0] != "." else None)
    elif is_python and first.endswith(".ipynb"):
        message = _("Python cannot run a notebook. Use jupyter execute, or save the notebook as a .py file.")
        yield Problem("wrong-interpreter", WARNING, command.line, message)
    elif (is_python and first.endswith(".sh")) or (command.name in ("bash", "sh") and first.endswith(".py")):
        meant = "bash" if is_python else "python3"
        fix = draft.replace_word(_("Run it with %s") % meant, command.line, command.words[0], meant)
        message = _("%(file)s is not a file that %(name)s can run.") % {"file": first, "name": command.name}
        yield Problem("wrong-interpreter", WARNING, command.line, message, fix)


def _misread_path(draft: Draft, command: Command) -> Iterator[Problem]:
    if found := re.match(r"""(?:cd|source|\.|bash|python[\d.]*) +(["'])~(/[^"'$`]*)\1""", command.source):
        message = _("Inside quotes, ~ does not stand for your home folder. Write $HOME.")
        fix = draft.replace_word(_("Use $HOME"), command.line, f"{found[1]}~{found[2]}{found[1]}", f'"$HOME{found[2]}"')
        yield Problem("quoted-home", WARNING, command.line, message, fix)
    elif found := re.match(
        r"(?:cd|source|(?:conda|source) activate|python[\d.]*) +(\\(\$[\w{}./-]+)(?!\S)|'(\$\w+/[^'\"]*)')",
        command.source,
    ):
        message = _("After a \\ or inside single quotes, a variable is not filled in, so this path does not exist.")
        fix = draft.replace_word(_("Use double quotes"), command.line, found[1], f'"{found[2] or found[3]}"')
        yield Problem("quoted-variable", WARNING, command.line, message, fix)


def _empty_steps(draft: Draft) -> Iterator[Problem]:
    for number, code in enumerate(draft.shell.code, start=1):
        line = draft.lines[number - 1][:2000].partition(" #")[0]
        if not code.startswith(("srun", "time srun")) or draft.lines[number - 2].endswith("\\"):
            continue
        if re.fullmatch(r"(?:time )?srun(?: +(?!--(?:version|help|multi|mpi=list))(?:-[^\s\\]+|\d+))* *", line):
            message = _("srun is given no program on this line. If that is on the next, end this one with a \\.")
            yield Problem("empty-step", WARNING, number, message)


def _spaced_assignments(draft: Draft) -> Iterator[Problem]:
    starts = {command.line for command in draft.shell.written}
    for number, code in enumerate(draft.shell.code, start=1):
        found = re.match(r"(\s*(export +)?[A-Za-z_]\w*) +=(?![=~])", code[:200])
        # `NAME= command` is a way to run a command, so a space after the = counts only before a lone value.
        value = r"""(?:\d[\w.,-]*|"[^"]*"|'[^']*')\s*(?:#.*)?$"""
        if not found and "= " in code:
            found = re.match(
                rf"(\s*(export +)?[A-Za-z_]\w*)=(?= +(?(2)(?!\w+=)[^\s#;&]|{value}))", draft.lines[number - 1][:500]
            )
        if found and (found[2] or number in starts) and found[1].strip() not in ("echo", "printf"):
            message = _("To set a variable, write no space on either side of the =.")
            corrected = f"{found[1]}={draft.lines[number - 1][found.end() :].lstrip()}"
            fix = draft.replace_line(_("Remove the spaces"), number, corrected)
            # Without its spaces, `A = b c` would run c as a command.
            words = re.sub(r"\(.*\)|`.*`", "", code[found.end() : 500]).split()
            fix = replace(fix, is_guess=len(words) > 1)
            is_unused = not found[2] and len(words) <= 1 and not harm.is_used(draft, found[1].strip(), number)
            is_harmless = is_unused and work.survives_a_failed_line(draft, number)
            yield Problem("spaced-assignment", NOTE if is_harmless else WARNING, number, message, fix)
