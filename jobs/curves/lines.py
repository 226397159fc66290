"""Finds the metrics in one line of a log, and the epoch and step that the line gives for them."""

import re
from dataclasses import dataclass, field

from jobs.curves import names

NUMBER = r"[-+]?(?:(?:\d{1,3}(?:,\d{3})+\.\d+|\d+(?:[.,]\d+|\.(?=e))?|\.\d+)(?:e[-+]?\d+)?|nan|inf(?:inity)?)"
_COUNT = r"(\d{1,3}(?:,\d{3}){1,3}(?!\d)|\d{1,12})"
_LINK = r"""['"]?\s{0,20}[:=#]?\s{0,20}[\[('"]?\s{0,20}"""
_TOTAL = rf"(?:\]?\s{{0,9}}(?:/|of|out of)\s{{0,9}}{_COUNT})?"
_OWN_WORD = r"(?:(?<![\w/.\-])|(?<=train/)|(?<=trainer/)|(?<=current_))"

_STAMP = re.compile(r"(?<!\d)(?:\d{2,4}[-/]\d\d[-/]\d{2,4}t?|(?:\d\d/\d\d )?\d{1,4}:\d\d:\d\d(?:[.,]\d+)?z?)")
_RANK = re.compile(
    r"^ {0,3}(\d{1,4}): (?=\D)|(?:\b(?:local_|global_)?rank['\"]?|\[(?:default|gpu))[ :=_]{0,3}(\d{1,4})\b"
)
_TQDM = re.compile(
    r"(?:(?<![\d.])\d{1,3}%\s?(?:\|[^|]{0,400}\|)?\s{0,9}(\d{1,12})/(\d{1,12})|(?<![\w.])(\d{1,12})(?:it|batch))"
    r" \[[\d:]+(?:<[\d:?]+)?, +[^,\]]+"
)
_KERAS = re.compile(r"\s{0,20}(\d{1,12})/(\d{1,12}|unknown) +(?:\[[=>.]+\]|━+|- \d+s)")
_EPOCH = re.compile(rf"{_OWN_WORD}(?:epoch|ep)(?:\([a-z]+\))?{_LINK}(\d{{1,9}}(?:\.\d+)?(?:e-\d+)?)(?!\w){_TOTAL}")
_STEPS = [
    re.compile(rf"{start}(?:{words})(?:\([a-z]+\))?{_LINK}{_COUNT}(?:\.0+)?(?!\w|\.\d){_TOTAL}")
    for start, words in (
        (r"\b", "global[_ ]steps?|num_updates|total_timesteps"),
        (_OWN_WORD, "_?step|train_step|iter|iteration|itr?|batch|batch_idx?|update|episode|round|generation"),
    )
]
_COCO = re.compile(r"\(ap\) @\[ iou=0\.50:0\.95 \| area= +all \| maxdets= ?\d+ \] = (\d\.\d+)")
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
_FILLER_WORDS = """info debug warning root the an and with is was of at for on in to done finished completed complete a
    ended end current average avg mean set epoch step iter batch batches s ms sec seconds nan inf"""
_FILLERS = frozenset(_FILLER_WORDS.split())
_SPLIT = re.compile(rf"(?<![\w/.\-])({'|'.join(names.SPLITS)})(?![\w/.\-])")
_NAMED_SPLIT = re.compile(rf"\b(?:split|mode|phase|stage)\W{{1,5}}({'|'.join(names.HELD_OUT)})\b")
_ASIDE = re.compile(r"\b(?:best|sav(?:ed|ing)|load(?:ed|ing)|resum[a-z]+|restor[a-z]+|namespace|warning:)(?![\w-])")
_ELSEWHERE = re.compile(r"\b(?:at|from|to|for|after|every|until|last|start|max|num|total|warmup) $")


@dataclass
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


def number(text: str) -> float:
    return float(text.replace(",", "" if "." in text else "."))


def read(line: str) -> Reading:
    """Read a line that is in lower case and has no colour codes."""
    found = Reading()
    if bar := _KERAS.match(line):
        found.bar, found.step, found.steps = "keras", int(bar[1]), _count(bar[2])
        found.metrics = _metrics(line[bar.end() :], has_step=True, prefix="")
        return found
    if "@[ iou=" in line:  # Of COCO's twelve lines, the first has the usual score. Their IoU is a threshold.
        coco = _COCO.search(line)
        return Reading({"map": float(coco[1])} if coco else {})
    if " [" in line and (bar := _TQDM.search(line)):
        found.bar, line = "tqdm", f"{line[: bar.start()]} | {line[bar.end() :]}"
    line = _STAMP.sub(" ", line)
    if rank := _RANK.search(line):
        found.rank, line = int(rank[1] or rank[2]), f"{line[: rank.start()]} | {line[rank.end() :]}"
    if (aside := _ASIDE.search(line)) and _is_opened_by(aside, line):
        # It tells of an earlier step. Only a best value is kept, under a name of its own.
        return Reading(_metrics(line, has_step=False, prefix="best") if aside[0] == "best" else {})
    rest, is_elsewhere = _take_position(line, found)
    found.metrics = _metrics(rest, has_step=found.has_position or bool(bar), prefix="")
    if is_elsewhere and not found.metrics:
        return Reading()
    if bar and found.step is None:
        found.step, found.steps = int(bar[1] or bar[3]), _count(bar[2])
    elif found.metrics and found.step is None:
        _take_bare_counts(rest, found)
    if "train_runtime" in line:  # The Hugging Face Trainer's summary has the mean loss of the whole run.
        return Reading({f"mean_{name}": value for name, value in found.metrics.items() if names.is_known(name)})
    return found


def _count(text: str | None) -> int | None:
    return int(text.replace(",", "")) if text and text[0].isdigit() else None


def _is_fraction(epoch: re.Match[str]) -> bool:
    """Some releases of the Hugging Face Trainer print each number in quotes, and a whole one with no decimals."""
    return not epoch[1].isdigit() or epoch[0].endswith(f"'{epoch[1]}")


def _is_opened_by(aside: re.Match[str], line: str) -> bool:
    before = line[: aside.start()]
    has_metric = any(names.is_known(value["name"]) for value in _VALUE.finditer(before))
    return not (has_metric or any(pattern.search(before) for pattern in (_EPOCH, *_STEPS)))


def _take_position(line: str, found: Reading) -> tuple[str, bool]:
    """Return the line without its epoch and step, and whether it only speaks of them, as in "stops at step 5"."""
    is_elsewhere = False
    if epoch := _EPOCH.search(line):
        found.epoch, found.epochs, found.is_fraction = float(epoch[1]), _count(epoch[2]), _is_fraction(epoch)
        is_elsewhere = bool(_ELSEWHERE.search(line[max(epoch.start() - 12, 0) : epoch.start()]))
        split = epoch[0].partition("(")[2].partition(")")[0]
        line = f"{line[: epoch.start()]} {split if split in names.SPLITS else ''} | {line[epoch.end() :]}"
    if step := _STEPS[0].search(line) or _STEPS[1].search(line):
        found.step, found.steps = _count(step[1]), _count(step[2])
        is_elsewhere |= bool(_ELSEWHERE.search(line[max(step.start() - 12, 0) : step.start()]))
        line = f"{line[: step.start()]} | {line[step.end() :]}"
    return line, is_elsewhere


def _take_bare_counts(line: str, found: Reading) -> None:
    """Take a position that has no word: [2, 4000], [3/5][50/782] or 200/2983."""
    if found.epoch is None and (pair := _PAIR.search(line)):
        found.epoch, found.step = float(pair[1]), int(pair[2])
    elif "/" in line:
        rest = _VALUE.sub(lambda value: "" if value["sign"] or names.is_known(value["name"]) else value[0], line)
        fractions = [(int(done), int(total)) for done, total in _FRACTION.findall(rest) if int(done) <= int(total)]
        if len(fractions) > 1 and found.epoch is None:
            found.epoch, found.epochs = fractions.pop(0)
        if fractions:
            found.step, found.steps = fractions[0]


def _metrics(line: str, *, has_step: bool, prefix: str) -> dict[str, float]:
    """Return the known metrics, and beside a step also other numbers that have decimals and a name."""
    values = [(_name_of(value, line, prefix), value) for value in _VALUE.finditer(line)]
    has_known = any(names.is_known(name) for name, _value in values)
    metrics: dict[str, float] = {}
    for name, value in values:
        if not names.is_known(name):
            is_named = value["sign"] or has_known or name in names.SPLITS or names.goal_of(name)
            is_whole = value["number"].lstrip("+-").isdigit()
            if not (has_step and is_named) or is_whole or names.is_excluded(name) or name in _FILLERS:
                continue
        amount = number(value["number"])
        if value["whole"]:
            if not (whole := float(value["whole"])):
                continue
            amount = (100 if value["percent"] else 1) * amount / whole
        metrics.setdefault(name, amount)
    return metrics


def _name_of(value: re.Match[str], line: str, prefix: str) -> str:
    """Join the name with the words before it, and with the split that the line has named, as in "Test set: loss"."""
    start, name = value.start(), value["name"].rstrip(".-")
    words = [value["split"]] if value["split"] in names.SPLITS else []
    if before := _WORDS_BEFORE.search(line, max(start - 50, 0), start):
        own = re.split(r"\b(?:nan|inf|infinity) ", before[0])[-1]  # Those end the value before this one.
        words += [word for word in own.split() if word not in _FILLERS]
    name = "_".join([*words, name])
    if names.goal_of(name) and not any(word in names.SPLITS for word in names.words_of(name)):
        splits = _NAMED_SPLIT.findall(line) or _SPLIT.findall(line, 0, start)
        if splits and splits[-1] in names.HELD_OUT:
            name = f"{splits[-1]}_{name}"
    return (name if not prefix or prefix in name else f"{prefix}_{name}")[:60]
