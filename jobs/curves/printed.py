"""Follows a log from line to line. What it remembers is small, and can be stored between two pieces of the log."""

import re
from dataclasses import dataclass, field, replace
from functools import lru_cache

from jobs.curves import lines, names, shapes, tables
from jobs.curves.lines import Reading
from jobs.curves.tracks import Tracks

MAX_LINE = 4000
MAX_COUNTERS = 6
_CODES = re.compile(r"\x1b\[[0-?]{0,64}[ -/]{0,4}[@-~]")
_UNSEEN = "\0\b\ufeff"
_DIGIT = re.compile(r"\d|nan|inf")
# Most lines of a long log that has no metrics end here.
_HINT = re.compile(
    r"loss|acc|epoch|ep[ :=]|step|it[er\]: ]|batch|update|episode|round|generation|resum|restor|checkpoint|requeue|%\||"
    r"nll|ppl|perpl|mse|ma[ep]|[wc]er\b|fid|bp[bc]|lpips|entropy|cost|prec|recall|f1|top|auc|auroc|iou|dice|bleu|rouge|"
    r"psnr|ssim|r2|score|rew|return|ndcg|mrr|mcc|match|spearman|pearson|correl|lr|rate|norm|\bap|\bkl"
)
_RESUMED = re.compile(
    r"\bresum(?:e|ed|ing) (?:from|at|training|run)|\bresum(?:ed|ing)\b|\brestor(?:ed|ing) (?:states|from|checkpoint)"
    r"|\bload(?:ed|ing) checkpoint(?! shards)|continuing training|due to (?:job requeue|preemption|time limit|node f)"
)
_TWO_CELLS = re.compile(r"\s{0,20}[|│]\s{0,40}([^\s|│]{1,60})\s{0,60}[|│]\s{0,40}([^\s|│]{1,40})\s{0,60}[|│]\s*")
_COLUMN_GAP = re.compile(r"\s{2,}|[\t|│,]")
_CELL = re.compile(r"[^\s|│,]+")
_BAR_AFTER_ROW = re.compile(r": {1,3}\d{1,3}%.*")


@dataclass
class Counter:
    """How far a count with a stated total has got."""

    done: float
    total: int
    setbacks: int = 0


@dataclass
class Log:
    epoch: float | None = None
    epochs: int | None = None
    step: int | None = None
    columns: list[str] = field(default_factory=list)
    keras_bar: tuple[int, int | None] | None = None  # It is the latest frame in this epoch.
    counters: dict[str, Counter] = field(default_factory=dict)
    is_in_long_line: bool = False  # The last piece ended within a line that was too long to wait for.

    def feed(self, text: str, tracks: Tracks) -> None:
        """Read whole lines. Each frame of a progress bar counts as one."""
        for raw in filter(None, self._lines_in(text)):
            line = raw[:MAX_LINE].lower()
            if line.startswith("[keep going] "):
                self._note_leg(line, tracks)
            elif self.columns and (reading := self._row(line)):
                self._take(reading, tracks)
            elif kind := _kind_of(shape := shapes.of(line)):
                tracks.resumes += kind.is_resume
                if kind.columns:
                    self.columns = list(kind.columns)
                elif kind.has_two_cells:
                    pair = _TWO_CELLS.sub(r"\1: \2", line)
                    self._take(lines.read(pair, shapes.of(pair)), tracks)
                elif kind.has_number:
                    self._take(lines.read(line, shape), tracks)

    def _lines_in(self, text: str) -> list[str]:
        """Return the lines that begin in this piece, without colour codes."""
        text = _CODES.sub("", text)
        for character in _UNSEEN:
            text = text.replace(character, "")
        texts = f"{text}.".splitlines()  # The dot makes what follows the last break a line, even if it is nothing.
        texts[-1] = texts[-1][:-1]
        begun = texts[1:] if self.is_in_long_line else texts
        self.is_in_long_line = not begun or len(begun[-1]) > MAX_LINE
        return begun

    def _note_leg(self, line: str, tracks: Tracks) -> None:
        """A leg goes on from a checkpoint. Its log is appended to, so what precedes the first is another job's."""
        tracks.resumes += line.endswith(" begins.")
        if line.endswith("] leg 1 begins."):
            tracks.by_key.clear()
            vars(self).update(vars(Log(is_in_long_line=self.is_in_long_line)))

    def _row(self, line: str) -> Reading | None:
        cells = _CELL.findall(_BAR_AFTER_ROW.sub("", line))
        if len(cells) != len(self.columns):
            return None
        reading = tables.read_row(self.columns, cells)
        if self.columns[0] == "class" and cells[0] == "all":
            return Reading({name: value for name, value in reading.metrics.items() if names.is_known(name)})
        return reading if reading.has_position and reading.metrics else None

    def _take(self, reading: Reading, tracks: Tracks) -> None:
        if reading.steps:
            self._count("step", reading.step, reading.steps)
        if reading.epochs:
            self._count("epoch", reading.epoch, reading.epochs)
        if reading.epoch is not None:
            if reading.epoch != self.epoch or reading.epochs:
                self.keras_bar = None
            self.epoch, self.epochs = reading.epoch, reading.epochs or self.epochs
        if reading.step is not None and (reading.metrics or not reading.bar):
            self.step = reading.step
        if reading.bar == "keras" and reading.metrics:
            reading = self._of_keras(reading)
        if reading.metrics:
            tracks.add(reading, epoch=self.epoch, step=self.step)

    def _of_keras(self, reading: Reading) -> Reading:
        """Keras shows an epoch's running mean, so each frame replaces the last. A bar after that one is evaluate's."""
        assert reading.step is not None
        if self.epoch is None:
            return Reading(reading.metrics if reading.step == reading.steps else {})
        step, steps = self.keras_bar or (0, None)
        if self.keras_bar and (reading.step < step or steps not in (None, reading.steps)):
            self.keras_bar = (2**62, steps)
            metrics = {f"eval_{name}": value for name, value in reading.metrics.items()}
            return Reading(metrics if reading.step == reading.steps else {})
        self.keras_bar = (reading.step, reading.steps)
        return replace(reading, epoch=self.epoch, epochs=self.epochs, step=None, steps=None)

    def _count(self, unit: str, done: float | None, total: int) -> None:
        if done is None or done > total:
            return
        counter = self.counters.pop(key := f"{unit} {total}", None) or Counter(done, total)
        counter.setbacks += done < counter.done
        counter.done, self.counters[key] = done, counter
        if len(self.counters) > MAX_COUNTERS:
            del self.counters[next(iter(self.counters))]


@dataclass(frozen=True)
class _Kind:
    is_resume: bool
    columns: list[str]  # Those of the table that the line heads.
    has_number: bool
    has_two_cells: bool


@lru_cache(shapes.REMEMBERED)
def _kind_of(shape: str) -> _Kind | None:
    """Say what the lines of a shape are, or return None if they have nothing to do with metrics."""
    if not _HINT.search(shape):
        return None
    has_number = bool(_DIGIT.search(shape))
    has_two_cells = has_number and bool(_TWO_CELLS.fullmatch(shape))
    return _Kind(bool(_RESUMED.search(shape)), _columns_of(shape), has_number, has_two_cells)


def _columns_of(line: str) -> list[str]:
    if not line.lstrip(" \t|│").startswith(("epoch", "step", "iter", "class")):
        return []
    line = _BAR_AFTER_ROW.sub("", line).strip(" \t|│")
    parts = _COLUMN_GAP.split(line) if _COLUMN_GAP.search(line) else line.split()
    if not all(map(_is_a_name, parts)):
        return []
    columns = [names.normalise(part).replace("(", "_").rstrip(")") for part in parts if part.strip()]
    if not (columns and tables.is_header(columns)):
        return []
    return ["" if names.may_be_a_token(name) else name for name in columns[: tables.MAX_COLUMNS]]


def _is_a_name(column: str) -> bool:
    return not re.search(r"[:=]|(?<![\w@.\-])\d", column)


def whole_lines(data: bytes, *, is_last: bool) -> int:
    """Return how many bytes can be read now. A line that has not ended waits, unless it is too long to be one."""
    end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
    return len(data) if is_last or len(data) - end > 16 * MAX_LINE else end
