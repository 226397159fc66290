"""This module takes over a Slurm account that was there before the portal, and puts it back as it was.

Only limits on GPUs at once, on a job's length and on submitting are ever changed. The QoS, shares and budgets stay.
"""

from __future__ import annotations

import json
from typing import Any

from . import groups, records, slurm
from .records import Record
from .system import Failure, Taken


def show(name: str) -> dict[str, Any]:
    """Return the limits of the account, and of each association in it, that a hand-over would replace."""
    rows = _rows(name)
    return {
        "account": _limits(rows[""]),
        "counts_gpus": slurm.counts_gpus(),
        "users": {user: _limits(row) for user, row in rows.items() if user},
        "before": json.loads(groups.before_file(name).read_text()) if groups.before_file(name).exists() else None,
        # A managed association that has no earlier limits is one that the portal added.
        "managed": {record.name: record.taken.get(name) for record in records.all_records() if name in record.accounts},
    }


def take(name: str, owner: str) -> None:
    limits = _limits(_rows(name)[""])
    if not groups.before_file(name).exists():  # Otherwise it is taken already, and its first limits must be kept.
        if groups.owner_file(name).exists() or any(name in record.accounts for record in records.all_records()):
            raise Taken(f"The portal has made {name} or associations in it, so it cannot be handed over.")
        groups.before_file(name).write_text(json.dumps(limits))
    groups.owner_file(name).write_text(owner)


def take_associations(record: Record, wanted: dict[str, Any]) -> None:
    """Start to manage the person's associations in those of the wanted accounts that were handed over."""
    names = [name for name in wanted if name not in record.accounts and groups.before_file(name).exists()]
    for row in slurm.associations(record.name).get(record.name, []) if names else ():
        if row["Account"] in names and not row["Partition"]:
            record.taken[row["Account"]] = _limits(row)
            record.accounts.append(row["Account"])
            record.save()


def give_back_associations(record: Record) -> None:
    """Restore the associations that were taken over for a person whose link is undone. They are the real holder's."""
    for row in slurm.associations(record.name).get(record.name, []) if record.taken else ():
        if row["Account"] in record.taken and not row["Partition"]:
            _restore_user(row, record.taken[row["Account"]])
    record.accounts, record.taken = [name for name in record.accounts if name not in record.taken], {}
    record.save()


def give_back(name: str, owner: str) -> None:
    """Restore each limit, and close the associations that the portal added."""
    if not groups.owner_file(name).exists():
        return
    groups.check_owner(name, owner)
    if not groups.before_file(name).exists():
        raise Failure(f"The portal made the account {name}, so there is nobody to hand it back to.")
    exists = bool(slurm.sacctmgr("-nP", "show", "accounts", name))
    rows = _rows(name) if exists else {}
    if exists:
        groups.reserve(name, owner, [])
        before = json.loads(groups.before_file(name).read_text())
        _restore(rows[""], {"GrpTRES": before["GrpTRES"]}, "account", f"name={name}")
    for record in (record for record in records.all_records() if name in record.accounts):
        if record.name in rows:
            _restore_user(rows[record.name], record.taken.get(name, slurm.CLOSED))
        record.accounts.remove(name)
        record.taken.pop(name, None)
        record.save()
    groups.owner_file(name).unlink()
    groups.before_file(name).unlink()


def _restore_user(row: slurm.Row, limits: dict[str, str]) -> None:
    _restore(row, limits, "user", f"name={row['User']}", f"account={row['Account']}", 'partition=""')


def _restore(row: slurm.Row, limits: dict[str, str], kind: str, *where: str) -> None:
    if values := [f"{name}={value}" for name, value in limits.items() if _limits(row)[name] != value]:
        slurm.sacctmgr("-i", "modify", kind, "where", *where, slurm.cluster(), "set", *values)


def _rows(name: str) -> dict[str, slurm.Row]:
    """Return the account's associations by user, and its own under the empty name. Those of a partition are left."""
    groups.owner_file(name)  # This checks the name.
    found = slurm.associations(account=name)
    rows = {user: row for user in found for row in found[user] if not row["Partition"]}
    if name == "root" or "" not in rows:
        raise Failure(f"Slurm has no account {name} on this cluster that could be handed over.")
    return rows


def _limits(row: slurm.Row) -> dict[str, str]:
    limits = slurm.current_limits(row)
    return {name: limits[name] for name in ("MaxWall", *slurm.CLOSED)} | {"GrpTRES": limits["GrpTRES"] or "gres/gpu=-1"}
