"""Checks the numbers of GPUs that a script's own options and variables give its programs against the job's."""

import re
from collections.abc import Iterator

from django.utils.translation import gettext as _

from jobs.checks import processes, work
from jobs.checks.commands import Command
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
_MAY_SPREAD = re.compile(
    r"parallel|multi|ddp|distrib|world.size|device.map|\bray\b|\s-[tdp]p\b|\s--gpus[= ](?!1\b)|\$\{?[@*]|"
    + processes.HIDDEN_OPTIONS
)
# Such a program is told of the GPUs of another job.
_ONLY_PLANS = re.compile(r"submit|(?:convert|estimat)\w*\.py|--target[-_]")
# MASTER_ADDR and WORLD_SIZE are not here, because a program that starts its own processes needs them too.
_EXPECTS_RANKS = re.compile(r"[\s=-](?:ddp(?![a-z]|.spawn)|deepspeed|fsdp)|--dist(?:ributed|[-_])")
_STARTS_SEVERAL = re.compile(
    r"\b(?:srun|mpirun|mpiexec|ibrun|torchrun|accelerate|horovodrun|parallel|xargs|ray|dist-run|bash|sh)\b"
    r"|torch\.distributed|^\s*deepspeed|nproc|(?i:n(?:um)?[-_]?gpus|--gpus|--devices|multi[-_]?(?:gpu|proc))",
    re.MULTILINE,
)


def check(draft: Draft, gpus: int) -> Iterator[Problem]:
    """`gpus` is the number in the whole job."""
    programs = work.main_programs(draft)
    in_python = [command for command in programs[:200] if re.search(r"python|vllm|torchrun|\.py\b", command.source)]
    for command in in_python:
        given = None if processes.is_launch(command) and "--num_gpus" in command.source else _too_many(draft, command)
        if given and given[1] > gpus and command.is_certain and not _ONLY_PLANS.search(command.source):
            message = _("%(option)s needs %(count)d GPUs, and the job has %(gpus)d.")
            message %= {"option": given[0][:60], "count": given[1], "gpus": gpus}
            yield Problem("absent-gpu", WARNING, command.line_of(given[0]), message)
    if gpus < 2 or not in_python or draft.shell.has_background:
        return
    tasks = draft.request.count("ntasks") or (draft.request.count("ntasks-per-node") or 1) * draft.request.most_nodes
    if tasks == gpus and draft.request.most_nodes == 1 and not _STARTS_SEVERAL.search("\n".join(draft.shell.code)):
        message = _(
            "The job has a task for each of its %d GPUs, but only srun starts tasks, so this runs once. "
            "Put srun in front. If the program uses every GPU by itself, ask for one task."
        )
        severity = WARNING if any(_EXPECTS_RANKS.search(command.source) for command in in_python) else NOTE
        yield Problem("idle-gpus", severity, in_python[-1].line, message % gpus)
    elif in_python != programs or any(work.is_script(one) or _MAY_SPREAD.search(one.source) for one in programs):
        return  # Some program may use the GPUs that the others leave.
    elif all(_PLAIN_VLLM.match(one.source) for one in programs) and not re.search(
        r"--config|parallel|-tp\b", draft.text
    ):
        message = _("vLLM uses one of the job's %(gpus)d GPUs. Add --tensor-parallel-size %(gpus)d, or ask for one.")
        yield Problem("idle-gpus", WARNING, programs[0].line, message % {"gpus": gpus})
    elif tasks == 1 and all(_uses_one_gpu(draft, command) for command in programs):
        message = _("This program is told to use one of the job's %d GPUs, so the rest are held idle.")
        yield Problem("idle-gpus", WARNING, programs[0].line, message % gpus)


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
    is_named = len(_ONE_GPU.findall(command.source)) == 1 and len(set(re.findall(r"cuda:\d", command.source))) < 2
    is_alone = not processes.is_launch(command) and "vllm" not in command.source
    return is_alone and (counts == {1} or (not counts and is_named))
