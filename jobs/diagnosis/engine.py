"""Finds the first cause in a log.

Each line gets the first rule that matches it. An error that the job then worked on past is not blamed. Of the rest the
earliest fatal one is taken, and then traced back through what explains it. If that finds no cause, a program that died
is blamed wherever in the log that was, since what follows may be its buffered output or another command's.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from jobs.diagnosis import middle, tracebacks
from jobs.diagnosis.rules import Rule, Rulebook

HEAD_BYTES, TAIL_BYTES = 32 * 1024, 160 * 1024
MAX_LINE = 700
OVERLAP = MAX_LINE  # The search of the middle reaches this far into each end, for the lines that are cut there.
NONE, UNKNOWN = "none", "unknown"
_COLOUR = re.compile(r"\x1b\[[0-9;?]{0,20}[A-Za-z]")
_LAUNCHER_PREFIX = re.compile(
    r"^(?:\[(?:rank|default)\d+\]: ?| {0,3}\d{1,4}: |\[\d+,\d+\]<std\w+>: ?|\(\w+ pid=\d+\) )+"
)
_AFTER_A_BAR = re.compile(r"(?<=[^\s/])(?=slurmstepd\S{0,80}: error|srun: (?:error|Job step))")
_ENDS_A_RUN = re.compile(r"\*\*\* JOB .* DUE TO (?:JOB REQUEUE|PREEMPTION|NODE FAIL|TIME LIMIT)")
_LAST_WORDS = 40  # Other ranks and buffers may print this many lines of work after a failure.
# Python goes on after these.
_IGNORED_ERROR = re.compile(r"^Exception ignored|^--- Logging error|, in _run_finalizers$")
_FROM_THE_SHELL = re.compile(r"slurm_script|: line \d+: |^\S+: (?:can.t open file|error|cannot)|^FATAL|^\w+Error: ")


@dataclass(frozen=True)
class Diagnosis:
    cause: str
    title: str
    advice: str
    evidence: list[str]


@dataclass(frozen=True)
class _Event:
    index: int
    cause: str
    kind: str
    explains: frozenset[str]


def excerpt(size: int, read: Callable[[int, int], bytes]) -> bytes:
    """Return a log's start, the errors in its middle, and its end. `read` takes an offset and a length."""
    if size <= HEAD_BYTES + TAIL_BYTES:
        return read(0, size)
    found = middle.search(read, HEAD_BYTES - OVERLAP, size - TAIL_BYTES + OVERLAP)
    return join(read(0, HEAD_BYTES), found, read(size - TAIL_BYTES, TAIL_BYTES))


def join(head: bytes, found: bytes, tail: bytes) -> bytes:
    """Join the parts of a log, without the lines that were cut."""
    parts = head[: head.rfind(b"\n") + 1], found[: found.rfind(b"\n") + 1]
    return b"".join(parts) + tail[tail.find(b"\n", 0, len(tail) // 2) + 1 :]


def diagnose(log: str, book: Rulebook, *, failed: bool = False, verdict: str = "", facts: str = "") -> Diagnosis:
    """Find the cause. `verdict` is the one that the job's state gives, and `facts` are words for a rule's `when`."""
    lines = _last_run(_lines(log), book)
    raised = {traceback.end: traceback for traceback in tracebacks.find(lines)}
    events = list(_events(lines, book, f"{facts}\n{log}", raised))
    if verdict:
        explains = next((rule.explains for rule in book.rules if rule.cause == verdict), frozenset[str]())
        events.append(_Event(len(lines), verdict, "verdict", explains))
    chosen = _first_cause(lines, events, book, failed)
    if chosen is None or chosen.kind == "soft" or chosen.cause in (UNKNOWN, "file-not-found"):
        chosen = _cause_of_death(lines, events, book, raised, chosen.index if chosen else len(lines)) or chosen
    if chosen is None:
        name = UNKNOWN if failed else NONE
        shown = [line for line in lines if line.strip()][-3:] if failed else []
    else:
        name, shown = chosen.cause, _evidence(lines, chosen, events)
    return Diagnosis(name, book.causes[name].title, book.causes[name].advice, shown)


def _lines(log: str) -> list[str]:
    text = _COLOUR.sub("", log.removeprefix("\ufeff")).replace("\r\n", "\n").replace("\0", "")
    text = re.sub(r"\r(?=['\"’]|: )", r"\\r", text)  # A carriage return inside a name is a finding, not a progress bar.
    lines = re.split(r"[\r\n]", _AFTER_A_BAR.sub("\n", text.replace("\b", "")))
    return [_LAUNCHER_PREFIX.sub("", line[:MAX_LINE]) for line in lines]


def _last_run(lines: list[str], book: Rulebook) -> list[str]:
    """Leave out earlier runs. A job that Slurm stopped and that then worked on has been started again."""
    ends = [index for index, line in enumerate(lines) if "*** JOB" in line and _ENDS_A_RUN.search(line)]
    worked_until = _last_match(lines, set(), book.progress, book) if ends else 0
    return lines[max((end + 1 for end in ends if worked_until - end > _LAST_WORDS), default=0) :]


def _events(
    lines: list[str], book: Rulebook, everything: str, raised: dict[int, tracebacks.Traceback]
) -> Iterator[_Event]:
    # One search of all the text rules most patterns out, and is far quicker than a search of each line.
    # Blank lines are left out, since a pattern such as ^\s+ would run on over them from each one.
    text = "\n".join(line for line in dict.fromkeys(lines) if line.strip())
    rules = [
        rule for rule in book.rules if rule.pattern.search(text) and (not rule.when or rule.when.search(everything))
    ]
    rules = [_in_context(rule, text) for rule in rules]
    rule_of = {line: next((rule for rule in rules if rule.pattern.search(line)), None) for line in set(lines)}
    is_ignored = False
    for index, line in enumerate(lines):
        begins = bool(_IGNORED_ERROR.search(line))
        is_ignored |= index in raised and raised[index].is_handled
        rule = rule_of[line]
        if not rule and index in raised and raised[index].is_uncaught:  # An exception may have any name.
            rule = next(rule for rule in reversed(book.rules) if rule.cause == "python-error")
        if rule:
            kind = "noise" if (begins or is_ignored) and rule.kind != "verdict" else rule.kind
            yield _Event(index, rule.cause, kind, rule.explains)
        is_ignored = begins or (is_ignored and line.startswith((" ", "Traceback")))


def _in_context(rule: Rule, text: str) -> Rule:
    also = {cause for cause, pattern in rule.explains_when.items() if re.search(pattern, text)}
    return replace(rule, explains=rule.explains | also)


def _first_cause(lines: list[str], events: list[_Event], book: Rulebook, failed: bool) -> _Event | None:
    events = [event for event in events if event.kind != "noise"]
    errors = [event for event in events if event.kind != "hint"]
    marked = {event.index for event in events}
    last_progress, last_closing = (_last_match(lines, marked, sign, book) for sign in (book.progress, book.closing))
    if not failed and any(event.kind == "soft" for event in errors):
        ran_until = _last_match(lines, marked, book.activity, book)
        errors = [event for event in errors if event.kind != "soft" or event.index > ran_until]
    unresolved = [
        event
        for event in errors
        if event.kind == "verdict"
        or (event.index > last_progress and (event.index > last_closing or _ends_a_command(lines, event)))
    ]
    # Other ranks may print a few more steps after the one that failed.
    last_output = max(last_progress, last_closing)
    recent = [event for event in errors if event.kind == "fatal" and 0 < last_output - event.index < _LAST_WORDS]
    named = [event for event in unresolved if event.cause != UNKNOWN]
    decisive = [event for event in named if event.kind in ("fatal", "verdict")]
    soft = [event for event in named if event.kind == "soft"]
    after_progress = [event for event in recent if event.index > last_progress]
    candidates = decisive or after_progress[:1] or soft or recent[-1:] or named or unresolved
    if not (candidates and (unresolved or failed)):
        return None
    chosen = candidates[0]
    if chosen.cause == "python-error":
        chosen = next((event for event in decisive[1:5] if _rephrases(lines, chosen, event)), chosen)
    unresolved_set = set(unresolved)
    possible = [event for event in events if event.kind != "fatal" or event in unresolved_set]
    for _step in range(4):
        # A verdict comes from the scheduler itself. An old warning does not overturn it.
        suspects = unresolved if chosen.kind == "verdict" else possible
        roots = (event for event in suspects if chosen.cause in event.explains and event.kind != "symptom")
        likely = (root for root in roots if root.index < chosen.index or root.kind not in ("soft", "hint"))
        chosen = next(likely, chosen)
    return chosen


def _cause_of_death(
    lines: list[str], events: list[_Event], book: Rulebook, raised: dict[int, tracebacks.Traceback], before: int
) -> _Event | None:
    """Return why the first program died that did so before the given line, if that is known."""
    for event in events:
        if event.index >= before:
            break
        is_uncaught = event.index in raised and raised[event.index].is_uncaught
        if event.kind == "noise" or not (is_uncaught or book.death.search(lines[event.index])):
            continue
        end = event.index + 1
        if not any(map(book.recovery.search, lines[end : end + 4])):
            found = _first_cause(lines[:end], [earlier for earlier in events if earlier.index < end], book, True)
            return found if found and found.cause not in (UNKNOWN, "cancelled") else None
    return None


def _last_match(lines: list[str], marked: set[int], pattern: re.Pattern[str], book: Rulebook) -> int:
    backwards = (index for index in reversed(range(len(lines))) if index not in marked)
    plain = (index for index in backwards if not lines[index].startswith(("  ", "+")))
    matching = (index for index in plain if pattern.search(lines[index], 0, 200))
    return next((index for index in matching if not book.aside.search(lines[index])), -1)


def _ends_a_command(lines: list[str], event: _Event) -> bool:
    ends_traceback = any(line.startswith("  ") for line in lines[max(event.index - 1, 0) : event.index])
    return event.kind in ("soft", "symptom") or ends_traceback or bool(_FROM_THE_SHELL.search(lines[event.index]))


def _rephrases(lines: list[str], general: _Event, later: _Event) -> bool:
    """Return whether a later error of the same chain says more, as a missing file does after a KeyError in a cache."""
    between = lines[general.index + 1 : later.index]
    is_chained = any(map(tracebacks.CHAINED.search, between[:3])) or len(between) < 3
    return is_chained and later.kind == "fatal" and later.cause not in (general.cause, *general.explains)


def _evidence(lines: list[str], chosen: _Event, events: list[_Event]) -> list[str]:
    same = [event.index for event in events if event.cause == chosen.cause and chosen.index <= event.index < len(lines)]
    if not same:
        return []
    start = same[0]
    frames = [i for i in range(max(start - 80, 0), start) if tracebacks.FRAME.match(lines[i])]
    is_traceback = frames and all(line.startswith(" ") for line in lines[frames[-1] : start])
    own = [i for i in frames if "-packages/" not in lines[i] and "<frozen" not in lines[i]] if is_traceback else []
    place = [i for i in (own[-1], own[-1] + 1) if i < start] if own else []
    continuation = [start + 1] if lines[start].rstrip().endswith(":") and start + 1 < len(lines) else []
    return list(dict.fromkeys(lines[index].rstrip() for index in [*place, start, *continuation, *same[1:3]]))
