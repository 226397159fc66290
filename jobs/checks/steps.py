"""Checks that each srun fits the job, and that no command keeps the job from ending or cuts a loop short."""

import re
from collections.abc import Iterator

from django.utils.translation import gettext as _
from tree_sitter import Query, QueryCursor

from jobs.checks import processes, work
from jobs.checks.commands import BASH, Command, text_of
from jobs.checks.problem import NOTE, WARNING, Draft, Problem

GPUS = re.compile(r" (?:--gres[= ]gpu(?::[A-Za-z][\w.-]*)?:|--gpus(?:-per-\w+)?[= ]|-G *)(\S+)")
_NEVER_ENDS = re.compile(
    r"tail (?!.*(?:--pid|/dev/null)).*(?<!\S)-[fF]\b|watch (?!.*-[ge]\b)|(?:vim?|nano|htop)(?: +[^\s+-]\S*)?$"
    r"|nvidia-smi .*(?<!\S)(?:-l|--loop|dmon(?!.* -c))\b"
)
_NEEDS_ROOT = re.compile(r"sudo |(?:apt|apt-get|yum|dnf) (?:-\S+ )*(?:install|update)\b")
_LOOP_STEPS = Query(
    BASH,
    """(while_statement condition: (command) @condition
         body: (do_group [(command) @step (redirected_statement body: (command)) @step]))""",
)


def check(draft: Draft) -> Iterator[Problem]:
    for command in draft.shell.commands[:200]:
        if not command.is_certain:
            continue
        if message := _excess(draft, processes.srun(command)):
            yield Problem("step-too-large", WARNING, command.line, message)
        elif _repeats_mpirun(draft, command):
            message = _("srun starts mpirun once for each task, and each starts every process. Use one of the two.")
            yield Problem("step-too-large", WARNING, command.line, message)
        elif _never_ends(draft, command):
            message = _("%s does not end by itself, so the job would hold all that it has until its time limit.")
            yield Problem("never-ends", WARNING, command.line, message % command.name)
        elif _NEEDS_ROOT.match(command.source) and not _may_be_root(draft):
            message = _("This needs root, which a job does not have. Use a module, an environment or a container.")
            severity = NOTE if work.survives_a_failed_line(draft, command.line) else WARNING
            yield Problem("needs-root", severity, command.line, message)
    yield from _swallowed_lists(draft)


def _swallowed_lists(draft: Draft) -> Iterator[Problem]:
    """Find an srun in a `while read` loop. It passes on its standard input, which is the rest of the loop's list."""
    for _pattern, found in QueryCursor(_LOOP_STEPS).matches(draft.shell.root):
        condition, step = found["condition"][0], found["step"][0]
        reads_input = re.match(r"(?:IFS=\S* +)?read (?!(?:.* )?-\w*u)", text_of(condition)[:200])
        takes_input = re.match(r"srun (?!.*(?:<|--input|(?<!\S)-i))", text_of(step)[:5000], re.DOTALL)
        if reads_input and takes_input and not draft.shell.has_background and "SLURM_STDINMODE" not in draft.text:
            line = step.start_point[0] + 1
            message = _("srun reads the rest of the list that this loop goes through, so the loop runs only once.")
            fix = draft.replace_word(_("Give srun no input"), line, "srun", "srun --input=none")
            yield Problem("swallowed-list", WARNING, line, message, fix)


def _may_be_root(draft: Draft) -> bool:
    """Pyxis can make a person root inside the job's container."""
    return any(option.name == "container-image" for option in draft.request.unknown)


def _excess(draft: Draft, srun: str) -> str:
    request = draft.request

    def asked(option: str) -> int:
        return processes.number(draft, re.search(rf" (?:{option})(\S+)", srun)) or 0

    if "--jobid" in srun:  # The step may belong to another job.
        return ""
    if "nodes" in request and (nodes := asked("-N *|--nodes[= ]")) > request.most_nodes:
        return _("srun asks for %(asked)d nodes, and the job has %(has)d.") % {
            "asked": nodes,
            "has": request.most_nodes,
        }
    if "exclusive" in request:
        return ""
    gpus = sum(request.gpus_on(request.most_nodes).values())
    if 0 < gpus < (count := processes.number(draft, GPUS.search(srun)) or 0):
        return _("srun asks for %(asked)d GPUs, and the job has %(has)d.") % {"asked": count, "has": gpus}
    tasks = request.count("ntasks") or (request.count("ntasks-per-node") or 0) * request.most_nodes
    cores = tasks * (request.count("cpus-per-task") or 1)
    is_open = any(name in request for name in ("cpus-per-gpu", "overcommit", "mincpus"))
    is_open = (
        is_open or re.search(r" (-O|--overcommit)", srun) is not None or ("gpus" in request and "nodes" not in request)
    )
    if not is_open and 0 < cores < (count := asked("-n *|--ntasks[= ]")):
        return _("srun asks for %(asked)d tasks, and the job has cores for %(has)d.") % {"asked": count, "has": cores}
    return ""


def _repeats_mpirun(draft: Draft, command: Command) -> bool:
    step, request = processes.srun(command), draft.request
    tasks = request.count("ntasks") or request.count("ntasks-per-node") or 1
    if own := re.search(r"\s(?:-n *|--ntasks(?:-per-node)?[= ])(\S+)", step):
        tasks = processes.number(draft, own) or 1
    is_plain = processes.is_on_all_nodes(step) and not re.search(r"\s-\w*c\s+[\"']|\.(?:py|sh)\s.*mpi", command.source)
    return is_plain and tasks > 1 and re.search(r"\smpi(?:run|exec)\s+(?!--v)[-.$/]", command.source) is not None


def _never_ends(draft: Draft, command: Command) -> bool:
    """A script that has started a server with &, or through another script, may wait for it in this way on purpose."""
    if not _NEVER_ENDS.match(command.source) or draft.shell.has_background:
        return False
    is_cut_short = re.search(r"<\(|\| *(?:head|sed|awk|while|grep -\w*[mq])", draft.shell.code[command.line - 1])
    return not is_cut_short and not any(
        work.is_script(one) for one in work.main_programs(draft) if one.line < command.line
    )
