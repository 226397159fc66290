"""Makes a batch script that goes on over time limits, preemption and node failure, by Slurm's own requeue.

One line at its start runs `keep_going.bash`, which is written at its end. So the script needs nothing but sbatch.
"""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

# The script exits with one of these when it starts no further leg. Each names a cause of the diagnosis.
# They are below 128, because sacct takes that off a higher one.
STOPS = {96: "total-reached", 97: "nothing-saved", 98: "requeue-refused"}
OPTIONS = ("requeue", "open-mode", "signal")
# A container's shell runs this first, so that it starts no further command after a warning.
IN_CONTAINER = 'eval "${LEG_TRAP-}"\n'
WARNING = "[keep going] The leg's time is nearly over, so its programs are asked to save."

_RUN_THE_END = """[[ ${leg_number-} ]] || eval "$(sed '1,/^exit  # The rest keeps/d' "$0")"\n"""
_START = re.compile(
    rf"^leg_total_minutes=([1-9][0-9]{{0,6}}) leg_saves_in=(.*)  # keep going until done\n{re.escape(_RUN_THE_END)}",
    re.MULTILINE,
)
_END = "\nexit  # The rest keeps the job going until it is done.\n"
_KEEPER = Path(__file__).with_name("keep_going.bash").read_text(encoding="utf-8")
_BEGINS = re.compile(r"^\[keep going\] Leg ([0-9]{1,9}) begins\.$", re.MULTILINE)
_REQUEUED = re.compile(r"DUE TO (?:JOB REQUEUE|PREEMPTION|NODE FAILURE).*")


@dataclass(frozen=True)
class Legs:
    total_minutes: int
    saves_in: str = ""  # If this is empty, the folders that the job's programs run in or name are searched.


def options(minutes: int | None) -> dict[str, str]:
    """Return the options for legs of that length. The warning comes a tenth early, within 20 seconds and 10 minutes."""
    lead = min(max(6 * (minutes or 60), 20), 600)
    return dict(zip(OPTIONS, ("", "append", f"B:USR1@{lead}"), strict=True))


def wrap(body: str, legs: Legs) -> str:
    folder = legs.saves_in
    quoted = "~/" + shlex.quote(folder[2:]) if f"{folder}/".startswith("~/") else shlex.quote(folder)
    start = f"leg_total_minutes={legs.total_minutes} leg_saves_in={quoted}  # keep going until done\n{_RUN_THE_END}"
    return f"{start}{body}{_END}{_KEEPER}"


def read(script: str) -> Legs | None:
    if _END not in script or not (found := _START.search(script)):
        return None
    try:
        return Legs(int(found[1]), "".join(shlex.split(found[2][:2000])))
    except ValueError:
        return Legs(int(found[1]))


def unwrap(script: str, *, keep_lines: bool = False) -> str:
    """Return the script without what `wrap` added. With `keep_lines`, its other lines keep their numbers."""
    if not read(script):
        return script
    own = _START.sub("\n\n" * keep_lines, script.rpartition(_END)[0], count=1)
    return own.replace(IN_CONTAINER, "\n" * keep_lines)


def stop_in(log: str, exit_code: int | None) -> tuple[str, list[str]] | None:
    """Return the cause and the line with which the script stopped. A program may exit with the same code."""
    said = re.findall(r"^\[keep going\] It stops, .*", last_leg(log), re.MULTILINE)
    return (STOPS[exit_code], said[-1:]) if said and exit_code in STOPS else None


def number_begun(line: str) -> int:
    """Return the number of the leg that this line of a log begins, or 0."""
    return int(found[1]) if (found := _BEGINS.match(line)) else 0


def last_leg(log: str) -> str:
    """Return what the last leg wrote. `log` may be the two ends of a file, or several files in a row."""
    _before, *parts = _BEGINS.split(log)
    if not parts:
        return log
    numbers, texts = list(map(int, parts[::2])), parts[1::2]
    # Where the start of a leg has been cut out, Slurm's line about the end of the one before still shows.
    return "\n".join(
        _REQUEUED.split(text)[-1] for number, text in zip(numbers, texts, strict=True) if number == numbers[-1]
    )
