"""This module holds the sample program, and what sample jobs have written."""

import json
import math
from random import Random

from schedulers.types import JobStatus, State

COMMAND = "python3 train.py"
PROGRAM = '''"""A sample program. It trains nothing, and stands where yours would."""

import os
import time

print("GPUs given to this job:", os.environ.get("CUDA_VISIBLE_DEVICES") or "none")
for step in range(1, 6):
    time.sleep(1)
    print(f"step {step} of 5")
'''
_TRACE = 'Traceback (most recent call last):\n  File "train.py", line 41, in <module>\n    main()\n'
# Each way of ending has a state, an exit code and the last lines of the log.
ENDINGS = {
    "well": (State.COMPLETED, 0, "Saved results/model.pt"),
    "gpu-memory": (
        State.FAILED,
        1,
        f"{_TRACE}torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. "
        "GPU 0 has a total capacity of 23.62 GiB of which 1.10 GiB is free.",
    ),
    "module": (State.FAILED, 1, f"{_TRACE}ModuleNotFoundError: No module named 'torchvision'"),
    "file": (State.FAILED, 1, f"{_TRACE}FileNotFoundError: [Errno 2] No such file or directory: 'data/train.csv'"),
    "time": (State.TIMEOUT, 0, "*** JOB CANCELLED DUE TO TIME LIMIT ***"),
    "memory": (State.OUT_OF_MEMORY, 137, "slurmstepd: error: Detected 1 oom_kill event in this step."),
    "cancelled": (State.CANCELLED, 0, "*** JOB CANCELLED ***"),
}


def log(ending: str, epochs: int) -> str:
    lines = ["Sample output. No program wrote this, and its figures are made up."]
    for epoch in range(1, epochs + 1):
        loss = 0.2 + 2 * math.exp(-epoch / 6)
        lines.append(f"epoch {epoch:2}/30  loss {loss:.4f}  accuracy {1 - loss / 2.6:.3f}")
    return "\n".join([*lines, *ENDINGS.get(ending, ())[2:], ""])


def readings(run: JobStatus, until: float, load: int) -> str:
    """Return readings in the sampler's format. `load` is the GPUs' usual load, in per cent."""
    assert run.started_at
    random, start, lines = Random(run.record_id), run.started_at.timestamp(), []
    for step in range(1, 81):
        warm = min(step / 4, 1)
        busy = round(load * warm * (0.35 if step % 16 == 0 else random.uniform(0.9, 1.08)))
        memory, cores = round(170 * (load + 2) * warm), round(random.uniform(1.4, 1.9), 2)
        lines.append([round(start + (until - start) * step / 80), busy, memory, cores, 2400 + 12 * step, busy])
    return "".join(f"{json.dumps(line)}\n" for line in lines)
