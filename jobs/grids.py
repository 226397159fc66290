"""Parses and writes a sweep's parameter grid, as people type it."""

import csv
import re

from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _

from schedulers.slurm.render import Grid, grid_size

MAX_PARAMETERS = 12
_LINE = re.compile(r"(?:--)?([A-Za-z][A-Za-z0-9_]{0,40})\s*[=:]\s*(.+)")
_RANGE = re.compile(r"(-?\d{1,9})\.\.(-?\d{1,9})", re.ASCII)
_RESERVED_NAMES = re.compile(
    r"(PATH|HOME|IFS|PWD|USER|E?UID|PPID|RANDOM|SECONDS|SHELL\w*|BASH\w*|SLURM\w*|LD_\w+|name|binds|runtime)"
)


def parse(text: str, most: int) -> Grid:
    """Parse one parameter a line, as in `lr = 0.1, 0.01` or `seed = 1..5`."""
    grid: dict[str, tuple[str, ...]] = {}
    for number, line in enumerate((line.strip() for line in text.splitlines()), start=1):
        if not line or line.startswith("#"):
            continue
        found = _LINE.fullmatch(line.replace("\t", " "))
        values = _values(found[2], most) if found and found[0].isprintable() else ()
        if not (found and values):
            raise ValidationError(_("Line %d: write a name, an = and its values, as in lr = 0.1, 0.01") % number)
        if found[1] in grid or _RESERVED_NAMES.fullmatch(found[1]):
            raise ValidationError(
                _("Line %(line)d: the name %(name)s is taken. Choose another.") % {"line": number, "name": found[1]}
            )
        grid[found[1]] = values
        if len(grid) > MAX_PARAMETERS or grid_size(tuple(grid.items())) > most:
            message = _("A sweep here can have %(tasks)d runs and %(names)d parameters at most. Leave some values out.")
            raise ValidationError(message % {"tasks": most, "names": MAX_PARAMETERS})
    return tuple(grid.items())


def write(grid: Grid) -> str:
    def quoted(value: str) -> str:
        return '"{}"'.format(value.replace('"', '""')) if re.search(r'[\s,";\[\]]', value) else value

    return "\n".join(f"{name} = {', '.join(map(quoted, values))}" for name, values in grid)


def _values(text: str, most: int) -> tuple[str, ...]:
    text = text[1:-1] if text[0] + text[-1] == "[]" else text
    bare = re.sub(r'"[^"]*"', "", text)
    separator = next((char for char in ";," if char in bare), " ")
    if separator == "," and ", " in bare and re.search(r"(?<![\d.])0,\d", bare):
        raise ValidationError(_("A comma parts the values, so write decimals with a point: 0.1, 0.01"))
    values: list[str] = []
    for value in filter(None, map(str.strip, next(csv.reader([text], delimiter=separator, skipinitialspace=True), []))):
        span = _RANGE.fullmatch(value)
        values += map(str, range(int(span[1]), int(span[2]) + 1)[: most + 1]) if span else [value]
        if len(values) > most:
            break
    return tuple(values)
