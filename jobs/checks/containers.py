"""Checks the commands that start Apptainer or Singularity."""

import re
from collections.abc import Iterator
from itertools import pairwise

from django.utils.translation import gettext as _

from jobs.checks import processes, work
from jobs.checks.commands import Command
from jobs.checks.problem import NOTE, WARNING, Draft, Problem

_MAY_COMPUTE = re.compile(
    r"\s(?:\S*/)?(?:python[\d.]*|torchrun|accelerate|deepspeed|jupyter|nvidia-smi)\b|\.(?:py|sh)\b"
)
_BUILT_INTO_THE_SHELL = ("source", ".", "export", "cd")


def check(draft: Draft, gpus: int) -> Iterator[Problem]:
    starts = [command for command in draft.shell.commands[:200] if command.is_apptainer]
    for command in starts:
        if command.words[1:2] == ["exec"] and command.is_certain and (message := _misplaced_word(command)):
            yield Problem("container-command", WARNING, command.line, message)
        elif command.words[1:2] == ["shell"] and command.is_certain and _has_no_input(draft, command):
            message = _(
                "Nobody can type into this shell, so it ends at once, and the later lines run outside the container. "
                "Use exec, with the program after the image."
            )
            later = [one for one in work.main_programs(draft) if one.line > command.line]
            is_left_over = later and all(one.is_apptainer for one in later)
            yield Problem("container-command", NOTE if is_left_over else WARNING, command.line, message)
    if gpus:
        yield from _blind_containers(draft, starts)


def _has_no_input(draft: Draft, command: Command) -> bool:
    lines = draft.shell.code[max(command.line - 2, 0) : command.line + command.source.count("\n")]
    return "-c" not in command.words and not re.search("[<|]", "".join(lines))


def _misplaced_word(command: Command) -> str:
    words = command.words
    images = [index for index, word in enumerate(words[:-1]) if word.endswith((".sif", ".simg"))]
    # In front of the image there are only options and their values. A later SIF file is the program's business.
    if not images or not all("-" in (one[:1], other[:1]) for one, other in pairwise(words[1 : images[0]])):
        return ""
    before, image, after = words[images[0] - 1 : images[0] + 2]
    if before in ("--overlay", "-o") and re.fullmatch(r"(?:/usr)?(?:/bin/)?(?:bash|sh|python[\d.]*)", after):
        return _("The image is taken for the value of %s, so the container has none. Remove that option.") % before
    if before in ("--overlay", "-o", "--bind", "-B") or "=" in image:  # It is an option's value, and not the image.
        return ""
    if re.match(r"--?\w", after):
        return _("The word after the image is the program to run. Put %s in front of the image.") % after[:40]
    if after in _BUILT_INTO_THE_SHELL:
        message = _(
            "“%s” is part of the shell, so the container finds no such program. "
            "Put it, with the commands that need it, inside one bash -c '…' after the image."
        )
        return message % after
    return ""


def _blind_containers(draft: Draft, starts: list[Command]) -> Iterator[Problem]:
    # A card of another make is seen without any option.
    if re.search(r"--nv|(?i:rocm|\blumi\b|gpu:(?:mi\d\d|pvc))|(?:APPTAINER|SINGULARITY)_NV|instance://", draft.text):
        return
    outside = [command.name for command in work.main_programs(draft) if not command.is_apptainer]
    # What runs in the background beside a container is as a rule a monitor.
    runs_outside = any(name.startswith(("python", "torchrun")) or not draft.shell.has_background for name in outside)
    for command in starts:
        if command.words[1:2] in (["exec"], ["run"]):
            message = _("Without --nv the container does not see the GPU, unless your site turns that on for everyone.")
            verb = " ".join([command.name, command.words[1]])
            fix = draft.replace_word(_("Add --nv"), command.line_of(verb), verb, f"{verb} --nv")
            computes = command.words[1] == "run" or _MAY_COMPUTE.search(command.source)
            unseen = re.match(rf"\S+ \w+[\s\\]+(?={processes.HIDDEN_OPTIONS})\W+(\w+)", command.source)
            is_plain = not unseen or f"{unseen[1]}=" in draft.text  # A file that is read in may add the option.
            severity = WARNING if computes and is_plain and not runs_outside else NOTE  # The GPU may be for the other.
            yield Problem("container-without-gpu", severity, command.line_of(verb), message, fix)
