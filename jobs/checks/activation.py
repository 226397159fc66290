"""Finds ways of entering an environment or a folder that have no effect on the commands that follow."""

import re
from collections.abc import Iterator

from django.utils.translation import gettext as _

from jobs.checks import work
from jobs.checks.commands import MAX_BYTES, Command
from jobs.checks.problem import NOTE, WARNING, Draft, Problem

_SETTING = r"(?:cd|export|source|module load|conda activate) "
_IN_ANOTHER_SHELL = re.compile(
    rf"srun(?: +-\S+(?: \d+)?)* +{_SETTING}"
    rf"""|(?:srun(?: +-\S+(?: \d+)?)* +)?(?:ba)?sh -l?c +(["'])(?:cd|source activate|conda activate) [\w./~-]+\1$"""
)
_ENTERS = re.compile(r"(?:source|\.) \S*\bactivate\b|conda run .*(?:-[np]|--name|--prefix)\b")
_BRINGS_PYTHON = re.compile(r"""(?:srun +)?(?:(?:uv|pixi) run |"?\$\{?PY)""")
_MAY_BRING_ACTIVATE = re.compile(r"(?i)(?:module|ml) .*(?:conda|mamba|forge|python|\$)|eval |spack ")


def check(draft: Draft) -> Iterator[Problem]:
    commands = draft.shell.commands[:200]
    for command in commands:
        if _IN_ANOTHER_SHELL.match(command.source):
            message = _(
                "This is meant for a shell that ends at once, so no later command gains from it. "
                "Write it on a line of its own, or in one bash -c together with the program."
            )
            is_repeated = any(re.match(_SETTING, one.source) and one.source in command.source for one in commands)
            yield Problem("lost-setting", NOTE if is_repeated else WARNING, command.line, message)
        elif re.match(r"(?:(?:ba)?sh +)?[^\s=]*/bin/activate(?!\S)", command.source):
            yield _not_sourced(draft, command)
        elif found := re.fullmatch(r"(?:source|\.|conda) activate +(\S+/bin/activate)", command.source):
            message = _("After activate comes a conda environment. This file is a script, which is read with source.")
            fix = draft.replace_word(_("Use source"), command.line, command.source, f"source {found[1]}")
            yield Problem("wrong-interpreter", WARNING, command.line, message, fix)
    yield from _old_activation(draft, commands)
    yield from _sourced_by_sh(draft, commands)


def is_made_up_for(draft: Draft, failed: Command) -> bool:
    """Say whether the script goes on to enter an environment in another way, as with `|| source activate a`."""
    return any(_ENTERS.match(command.source) for command in draft.shell.commands if command.line >= failed.line)


def is_needless(draft: Draft, number: int) -> bool:
    """Say whether the programs find an environment's Python though the activation on this line fails."""
    later = [one for one in draft.shell.commands if one.line > number]
    line = draft.lines[number - 1].strip()
    is_done_again = any(one.source == line for one in later) and any(
        one.name in ("source", ".", "eval") for one in later
    )
    is_on_path = re.search(
        r"""(?m)^[ \t]*(?:export )?PATH=[^\s:]{0,200}envs?/[^\s:]{0,100}bin:""", draft.text[:MAX_BYTES]
    )
    is_found = is_on_path or is_done_again or all(map(_brings_python, work.programs_after(draft, number)))
    return bool(is_found) and work.survives_a_failed_line(draft, number) and not re.search(r"&&|\|\|", line)


def _brings_python(command: Command) -> bool:
    return command.is_apptainer or "/bin/python" in command.words[0] or bool(_BRINGS_PYTHON.match(command.source))


def _not_sourced(draft: Draft, command: Command) -> Problem:
    message = _("This activates the environment in a shell that ends at once. Write source in front of the path.")
    written = command.source.split("\n")[0]
    fix = draft.replace_word(_("Use source"), command.line, written, re.sub(r"^((ba)?sh +)?", "source ", written))
    is_harmless = is_made_up_for(draft, command) or is_needless(draft, command.line)
    return Problem("wrong-interpreter", NOTE if is_harmless else WARNING, command.line, message, fix)


def _old_activation(draft: Draft, commands: list[Command]) -> Iterator[Problem]:
    """conda.sh puts only condabin on the PATH. The script called activate is found if a profile adds conda's bin."""
    has_hook = False
    if (
        "PATH=" in draft.text
        or " -" in draft.lines[0]
        or any(each.words[:2] == ["conda", "activate"] for each in commands)
    ):
        return
    for command in commands:
        if has_hook and command.words[:2] == ["source", "activate"]:
            message = _("conda.sh provides “conda activate”. “source activate” works only if your profile adds it.")
            fix = draft.replace_word(_("Use conda activate"), command.line, "source activate", "conda activate")
            yield Problem("conda-hook", NOTE, command.line, message, fix)
            return
        if re.fullmatch(r"(?:source|\.) [^(`]*/conda\.sh\"?", command.source):
            has_hook = True
        elif command.name in ("source", ".") or _MAY_BRING_ACTIVATE.match(command.source):
            return


def _sourced_by_sh(draft: Draft, commands: list[Command]) -> Iterator[Problem]:
    """sh is dash on some systems, which has no source. Where it is bash, it looks for a bare name only on the PATH."""
    first = re.fullmatch(r"#! *(?:/usr)?/bin/sh( .*|)", draft.lines[0])
    sourced = [command for command in commands if command.name in ("source", ".") and command.words[1:]]
    if not first or not sourced:
        return
    fix = draft.replace_line(_("Start with %s") % "#!/bin/bash", 1, f"#!/bin/bash{first[1]}")
    is_path_changed = "PATH=" in draft.text or any(
        command.name in ("module", "ml") for command in commands if command.line < sourced[0].line
    )
    if re.fullmatch(r"[\w-]*\.\w+", sourced[0].words[1]) and sourced[0].is_certain and not is_path_changed:
        message = _("sh does not look for %s in the working folder, as bash does.") % sourced[0].words[1]
        yield Problem("needs-bash", WARNING, sourced[0].line, message, fix)
    elif command := next((command for command in sourced if command.name == "source"), None):
        message = _("The first line asks for sh, which has no source command on Debian and Ubuntu.")
        yield Problem("needs-bash", NOTE, command.line, message, fix)
