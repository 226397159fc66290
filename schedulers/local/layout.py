"""The trial's cluster: seven nodes with one card in four slices each, and what it refuses."""

import re

from schedulers.errors import Refused
from schedulers.slurm import prepare, refusals, script
from schedulers.slurm.values import array_tasks
from schedulers.types import Partition

NODES = [f"gpu-{number}-vm" for number in range(1, 8)]
GPU_TYPE, SLICES, CPUS, MEMORY_MIB = "1g.24gb", 4, 24, 196_608
PARTITION = Partition("mig", is_default=True, max_minutes=7 * 1440, default_minutes=60)
_NEEDS_SLURM = ("begin", "hold")
MAX_ARRAY_SIZE = 101


def check(request: script.Request, cpus: int, memory: int) -> None:
    prepare.refuse_unsupported_options(request)
    for name in [*(name for name in _NEEDS_SLURM if name in request), *(option.name for option in request.unknown)]:
        raise Refused(f"--{name} needs a real Slurm cluster. Remove it to run the script in the trial.", field="script")
    faults = {
        "Invalid job array specification": not _array_fits(request.text("array") or "0"),
        "Job dependency problem": not re.fullmatch(r"(after(ok|any):\d+)?", request.text("dependency")),
        "Invalid partition name specified": request.text("partition") not in ("", PARTITION.name),
        "Requested time limit is invalid": (request.minutes or 0) > (PARTITION.max_minutes or 0),
        "Node count specification invalid": request.text("nodes") not in ("", "1") or request.components > 1,
        "Invalid node name specified": request.text("nodelist") not in ("", *NODES),
        "More processors requested than permitted": cpus > CPUS,
        "Memory specification can not be satisfied": memory > MEMORY_MIB,
        "Requested node configuration is not available": (
            sum(request.gpus.values()) > SLICES or not set(request.gpus) <= {"", GPU_TYPE}
        ),
    }
    for words in (words for words, applies in faults.items() if applies):
        raise refusals.classify(words)


def _array_fits(text: str) -> bool:
    try:
        return all(tasks[-1] < MAX_ARRAY_SIZE for tasks in array_tasks(text))
    except ValueError:
        return False
