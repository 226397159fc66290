"""Finds a job that is meant for a GPU though no single command proves it. One sign is often only a habit."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from jobs.checks import processes, work
from jobs.checks.commands import Command
from jobs.checks.problem import Draft
from schedulers.slurm.editing import Changes
from schedulers.slurm.render import PREAMBLE

_PLACING_OPTIONS = ("constraint", "partition", "nodelist", "qos")
_GPU_PLACE = re.compile(r"gpu|^cuda|nvidia|dgx|rtx|tesla|(?<![a-z])(?:[avhp]100|g?h200|a40|l40)(?!\d)", re.IGNORECASE)
_SAYS_GPU = re.compile(r"gpu|(?<!barra)cuda|cudnn", re.IGNORECASE)
_SAYS_OTHERWISE = re.compile(r"cpu|no[nt]?[-_]?(?:gpu|cuda)|without", re.IGNORECASE)
_PREPARES = re.compile(
    r"install|build|compile|setup|download|prep|plot|submit|clean|usage|report|split|token|[-_]data", re.IGNORECASE
)
_LOADS = re.compile(r"(?:(?:module|spack) (?:load|add)|ml(?! +(?:unload|-))|(?:conda|mamba|source) activate) ")
_TOOLKIT = re.compile(r"\s(?:cuda|cudnn)[\d.]*(?:/\S*)?(?!\S)", re.IGNORECASE)
_TRAINS = re.compile(r"(?<![a-z])(?:(?:pre)?train|fine[-_]?tune)(?:ing)?(?![a-z])[\w.-]*$")
_CUDA_PROGRAM = re.compile(r"\./(?!(?:no|without)[-_])[\w-]{1,80}(?<![-_]no)[-_](?:cuda|gpu)")
_SETTING = re.compile(r"^[ \t]*(?:export )?(?:NCCL_\w+|PYTORCH_CUDA_\w+|CUDA_LAUNCH_BLOCKING)=")


@dataclass(frozen=True)
class Offer:
    """Says which of a person's partitions have GPUs to ask for. The defaults are for a cluster that is not known."""

    anywhere: bool = True
    here: bool = True  # The job's own partition has some.
    everywhere: bool = False
    changes: Changes | None = None  # These ask for one GPU in a partition that has it.


def is_from_the_form(draft: Draft) -> bool:
    """The form chooses the partition and adds --nv by itself, and its user has chosen the number of GPUs."""
    return PREAMBLE in draft.text


def placing_option(draft: Draft, offer: Offer) -> str:
    """Return the option that picks nodes with GPUs over others, going by their names, or an empty string."""
    if is_from_the_form(draft) or offer.everywhere:
        return ""
    return next((name for name in _PLACING_OPTIONS if _is_for_gpus(draft, name)), "")


def wants_none(draft: Draft) -> bool:
    """Say whether the script says in so many words that it is to run without a GPU."""
    is_counted = re.search(r"(?:gpus?[=: ]|-G ?)0\s*(?:#.*)?$|--gpus[= ]0\b", draft.text[: 2**16], re.MULTILINE)
    is_hidden = re.search(r"""CUDA_VISIBLE_DEVICES=(?:""|''|"?-1|\s)""", draft.text)
    return bool(is_counted or is_hidden or draft.request.text("gres") == "none")


def telling_line(draft: Draft, offer: Offer) -> int | None:
    """Return the line of a program that is made for a GPU, or that of a weaker sign if one of another kind agrees."""
    programs = work.main_programs(draft)[:200]
    if not programs or wants_none(draft):
        return None
    built = _built_by_nvcc(draft)
    for command in programs:
        if command.is_certain and (command.name in built or _CUDA_PROGRAM.fullmatch(command.words[0])):
            return command.line
    if is_from_the_form(draft) or not offer.here:
        return None
    place = placing_option(draft, offer)
    # Whoever names a partition with no GPUs in its name may well train on the CPU.
    may_train = place or "partition" not in draft.request or _is_for_gpus(draft, "partition")
    named = [command.line for command in programs if any(map(_is_named_for_gpus, _program_names(command)))]
    named += [draft.line_of("job-name")] * _is_named_for_gpus(draft.request.text("job-name"))
    signs = [
        min(_gpu_software(draft, bool(place)), default=None),
        next((command.line for command in programs if may_train and _trains(command)), None),
        next(iter(named), None),
        draft.line_of(place) if place else None,
    ]
    lines = [line for line in signs if line]
    return lines[0] if len(lines) > 1 else None


def _is_for_gpus(draft: Draft, option: str) -> bool:
    """A job that may go to any of several places counts only if all of them have GPUs."""
    names = re.sub(r"\[[^][]*\]", "", draft.request.text(option)[:1000]).split(",")
    return all(_GPU_PLACE.search(name) and not _SAYS_OTHERWISE.search(name) for name in names)


def _is_named_for_gpus(name: str) -> bool:
    return bool(_SAYS_GPU.search(name)) and not _SAYS_OTHERWISE.search(name) and not _PREPARES.search(name)


def _program_names(command: Command) -> list[str]:
    """Return the name of the command, and that of the file that it runs if it is an interpreter."""
    files = [word.rpartition("/")[2] for word in command.words[1:] if word.endswith((".py", ".sh"))]
    return [command.name, *files[:1]]


def _trains(command: Command) -> bool:
    names = [*_program_names(command), *(word for word in command.words[-1:] if word == "train")]
    return any(_TRAINS.search(name) and not _PREPARES.search(name) for name in names)


def _gpu_software(draft: Draft, is_placed: bool) -> Iterator[int]:
    """Yield the lines that load, set up or start software for GPUs."""
    for command in draft.shell.commands[:200]:
        # A site's template has the partition and the toolkit together, so the two are only one sign.
        loaded = _TOOLKIT.sub("", command.source) if is_placed else command.source
        is_loaded = _LOADS.match(command.source) and _SAYS_GPU.search(loaded)
        looks = command.name == "nvidia-smi" and command.is_certain and is_placed  # Elsewhere it is often only left in.
        if is_loaded or looks or "--nv" in command.words or processes.is_launch(command):
            yield command.line
    yield from (number for number, code in enumerate(draft.shell.code, start=1) if _SETTING.match(code))


def _built_by_nvcc(draft: Draft) -> set[str]:
    """Return the names of the programs that the script compiles from CUDA code."""
    built = set()
    for command in draft.shell.commands[:200]:
        if command.name == "nvcc" and any(word.endswith(".cu") for word in command.words):
            output = re.search(r"\s-o +(\S+)", command.source)
            built.add(output[1].rpartition("/")[2] if output else "a.out")
    return built
