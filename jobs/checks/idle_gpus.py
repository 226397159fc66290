"""Finds a job that holds GPUs though none of its programs can use them, or all of them."""

import re
from collections.abc import Iterator

from django.utils.translation import gettext as _

from jobs.checks import work
from jobs.checks.commands import Command
from jobs.checks.problem import NOTE, WARNING, Draft, Problem

_ONLY_WAITS = re.compile(r"sleep |tail -f /dev/null")
_ON_THE_CPU = re.compile(
    r"""(?:\s--|\s|trainer\.)(?:device|accelerator)[= ]["']?cpu["']?(?!\S)"""
    r"""|\s--(?:no[-_]cuda|use[-_]cpu|cpu[-_]only)(?: +[\\-]|$)"""
)
_HIDES_GPUS = re.compile(r"""export CUDA_VISIBLE_DEVICES=(?:""|''|"?-1"?)""")


def check(draft: Draft, gpus: int) -> Iterator[Problem]:
    """`gpus` is the number in the whole job."""
    if len(draft.shell.code) < len(draft.lines):  # The end has not been read.
        return
    programs = work.programs(draft)
    yield from _no_program(draft, programs)
    if programs and (message := _cause(draft, programs, gpus)):
        yield Problem("idle-gpus", WARNING, programs[-1].line, message)
    elif _only_installs(programs):
        message = _(
            "The script only installs software, so its GPUs are held idle. "
            "Ask for none, or for one if the installer must see it."
        )
        # conda and some packages look at the GPU to choose what to install.
        yield Problem("idle-gpus", WARNING if gpus > 1 else NOTE, programs[-1].line, message)


def _only_installs(programs: list[Command]) -> bool:
    others = [command for command in programs if not work.MOVES_FILES.match(command.source)]
    return bool(others) and all(work.INSTALLS.match(command.source) for command in others)


def _no_program(draft: Draft, programs: list[Command]) -> Iterator[Problem]:
    commands = draft.shell.commands
    is_activated = any(work.SETS_UP.match(command.source) and "activate" in command.source for command in commands)
    is_a_try = any(re.match("srun |echo .*CUDA_VISIBLE", command.source) for command in commands[-1:])
    is_set_up = is_activated or any(work.SETS_UP.match(command.source) for command in commands[-1:])
    if is_set_up and all(map(work.is_preparation, commands)) and not is_a_try:
        message = _("The script ends here, before it has run any program. Add the command that does the work.")
        yield Problem("no-program", WARNING, commands[-1].line, message)
    waits = [command for command in commands if _ONLY_WAITS.match(command.source)]
    is_long = any(re.search(r"inf|null|\d[hd]|\d{4}", command.source) for command in waits)
    if is_long and all(_ONLY_WAITS.match(command.source) for command in programs):
        message = _("The script only waits, so its GPUs are held idle. To work by hand, start a session instead.")
        yield Problem("no-program", WARNING, waits[0].line, message)


def _cause(draft: Draft, programs: list[Command], gpus: int) -> str:
    others = [command for command in programs if not work.MOVES_FILES.match(command.source)]
    if not others:
        return _("The script only moves files, so its GPUs are held idle. Ask for none.")
    # A compiler may need one GPU, to learn what to compile for.
    compiles = all(work.COMPILES.match(command.source) for command in others)
    if gpus > 1 and compiles and any(command.name != "make" for command in others):  # A Makefile may run anything.
        return _("The script only compiles, so its %d GPUs are held idle. Ask for one, or for none.") % gpus
    is_hidden = any(map(_HIDES_GPUS.fullmatch, draft.lines[: others[0].line]))
    is_hidden = is_hidden and len(re.findall("CUDA_VISIBLE_DEVICES=|unset CUDA", draft.text)) == 1
    if (is_hidden or all(map(_is_on_the_cpu, others))) and not re.search(
        r"(?i)\begl\b", draft.text
    ):  # EGL draws on it.
        return _("This program is told to use the CPU, so the job's GPUs are held idle.")
    return ""


def _is_on_the_cpu(command: Command) -> bool:
    """A program may have one device for its data and another for its model."""
    rest, count = _ON_THE_CPU.subn("", command.source)
    return bool(count) and not re.search(r"""[-= ]["']?(?:cuda|gpu)""", rest)
