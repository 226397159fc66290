"""Checks that the requested GPUs fit what the script does."""

import re
from collections.abc import Iterator, Mapping

from django.utils.translation import gettext as _

from jobs.checks import gpu_counts, gpu_signs, processes, steps, work
from jobs.checks.commands import Command
from jobs.checks.problem import NOTE, WARNING, Draft, Problem
from schedulers.slurm import editing

_GPU_PROGRAMS = re.compile(r"memtestG80|deviceQuery|gpu[-_]burn|compute-sanitizer|cuda-memcheck|nvprof|ncu|.*\.cuda")
_GPU_WORDS = re.compile(
    r"(?:device|accelerator)[= ]['\"]?(?:cuda|gpu)\b|^CUDA_VISIBLE_DEVICES=\d"
    r"|\s--(?:use[-_])?(?:cuda|gpu)(?:[= ](?i:true)\b|\s+-(?!1)|\s+\\|$)|\s--gpus[= ][1-9]|^vllm serve"
    r"|\s-m (?:vllm\.entrypoints|sglang\.launch_server)|\s-(?:nb|pme|sf) gpu\b|\s--(?:gpu|cuda)[-_]ids?[= ]\d"
    r"|\s--(?:gpu[-_])?device[= ]\d\b"
    r"|\s--?(?:use[-_])?(?:gpu|cuda)[= ][1-9]\b|\s--gpus[= ](?:0,\d|all\b)"
)
_COUNTS_GPUS = re.compile(r"(?:export )?(?:N|NUM_|N_)?GPUS(?:_PER_NODE)?=(?:\$\{\w+:-)?[1-9]")
_CHOOSES_A_GPU = re.compile(
    r"""(?:export )?(?:CUDA_VISIBLE_DEVICES=["']?(?:\$\{\w+:-)?\d"""
    r"""|(?:DEVICE|device|JAX_PLATFORMS|JAX_PLATFORM_NAME)=["']?(?:\$\{\w+:-)?(?:cuda|gpu)\b)"""
)
_FOR_THE_CPU = re.compile(
    r"(?<![\w-])cpu(?![\w-])|[-_]cpu\.\w|--(?:use[-_])?cpu(?!\S| +\d)|--no[-_](?:cuda|gpu)\b"
    r"|--(?:use[-_])?(?:gpu|cuda)[= ](?:-1|false)\b",
    re.IGNORECASE,
)
_GPU_CODE = re.compile(
    r"""^[^#\n]{0,200}?(?:\.cuda\(|(?:device\s*[(=]|\.to\()\s*["'](?:cuda|/GPU)"""
    r"""|import (?:cupy|pycuda)|numba import cuda)""",
    re.MULTILINE | re.IGNORECASE,
)
# Many scripts put their launch into a variable, and hand that to srun or to a container.
_QUOTED_LAUNCH = re.compile(
    r"""^(?:(?:export )?\w+=["'](?:\w+=\S* )?)?[ \t]*(?:torchrun|python3? (?:-u )?-m torch\.distributed\.\w+)"""
    r"""\s[^"']{0,400}?--nproc""",
    re.MULTILINE,
)
_OVERRULED = re.compile(r"^#SBATCH +--gres[= ]gpu\b.*\n(?:.*\n){0,20}?#SBATCH +--gres[= ](?!gpu\b)", re.MULTILINE)
_OTHER_ACCELERATORS = re.compile(r"shard|mps|\b(?:dcu|[hintx]pu|mlu|gaudi)\b")
# What these are told about GPUs concerns another job, a build, or a run that is over.
_PASSES_OPTIONS_ON = re.compile(
    r"(?<![\w.-])(?:sbatch|salloc|ssh|nextflow|snakemake|--help|--import)(?!\S)|submitit|\bconfigure\s"
    r"|\b(?:setup|install|build)\.(?:py|sh)\b"
)
_SEVERAL_PROCESSES = re.compile(
    r"torchrun|accelerate|deepspeed|mpirun|mpiexec|torch\.distributed|CUDA_VISIBLE_DEVICES|parallel|xargs|\b0,1\b"
    r"|srun .{0,200}(?:-n|--ntasks)\W?0*(?:[2-9]|1\d|\$)"
)
_CODE_WITH_SEVERAL_PROCESSES = re.compile(r"multiprocessing|subprocess|import ray|CUDA_VISIBLE_DEVICES")


def check(
    draft: Draft, has_slices: bool, offer: gpu_signs.Offer, sources: Mapping[int, str] | None = None
) -> Iterator[Problem]:
    """Yield problems with the GPU request. `sources` has the start of each program that the script runs, by line."""
    request, sources = draft.request, sources or {}
    count = sum(request.gpus.values())
    refused = [draft.lines[error.line - 1] for error in draft.errors]
    if request.components > 1 or any(re.search("gres|gpu", line) for line in refused):
        return
    if not count and "exclusive" not in request and not _OTHER_ACCELERATORS.search(request.text("gres")):
        yield from _missing_request(draft, offer, sources)
    elif has_slices and count > 1 and _is_one_process(draft, sources):
        message = _(
            "%d slices are separate small GPUs, and a process as a rule uses only one. "
            "For more GPU memory, ask for a larger slice or a whole card."
        )
        fix = draft.set_options(_("Ask for one slice"), editing.gpu_changes(request, next(iter(request.gpus)), 1))
        yield Problem("mig-slices", WARNING, draft.line_of(request.gpu_option), message % count, fix)


def _missing_request(draft: Draft, offer: gpu_signs.Offer, sources: Mapping[int, str]) -> Iterator[Problem]:
    request, commands = draft.request, draft.shell.commands
    late = (draft.lines[number - 1] for number in draft.shell.comment_lines if number > request.header_lines)
    if any(re.match(r"#SBATCH.*(gres|gpus)", text) for text in late) or _OVERRULED.search(draft.text, 0, 2**16):
        return  # Another check says why the request is lost.
    place = gpu_signs.placing_option(draft, offer)
    if not offer.anywhere or (place and not offer.here):
        return  # There are no GPUs to ask for. If the nodes have any, they come with the node.
    fix = draft.set_options(_("Ask for one GPU"), offer.changes or editing.gpu_changes(request, "", 1))
    message = _("This uses a GPU, but the script asks for none, so the job would not see one.")
    reports = (command.line for command in commands if command.name == "nvidia-smi" and command.is_certain)
    containers = (command for command in commands if command.is_apptainer)
    if line := _gpu_line(draft, sources):
        yield Problem("no-gpu", WARNING, line, message, fix)
    elif not _is_for_the_cpu(draft) and (line := gpu_signs.telling_line(draft, offer)):
        message = _("This job looks meant for a GPU, but asks for none, so it would not see one.")
        if not gpu_signs.is_from_the_form(draft):
            message += " " + _("If it needs none, add the line #SBATCH --gres=gpu:0.")
        yield Problem("no-gpu", WARNING, line, message, fix)
    elif line := next(reports, None):
        yield Problem("no-gpu", NOTE if _is_left_over(draft, line, place) else WARNING, line, message, fix)
    elif line := next((command.line for command in containers if "--nv" in command.words), None):  # It is a habit.
        message = _("--nv offers the container a GPU, but the script asks for none, so it runs on the CPU.")
        yield Problem("no-gpu", NOTE, line, message, fix)
    elif place and work.programs(draft) and not gpu_signs.wants_none(draft):
        message = _("A job gets a GPU only if it asks for one, even on a node that has some. This one asks for none.")
        yield Problem("no-gpu", NOTE, draft.line_of(place), message, fix)


def _is_for_the_cpu(draft: Draft) -> bool:
    """Say whether code that can do either is being run on the CPU on purpose."""
    is_named = re.search(r"(?i)(?<![a-z])cpu(?![a-z])", draft.request.text("job-name"))
    return bool(is_named or _FOR_THE_CPU.search("\n".join([draft.request.text("partition"), *draft.shell.code])))


def _is_left_over(draft: Draft, line: int, place: str) -> bool:
    """Say whether the nvidia-smi on this line does no harm, in a job that shows no other sign of wanting a GPU."""
    wants_gpu = place and not gpu_signs.wants_none(draft)
    # Not even set -e stops the script at a command that is printed, piped, or followed by & or &&.
    code = draft.shell.code[line - 1]
    is_exempt = re.search(r"^\s*echo |(?<!>)&(?!>)", code) or ("|" in code and "pipefail" not in draft.text)
    goes_on = is_exempt or not work.stops_on_error(draft, line)
    return not wants_gpu and bool(goes_on and (work.programs(draft) or "echo" in code))


def _gpu_line(draft: Draft, sources: Mapping[int, str]) -> int | None:
    """Return the first line that needs a GPU. nvidia-smi does not count, since it only reports."""
    own = [command for command in work.main_programs(draft)[:200] if not _passes_options_on(command)]
    is_for_the_cpu = _is_for_the_cpu(draft)
    needy = [command for command in own if _GPU_PROGRAMS.fullmatch(command.name) or _is_given_gpus(draft, command)]
    if not is_for_the_cpu and "gloo" not in draft.text and not gpu_signs.wants_none(draft):
        needy += [command for command in own if processes.is_launch(command) and not _may_use_the_cpu(command)]
    if needy and work.runs_one_of(draft, needy):
        return next((command for command in needy if command.is_certain), needy[0]).line
    if is_for_the_cpu:
        return None
    may_do_without = "is_available" in draft.text or any(map(_passes_options_on, work.programs(draft)))
    quoted_launch = None if "gloo" in draft.text else _QUOTED_LAUNCH.search(draft.text, 0, 2**16)
    found = _GPU_CODE.search(draft.text, 0, 2**16) or quoted_launch
    line = draft.text.count("\n", 0, found.start()) + 1 if found else _gpu_setting(draft)
    if own and line and not may_do_without and not work.may_be_skipped(draft, line):
        return line
    return min((line for line, source in sources.items() if _GPU_CODE.search(source)), default=None)


def _passes_options_on(command: Command) -> bool:
    return _PASSES_OPTIONS_ON.search(command.source) is not None


def _may_use_the_cpu(launch: Command) -> bool:
    """With no options of its own, accelerate uses whatever it finds."""
    return re.search(r"accelerate launch +[\w./-]+\.py", launch.source) is not None


def _is_given_gpus(draft: Draft, command: Command) -> bool:
    step, count = steps.GPUS.search(processes.srun(command)), gpu_counts.COUNT.search(command.source)
    is_counted = (step and step[1] != "0") or (count and processes.number(draft, count))
    return bool(is_counted or _GPU_WORDS.search(command.source))


def _gpu_setting(draft: Draft) -> int | None:
    """Return the line that last sets a variable to a GPU. A count of GPUs may be left over, if a partition is named."""
    settings = (re.match(r"(?:export )?(\w+)=", code) for code in draft.shell.code)
    last = {found[1]: number for number, found in enumerate(settings, start=1) if found}
    kinds = [_CHOOSES_A_GPU] if "partition" in draft.request else [_CHOOSES_A_GPU, _COUNTS_GPUS]
    return next((line for line in last.values() if any(kind.match(draft.lines[line - 1]) for kind in kinds)), None)


def _is_one_process(draft: Draft, sources: Mapping[int, str]) -> bool:
    request, programs = draft.request, work.main_programs(draft)
    tasks = [request.count(name) or 1 for name in ("ntasks", "ntasks-per-node")]
    return (
        max(tasks) == 1
        and "ntasks-per-gpu" not in request
        and not draft.shell.has_background
        and bool(programs)
        and not any(work.is_script(one) or _SEVERAL_PROCESSES.search(one.source) for one in programs)
        and "CUDA_VISIBLE_DEVICES" not in "\n".join(draft.shell.code)
        and not any(map(_CODE_WITH_SEVERAL_PROCESSES.search, sources.values()))
    )
