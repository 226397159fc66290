"""Checks that torchrun, accelerate and deepspeed are told the numbers of GPUs and nodes that the job holds."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from django.utils.translation import gettext as _

from jobs.checks import work
from jobs.checks.commands import MAX_BYTES, SRUN_OPTION_WITH_VALUE, UNKNOWN, Command
from jobs.checks.problem import NOTE, WARNING, Draft, Problem, once

_LAUNCHER = re.compile(
    r"(?<![\w.=-])(?:(?P<torch>torchrun|torch\.distributed\.(?:launch|run))"
    r"|accelerate(?= launch)|deepspeed(?= +(?:--|\S+\.py\b)))(?!\S)"
)
_STARTS_LAUNCHERS = re.compile(
    rf"torchrun|python[\d.]*|accelerate|deepspeed|uv|poetry|pixi|apptainer|singularity|bash|conda|{UNKNOWN}"
)
_OWN_ADDRESS = re.compile(r"""--(?:master.addr|rdzv.endpoint|main_process_ip)[= ]+["']?(?:localhost|127\.0\.0\.1)""")
# Options in a variable may say anything.
HIDDEN_OPTIONS = r"""["']?\$\{?\w*(?i:args|opt|flags|params|extra|\[@)"""
_SRUN = re.compile(rf"(?:time +)?srun(?:[\s\\]+(?:{SRUN_OPTION_WITH_VALUE.pattern}|-\S+|{HIDDEN_OPTIONS}\S*))*")
_ON_ONE_NODE = re.compile(rf"\s(?:(?:-[Nn] *|--nodes[= ]|--ntasks[= ])1\b|-[wr]|--nodelist|{HIDDEN_OPTIONS})")
_splits_the_model = once(lambda draft: bool(re.search(r"(?i)vllm|device.map|parallelize|model.parallel", draft.text)))
# Programs for training often have these. Any other option may be one that a later torchrun knows.
_OF_THE_PROGRAM = re.compile(
    r"\s(--(?:(?:num.|max.)?epochs|lr|learning.rate|batch.size|seed|model(?:.name)?|dataset|(?:data|output).(?:dir|path)))"
    r"(?![\w-])"
)
_PROCESSES = re.compile(r"--(?:nproc[\w-]*|num[-_]processes|num_gpus)[= ]+(\S+)")


@dataclass(frozen=True)
class _Launch:
    command: Command
    name: str
    is_torch: bool
    options: str  # These are the launcher's own, without those of the program that it starts.
    srun: str  # This is srun with its options, if that starts the launcher.


def check(draft: Draft, gpus: int, nodes: int) -> Iterator[Problem]:
    """`gpus` is the number on each node, or 0 if that is not known."""
    launches = [launch for command in work.main_programs(draft)[:200] if (launch := _launch(command))]
    counts = [_processes(draft, launch, gpus) for launch in launches]
    # A number that is worked out as the job runs is as a rule that of its GPUs, which only torchrun does not assume.
    is_one_step = any(
        count == gpus or (count is None and (_PROCESSES.search(launch.options) or not launch.is_torch))
        for launch, count in zip(launches, counts, strict=True)
    )
    is_one_step |= any(work.is_script(one) and not is_launch(one) for one in work.main_programs(draft)[:200])
    for launch, count in zip(launches, counts, strict=True):
        if "PET_N" in draft.text or "export SLURM_NTASKS" in draft.text:  # torchrun and srun read such variables.
            break
        if launch.srun and "gpus" in draft.request and "nodes" not in draft.request and "--nnodes" in launch.options:
            continue  # Slurm takes as many nodes as it needs to find these GPUs.
        if launch.is_torch:
            yield from _node_count(draft, launch, nodes)
            yield from _early_option(launch)
        if nodes > 1 and work.runs_one_of(draft, [launch.command]):
            yield from _meeting(launch)
        if gpus and (launch.is_torch or nodes == 1):
            yield from _process_count(draft, launch, count, gpus, is_one_step)


def srun(command: Command) -> str:
    found = _SRUN.match(command.source)
    return found[0] if found else ""


def is_on_all_nodes(step: str) -> bool:
    """`step` is srun with its options, or an empty string."""
    return bool(step) and not _ON_ONE_NODE.search(step)


def is_launch(command: Command) -> bool:
    return _launch(command) is not None


def _launch(command: Command) -> _Launch | None:
    found = _LAUNCHER.search(command.source) if _STARTS_LAUNCHERS.fullmatch(command.name) else None
    if not found or "install" in command.words or (not found["torch"] and found[0] not in command.words[:3]):
        return None
    before = re.split(r"[;&]|(?<!\\)\n", command.source[: found.start()])[-1]
    if re.search(r"\.(?:py|sh)\s", before):  # The launcher's name is only an argument of that program.
        return None
    options = re.split(r"\.py\b|\s(?:-m|--module|--no.python)\s+[^\s\\-]", command.source[found.end() :], maxsplit=1)[0]
    return _Launch(command, found[0], bool(found["torch"]), options, srun(command))


def number(draft: Draft, option: re.Match[str] | None) -> int | None:
    """Return the number that the option's value is, or that the script gives to the variable that it names."""
    word = option[1].rstrip("\\").strip("\"'") if option else ""
    variable = re.fullmatch(r"\$\{?(\w+)\}?", word)
    if variable and variable[1] == "SLURM_NTASKS_PER_NODE":
        return draft.request.count("ntasks-per-node")
    if variable:
        name, text = variable[1], draft.text[:MAX_BYTES]
        values = re.findall(rf"^[^#\n]{{0,200}}?(?<![\w-]){name}=(?!\$\{{?{name}\b(?!:))(\S*)", text, re.MULTILINE)
        is_changed = re.search(rf"(?:\b(?:for|read(?: -r)?|let) |\(\( ?){name}\b(?! ?[*/%<>)-][^=])|\b{name}\+=", text)
        word = re.sub(r"^\$\{\w+:-(\d+)\}$", r"\1", values[0].strip("\"'")) if len(values) == 1 else ""
        word = "" if is_changed or "SLURM" in "".join(values) else word
    return int(word) if re.fullmatch("[0-9]{1,4}", word) else None


def _processes(draft: Draft, launch: _Launch, gpus: int) -> int | None:
    given = _PROCESSES.search(launch.options)
    return gpus if given and re.fullmatch(r"\W+SLURM_GPUS_(?:ON|PER)_NODE\W*", given[1]) else number(draft, given)


def _meeting(launch: _Launch) -> Iterator[Problem]:
    """Find what keeps the launchers that srun starts, one on each node, from finding each other."""
    found = re.search(r"""--(?:node|machine)[-_]rank[= ]+"?(?:0|\$\{?SLURM_(?:NODE|PROC)ID)\b""", launch.options)
    is_on_all = is_on_all_nodes(launch.srun)
    if found and is_on_all and not re.search(r"c10d|etcd|backend[= ]\W?\$|\s-\w*[cl][\s\\]+'", launch.command.source):
        message = _(
            "This rank is filled in before srun starts, so it is 0 on every node, and the nodes wait for each other. "
            "Use --rdzv-backend=c10d, or put the command inside bash -c '…'."
        )
        yield Problem("torchrun-nodes", WARNING, launch.command.line_of(found[0]), message)
    elif is_on_all and (found := _OWN_ADDRESS.search(launch.options)):
        message = _("With this address each node looks for the others on itself. Give the name of the first node.")
        yield Problem("torchrun-nodes", WARNING, launch.command.line_of(found[0]), message)


def _early_option(launch: _Launch) -> Iterator[Problem]:
    """Find an option of the program that stands in front of the program's name, where torchrun refuses it."""
    own = re.match(r"(?:[\s\\]+--[\w-]+(?:=[^\s(`]+(?!\S)| +[\d.]+(?!\S))?)*", launch.options)
    if launch.command.is_certain and own and (found := _OF_THE_PROGRAM.search(own[0])):
        message = _("torchrun has no option %s. The options of your program go after the program's name.")
        yield Problem("torchrun-option", WARNING, launch.command.line_of(found[1]), message % found[1])


def _node_count(draft: Draft, launch: _Launch, nodes: int) -> Iterator[Problem]:
    given = re.search(r"--nnodes?[= ]+(\S+)", launch.options)
    count = number(draft, given) if given or re.search(r"(?<!\S)\"?\$", launch.options) else 1
    is_fixed = draft.request.text("nodes").isdecimal() or draft.request.count("ntasks") in (None, 1)
    is_on_all = launch.srun and not re.search(rf"\s(-[Nnw]|--nodes|--ntasks[= ]|{HIDDEN_OPTIONS})", launch.srun)
    works_alone = re.search(r"\.py\b.*SLURM_(?:PROC|NODE)ID", launch.command.source)  # Each node is given a share.
    is_on_all = is_on_all and not works_alone
    if count and is_fixed and launch.command.is_certain and (count > nodes or (count < nodes and is_on_all)):
        message = _(
            "torchrun is set up for %(count)d nodes, and the job has %(nodes)d. Give it --nnodes=$SLURM_NNODES."
        )
        line = launch.command.line_of(given[0] if given else launch.name)
        yield Problem("torchrun-nodes", WARNING, line, message % {"count": count, "nodes": nodes})


def _process_count(draft: Draft, launch: _Launch, count: int | None, gpus: int, is_one_step: bool) -> Iterator[Problem]:
    """`is_one_step` says that some launch of the script uses every GPU, so that a smaller one wastes little."""
    command, request, given = launch.command, draft.request, _PROCESSES.search(launch.options)
    tasks = request.count("ntasks-per-node") or (request.count("ntasks") or 1) // request.most_nodes
    copies = tasks if launch.srun and not re.search(rf"\s(-n|--n?tasks|{HIDDEN_OPTIONS})", launch.srun) else 1
    is_shared_out = draft.shell.has_background or (launch.srun and tasks > 1) or _splits_the_model(draft)
    is_shared_out = is_shared_out or "CUDA_VISIBLE_DEVICES=" in command.source
    # Reinforcement learning leaves one GPU to generate.
    is_shared_out = is_shared_out or (count == gpus - 1 and (gpus > 3 or "grpo" in command.source.lower()))
    is_sure = work.runs_one_of(draft, [command]) and "gloo" not in command.source  # It lets processes share a GPU.
    numbers = {"launcher": launch.name if not launch.is_torch else "torchrun", "count": count, "gpus": gpus}
    if given and count and (count > gpus or (count < gpus and not is_shared_out)):
        message = _("%(launcher)s would start %(count)d processes on a node where the job has GPUs for %(gpus)d.")
        line, old = command.line_of(given[0]), given[0].rstrip("\\")
        new = "--nproc-per-node=gpu" if launch.is_torch else f"{re.split('[= ]', old)[0]}={gpus}"
        fix = draft.replace_word(_("Start one for each GPU"), line, old, new)
        is_harmless = (count < gpus and is_one_step) or not is_sure
        yield Problem("torchrun-processes", NOTE if is_harmless else WARNING, line, message % numbers, fix)
    elif count and count > 1 and count * copies > gpus:
        message = _(
            "srun starts %(launcher)s %(copies)d times on a node, and each starts %(count)d processes "
            "for the same GPUs. Ask for one task on each node."
        )
        yield Problem("torchrun-processes", WARNING, command.line, message % (numbers | {"copies": copies}))
    elif launch.is_torch and not given and "$" not in launch.options and gpus > 1 and not is_shared_out:
        message = _("With no --nproc-per-node, torchrun starts one process, though the job holds %d GPUs.") % gpus
        line = command.line_of(launch.name)
        fix = draft.replace_word(_("Start one for each GPU"), line, launch.name, f"{launch.name} --nproc-per-node=gpu")
        yield Problem("torchrun-processes", NOTE if is_one_step or not is_sure else WARNING, line, message, fix)
