"""Reads rows under a header: those of a metrics.csv, and of a table that a trainer prints."""

import csv
import re
import unicodedata
from dataclasses import dataclass, field
from functools import lru_cache

from jobs.curves import lines, names
from jobs.curves.lines import Reading
from jobs.curves.tracks import Tracks

MAX_COLUMNS = 200
_STEP_COLUMNS = ("global_step", "step", "_step", "steps", "iteration", "iter", "batch", "episode", "round")
_EPOCH_COLUMNS = ("epoch", "epochs")
_NUMBER = re.compile(rf"(?:tensor\()?({lines.NUMBER}) ?(?:%|\)|, .*\))?")
_POSITION = re.compile(r"(\d{1,3}(?:,\d{3}){1,3}|\d{1,12}(?:[.,]\d{1,20})?)(?:/(\d{1,12}))?")
_GROUPED = re.compile(r"[1-9]\d{0,2}(,\d{3})+")


def is_header(columns: list[str]) -> bool:
    """Say whether a log's line heads a table of metrics. Ultralytics has one by class, with no epoch."""
    has_place = columns[0] in (*_EPOCH_COLUMNS, *_STEP_COLUMNS, "class")
    return has_place and any(map(names.is_known, columns)) and not any(map(_NUMBER.fullmatch, columns))


@dataclass(frozen=True)
class _Roles:
    """These are the columns of a header that can hold each part of a reading."""

    epoch: list[str]
    step: list[str]
    split: list[str]
    metrics: list[str]


@lru_cache(64)
def _roles_of(*columns: str) -> _Roles:
    no_metrics = (*_STEP_COLUMNS, "", "instances", "images", "unnamed:_0")
    return _Roles(
        epoch=[name for name in _EPOCH_COLUMNS if name in columns],
        step=[name for name in _STEP_COLUMNS if name in columns],
        split=[name for name in ("split", "phase", "mode", "stage") if name in columns],
        metrics=[name for name in columns if name not in no_metrics and not names.is_excluded(name)],
    )


def read_row(columns: list[str], cells: list[str]) -> Reading:
    row, roles, found = dict(zip(columns, cells, strict=False)), _roles_of(*columns), Reading()
    if epoch := _position(_first(row, roles.epoch)):
        found.epoch, found.epochs = epoch
    if step := _position(_first(row, roles.step)):
        found.step, found.steps = int(step[0]), step[1]
    if "value" in row and (name := _first(row, ["metric", "name", "tag", "key"])):
        row = {names.normalise(name): row["value"]} | {"split": row.get("split", "")}
        roles = _roles_of(*row)
    splits = [row[name] for name in roles.split if row.get(name) in names.SPLITS]
    for name in roles.metrics:
        if value := _NUMBER.fullmatch(row.get(name, "")):
            found.metrics[f"{splits[0]}_{name}" if splits else name] = lines.number(value[1])
    return found


def _first(row: dict[str, str], columns: list[str]) -> str:
    return next(filter(None, map(row.get, columns)), "")


def _position(cell: str) -> tuple[float, int | None] | None:
    if not (found := _POSITION.fullmatch(cell)):
        return None
    done = found[1].replace(",", "") if _GROUPED.fullmatch(found[1]) else found[1]
    return lines.number(done), int(found[2]) if found[2] else None


@dataclass
class CsvFile:
    columns: list[str] = field(default_factory=list)
    separator: str = ","

    def feed(self, text: str, tracks: Tracks) -> None:
        """Read whole lines. The header is the first one that names a position or a metric."""
        for line in (line[:20_000].lower().replace("\0", "").lstrip("\ufeff") for line in text.splitlines()):
            if not self.columns:
                self.separator = max(",;\t|", key=line.count)
            cells = self._cells(line)
            if self.columns:
                self._add(cells, tracks)
            else:
                self.columns = self._header(cells)

    def _cells(self, line: str) -> list[str]:
        if '"' in line:
            cells = next(csv.reader([line], delimiter=self.separator, skipinitialspace=self.separator != "\t"))
        else:
            cells = line.split(self.separator)
        if not line.isascii():
            cells = [unicodedata.normalize("NFKC", cell).replace("−", "-") for cell in cells]
        return list(map(str.strip, cells[:MAX_COLUMNS]))

    def _header(self, cells: list[str]) -> list[str]:
        columns = [names.normalise(cell) for cell in cells]
        has_position = any(column in (*_EPOCH_COLUMNS, *_STEP_COLUMNS) for column in columns)
        is_title = sum(map(bool, cells)) == 1 and " " in "".join(cells)
        return columns if has_position or (any(map(names.is_known, columns)) and not is_title) else []

    def _add(self, cells: list[str], tracks: Tracks) -> None:
        reading, roles = read_row(self.columns, cells), _roles_of(*self.columns)
        has_position = roles.epoch or roles.step
        # A row with a label and no position is a total, a class or a model, and no moment of the run.
        if reading.has_position or (not has_position and all(_NUMBER.fullmatch(cell) for cell in cells if cell)):
            tracks.add(reading)
