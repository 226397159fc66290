"""Checks that the script starts its programs so that they use the nodes and GPUs that the job holds."""

import re
from collections.abc import Iterator

from django.utils.translation import gettext as _

from jobs.checks.commands import MAX_BYTES, Command
from jobs.checks.inputs import is_setup_command
from jobs.checks.problem import NOTE, WARNING, Draft, Problem

_REACHES_OTHER_NODES = re.compile(
    r"srun|mpirun|mpiexec|ibrun|aprun|charmrun|ssh|pdsh|parallel|deepspeed|horovod|dask|\bray\b|NODELIST|(?i:hostfile)"
)
_STAYS_ON_ITS_NODE = re.compile(r"python[\d.]*|torchrun|accelerate|Rscript|apptainer|singularity")
_SETS_UP = re.compile(r"(?:module|ml|cd|set|eval) |(?:source|\.|conda|mamba|micromamba) .*(?:activate|conda\.sh|rc\b)")
_MAY_COMPUTE = re.compile(
    r"\s(?:\S*/)?(?:python[\d.]*|torchrun|accelerate|deepspeed|jupyter|nvidia-smi)\b|\.(?:py|sh)\b"
)
_TORCH_LAUNCHER = re.compile(r"(?<![\w.-])(?:torchrun|torch\.distributed\.(?:launch|run))(?!\S)")
_CHOSEN_GPUS = re.compile(r"""(?:CUDA_VISIBLE_DEVICES=["']?|[= ]["']?cuda:)(\d{1,3}(?:,\d{1,3})*)(?![\w,$])""")


def check(draft: Draft) -> Iterator[Problem]:
    request = draft.request
    if request.components > 1 or draft.errors or not draft.shell.commands:
        return
    yield from _idle_nodes(draft)
    if gpus := sum(request.gpus_on(1).values()):
        yield from _no_program(draft)
        yield from _blind_containers(draft)
        if "exclusive" not in request:
            yield from _absent_gpus(draft, gpus)
            for command in draft.shell.commands[:200]:
                yield from _process_count(draft, command, gpus)


def _idle_nodes(draft: Draft) -> Iterator[Problem]:
    nodes = draft.request.nodes or 1
    programs = [command for command in draft.shell.commands if not is_setup_command(command)]
    text = "\n".join([*draft.shell.code, *(command.source for command in draft.shell.commands)])
    may_launch = _REACHES_OTHER_NODES.search(text) or any(
        command.name in ("bash", "sh") or command.name.endswith(".sh") for command in programs
    )
    stays = any(_STAYS_ON_ITS_NODE.fullmatch(command.name) or command.words[0][:2] == "./" for command in programs)
    if nodes > 1 and (stays or "torchrun" in text) and not may_launch:
        message = _("The script runs on the first node only. With no srun or mpirun, the others are held idle.")
        fix = draft.set_options(_("Ask for one node"), {"nodes": "1"})
        yield Problem("idle-nodes", WARNING, draft.line_of("nodes"), message, fix)


def _no_program(draft: Draft) -> Iterator[Problem]:
    commands = draft.shell.commands
    rest = [command for command in commands if not _SETS_UP.match(command.source)]
    is_whole = len(draft.shell.code) >= len(draft.lines)
    only_reports = all(command.name in ("echo", "date", "pwd", "mkdir", "conda") for command in rest)
    runs_conda = any(command.name == "conda" and "shell." not in command.source for command in rest)
    if is_whole and only_reports and not runs_conda and _SETS_UP.match(commands[-1].source):
        message = _("The script ends here, before it has run any program. Add the command that does the work.")
        yield Problem("no-program", WARNING, commands[-1].line, message)


def _blind_containers(draft: Draft) -> Iterator[Problem]:
    if re.search(r"--nv|--rocm|(?:APPTAINER|SINGULARITY)_(?:NV|ROCM)", draft.text):
        return
    for command in draft.shell.commands:
        if command.name in ("apptainer", "singularity") and command.words[1:2] in (["exec"], ["run"]):
            message = _("Without --nv the container does not see the GPU, unless your site turns that on for everyone.")
            verb = " ".join([command.name, command.words[1]])
            fix = draft.replace_word(_("Add --nv"), command.line_of(verb), verb, f"{verb} --nv")
            computes = command.words[1] == "run" or _MAY_COMPUTE.search(command.source)
            yield Problem("container-without-gpu", WARNING if computes else NOTE, command.line_of(verb), message, fix)


def _absent_gpus(draft: Draft, gpus: int) -> Iterator[Problem]:
    for number, code in enumerate(draft.shell.code, start=1):
        line = draft.lines[number - 1][:2000]
        found = _CHOSEN_GPUS.search(line.partition(" #")[0]) if code.strip() and "echo" not in code else None
        chosen = [int(index) for index in found[1].split(",")] if found else []
        if found and max(chosen) >= gpus:
            message = _(
                "Slurm chooses the job's GPUs, and the program counts them from 0 to %(last)d. "
                "So number %(number)d is no GPU at all, or someone else's."
            ) % {"last": gpus - 1, "number": max(chosen)}
            corrected = re.sub(r"""(?:^export )?CUDA_VISIBLE_DEVICES=(["']?)[\d,]+\1(?: +|$)""", "", line)
            is_simple = corrected != line == draft.lines[number - 1] and not line.startswith((" ", "\t"))
            fix = draft.replace_line(_("Leave the choice to Slurm"), number, corrected) if is_simple else None
            yield Problem("absent-gpu", WARNING if chosen[0] >= gpus else NOTE, number, message, fix)


def _number(draft: Draft, word: str) -> int | None:
    """Return the number that the word is, or that the script gives to the variable that it names."""
    if variable := re.fullmatch(r'"?\$\{?(\w+)\}?"?', word):
        values = re.findall(rf"^[^#\n]{{0,200}}?\b{variable[1]}=(\S*)", draft.text[:MAX_BYTES], re.MULTILINE)
        word = values[0] if len(values) == 1 else ""
    return int(word) if re.fullmatch("[0-9]{1,4}", word) else None


def _process_count(draft: Draft, command: Command, gpus: int) -> Iterator[Problem]:
    request = draft.request
    launcher = _TORCH_LAUNCHER.search(command.source) if command.name.startswith(("torchrun", "python")) else None
    if not launcher or ("gpus" in request and request.most_nodes > 1) or "PET_NPROC" in draft.text:
        return
    options = re.split(r"\.py\b| -m ", command.source[launcher.end() :], maxsplit=1)[0]
    given = re.search(r"--nproc[\w-]*[= ]+(\S+)", options)
    is_shared_out = draft.shell.has_background or command.source.startswith("srun") or "CUDA_VISIBLE" in draft.text
    line = command.line_of(launcher[0])
    count = (_number(draft, given[1]) if given else None) or gpus
    if given and (count > gpus or (count < gpus and not is_shared_out)):
        message = _("torchrun would start %(processes)d processes on a node where the job has GPUs for %(gpus)d.")
        line = command.line_of(given[0])
        fix = draft.replace_word(_("Start one for each GPU"), line, given[0], "--nproc-per-node=gpu")
        yield Problem("torchrun-processes", WARNING, line, message % {"processes": count, "gpus": gpus}, fix)
    elif not given and "$" not in options and gpus > 1 and not is_shared_out:
        message = _("With no --nproc-per-node, torchrun starts one process, though the job holds %d GPUs.") % gpus
        fix = draft.replace_word(_("Start one for each GPU"), line, launcher[0], f"{launcher[0]} --nproc-per-node=gpu")
        yield Problem("torchrun-processes", WARNING, line, message, fix)
