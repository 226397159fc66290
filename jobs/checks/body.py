"""Checks the script's commands. sbatch accepts all of these faults, and the job then fails."""

import re
import subprocess
from collections.abc import Callable, Iterator
from itertools import groupby

from django.utils.translation import gettext as _

from jobs.checks import pasting, placeholders, work
from jobs.checks.commands import Command
from jobs.checks.problem import NOTE, WARNING, Draft, Fix, Problem
from schedulers.slurm.render import CONDA_HOOK

_HOOK = re.compile(r"shell[. ](?:bash|posix|zsh|hook)|(?:conda|mamba)\.sh")
_LOADS_NOTHING = re.compile(r"li(?:st)?|purge|av(?:ail)?|unload|rm|(?:un)?use|spider|show")
_IS_NO_PYTHON = re.compile(r"(?i)(?:\w+/)?(?:cuda|cudnn|nccl|gcc|cmake|openmpi|rocm|ffmpeg|git|slurm)[\d.]*(?:[/-]|$)")
_HOOKS = {"conda": CONDA_HOOK, "mamba": 'eval "$(mamba shell hook --shell bash)"'}
_HOOKS["micromamba"] = 'eval "$(micromamba shell hook --shell bash)"'


def check(draft: Draft) -> Iterator[Problem]:
    pasted = [*placeholders.check(draft), *_pasting_problems(draft)]
    yield from pasted
    if not any(problem.holds_back for problem in pasted):
        yield from syntax_problems(draft)
    command = unhooked_activation(draft)
    # A site's module, or a login shell's profile, may bring the hook. Only the cluster can tell.
    earlier = (other for other in draft.shell.commands if command and other.line <= command.line)
    may_inherit = re.search(r" (-[a-z]*[li]|--login)", draft.lines[0]) or any(map(_may_bring_conda, earlier))
    if command and not may_inherit:
        yield missing_hook(draft, command)


def is_module(command: Command) -> bool:
    return command.name in ("module", "ml")


def _may_bring_conda(command: Command) -> bool:
    names = [word for word in command.words[1:] if word not in ("load", "add") and not word.startswith("-")]
    loads = is_module(command) and names and not _LOADS_NOTHING.fullmatch(names[0])
    is_other_loader = re.match(r"eval |spack (?:load|env) |use |vpkg_require |\w*conda\w+$|\w+_conda$", command.source)
    return bool(is_other_loader or (loads and not all(map(_IS_NO_PYTHON.match, names))))


def _loads_hook(command: Command) -> bool:
    is_sourced = command.name in ("source", ".") and "/etc/profile" not in command.source
    return is_sourced or _HOOK.search(command.source) is not None


def unhooked_activation(draft: Draft) -> Command | None:
    for command in draft.shell.commands:
        if _loads_hook(command):
            return None
        if command.name in _HOOKS and command.words[1:2] == ["activate"]:
            return None if _is_activated_later(draft, command) else command
    return None


def _is_activated_later(draft: Draft, failed: Command) -> bool:
    """Say whether the script reaches an environment in another way, as with `|| source activate a`."""
    later = [command for command in draft.shell.commands if command.line >= failed.line]
    if not failed.is_certain and any(
        _loads_hook(command) for command in later if "deactivate" not in command.words
    ):  # A function is written before it is called.
        return True
    return any(
        re.match(r"(?:source|\.) \S*\bactivate\b|conda run .*(?:-n|--name)\b", command.source) for command in later
    )


def missing_hook(draft: Draft, command: Command) -> Problem:
    message = _("In a batch job, “%s activate” fails unless its shell hook is loaded first.") % command.name
    hook, activation = _HOOKS[command.name], f"{command.name} activate"
    fix: Fix | None = draft.insert_line(_("Add the hook"), command.line, hook)
    if not draft.lines[command.line - 1].lstrip().startswith(command.words[0]):  # What comes first may set the PATH.
        fix = draft.replace_word(_("Add the hook"), command.line, activation, f"{hook} && {activation}")
    severity = NOTE if work.needs_no_environment(draft, command.line) else WARNING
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
