"""Checks that the script starts its programs so that they use the nodes and GPUs that the job holds."""

import re
from collections.abc import Iterator

from django.utils.translation import gettext as _

from jobs.checks import containers, gpu_counts, idle_gpus, processes, steps, work
from jobs.checks.commands import Command
from jobs.checks.problem import NOTE, WARNING, Draft, Problem

_REACHES_OTHER_NODES = re.compile(
    r"(?i:srun|mpi_?run|mpi_?exec|hostfile|machinefile|nodefile)|(?:ib|ap|charm|mpp|orte|param|dist-)run|\bprun\b"
    r"|pdsh|horovod|dask|spark-submit|scoop|ipcluster"
    r"|(?<![\w/.-])(?:ssh|parallel|ray)(?![\w/.=-])"
)
_STAYS_ON_ITS_NODE = re.compile(
    r"python[\d.]*|torchrun|accelerate|deepspeed|uv|jupyter|papermill|Rscript|R|matlab|octave|ollama|apptainer|singularity"
)
_LOCAL_ENVIRONMENT = re.compile(r"(?:virtualenv|python[\d.]* -m venv|uv venv) .*\$\{?SLURM_TMPDIR\b")
_PLAIN_MPIRUN = re.compile(r"(?:time +)?mpi(?:run|exec) +-np? +(\d{1,6}) +[\w./][^:]*")
_CHOSEN_GPUS = re.compile(
    r"""(?:(?:\b|ENV_)CUDA_VISIBLE_DEVICES=["']?|[= ]["']?cuda:(?=\d\b))(\d{1,3}(?:,\d{1,3})*)(?![\w,.$])"""
)


def check(draft: Draft) -> Iterator[Problem]:
    request = draft.request
    if request.components > 1 or draft.errors or not draft.shell.commands:
        return
    # sbatch gives a job no more nodes than it has tasks.
    nodes = min(request.nodes or request.most_nodes, request.count("ntasks") or request.most_nodes)
    if nodes > 1:
        yield from _idle_nodes(draft)
        yield from _too_few_ranks(draft, nodes)
        yield from _local_environment(draft)
    gpus = sum(request.gpus_on(1).values())
    is_per_node = request.most_nodes == 1 or request.gpu_option in ("gres", "gpus-per-node")
    yield from processes.check(draft, gpus if is_per_node and "exclusive" not in request else 0, nodes)
    yield from steps.check(draft)
    yield from containers.check(draft, gpus)
    if gpus:
        yield from idle_gpus.check(draft, sum(request.gpus_on(request.most_nodes).values()))
        if "exclusive" not in request:
            yield from gpu_counts.check(draft, sum(request.gpus_on(request.most_nodes).values()))
            yield from _absent_gpus(draft, gpus)
            yield from _hidden_gpus(draft, gpus if is_per_node else 0)


def _idle_nodes(draft: Draft) -> Iterator[Problem]:
    programs = work.main_programs(draft)
    lines = (line for line in draft.lines[: len(draft.shell.code)] if not re.match(r"\s*(#|echo [^|]*$)", line))
    text = "\n".join(line.partition(" # ")[0] for line in lines)
    for command in draft.shell.commands[:200]:
        if processes.srun(command) and not work.may_compute(command):  # It is a look at the nodes, as hostname is.
            text = text.replace(command.source, "", 1)
    stays = bool(programs) and all(map(_stays_on_its_node, programs))
    if "nodes" in draft.request and stays and not _REACHES_OTHER_NODES.search(text):
        message = _("The script runs on the first node only. With no srun or mpirun, the others are held idle.")
        fix = draft.set_options(_("Ask for one node"), {"nodes": "1"})
        yield Problem("idle-nodes", WARNING, draft.line_of("nodes"), message, fix)


def _stays_on_its_node(command: Command) -> bool:
    """A program that is not known here may be one of the many that start their own MPI."""
    is_known = _STAYS_ON_ITS_NODE.fullmatch(command.name) or command.words[0].startswith("./")
    is_known = is_known or re.match(r"\S+(?: -u)? \S+\.py\b", command.source) or "torchrun" in command.words
    is_told = processes.srun(command) or re.search(r"(?i)\$\{?\w*(?:nodelist|hosts)", command.source)
    return bool(is_known) and not is_told and not work.is_script(command)


def _too_few_ranks(draft: Draft, nodes: int) -> Iterator[Problem]:
    """Find an mpirun that cannot reach every node. Unless it is told otherwise, it fills one before the next."""
    programs = work.main_programs(draft)
    starts = [one for one in programs if _REACHES_OTHER_NODES.search(one.source) or work.is_script(one)]
    found = _PLAIN_MPIRUN.fullmatch(starts[0].source) if len(starts) == 1 else None
    if not found or draft.shell.has_background or re.search("I_MPI_|OMPI_MCA_rmaps", draft.text):
        return
    used = -(-int(found[1]) // (draft.request.count("ntasks-per-node") or 1))
    if used < nodes and int(found[1]) > 1:  # A single process may spawn the others.
        message = _(
            "These processes fit on %(used)d of the job's %(nodes)d nodes, so the others are held idle. "
            "Without a number, mpirun starts one for each of the job's tasks."
        )
        yield Problem("idle-nodes", WARNING, starts[0].line, message % {"used": used, "nodes": nodes})


def _local_environment(draft: Draft) -> Iterator[Problem]:
    commands = draft.shell.commands
    made = next((command for command in commands if _LOCAL_ENVIRONMENT.match(command.source)), None)
    steps_on_all = [command for command in commands if processes.is_on_all_nodes(processes.srun(command))]
    is_used = bool(steps_on_all) and re.fullmatch(r"python[\d.]*|torchrun|accelerate", steps_on_all[0].name)
    later = [one.source for one in commands if made and one.line > made.line]
    has_another = any("activate" in source and "$" not in source for source in later)
    if made and made.is_certain and is_used and not has_another and "sbcast" not in draft.text:
        message = _(
            "Each node has its own $SLURM_TMPDIR, so only the first gets this environment. "
            "Make it in a shared folder, or on every node with srun --ntasks-per-node=1."
        )
        yield Problem("local-environment", WARNING, made.line, message)


def _absent_gpus(draft: Draft, gpus: int) -> Iterator[Problem]:
    others = {command.line for command in draft.shell.commands} - {one.line for one in work.main_programs(draft)}
    for number, code in enumerate(draft.shell.code, start=1):
        line = draft.lines[number - 1][:2000]
        is_used = code.strip() and (number not in others or "CUDA_VISIBLE_DEVICES=" in code) and "echo" not in code
        found = _CHOSEN_GPUS.search(line.partition(" #")[0]) if is_used else None
        chosen = [int(index) for index in found[1].split(",")] if found else []
        if found and max(chosen) >= gpus:
            message = _(
                "Slurm chooses the job's GPUs, and the program counts them from 0 to %(last)d. "
                "So number %(number)d is no GPU at all, or someone else's."
            ) % {"last": gpus - 1, "number": max(chosen)}
            corrected = re.sub(r"""(?:^export )?CUDA_VISIBLE_DEVICES=(["']?)[\d,]+\1(?: +|$)""", "", line)
            is_simple = corrected != line == draft.lines[number - 1] and not line.startswith((" ", "\t"))
            fix = draft.replace_line(_("Leave the choice to Slurm"), number, corrected) if is_simple else None
            is_sure = chosen[0] >= gpus and not work.may_be_skipped(draft, number) and not _is_set_anew(draft, number)
            yield Problem("absent-gpu", WARNING if is_sure else NOTE, number, message, fix)


def _is_set_anew(draft: Draft, number: int) -> bool:
    """Say whether each later program gets another CUDA_VISIBLE_DEVICES, from the script or from srun."""
    if not re.fullmatch(r"\s*export CUDA_VISIBLE_DEVICES=\S+\s*(?:#.*)?", draft.lines[number - 1][:200]):
        return False
    later = work.programs_after(draft, number)
    if later and "export CUDA_VISIBLE_DEVICES=" in "".join(draft.shell.code[number : later[0].line - 1]):
        return True
    return bool(later) and all(processes.srun(one) and "CUDA_VISIBLE_DEVICES" not in one.source for one in later)


def _hidden_gpus(draft: Draft, gpus: int) -> Iterator[Problem]:
    """Find a script whose programs are all kept to fewer GPUs than the job holds."""
    lines = {
        number: line[:2000]
        for number, line in enumerate(draft.lines[: len(draft.shell.code)], start=1)
        if "CUDA_VISIBLE_DEVICES=" in line and not re.match(r"\s*(?:#|echo |printf )", line)
    }
    found = [_CHOSEN_GPUS.search(line) for line in lines.values()]
    chosen = {int(index) for match in found if match for index in match[1].split(",")}
    if not lines or not all(found) or len(chosen) >= gpus or max(chosen) >= gpus or "unset CUDA" in draft.text:
        return
    settings = (number for number, line in lines.items() if re.fullmatch(r"(export )?CUDA\S+\s*(#.*)?", line))
    in_force = (number for number in settings if draft.shell.code[number - 1].strip())
    start = next((number for number in in_force if not work.may_be_skipped(draft, number)), len(draft.lines))
    programs = work.main_programs(draft)
    if any(gpu_counts.NUMBERS.search(one.source) and "," in one.source for one in programs):
        return  # A program that is given a list of GPUs may set the variable itself.
    is_limited = (command.line > start or "CUDA_VISIBLE_DEVICES=" in command.source for command in programs)
    if programs and all(is_limited) and "srun" not in "".join(draft.shell.code):  # srun sets the variable anew.
        message = _("This lets the programs see %(seen)d of the job's %(gpus)d GPUs, so the rest are held idle.")
        yield Problem("idle-gpus", WARNING, min(lines), message % {"seen": len(chosen), "gpus": gpus})
