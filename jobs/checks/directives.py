"""Checks the #SBATCH lines."""

import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from difflib import SequenceMatcher

from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _

from jobs import amounts
from jobs.checks import option_names, pasting, placeholders, work
from jobs.checks.problem import ERROR, NOTE, WARNING, Draft, Fix, Problem
from schedulers.slurm import options, values
from schedulers.slurm.directives import Directive, ScriptError, Word, read_header

_BEFORE_COMMENT = re.compile(r"""#\w+(?:[^#"']|"[^"]*"|'[^']*'|["'])*+""")
_LOOKALIKE = re.compile(r"(\s*(?:#[ \t!]*)?)([A-Za-z]{5,7}):?(\s+[-–—].*)")
_IN_FILE_NAMES = {"USER": "%u", "SLURM_JOB_ID": "%j", "SLURM_JOBID": "%j", "SLURM_JOB_NAME": "%x"}
_IN_FILE_NAMES |= {"SLURM_ARRAY_JOB_ID": "%A", "SLURM_ARRAY_TASK_ID": "%a", "HOSTNAME": "%N"}
_VARIABLE = re.compile(r"\$\{?([A-Za-z_]\w*|\d)\}?|\$\(")
_VALUE = re.compile(r"(?<!\S)(--time|-t|--mem(?:-per-[cg]pu)?)([= \t]\s*)(\d[^-]*?)(?=\s+-|\s*$)")
_QUOTED = r""""[^"]*"|'[^']*'|"""  # Quoted text is matched first, so that it is passed over.
_ONE_HYPHEN = re.compile(_QUOTED + r"(?<!\S)-([a-z-]{3,})(?![^\s=])")
_LONG_OPTION = re.compile(_QUOTED + r"(?<!\S)--([\w-]+)(?=[= ]([^\s-]\S*)|)")
_SPACED_EQUALS = re.compile(_QUOTED + r"(--[\w-]+)(?:\s+=\s*|=\s+)(?=[^\s-])")
# A job works whatever these say.
_LABELS = ("job-name", "comment", "mail-user", "mail-type")
_LOGS = ("output", "error")
_PREFERENCES = ("open-mode", "requeue", "no-requeue", "nice", "exclude", "verbose", "kill-on-invalid-dep")
_DEFAULTS = {"nodes": "1", "ntasks": "1", "ntasks-per-node": "1", "cpus-per-task": "1", "export": "ALL"}
_EQUALS_AFTER_LETTER = re.compile(_QUOTED + r"(?<!\S)(-[A-Za-z])=(?=[^\s-])")
_MEMORY = ("mem-per-cpu", "mem-per-gpu", "mem")
_MAX_LINE = 2000


def check(draft: Draft) -> Iterator[Problem]:
    refused = {error.line: error for error in draft.errors if error.code not in ("no-shebang", "not-text")}
    faulty_lines = set()
    for number, line in enumerate(draft.lines[: draft.request.header_lines], start=1):
        is_directive = line.startswith(("#SBATCH", "#SLURM"))
        for problem in _line_problems(draft, number, refused.get(number)) if is_directive else ():
            faulty_lines.add(number)
            yield problem
    yield from _unknown_options(draft, faulty_lines)
    yield from _ignored_directives(draft)
    yield from _unexpanded_variables(draft)
    yield from _overruled_gres(draft)
    for name in (name for name in ("output", "error") if draft.request.text(name).endswith("/")):
        path = f"{draft.request.text(name)}%j.{name[:3]}"
        message = _("This names a folder, and Slurm needs a file. The job would fail with no log to say why.")
        fix = draft.set_options(_("Change it to %s") % path, {name: path})
        yield Problem("output-is-folder", WARNING, draft.line_of(name), message, fix, name)
    if not refused.keys() & {draft.line_of(name) for name in _MEMORY}:
        yield from _little_memory(draft)
    time = draft.request.text("time")
    means_minutes = re.search(r"(?i)\s#.*(?:\d ?min|(?<!:)mm:ss)", draft.lines[draft.line_of("time") - 1][:200])
    if re.fullmatch(r"(?:12|24|36|48|72|96|144|168):00", time) and not means_minutes:
        message = _("Slurm reads %(time)s as %(number)s minutes, not hours. If you mean minutes, write 00:%(time)s.")
        fix = draft.set_options(_("Ask for %s hours") % time[:-3], {"time": f"{time}:00"})
        place = f"{draft.request.text('partition')} {draft.request.text('qos')}"
        is_a_test = re.search(r"debug|(?<![a-z])(?:test|dev)", place)
        severity = NOTE if is_a_test or _is_a_first_try(draft) else WARNING
        yield Problem("time-unit", severity, draft.line_of("time"), message % {"time": time, "number": time[:-3]}, fix)
    output = draft.request.text("output")
    has_several_tasks = re.search("[-,]", draft.request.text("array"))
    if has_several_tasks and re.fullmatch(r"(?!/dev/|none$)((?!%\d*[ajJ]).)+", output[:500]):
        stem, suffix = posixpath.splitext(output)
        message = _("Every task of the array would write over the same file. Put %a, the task's number, in its name.")
        fix = draft.set_options(_("Change it to %s") % f"{stem}-%a{suffix}", {"output": f"{stem}-%a{suffix}"})
        yield Problem("shared-output", NOTE, draft.line_of("output"), message, fix)
    if line_number := draft.request.foreign_line:
        message = _("This is another scheduler's directive. sbatch translates some of them. Write #SBATCH instead.")
        yield Problem("foreign-directive", NOTE, line_number, message)


def _is_a_first_try(draft: Draft) -> bool:
    """Say whether the script runs only such commands as hostname and sleep."""
    return bool(draft.shell.commands) and not work.programs(draft)


def _little_memory(draft: Draft) -> Iterator[Problem]:
    option = next((name for name in _MEMORY if name in draft.request), "mem")
    found = re.fullmatch(r"(?i)([1-9][0-9]?)(MB?|)", draft.request.text(option))
    if not found or int(found[1]) > (8 if found[2] else 64) or (found[2] and not work.programs(draft)):
        return
    size = int(found[1]) * ((draft.request.count("cpus-per-task") or 1) if option == "mem-per-cpu" else 1)
    is_small = all(re.fullmatch(r"\./[\w/-]+(?:\.out)?|sbatch", one.words[0]) for one in work.programs(draft))
    may_fit = size > 512 or (size > 8 and is_small and not draft.request.gpus and draft.shell.commands)
    message = _("This is %s megabytes, too little for most programs to start. Write G for gigabytes.") % found[1]
    fix = draft.set_options(_("Ask for %s GB") % found[1], {option: f"{found[1]}G"})
    yield Problem(
        "memory-unit", NOTE if may_fit or _is_a_first_try(draft) else WARNING, draft.line_of(option), message, fix
    )


def _line_problems(draft: Draft, number: int, error: ScriptError | None) -> Iterator[Problem]:
    whole = draft.lines[number - 1]
    found = _BEFORE_COMMENT.match(whole) if len(whole) < _MAX_LINE else None
    line = found[0].rstrip(" \t\r\v\f") if found else ""  # To sbatch, a no-break space is part of a word.
    plain = re.sub(rf"{_QUOTED}([^\"']+)", lambda part: pasting.plain_spaces(part[1]) if part[1] else part[0], line)
    severity = ERROR if error else _severity(plain)
    if plain != line:
        message = _("There is an invisible character here, such as a no-break space, as often comes with copied text.")
        fix = draft.replace_line(_("Use plain spaces"), number, plain + pasting.plain_spaces(whole[len(line) :]))
        yield Problem("odd-space", severity, number, message, fix)
    if questions := placeholders.in_directive(number, line):
        message = _("%s is a placeholder from a guide. Put your own value in its place.") % questions[0].placeholder
        is_alone = len(re.findall(r"\s-", line)) == 1
        off = draft.replace_line(_("Do without this line"), number, f"#{whole}") if is_alone else None
        if not error and _sets_only(line, _LABELS + _LOGS) and "/" not in line[questions[0].start :]:
            severity = NOTE  # The log only gets an odd name.
        yield Problem("placeholder", severity, number, message, other_fix=off, questions=questions)
    elif plain == line and (problem := _likeliest_problem(draft, number, line, error)):
        yield problem


def _likeliest_problem(draft: Draft, number: int, line: str, error: ScriptError | None) -> Problem | None:
    whole = draft.lines[number - 1]
    for code, message, label, corrected in _likely_causes(line, error):
        if corrected != line:
            label = label or _("Change it to %s") % corrected[7:].strip()
            fix = draft.replace_line(label, number, corrected + whole[len(line) :])
            has_no_unit = any(not re.search("[A-Za-z]", value[3]) for value in _VALUE.finditer(line))
            fix = replace(fix, is_guess=code == "bad-value" and has_no_unit)
            return Problem(code, ERROR if error else _severity(corrected), number, message, fix)
    return Problem(error.code, ERROR, number, _capitalise(error.message)) if error else None


def _options(line: str) -> list[Directive]:
    return read_header(pasting.plain_dashes(line[:_MAX_LINE].lstrip())).components[0]


def _sets_only(line: str, names: tuple[str, ...]) -> bool:
    return bool(given := _options(line)) and all(option.name in names for option in given)


def _severity(line: str) -> str:
    """A job works whatever it is called, and with an odd name for a log that needs no folder."""
    return NOTE if _sets_only(line, _LABELS if "/" in line else _LABELS + _LOGS) else WARNING


def _severity_if_ignored(draft: Draft, line: str) -> str:
    """A job works without a label or a preference, and without a line that asks for what it gets anyway."""
    given = _options(line)
    is_needless = (
        one.name in _LABELS + _LOGS + _PREFERENCES
        or one.value == (draft.request.text(one.name) or _DEFAULTS.get(one.name))
        for one in given
    )
    return NOTE if given and all(is_needless) else WARNING


def _likely_causes(line: str, error: ScriptError | None) -> Iterator[tuple[str, str, str, str]]:
    """Yield the code, message, fix label and corrected line of each cause. If it does not apply, the line is equal."""
    if error:
        message = _("This dash (–) was made by a word processor. Options start with plain hyphens (--).")
        yield "pasted-dash", message, _("Use plain hyphens"), pasting.plain_dashes(line)
    if pasting.CURLY_QUOTE.search(re.sub(_QUOTED[:-1], "x", line)):
        message = _('Curly quotes (“ ”) are not quotes to Slurm. It needs straight ones (").')
        yield "pasted-quote", message, _("Use straight quotes"), pasting.plain_quotes(line)
    message = _("An option's full name takes two hyphens. With one, it is read as another.")
    yield "one-hyphen", message, "", _ONE_HYPHEN.sub(lambda found: "-" * (found[1] in options.ALL) + found[0], line)
    joined = _SPACED_EQUALS.sub(lambda found: f"{found[1]}=" if found[1] else found[0], line)
    yield "spaces-around-equals", _("There must be no space on either side of the =."), "", joined
    parted = _EQUALS_AFTER_LETTER.sub(lambda found: f"{found[1]} " if found[1] else found[0], line)
    yield "equals-after-letter", _("After an option of one letter, an = becomes part of the value."), "", parted
    message = _("sinfo marks the default partition with a *, which is no part of its name.")
    yield "bad-value", message, "", re.sub(r"(\s(?:-p ?|--partition[= ])[\w.-]+)\*(?!\S)", r"\1", line)
    if error:
        message = _capitalise(error.message)
        if error.code == "unknown-option":
            yield error.code, message, "", _LONG_OPTION.sub(_full_name, line)
        yield "bad-value", message, "", _VALUE.sub(_slurm_spelling, line)
        spaced = r"""^(#SBATCH\s+(?:--job-name|--comment|-J)[= ])([^\s"']+(?: [^\s"'-][^\s"']*)+)$"""
        yield error.code, message, "", re.sub(spaced, r'\1"\2"', line)
        if error.code == "missing-option":
            wanted = "--ntasks=1" if "--ntasks" in error.message else "--gres=gpu:1" * ("--gres" in error.message)
            yield error.code, message, _("Add %s") % wanted, f"{line} {wanted}".rstrip()
        if error.code == "conflicting-options":
            yield error.code, message, _("Turn the line off"), f"#{line}" if line.count(" -") == 1 else line


def _unknown_options(draft: Draft, faulty_lines: set[int]) -> Iterator[Problem]:
    message = _("The portal does not know --%s. It goes to sbatch as written, and works if this cluster has it.")
    for directive in (option for option in draft.request.unknown if option.line not in faulty_lines):
        name, meant = directive.name, option_names.meant_by(directive.name, directive.value)
        fix = _renaming(draft, directive.words[0], name, meant) if meant else None
        yield Problem("unknown-option", WARNING if meant else NOTE, directive.line, message % name[:60], fix, name[:60])


def _renaming(draft: Draft, word: Word, name: str, meant: str) -> Fix:
    def edit() -> str:
        written = draft.text[word.start : word.end]
        return draft.text[: word.start] + written.replace(name, meant, 1) + draft.text[word.end :]

    return Fix(_("Change it to %s") % f"--{meant}", edit)


def _full_name(found: re.Match[str]) -> str:
    meant = found[1] and option_names.meant_by(found[1], found[2] or "")
    return found[0].replace(found[1], meant, 1) if meant else found[0]


def _slurm_spelling(found: re.Match[str]) -> str:
    with suppress(ValidationError):
        if found[1] in ("--time", "-t"):
            return found[1] + found[2] + values.format_minutes(amounts.parse_time(found[3]))
        return found[1] + found[2] + values.format_mib(amounts.parse_memory(found[3]))
    return found[0]


def _capitalise(message: str) -> str:
    return message if message.startswith("sbatch") else message[0].upper() + message[1:]


def _ignored_directives(draft: Draft) -> Iterator[Problem]:
    end = draft.request.header_lines
    late = [n for n in sorted(draft.shell.comment_lines) if n > end and re.match(r"\s*#SBATCH\s+-", draft.lines[n - 1])]

    def moved_up() -> str:
        moved = set(late)
        top = max((n + 1 for n in range(end) if draft.lines[n].startswith(("#SBATCH", "#!"))), default=0)
        rest = [line for number, line in enumerate(draft.lines, start=1) if number > top and number not in moved]
        return "\n".join([*draft.lines[:top], *(draft.lines[number - 1].lstrip() for number in late), *rest])

    is_guess = _would_overrule(draft, [draft.lines[number - 1].lstrip() for number in late])
    # Many keep other settings below their last program, to copy up when they need them.
    last = max((command.line for command in work.programs(draft)), default=len(draft.lines))
    for number in late:
        message = _("Slurm ignores this line: it stops reading at the first command, on line %d.") % (end + 1)
        fix = Fix(_("Move the directives up"), moved_up, is_guess=is_guess)
        severity = (
            NOTE if number > last and draft.request.directives else _severity_if_ignored(draft, draft.lines[number - 1])
        )
        yield Problem("ignored-directive", severity, number, message, fix)
    for number, line in enumerate(draft.lines[: end + 1], start=1):
        found = _LOOKALIKE.fullmatch(line[:_MAX_LINE])
        if not found or number in late or line.startswith(("#SBATCH", "#SLURM")):
            continue
        is_like = SequenceMatcher(None, found[2].upper(), "SBATCH").ratio() > 0.8
        names_a_script = any(error.code == "bad-directive" for error in read_header(f"#SBATCH{found[3]}").errors)
        if is_like and (found[2].isupper() or (found[1] == "#" and not names_a_script)):  # It is no call of sbatch.
            message = _(
                "Slurm ignores this line: a directive starts with exactly #SBATCH. To keep it off, write ##SBATCH."
            )
            fix = draft.replace_line(_("Make it a directive"), number, f"#SBATCH{found[3]}")
            is_turned_off = found[2] == "SBATCH" and found[1].startswith(("# ", "#\t", "#!"))  # Many do it this way.
            is_turned_off |= bool(re.fullmatch("(?i)[^S]SBATCH", found[2]))
            is_turned_off |= _would_overrule(draft, [f"#SBATCH{found[3]}"])  # Another line has taken its place.
            severity = NOTE if is_turned_off else _severity_if_ignored(draft, f"#SBATCH{found[3]}")
            fix = replace(fix, is_guess=is_turned_off or found[1].strip() != found[1].lstrip() or "!" in found[1])
            yield Problem("ignored-directive", severity, number, message, fix)


def _would_overrule(draft: Draft, lines: list[str]) -> bool:
    """Say whether these ignored lines give another value to an option that Slurm does read."""
    request, ignored = draft.request, read_header(pasting.plain_dashes("\n".join(lines[:200]))).components[0]
    return any(option.name in request and option.value != request.text(option.name) for option in ignored)


def _overruled_gres(draft: Draft) -> Iterator[Problem]:
    """Find a second --gres that is meant to add to the first. Slurm keeps only the last."""
    given = read_header(draft.text).components[0] if draft.request.components == 1 and not draft.errors else []
    written = [option for option in given if option.name == "gres"]
    kinds = [{part.partition(":")[0] for part in option.value.split(",")} for option in written]
    if len(written) == 2 and not kinds[0] & kinds[1] and not kinds[1] & {"shard", "mps", "none"}:
        first, last = written
        message = _("Slurm keeps only the last --gres, so %s is not asked for.") % first.value[:60]
        fix = draft.set_options(_("Ask for both"), {"gres": f"{first.value},{last.value}"})
        is_gpu_lost = "gpu" in kinds[0] and not draft.request.gpus
        yield Problem("overruled-option", WARNING if is_gpu_lost else NOTE, last.line, message, fix)


def _unexpanded_variables(draft: Draft) -> Iterator[Problem]:
    for name, directive in draft.request.directives.items():
        value, is_file = directive.value, name in ("output", "error", "input")
        variable = _VARIABLE.search(value)
        if name == "comment" or not (variable or ((is_file or name == "chdir") and value.startswith("~"))):
            continue
        corrected = re.sub(r"^(~|\$HOME|\$\{HOME\})(?=/|$)", lambda found: draft.home or found[0], value)
        if is_file:
            corrected = _VARIABLE.sub(lambda found: _IN_FILE_NAMES.get(found[1], found[0]), corrected)
        message = _("No shell reads this line, so %s stays as it is written.") % (variable[0] if variable else "~")
        if is_file:
            message += " " + _("In a file name, use %u for your username, %j for the job's number, or a full path.")
        is_corrected = "$" not in corrected and not corrected.startswith("~") and corrected.isprintable()
        fix = draft.set_options(_("Change it to %s") % corrected, {name: corrected}) if is_corrected else None
        # A log with an odd name is written all the same, but not one in a folder that does not exist.
        is_odd_name = name in ("output", "error") and not re.search("[$~]", posixpath.dirname(value))
        is_filled_in = name == "container-mounts"  # Enroot, which Pyxis starts, may read mounts with a shell.
        yield Problem(
            "variable-in-directive",
            NOTE if is_odd_name or is_filled_in or name in _LABELS else WARNING,
            directive.line,
            message,
            fix,
            name,
        )
