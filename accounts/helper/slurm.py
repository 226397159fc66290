"""This module manages a user's Slurm associations. An ended one is closed, not deleted, so its history stays whole."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from .records import Record
from .system import Failure, checked, run

WORD = r"[a-z0-9_][a-z0-9_.-]{0,63}"
# A QoS that sets one of these overrides the association's, so closing sets all three.
_JOB_CAPS = ("MaxSubmitJobs", "GrpSubmitJobs", "GrpJobs")
_COLUMNS = ("User", "Account", "Partition", "GrpTRES", "GrpTRESMins", "MaxWall", "QOS", "DefaultQOS", *_JOB_CAPS)
CLOSED, _OPEN = dict.fromkeys(_JOB_CAPS, "0"), dict.fromkeys(_JOB_CAPS, "-1")

Row = dict[str, str]


@dataclass
class Change:
    account: str
    partition: str
    values: dict[str, str]
    is_new: bool = False


def associations(*names: str, account: str = "") -> dict[str, list[Row]]:
    """Return the associations by user, with no inherited limits. With no names, return everyone's."""
    if not has_accounting():
        return {}
    users = [f"users={','.join(names)}"] if names else []
    users += [f"accounts={account}"] if account else []
    text = sacctmgr("-nP", "show", "associations", cluster(), *users, "WOPLimits", f"format={','.join(_COLUMNS)}")
    found: dict[str, list[Row]] = {}
    for cells in (line.split("|") for line in text.splitlines()):
        found.setdefault(cells[0], []).append({column: cells[index] for index, column in enumerate(_COLUMNS)})
    return found


def plan(record: Record, rows: list[Row], wanted: dict[str, Any], suspended: bool) -> list[Change]:
    """Return the changes to make. `wanted` has the gpus, minutes, qos and budget of each account the user needs."""
    changes, missing = [], dict.fromkeys(wanted if has_accounting() else ())
    for row in rows:
        account, partition = row["Account"], row["Partition"]
        missing.pop(account, None)
        if account in record.taken and not partition:
            values = _limits_of_taken(record.taken[account], wanted[account]) if account in wanted else CLOSED
        elif account in record.accounts and not partition:
            values = _limits(wanted[account]) | budget(wanted[account], row) if account in wanted else CLOSED
        else:  # It is not the portal's, so only a suspension closes it, and then it is put back as it was.
            values = CLOSED if suspended else record.set_aside.get(f"{account}|{partition}", {})
        current = current_limits(row)
        if differing := {name: value for name, value in values.items() if current.get(name) != value}:
            changes.append(Change(account, partition, differing))
    for account in missing:
        values = _limits(wanted[_checked_account(account)]) | budget(wanted[account], {})
        changes.append(Change(account, "", values, is_new=True))
    return changes


def _checked_account(account: str) -> str:
    if checked(account, WORD, "Slurm account") == "root":
        raise Failure("Nobody is added to Slurm's root account. Choose another.")
    return account


def lacks_own_account(record: Record, rows: list[Row], own: str) -> bool:
    """Return whether someone who could run jobs before their first course needs an association in the account `own`.

    Where Slurm asks for no association, it still charges every job of someone who has just one to that one.
    """
    is_enforced = re.search(r"^AccountingStorageEnforce\s*=.*\bassociations\b", _config(), re.MULTILINE)
    if is_enforced or record.taken or not has_accounting():
        return False
    return bool(own) and all(row["Account"] in set(record.accounts) - {own} for row in rows)


def apply(record: Record, wanted: dict[str, Any], suspended: bool, own: str = "") -> None:
    if not has_accounting():  # Slurm then knows no associations, and lets everyone run jobs.
        return
    rows, user = associations(record.name).get(record.name, []), [f"name={record.name}", cluster()]
    if lacks_own_account(record, rows, own):  # It has no limits, and stays when the courses end.
        _add(record, _checked_account(own), [])
        if rows:
            sacctmgr("-i", "modify", "user", "where", *user, "set", f"DefaultAccount={own}")
    changes = plan(record, rows, wanted, suspended)
    # The record is saved first, so that a helper that dies half way still knows what is its own.
    record.accounts = sorted({*record.accounts, *(change.account for change in changes if change.is_new)})
    for row in (row for row in rows if suspended and (row["Partition"] or row["Account"] not in record.accounts)):
        caps = {key: row[key] or "-1" for key in _JOB_CAPS}
        record.set_aside.setdefault(f"{row['Account']}|{row['Partition']}", caps)
    record.save()

    for change in changes:
        values = [f"{name}={value}" for name, value in change.values.items()]
        if change.is_new:
            _add(record, change.account, [value for value in values if not value.endswith(("=", "=-1"))])
        else:
            where = [*user, f"account={change.account}", f'partition="{change.partition}"']
            sacctmgr("-i", "modify", "user", "where", *where, "set", *values)
    if not suspended:
        record.set_aside = {}
        record.save()
    if wanted and set(record.accounts) - set(wanted):  # Else a plain sbatch would be charged to a closed account.
        default = sacctmgr("-nP", "show", "user", *user, "format=DefaultAccount").strip()
        if default in record.accounts and default not in (*wanted, *record.taken):
            sacctmgr("-i", "modify", "user", "where", *user, "set", f"DefaultAccount={min(wanted)}")


def _add(record: Record, account: str, values: list[str]) -> None:
    try:
        sacctmgr("-i", "add", "user", f"name={record.name}", cluster(), f"account={account}", *values)
    except Failure as error:
        # slurmdbd looks for an association by uid, and remembers the uids of accounts that have been removed.
        if "Nothing added" in str(error) and sacctmgr("-nP", "show", "accounts", account):
            raise Failure(
                f"Slurm added nothing to {account}. It may still know uid {record.uid} as a user who was removed. "
                "Delete that user with sacctmgr, or restart slurmdbd."
            ) from error
        raise


def budget(terms: dict[str, Any], row: Row) -> dict[str, str]:
    """Return the change to make to the GPU minutes. Types that accounting does not count cannot be limited."""
    current = dict(re.findall(r"(gres/gpu[^=,]*)=(\d+)", row.get("GrpTRESMins", "")))
    wanted = {name: str(int(minutes)) for name, minutes in terms["budget"].items() if name.lower() in _tracked_tres()}
    wanted = {name.lower(): minutes for name, minutes in wanted.items()}
    settings = ",".join(f"{name}={minutes}" for name, minutes in (dict.fromkeys(current, "-1") | wanted).items())
    return {} if wanted == current else {"GrpTRESMins": settings}


def unenforced() -> list[str]:
    """Return the reasons why Slurm would not enforce a budget."""
    if not has_accounting():
        return ["Slurm has no accounting, so no budget holds for jobs sent from a shell."]
    faults = [] if counts_gpus() else ["AccountingStorageTRES lacks gres/gpu, so Slurm counts no GPU hours."]
    if not re.search(r"^AccountingStorageEnforce\s*=.*\blimits\b", _config(), re.MULTILINE):
        faults.append("AccountingStorageEnforce lacks limits, so no budget holds for jobs sent from a shell.")
    return faults


def has_accounting() -> bool:
    return bool(re.search(r"^AccountingStorageType\s*=.*slurmdbd", _config(), re.MULTILINE))


def counts_gpus() -> bool:
    """Return whether GPUs can be limited. sacctmgr refuses a whole command that names a TRES unknown to it."""
    return "gres/gpu" in _tracked_tres()


@lru_cache
def _tracked_tres() -> list[str]:
    found = re.search(r"^AccountingStorageTRES\s*=\s*(\S+)", _config(), re.MULTILINE)
    return [name for name in (found[1] if found else "").lower().split(",") if name.startswith("gres/gpu")]


@lru_cache
def _config() -> str:
    return run("scontrol", "show", "config")


def _limits(terms: dict[str, Any]) -> dict[str, str]:
    minutes = int(terms["minutes"] or -1)
    gpus = {"GrpTRES": f"gres/gpu={int(terms['gpus'])}"} if counts_gpus() else {}
    values = {**gpus, "MaxWall": str(minutes), **_OPEN}
    qos = checked(terms["qos"], WORD, "QoS") if terms["qos"] else ""  # With none, the account's QoS applies.
    return values | {"QOS": qos, "DefaultQOS": qos or "-1"}


def _limits_of_taken(before: dict[str, str], terms: dict[str, Any]) -> dict[str, str]:
    """Return the limits in an account that was handed over. What the project does not set stays as it was."""
    caps = {name: "-1" if before[name] == "0" else before[name] for name in _JOB_CAPS}
    longest = str(int(terms["minutes"])) if terms["minutes"] else before["MaxWall"]
    gpus = {"GrpTRES": f"gres/gpu={int(terms['gpus'])}"} if counts_gpus() else {}
    return {**caps, **gpus, "MaxWall": longest}


def current_limits(row: Row) -> dict[str, str]:
    """Return the row's limits as `_limits` would write them."""
    wall = re.fullmatch(r"(?:(\d+)-)?(\d+):(\d+):\d+", row["MaxWall"])
    gpus = re.search(r"gres/gpu=\d+", row["GrpTRES"])
    return {
        **{name: row[name] or "-1" for name in (*_JOB_CAPS, "DefaultQOS")},
        "QOS": row["QOS"],
        "GrpTRES": gpus[0] if gpus else "",
        "MaxWall": str(int(wall[1] or 0) * 1440 + int(wall[2]) * 60 + int(wall[3])) if wall else "-1",
    }


def sacctmgr(*arguments: str) -> str:
    return run("sacctmgr", *arguments)


def cluster() -> str:
    """Return the sacctmgr argument that selects this cluster, since one accounting database may serve several."""
    found = re.search(r"^ClusterName\s*=\s*(\S+)", _config(), re.MULTILINE)
    if found is None:
        raise Failure("scontrol does not give the cluster's name.")
    return f"cluster={found[1]}"
