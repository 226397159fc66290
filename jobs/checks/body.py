"""Checks the script's commands. sbatch accepts all of these faults, and the job then fails."""

import re
import subprocess
from collections.abc import Callable, Iterator
from itertools import groupby, islice

from django.utils.translation import gettext as _

from jobs.checks import activation, harm, pasting, placeholders
from jobs.checks.commands import Command
from jobs.checks.problem import NOTE, WARNING, Draft, Fix, Problem
from schedulers.slurm.render import CONDA_HOOK

_HOOK = re.compile(r"shell[. ](?:bash|posix|zsh|hook)|(?:conda|mamba)\.sh")
_LOADS_NOTHING = re.compile(r"li(?:st)?|purge|av(?:ail)?|unload|rm|(?:un)?use|spider|show")
_IS_NO_PYTHON = re.compile(r"(?i)(?:\w+/)?(?:cuda|cudnn|nccl|gcc|cmake|openmpi|rocm|ffmpeg|git|slurm)[\d.]*(?:[/-]|$)")
_OTHER_LOADER = re.compile(r"eval |spack (?:load|env) |use |vpkg_require |\w*conda\w+$|\w+_conda$|\S+ /etc/profile$")
_HOOKS = {"conda": CONDA_HOOK, "mamba": 'eval "$(mamba shell hook --shell bash)"'}
_HOOKS["micromamba"] = 'eval "$(micromamba shell hook --shell bash)"'


def check(draft: Draft) -> Iterator[Problem]:
    pasted = harm.weigh(draft, [*placeholders.check(draft), *islice(_pasting_problems(draft), 50)])
    yield from pasted
    if not any(problem.holds_back for problem in pasted):
        yield from syntax_problems(draft)
    command = unhooked_activation(draft)
    # A site's module, or a login shell's profile, may bring the hook. Only the cluster can tell.
    earlier = (other for other in draft.shell.commands if command and _may_come_first(other, command))
    may_inherit = re.search(r" (-[a-z]*[li]|--login)", draft.lines[0]) or any(map(_may_bring_conda, earlier))
    if command and not may_inherit:
        yield missing_hook(draft, command)


def _may_come_first(other: Command, command: Command) -> bool:
    return other.line <= command.line or not command.is_certain  # A function is written before it is called.


def is_module(command: Command) -> bool:
    return command.name in ("module", "ml")


def _may_bring_conda(command: Command) -> bool:
    names = [word for word in command.words[1:] if word not in ("load", "add") and not word.startswith("-")]
    loads = is_module(command) and names and not _LOADS_NOTHING.fullmatch(names[0])
    return bool(_OTHER_LOADER.match(command.source) or (loads and not all(map(_IS_NO_PYTHON.match, names))))


def _loads_hook(command: Command) -> bool:
    is_sourced = command.name in ("source", ".") and "/etc/profile" not in command.source
    return is_sourced or _HOOK.search(command.source) is not None


def unhooked_activation(draft: Draft) -> Command | None:
    commands = draft.shell.commands
    first = next((one for one in commands if one.name in _HOOKS and one.words[1:2] == ["activate"]), None)
    if not first or activation.is_made_up_for(draft, first):
        return None
    hooks = (one for one in commands if _loads_hook(one) and "deactivate" not in one.words)
    return None if any(_may_come_first(hook, first) for hook in hooks) else first


def missing_hook(draft: Draft, command: Command) -> Problem:
    message = _("In a batch job, “%s activate” fails unless its shell hook is loaded first.") % command.name
    hook, written = _HOOKS[command.name], f"{command.name} activate"
    fix: Fix | None = draft.insert_line(_("Add the hook"), command.line, hook)
    if not draft.lines[command.line - 1].lstrip().startswith(command.words[0]):  # What comes first may set the PATH.
        fix = draft.replace_word(_("Add the hook"), command.line, written, f"{hook} && {written}")
    severity = NOTE if activation.is_needless(draft, command.line) else WARNING
    return Problem("conda-hook", severity, command.line, message, fix)


def _pasting_problems(draft: Draft) -> Iterator[Problem]:
    for number, code in enumerate(draft.shell.code, start=1):
        line = draft.lines[number - 1]
        if pasting.ODD_SPACE.search(code):
            message = _(
                "There is an invisible character here, such as a no-break space, as often comes with copied text."
            )
            fix = draft.replace_line(_("Use plain spaces"), number, _correct_code(line, code, pasting.plain_spaces))
            yield Problem("odd-space", WARNING, number, message, fix)
        elif pasting.DASHES.search(code):
            message = _("This dash (–) was made by a word processor. Options start with plain hyphens (--).")
            fix = draft.replace_line(_("Use plain hyphens"), number, _correct_code(line, code, pasting.plain_dashes))
            yield Problem("pasted-dash", WARNING, number, message, fix)
        elif pasting.CURLY_QUOTE.search(code):
            message = _('Curly quotes (“ ”) are not quotes to the shell. It needs straight ones (").')
            fix = draft.replace_line(_("Use straight quotes"), number, _correct_code(line, code, pasting.plain_quotes))
            yield Problem("pasted-quote", WARNING, number, message, fix)
        elif re.search(r"(?<!\\)\\[ \t]+$", line) and code.rstrip().endswith("\\"):
            message = _("A space after the \\ ends the command here, so the next line is not part of it.")
            fix = draft.replace_line(_("Remove the space"), number, line.rstrip())
            yield Problem("broken-continuation", WARNING, number, message, fix)


def _correct_code(line: str, code: str, correct: Callable[[str], str]) -> str:
    """Apply `correct` to the line's code. Quoted text and comments stay as they are."""
    runs = groupby(zip(line, code, strict=False), key=lambda pair: pair[0] == pair[1])
    return "".join((correct if is_code else str)("".join(char for char, _same in run)) for is_code, run in runs)


def syntax_problems(draft: Draft) -> Iterator[Problem]:
    """Check the syntax with `bash -n`, which reads a script and runs none of it."""
    if not re.match(r"#!.*\b(ba)?sh\b", draft.lines[0]):
        return
    command = ["bash", "--norc", "-O", "extglob", "-n"]
    try:
        done = subprocess.run(
            command, input=draft.text.encode(errors="replace"), capture_output=True, timeout=1, env={"LC_ALL": "C"}
        )
    except (OSError, subprocess.TimeoutExpired):
        return
    found = re.search(r"line (\d+): (?!warning)(.*)", done.stderr.decode(errors="replace"))
    if done.returncode and found:
        message = _("bash cannot read the script here: %s. Look for an unclosed quote, bracket, if or loop.")
        yield Problem("shell-syntax", WARNING, min(int(found[1]), len(draft.lines) - 1), message % found[2][:100])
