"""The Slurm account of a course or a project, and the reservations for its lab hours."""

from __future__ import annotations

import re
import time
from pathlib import Path
from typing import Any

from . import records, slurm
from .system import Failure, Taken, checked, run


def apply(name: str, owner: str, terms: dict[str, Any]) -> None:
    """`terms` has parent, gpus (None for no limit) and budget."""
    note, parent = _note(name), checked(terms["parent"], slurm.WORD, "Slurm account")
    listed = ("-nP", "show", "associations", slurm.cluster(), f"accounts={name}", "WOPLimits")
    lines = slurm.sacctmgr(*listed, "format=User,GrpTRES,GrpTRESMins").splitlines()
    own = next((line.split("|") for line in lines if line.startswith("|")), None)
    if not note.exists():
        if slurm.sacctmgr("-nP", "show", "accounts", name):
            raise Taken(f"The Slurm account {name} is not the portal's.")
        note.write_text(owner)
    _check_owner(name, owner)
    if own is None:
        slurm.sacctmgr("-i", "add", "account", name, slurm.cluster(), f"parent={parent}")
        own = ["", "", ""]
    changes = slurm.budget(terms, {"GrpTRESMins": own[2]})
    gpus, present = -1 if terms["gpus"] is None else int(terms["gpus"]), re.search(r"gres/gpu=(\d+)", own[1])
    if gpus != (int(present[1]) if present else -1):
        changes["GrpTRES"] = f"gres/gpu={gpus}"
    if changes:
        values = [f"{key}={value}" for key, value in changes.items()]
        slurm.sacctmgr("-i", "modify", "account", "where", f"name={name}", slurm.cluster(), "set", *values)


def reserve(name: str, owner: str, wanted: list[dict[str, Any]]) -> list[str]:
    """Each has starts and ends, in seconds since 1970, nodes and partition. Returns what Slurm would not do."""
    _check_owner(name, owner)
    said = run("scontrol", "--oneliner", "show", "reservation")
    present = set(re.findall(rf"^ReservationName=({re.escape(name)}\.lab\.\S+)", said, re.MULTILINE))
    commands, faults = {}, []
    for each in wanted:
        starts, ends, nodes = int(each["starts"]), int(each["ends"]), int(each["nodes"])
        partition = checked(each["partition"], r"\w[\w.-]{0,63}", "partition")
        # Named after its terms, so one that changes is another. MAGNETIC draws the account's jobs in
        # though they do not name it, and FLEX lets them run past its end.
        label = f"{name}.lab.{starts}.{(ends - starts) // 60}.{nodes}.{partition}"
        times = [f"StartTime={f'uts{starts}' if starts > time.time() else 'now'}", f"EndTime=uts{ends}"]
        place = [f"PartitionName={partition}", f"NodeCnt={nodes}", f"Accounts={name}", "Flags=MAGNETIC,FLEX"]
        commands[label] = ["create", "reservation", f"ReservationName={label}", *times, *place]
    gone = [["delete", f"ReservationName={label}"] for label in present - set(commands)]
    for command in [*gone, *(command for label, command in commands.items() if label not in present)]:
        try:
            run("scontrol", *command)
        except Failure as error:
            faults.append(str(error))
    return faults


def _note(name: str) -> Path:
    return records.FOLDER / f"{checked(name, slurm.WORD, 'Slurm account')}.account"


def _check_owner(name: str, owner: str) -> None:
    if not _note(name).exists() or _note(name).read_text() != owner:
        raise Taken(f"The Slurm account {name} was not made for this course.")
