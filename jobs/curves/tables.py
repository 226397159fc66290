"""Reads rows under a header: those of a metrics.csv, and of a table that a trainer prints."""

import csv
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field

from jobs.curves import lines, names
from jobs.curves.lines import Reading
from jobs.curves.tracks import Tracks

MAX_COLUMNS = 200
_STEP_COLUMNS = ("global_step", "step", "_step", "steps", "iteration", "iter", "batch", "episode", "round")
_EPOCH_COLUMNS = ("epoch", "epochs")
_NUMBER = re.compile(rf"(?:tensor\()?({lines.NUMBER}) ?(?:%|\)|, .*\))?")
_POSITION = re.compile(r"(\d{1,3}(?:,\d{3}){1,3}|\d{1,12}(?:[.,]\d{1,20})?)(?:/(\d{1,12}))?")


def is_header(columns: list[str]) -> bool:
    """Say whether a log's line heads a table of metrics. Ultralytics has one by class, with no epoch."""
    has_place = columns[0] in (*_EPOCH_COLUMNS, *_STEP_COLUMNS, "class")
    return has_place and any(map(names.is_known, columns)) and not any(map(_NUMBER.fullmatch, columns))


def read_row(columns: list[str], cells: list[str]) -> Reading:
    row, found = dict(zip(columns, cells, strict=False)), Reading()
    if epoch := _position(row, _EPOCH_COLUMNS):
        found.epoch, found.epochs = epoch
    if step := _position(row, _STEP_COLUMNS):
        found.step, found.steps = int(step[0]), step[1]
    if "value" in row and (name := row.get("metric") or row.get("name") or row.get("tag") or row.get("key")):
        row = {names.normalise(name): row["value"]} | {"split": row.get("split", "")}
    split = next((row[name] for name in ("split", "phase", "mode", "stage") if row.get(name) in names.SPLITS), "")
    for name, cell in row.items():
        is_wanted = name and name not in (*_STEP_COLUMNS, "round", "instances", "images", "unnamed:_0")
        if is_wanted and not names.is_excluded(name) and (value := _NUMBER.fullmatch(cell)):
            found.metrics[f"{split}_{name}" if split else name] = lines.number(value[1])
    return found


def _position(row: dict[str, str], columns: Iterable[str]) -> tuple[float, int | None] | None:
    if not (found := _POSITION.fullmatch(next((row[name] for name in columns if row.get(name)), ""))):
        return None
    is_grouped = re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", found[1])
    return lines.number(found[1].replace(",", "") if is_grouped else found[1]), int(found[2]) if found[2] else None


@dataclass
class CsvFile:
    columns: list[str] = field(default_factory=list)
    separator: str = ","

    def feed(self, text: str, tracks: Tracks) -> None:
        """Read whole lines. The header is the first one that names a position or a metric."""
        for line in (line[:20_000].lower().replace("\0", "").lstrip("\ufeff") for line in text.splitlines()):
            if not self.columns:
                self.separator = max(",;\t|", key=line.count)
            rows = csv.reader([line], delimiter=self.separator, skipinitialspace=self.separator != "\t")
            cells = [
                unicodedata.normalize("NFKC", cell).strip().replace("−", "-") for cell in next(rows, [])[:MAX_COLUMNS]
            ]
            if self.columns:
                self._add(cells, tracks)
            else:
                self.columns = self._header(cells)

    def _header(self, cells: list[str]) -> list[str]:
        columns = [names.normalise(cell) for cell in cells]
        has_position = any(column in (*_EPOCH_COLUMNS, *_STEP_COLUMNS) for column in columns)
        is_title = sum(map(bool, cells)) == 1 and " " in "".join(cells)
        return columns if has_position or (any(map(names.is_known, columns)) and not is_title) else []

    def _add(self, cells: list[str], tracks: Tracks) -> None:
        reading = read_row(self.columns, cells)
        has_position = any(column in (*_EPOCH_COLUMNS, *_STEP_COLUMNS) for column in self.columns)
        # A row with a label and no position is a total, a class or a model, and no moment of the run.
        if reading.has_position or (not has_position and all(_NUMBER.fullmatch(cell) for cell in cells if cell)):
            tracks.add(reading)
