"""Find the course's data, and choose where to compute. Hand this file in with your work.

`xp` is PyTorch if that is installed, on the GPU if there is one. Otherwise it is NumPy. Code that keeps to what
both have, such as `@`, `xp.exp` and `.sum(axis=1)`, runs on either.
"""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

try:
    import torch as xp
except ImportError:
    import numpy as xp

    DEVICE = "the CPU, with NumPy"
else:
    xp.set_default_device("cuda" if xp.cuda.is_available() else "cpu")
    DEVICE = f"{xp.cuda.get_device_name() if xp.cuda.is_available() else 'the CPU'}, with PyTorch"

MATERIALS = Path(os.environ.get("MATERIALS", "@MATERIALS@"))


def array(rows: Any) -> Any:
    return xp.asarray(rows, dtype=xp.float32)


def read(lines: Iterable[str]) -> Any:
    """Return lines of numbers with commas between them, as an array."""
    return array([[float(number) for number in line.split(",")] for line in lines])


def training_set() -> tuple[Any, Any]:
    """Return the synthetic pictures, each a row of 64 pixels, and their labels from 0 to 3."""
    rows = read((MATERIALS / "data/synthetic-shapes/train.csv").read_text().splitlines())
    return rows[:, 1:], xp.asarray(rows[:, 0], dtype=xp.int64)
