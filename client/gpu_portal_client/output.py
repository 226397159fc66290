"""Results go to standard output, and everything else to standard error."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any


def plain(text: object) -> str:
    """Replace control characters, so that a name or a reason that someone else wrote cannot steer the terminal."""
    return "".join(char if char.isprintable() else " " if char.isspace() else "?" for char in str(text))


def say(text: str) -> None:
    print(plain(text), file=sys.stderr, flush=True)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2), flush=True)


def print_table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    cells = [[plain(cell) for cell in row] for row in (head, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def progress(label: str, total: int | None) -> Any:
    """Return a progress bar of bytes, which shows on a terminal only."""
    from tqdm import tqdm

    return tqdm(desc=plain(label), total=total, unit="B", unit_scale=True, unit_divisor=1024, leave=False, disable=None)
