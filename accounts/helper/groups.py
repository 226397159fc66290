"""This module manages the Slurm account of a course or a project, and the reservations for its lab hours."""

from __future__ import annotations

import re
import time
from pathlib import Path
from typing import Any

from . import records, slurm
from .system import Failure, Taken, checked, run


def apply(name: str, owner: str, terms: dict[str, Any]) -> None:
    """Create or update the account. `terms` has parent, gpus (None for no limit) and budget."""
    parent = checked(terms["parent"], slurm.WORD, "Slurm account")
    if not slurm.has_accounting():  # Slurm then takes any name as a job's account, and nobody else can have made it.
        if not owner_file(name).exists():
            owner_file(name).write_text(owner)
        check_owner(name, owner)
        return
    query = ("-nP", "show", "associations", slurm.cluster(), f"accounts={name}", "WOPLimits")
    lines = slurm.sacctmgr(*query, "format=User,GrpTRES,GrpTRESMins").splitlines()
    account_row = next((line.split("|") for line in lines if line.startswith("|")), None)
    if not owner_file(name).exists():
        if slurm.sacctmgr("-nP", "show", "accounts", name):
            raise Taken(f"The Slurm account {name} is not the portal's.")
        owner_file(name).write_text(owner)
    check_owner(name, owner)
    if account_row is None:
        slurm.sacctmgr("-i", "add", "account", name, slurm.cluster(), f"parent={parent}")
        account_row = ["", "", ""]
    # Slurm would count an older account's earlier use against a budget, so there the portal alone keeps it.
    changes = {} if before_file(name).exists() else slurm.budget(terms, {"GrpTRESMins": account_row[2]})
    gpus, present = -1 if terms["gpus"] is None else int(terms["gpus"]), re.search(r"gres/gpu=(\d+)", account_row[1])
    if slurm.counts_gpus() and gpus != (int(present[1]) if present else -1):
        changes["GrpTRES"] = f"gres/gpu={gpus}"
    if changes:
        values = [f"{key}={value}" for key, value in changes.items()]
        slurm.sacctmgr("-i", "modify", "account", "where", f"name={name}", slurm.cluster(), "set", *values)


def reserve(name: str, owner: str, wanted: list[dict[str, Any]]) -> list[str]:
    """Make the reservations and return Slurm's refusals. Each has starts and ends (Unix times), nodes and partition."""
    check_owner(name, owner)
    output = run("scontrol", "--oneliner", "show", "reservation")
    present = set(re.findall(rf"^ReservationName=({re.escape(name)}\.lab\.\S+)", output, re.MULTILINE))
    commands, faults = {}, []
    for reservation in wanted:
        starts, ends, nodes = int(reservation["starts"]), int(reservation["ends"]), int(reservation["nodes"])
        partition = checked(reservation["partition"], r"\w[\w.-]{0,63}", "partition")
        # The name holds the terms, so a changed reservation is a new one. MAGNETIC draws the account's jobs in
        # though they do not name it, and FLEX lets them run past its end.
        label = f"{name}.lab.{starts}.{(ends - starts) // 60}.{nodes}.{partition}"
        times = [f"StartTime={f'uts{starts}' if starts > time.time() else 'now'}", f"EndTime=uts{ends}"]
        place = [f"PartitionName={partition}", f"NodeCnt={nodes}", f"Accounts={name}", "Flags=MAGNETIC,FLEX"]
        commands[label] = ["create", "reservation", f"ReservationName={label}", *times, *place]
    deletions = [["delete", f"ReservationName={label}"] for label in present - set(commands)]
    for command in [*deletions, *(command for label, command in commands.items() if label not in present)]:
        try:
            run("scontrol", *command)
        except Failure as error:
            faults.append(str(error))
    return faults


def owner_file(name: str) -> Path:
    return records.FOLDER / f"{checked(name, slurm.WORD, 'Slurm account')}.account"


def before_file(name: str) -> Path:
    """Return the file with the account's limits before a hand-over. An account that the portal made has none."""
    return owner_file(name).with_suffix(".before")


def check_owner(name: str, owner: str) -> None:
    if not owner_file(name).exists() or owner_file(name).read_text() != owner:
        raise Taken(f"The Slurm account {name} was not made for this course.")
