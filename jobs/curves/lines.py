"""Finds the metrics in one line of a log, and the epoch and step that the line gives for them.

The patterns see only a line's shape (see `shapes`), so none of them can ask for a certain digit in a number.
"""

import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from jobs.curves import names, shapes

NUMBER = r"[-+]?(?:(?:\d{1,3}(?:,\d{3})+\.\d+|\d+(?:[.,]\d+|\.(?=e))?|\.\d+)(?:e[-+]?\d+)?|nan|inf(?:inity)?)"
_COUNT = r"(\d{1,3}(?:,\d{3}){1,3}(?!\d)|\d{1,12})"
_LINK = r"""['"]?\s{0,20}[:=#]?\s{0,20}[\[('"]?\s{0,20}"""
_TOTAL = rf"(?:\]?\s{{0,9}}(?:/|of|out of)\s{{0,9}}{_COUNT})?"
_OWN_WORD = r"(?:(?<![\w/.\-])|(?<=train/)|(?<=trainer/)|(?<=current_))"

_STAMP = re.compile(r"(?<!\d)(?:\d{2,4}[-/]\d\d[-/]\d{2,4}t?|(?:\d\d/\d\d )?\d{1,4}:\d\d:\d\d(?:[.,]\d+)?z?)")
_RANK = re.compile(
    r"^(?: \t*){0,3}(\d{1,4}): (?=\D)|(?:\b(?:local_|global_)?rank['\"]?|\[(?:default|gpu))[ :=_]{0,3}(\d{1,4})\b"
)
_TQDM = re.compile(
    r"(?:(?<![\d.])\d{1,3}%\s?(?:\|[^|]{0,400}\|)?\s{0,9}(\d{1,12})/(\d{1,12})|(?<![\w.])(\d{1,12})(?:it|batch))"
    r" \[[\d:]+(?:<[\d:?]+)?, +[^,\]]+"
)
_KERAS = re.compile(r"\s{0,20}(\d{1,12})/(?:(\d{1,12})|unknown) +(?:\[[=>.]+\]|━+|- \d+s)")
_EPOCH = re.compile(rf"{_OWN_WORD}(?:epoch|ep)(?:\([a-z]+\))?{_LINK}(\d{{1,9}}(?:\.\d+)?(?:e-\d+)?)(?!\w){_TOTAL}")
_STEPS = [
    re.compile(rf"{start}(?:{words})(?:\([a-z]+\))?{_LINK}{_COUNT}(?:\.0+)?(?!\w|\.\d){_TOTAL}")
    for start, words in (
        (r"\b", "global[_ ]steps?|num_updates|total_timesteps"),
        (_OWN_WORD, "_?step|train_step|iter|iteration|itr?|batch|batch_idx?|update|episode|round|generation"),
    )
]
_COCO = re.compile(r"\(ap\) @\[ iou=\d\.\d\d:\d\.\d\d \| area= +all \| maxdets= ?\d+ \] = (\d\.\d+)")
_PAIR = re.compile(r"\[ {0,9}(\d{1,9}), {0,9}(\d{1,12})\]")
_FRACTION = re.compile(r"(?<![\w/.])(\d{1,12}) {0,3}/ {0,9}(\d{1,12})(?![\w/]|\.\d)")
_VALUE = re.compile(
    r"(?<![\w/@.\-])(?P<name>[a-z][\w/@.\-]{0,60}?)(?:\((?P<split>[a-z]{3,10})\))?"
    r"""(?:['"]?\s{0,20}(?P<sign>[:=])\s{0,20}['"]?|(?: is| was)?\s{1,20})"""
    r"(?:(?:tf\.)?tensor\(\[?|array\(\[?|np\.float\d+\()?"
    rf"(?P<number>{NUMBER})(?:/(?P<whole>\d+)(?P<percent> ?\([\d. ]+%\))?)?"
    r"(?![\w/]|[.\-:]\d| ?\* ?[a-z(]| (?:s|ms|secs?|seconds|[kmg]i?b)\b(?![ :=_-]{0,2}[\da-z]))"
)
_WORDS_BEFORE = re.compile(r"(?:(?<![\w/@.\-=])[a-z][a-z\-]{0,20}\d? ){1,2}$")
_END_OF_VALUE = re.compile(r"\b(?:nan|inf|infinity) ")
_FILLER_WORDS = """info debug warning root the an and with is was of at for on in to done finished completed complete a
    ended end current average avg mean set epoch step iter batch batches s ms sec seconds nan inf"""
_FILLERS = frozenset(_FILLER_WORDS.split())
_ANY_HELD_OUT = re.compile("|".join(names.HELD_OUT))
_SPLIT = re.compile(rf"(?<![\w/.\-])({'|'.join(names.SPLITS)})(?![\w/.\-])")
_NAMED_SPLIT = re.compile(rf"\b(?:split|mode|phase|stage)\W{{1,5}}({'|'.join(names.HELD_OUT)})\b")
_ASIDE = re.compile(r"\b(?:best|sav(?:ed|ing)|load(?:ed|ing)|resum[a-z]+|restor[a-z]+|namespace|warning:)(?![\w-])")
_ELSEWHERE = re.compile(r"\b(?:at|from|to|for|after|every|until|last|start|max|num|total|warmup) $")


@dataclass(slots=True)
class Reading:
    metrics: dict[str, float] = field(default_factory=dict)
    epoch: float | None = None
    epochs: int | None = None
    step: int | None = None
    steps: int | None = None
    is_fraction: bool = False  # The epoch is written with decimals.
    rank: int | None = None
    bar: str = ""  # It names the kind of progress bar whose frame this is.

    @property
    def has_position(self) -> bool:
        return self.epoch is not None or self.step is not None


class _Value(NamedTuple):
    name: str
    amount: slice
    whole: slice | None = None  # It is the 10000 of 9850/10000.
    is_percent: bool = False


@dataclass(slots=True)
class _Layout:
    """Says where the lines of one shape have each part of a reading."""

    values: list[_Value] = field(default_factory=list)
    epoch: slice | None = None
    epochs: slice | None = None
    step: slice | None = None
    steps: slice | None = None
    rank: slice | None = None
    fractions: list[tuple[slice, slice]] = field(default_factory=list)
    is_fraction: bool = False
    bar: str = ""


def number(text: str) -> float:
    return float(text.replace(",", "" if "." in text else ".") if "," in text else text)


def read(line: str, shape: str) -> Reading:
    """Read a line that is in lower case and has no colour codes."""
    layout = _layout_of(shape)
    found = Reading({}, is_fraction=layout.is_fraction, bar=layout.bar)
    for name, amount, whole, is_percent in layout.values:
        if not whole:
            found.metrics.setdefault(name, number(line[amount]))
        elif divisor := float(line[whole]):
            found.metrics.setdefault(name, (100 if is_percent else 1) * number(line[amount]) / divisor)
    if layout.epoch:
        found.epoch, found.epochs = float(line[layout.epoch]), _count(line, layout.epochs)
    if layout.step:
        found.step, found.steps = _count(line, layout.step), _count(line, layout.steps)
    if layout.rank:
        found.rank = int(line[layout.rank])
    if layout.fractions and found.metrics:
        _take_fractions([(int(line[done]), int(line[total])) for done, total in layout.fractions], found)
    return found


def _count(line: str, place: slice | None) -> int | None:
    return int(line[place].replace(",", "")) if place else None


def _take_fractions(pairs: list[tuple[int, int]], found: Reading) -> None:
    fractions = [(done, total) for done, total in pairs if done <= total]
    if len(fractions) > 1 and found.epoch is None:
        found.epoch, found.epochs = fractions.pop(0)
    if fractions:
        found.step, found.steps = fractions[0]


@lru_cache(shapes.REMEMBERED)
def _layout_of(line: str) -> _Layout:
    """Search a shape. Each part that has been understood is blanked out, so that the others keep their places."""
    found = _Layout()
    if bar := _KERAS.match(line):
        found.bar, found.step, found.steps = "keras", _place(bar, 1), _place(bar, 2)
        found.values = _values(_without(bar), has_step=True, prefix="")
        return found
    if "@[ iou=" in line:  # Of COCO's twelve lines, the first has the usual score. Their IoU is a threshold.
        coco = _COCO.search(line)
        return _Layout([_Value("map", slice(*coco.span(1)))] if coco else [])
    if " [" in line and (bar := _TQDM.search(line)):
        found.bar, line = "tqdm", _without(bar)
    line = _STAMP.sub(lambda stamp: " ".ljust(len(stamp[0]), "\t"), line)
    if rank := _RANK.search(line):
        found.rank, line = _place(rank, 1) or _place(rank, 2), _without(rank)
    if (aside := _ASIDE.search(line)) and _is_opened_by(aside, line):
        # It tells of an earlier step. Only a best value is kept, under a name of its own.
        return _Layout(_values(line, has_step=False, prefix="best") if aside[0] == "best" else [])
    rest, is_elsewhere = _find_position(line, found)
    found.values = _values(rest, has_step=bool(found.epoch or found.step or bar), prefix="")
    if is_elsewhere and not found.values:
        return _Layout()
    if bar and not found.step:
        found.step, found.steps = _place(bar, 1) or _place(bar, 3), _place(bar, 2)
    elif found.values and not found.step:
        _find_bare_counts(rest, found)
    if "train_runtime" in line:  # The Hugging Face Trainer's summary has the mean loss of the whole run.
        known = (value for value in found.values if names.is_known(value.name))
        return _Layout([value._replace(name=f"mean_{value.name}") for value in known])
    return found


def _place(match: re.Match[str], group: int | str) -> slice | None:
    return slice(*match.span(group)) if match[group] else None


def _without(match: re.Match[str], *, but: str = "") -> str:
    """Return the line with a row of bars in place of the match."""
    blank = f" {but} " if but else " "
    return f"{match.string[: match.start()]}{blank.ljust(len(match[0]) - 1, '|')} {match.string[match.end() :]}"


def _is_fraction(epoch: re.Match[str]) -> bool:
    """Some releases of the Hugging Face Trainer print each number in quotes, and a whole one with no decimals."""
    return not epoch[1].isdigit() or epoch[0].endswith(f"'{epoch[1]}")


def _is_opened_by(aside: re.Match[str], line: str) -> bool:
    before = line[: aside.start()]
    has_metric = any(names.is_known(value["name"]) for value in _VALUE.finditer(before))
    return not (has_metric or any(pattern.search(before) for pattern in (_EPOCH, *_STEPS)))


def _find_position(line: str, found: _Layout) -> tuple[str, bool]:
    """Return the line without its epoch and step, and whether it only speaks of them, as in "stops at step 5"."""
    is_elsewhere = False
    if "ep" in line and (epoch := _EPOCH.search(line)):
        found.epoch, found.epochs, found.is_fraction = _place(epoch, 1), _place(epoch, 2), _is_fraction(epoch)
        is_elsewhere = bool(_ELSEWHERE.search(line[max(epoch.start() - 12, 0) : epoch.start()]))
        split = epoch[0].partition("(")[2].partition(")")[0]
        line = _without(epoch, but=split if split in names.SPLITS else "")
    if step := _STEPS[0].search(line) or _STEPS[1].search(line):
        found.step, found.steps = _place(step, 1), _place(step, 2)
        is_elsewhere |= bool(_ELSEWHERE.search(line[max(step.start() - 12, 0) : step.start()]))
        line = _without(step)
    return line, is_elsewhere


def _find_bare_counts(line: str, found: _Layout) -> None:
    """Find a position that has no word: [2, 4000], [3/5][50/782] or 200/2983."""
    if not found.epoch and (pair := _PAIR.search(line)):
        found.epoch, found.step = _place(pair, 1), _place(pair, 2)
    elif "/" in line:
        rest = _VALUE.sub(lambda value: "|" * len(value[0]) if _is_named(value) else value[0], line)
        found.fractions = [(slice(*each.span(1)), slice(*each.span(2))) for each in _FRACTION.finditer(rest)]


def _is_named(value: re.Match[str]) -> bool:
    return bool(value["sign"]) or names.is_known(value["name"])


def _values(line: str, *, has_step: bool, prefix: str) -> list[_Value]:
    """Return the known metrics, and beside a step also other numbers that have decimals and a name."""
    if not (matches := list(_VALUE.finditer(line))):
        return []
    splits = _splits_in(line)
    named = [(_name_of(value, splits, prefix), value) for value in matches]
    has_known = any(names.is_known(name) for name, _value in named)
    values = []
    for name, value in named:
        if not names.is_known(name):
            is_named = value["sign"] or has_known or name in names.SPLITS or names.goal_of(name)
            is_whole = value["number"].lstrip("+-").isdigit()
            if not (has_step and is_named) or is_whole or names.is_excluded(name) or name in _FILLERS:
                continue
        values.append(_Value(name, slice(*value.span("number")), _place(value, "whole"), bool(value["percent"])))
    return values


def _splits_in(line: str) -> list[tuple[int, str]]:
    """Return each split that the line names, after the place from which it holds. "mode: val" holds for all of it."""
    if not _ANY_HELD_OUT.search(line):
        return []
    named = [(0, split) for split in _NAMED_SPLIT.findall(line)]
    return named or [(split.end(), split[1]) for split in _SPLIT.finditer(line)]


def _name_of(value: re.Match[str], splits: list[tuple[int, str]], prefix: str) -> str:
    """Join the name with the words before it, and with the split that the line has named, as in "Test set: loss"."""
    start, name = value.start(), value["name"].rstrip(".-")
    words = [value["split"]] if value["split"] in names.SPLITS else []
    if before := _WORDS_BEFORE.search(value.string, max(start - 50, 0), start):
        own = _END_OF_VALUE.split(before[0])[-1]
        words += [word for word in own.split() if word not in _FILLERS]
    name = "_".join([*words, name])
    split = next((split for place, split in reversed(splits) if place <= start), "")
    if split in names.HELD_OUT and names.goal_of(name) and set(names.words_of(name)).isdisjoint(names.SPLITS):
        name = f"{split}_{name}"
    return (name if not prefix or prefix in name else f"{prefix}_{name}")[:60]
