"""Checks the numbers of GPUs that a script's own options and variables give its programs against the job's."""

import re
from collections.abc import Iterator

from django.utils.translation import gettext as _

from jobs.checks import processes, work
from jobs.checks.commands import Command
from jobs.checks.inputs import is_setup_command
from jobs.checks.problem import NOTE, WARNING, Draft, Problem

# Plain --gpu and --device are not here, because programs use them for a count, a number and a switch alike.
COUNT = re.compile(
    r"(?<=[\s.+-])(?:(?:num|n)[-_]?gpus?|(?:n_|num[-_])?gpus[-_]per[-_]node|tensor[-_]parallel[-_]size|trainer\.devices)"
    r"[= ]+([^\s,]+)(?!\S)"
)
NUMBERS = re.compile(
    r"""\s--(?:(?:gpu|device|cuda)[-_]?(?:ids?|devices?|index)[= ]+["']?(\d{1,2}(?:,\d{1,2})*)"""
    r"""|(?:gpu|device)s?[= ]+["']?(\d{1,2}(?:,\d{1,2})+))["']?(?!\S)"""
)
# --gpu 1 and --cuda 1 are not here, because they may only say yes.
_ONE_GPU = re.compile(
    r"""(?:(?:device|gpu)\w*[= ]+["']?cuda:\d|\s--gpu[= ]+["']?0"""
    r"""|(?<!per)[-_](?:device|(?:gpu|cuda|device)[-_]id)[= ]+["']?\d)["']?(?!\S| +\d)"""
)
_PLAIN_VLLM = re.compile(r"vllm serve |python[\d.]* -m vllm\.entrypoints\.")
_MAY_SPREAD_VLLM = re.compile(r"parallel|\s-[tdp]p\b|--config|\$\{?(?:[@*]|\w*(?i:args|opt|flags|params|extra))")
# MASTER_ADDR and WORLD_SIZE are not here, because a program that starts its own processes needs them too.
_EXPECTS_RANKS = re.compile(r"\bddp(?![a-z]|.spawn)|--dist(?:ributed|[-_])|deepspeed|fsdp")
_STARTS_SEVERAL = re.compile(
    r"\b(?:srun|mpirun|mpiexec|ibrun|torchrun|accelerate|horovodrun|parallel|xargs|ray|dist-run|bash|sh)\b"
    r"|torch\.distributed|^\s*deepspeed|nproc|(?i:n(?:um)?[-_]?gpus|--gpus|--devices|multi[-_]?gpu)",
    re.MULTILINE,
)


def check(draft: Draft, gpus: int) -> Iterator[Problem]:
    """`gpus` is the number in the whole job."""
    programs = [command for command in draft.shell.commands[:200] if not is_setup_command(command)]
    programs = [command for command in programs if work.may_compute(command) and not work.only_prepares(command)]
    programs = [command for command in programs if re.search(r"python|vllm|torchrun|\.py\b", command.source)]
    for command in programs:
        given = None if processes.is_launch(command) and "--num_gpus" in command.source else _too_many(draft, command)
        if given and given[1] > gpus and command.is_certain:
            message = _("%(option)s needs %(count)d GPUs, and the job has %(gpus)d.")
            message %= {"option": given[0][:60], "count": given[1], "gpus": gpus}
            yield Problem("absent-gpu", WARNING, command.line_of(given[0]), message)
    if gpus < 2 or not programs or draft.shell.has_background:
        return
    tasks = draft.request.count("ntasks") or (draft.request.count("ntasks-per-node") or 1) * draft.request.most_nodes
    if tasks == gpus and draft.request.most_nodes == 1 and not _STARTS_SEVERAL.search("\n".join(draft.shell.code)):
        message = _(
            "The job has a task for each of its %d GPUs, but only srun starts tasks, so this runs once. "
            "Put srun in front. If the program uses every GPU by itself, ask for one task."
        )
        severity = WARNING if _EXPECTS_RANKS.search("\n".join(draft.shell.code)) else NOTE
        yield Problem("idle-gpus", severity, programs[-1].line, message % gpus)
    elif any(map(_may_do_anything, work.programs(draft))):
        return
    elif all(_PLAIN_VLLM.match(command.source) and not _MAY_SPREAD_VLLM.search(command.source) for command in programs):
        message = _("vLLM uses one of the job's %(gpus)d GPUs. Add --tensor-parallel-size %(gpus)d, or ask for one.")
        yield Problem("idle-gpus", WARNING, programs[0].line, message % {"gpus": gpus})
    elif tasks == 1 and all(_uses_one_gpu(draft, command) for command in programs):
        message = _("This program is told to use one of the job's %d GPUs, so the rest are held idle.")
        yield Problem("idle-gpus", WARNING, programs[0].line, message % gpus)


def _may_do_anything(command: Command) -> bool:
    """Another script, or a program of the person's own, may use the GPUs that Python leaves."""
    return command.name in ("bash", "sh") or command.name.endswith(".sh") or command.words[0].startswith("./")


def _too_many(draft: Draft, command: Command) -> tuple[str, int] | None:
    """Return the option of the command that needs the most GPUs, and how many that is."""
    counts = [(found[0], processes.number(draft, found) or 0) for found in COUNT.finditer(command.source)]
    for found in NUMBERS.finditer(command.source):
        counts.append((found[0].strip(), max(map(int, (found[1] or found[2]).split(","))) + 1))
    return max(counts, key=lambda pair: pair[1], default=None)


def _uses_one_gpu(draft: Draft, command: Command) -> bool:
    step = processes.srun(command)
    if re.search(r" --(?:gpus|gpus-per-task|gpus-per-node)[= ]1\b| --gres[= ]gpu:1\b", step):
        has_a_task_for_each = "ntasks-per-gpu" in draft.request or "gpus-per-task" in draft.request
        return not has_a_task_for_each and not re.search(r" (?:-n|--ntasks)", step)
    counts = {processes.number(draft, found) for found in COUNT.finditer(command.source) if "tensor" not in found[0]}
    named = _ONE_GPU.findall(command.source)
    may_spread = re.search("vllm|parallel|multi|ddp|distrib|world.size", command.source)
    is_alone = not processes.is_launch(command) and not may_spread
    return is_alone and (counts == {1} or (not counts and len(named) == 1))
