"""Checks that the script starts its programs so that they use the nodes and GPUs that the job holds."""

import re
from collections.abc import Iterator

from django.utils.translation import gettext as _

from jobs.checks import containers, gpu_counts, idle_gpus, processes, steps, work
from jobs.checks.inputs import is_setup_command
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
_ONLY_ASKS = re.compile(r"srun [^|;&\n]{0,200}?\b(?:hostname|nvidia-smi|date|pwd|echo|mkdir)\b")
_CHOSEN_GPUS = re.compile(r"""(?:CUDA_VISIBLE_DEVICES=["']?|[= ]["']?cuda:)(\d{1,3}(?:,\d{1,3})*)(?![\w,$])""")


def check(draft: Draft) -> Iterator[Problem]:
    request = draft.request
    if request.components > 1 or draft.errors or not draft.shell.commands:
        return
    # sbatch gives a job no more nodes than it has tasks.
    nodes = min(request.nodes or request.most_nodes, request.count("ntasks") or request.most_nodes)
    yield from _idle_nodes(draft, nodes)
    if nodes > 1:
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


def _idle_nodes(draft: Draft, nodes: int) -> Iterator[Problem]:
    programs = work.programs(draft)
    lines = (line for line in draft.lines[: len(draft.shell.code)] if not re.match(r"\s*(#|echo [^|]*$)", line))
    text = _ONLY_ASKS.sub("", "\n".join(line.partition(" # ")[0] for line in lines))
    may_launch = _REACHES_OTHER_NODES.search(text) or any(
        command.name in ("bash", "sh") or command.name.endswith(".sh") for command in programs
    )
    may_launch = may_launch or any(".py" in command.source and "NODELIST" in command.source for command in programs)
    stays = any(_STAYS_ON_ITS_NODE.fullmatch(command.name) or command.words[0][:2] == "./" for command in programs)
    stays = stays or re.search(r"torchrun|\.py\b", text) is not None
    if nodes > 1 and "nodes" in draft.request and stays and not may_launch:
        message = _("The script runs on the first node only. With no srun or mpirun, the others are held idle.")
        fix = draft.set_options(_("Ask for one node"), {"nodes": "1"})
        yield Problem("idle-nodes", WARNING, draft.line_of("nodes"), message, fix)


def _too_few_ranks(draft: Draft, nodes: int) -> Iterator[Problem]:
    """Find an mpirun that cannot reach every node. Unless it is told otherwise, it fills one before the next."""
    starts = [command for command in work.programs(draft) if _REACHES_OTHER_NODES.search(command.source)]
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
    if made and made.is_certain and is_used and "sbcast" not in draft.text:
        message = _(
            "Each node has its own $SLURM_TMPDIR, so only the first gets this environment. "
            "Make it in a shared folder, or on every node with srun --ntasks-per-node=1."
        )
        yield Problem("local-environment", WARNING, made.line, message)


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
            is_sure = chosen[0] >= gpus and not _is_in_a_branch(draft, number) and not _is_set_anew(draft, number)
            yield Problem("absent-gpu", WARNING if is_sure else NOTE, number, message, fix)


def _is_set_anew(draft: Draft, number: int) -> bool:
    """Say whether srun, which sets CUDA_VISIBLE_DEVICES itself, starts every program after this line has set it."""
    if not re.fullmatch(r"\s*export CUDA_VISIBLE_DEVICES=\S+\s*(?:#.*)?", draft.lines[number - 1][:200]):
        return False
    later = work.programs_after(draft, number)
    return bool(later) and all(processes.srun(one) and "CUDA_VISIBLE_DEVICES" not in one.source for one in later)


def _is_in_a_branch(draft: Draft, number: int) -> bool:
    """Say whether an if or a case decides on this line, as one does that looks at the number of GPUs."""
    point = (number - 1, len(draft.lines[number - 1]) - len(draft.lines[number - 1].lstrip()))
    inner, node = draft.shell.root.descendant_for_point_range(point, point), draft.shell.root
    while inner and node.type not in ("if_statement", "case_statement"):
        if node == inner or not (child := node.child_with_descendant(inner)):
            return False
        node = child
    return inner is not None


def _hidden_gpus(draft: Draft, gpus: int) -> Iterator[Problem]:
    """Find a script whose programs are all kept to fewer GPUs than the job holds."""
    lines = {
        number: draft.lines[number - 1][:2000]
        for number, code in enumerate(draft.shell.code, start=1)
        if "CUDA_VISIBLE_DEVICES=" in code and "echo" not in code
    }
    found = [_CHOSEN_GPUS.search(line) for line in lines.values()]
    chosen = {int(index) for match in found if match for index in match[1].split(",")}
    if not lines or not all(found) or len(chosen) >= gpus or max(chosen) >= gpus or "unset CUDA" in draft.text:
        return
    settings = (number for number, line in lines.items() if re.fullmatch(r"(export )?CUDA\S+\s*(#.*)?", line))
    start = min(settings, default=len(draft.lines))
    programs = [command for command in draft.shell.commands if not is_setup_command(command)]
    is_limited = (command.line > start or "CUDA_VISIBLE_DEVICES=" in command.source for command in programs)
    if programs and all(is_limited) and "srun" not in "".join(draft.shell.code):  # srun sets the variable anew.
        message = _("This lets the programs see %(seen)d of the job's %(gpus)d GPUs, so the rest are held idle.")
        yield Problem("idle-gpus", WARNING, min(lines), message % {"seen": len(chosen), "gpus": gpus})
