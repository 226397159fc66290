"""The fixed verbs. `gpu-portal-helper VERB` reads a JSON object and prints one. Each is safe to repeat."""

from __future__ import annotations

import fcntl
import json
import os
import sys
from collections.abc import Callable
from typing import Any

from . import authorized_keys, groups, records, slurm, unix
from .system import Failure, checked

Json = dict[str, Any]
MAX_INPUT = 32 * 2**20


def lookup(asked: Json) -> Json:
    """Which of these names and ids nobody has, or had."""
    names = [name for name in asked["names"] if unix.is_free(name)]
    in_slurm = slurm.associations(*names) if names and asked["slurm"] else {}
    ids = [number for number in asked["ids"] if unix.id_is_free(int(number))]
    return {"names": [name for name in names if name not in in_slurm], "ids": ids}


def create_user(asked: Json) -> None:
    unix.create(asked["name"], _owner(asked), asked["full_name"])


def link_user(asked: Json) -> None:
    unix.link(asked["name"], _owner(asked), asked["uid"])


def unlink_user(asked: Json) -> None:
    """Take back what was given under a mistaken link. The record stays, with no owner, for whoever is linked next."""
    record = records.find(asked["name"])
    if record is None or record.owner != _owner(asked):
        return
    if record.made:
        raise Failure(f"The account {record.name} was made for this person, so it stays theirs.")
    if record.accounts or record.set_aside:
        slurm.apply(record, {}, suspended=False)
    user = unix.entry_if_unchanged(record)
    if user and asked["keys"] is not None:
        authorized_keys.write(user, [])
    record.owner = ""
    record.save()


def set_login(asked: Json) -> None:
    unix.set_login(_record(asked), bool(asked["login"]))


def set_keys(asked: Json) -> Json:
    user = unix.entry(_record(asked))
    authorized_keys.write(user, asked["keys"])
    return {"own": authorized_keys.own_fingerprints(user)}


def set_access(asked: Json) -> None:
    record = _record(asked)
    unix.entry(record)
    slurm.apply(record, asked["access"], bool(asked["suspended"]), asked.get("own_account", ""))


def set_group(asked: Json) -> Json:
    groups.apply(asked["name"], _owner(asked), asked)
    return {"faults": slurm.unenforced()}


def set_reservations(asked: Json) -> Json:
    return {"faults": groups.reserve(asked["name"], _owner(asked), asked["reservations"])}


def inspect(asked: Json) -> Json:
    """Changes nothing. For each of `people`, how the cluster differs from what the other verbs would leave."""
    rows = slurm.associations() if any(each["access"] is not None for each in asked["people"]) else {}
    locked = unix.locked_names()
    return {each["name"]: list(_differences(each, rows.get(each["name"], []), locked)) for each in asked["people"]}


def list_users(_asked: Json) -> Json:
    """Return whom each account was made or linked for, if it still exists."""
    return {
        record.name: {"owner": record.owner, "made": record.made, "suspended": bool(record.set_aside)}
        for record in records.every()
        if record.owner and unix.entry_if_unchanged(record)
    }


def _differences(person: Json, rows: list[slurm.Row], locked: set[str]) -> list[str]:
    found = []
    try:
        record = _record(person)
        user = unix.entry(record)
        if record.made and person["login"] == (record.name in locked):
            found.append("Sign-in is locked." if person["login"] else "Sign-in is open, though access has ended.")
        if person["access"] is not None:
            if slurm.lacks_own(record, rows, own := person.get("own_account", "")):
                found.append(f"The Slurm association with {own} is missing.")
            for change in slurm.plan(record, rows, person["access"], person["suspended"]):
                fault = "is missing" if change.is_new else f"has another {', '.join(change.values)}"
                found.append(f"The Slurm association with {change.account} {fault}.")
        if person["keys"] is not None and authorized_keys.differ(user, person["keys"]):
            found.append("The portal's lines in authorized_keys are not the keys on record.")
    except Failure as error:
        found.append(str(error))
    return found


def _owner(asked: Json) -> str:
    return checked(asked["owner"], r"[0-9a-f]{32}", "id of a person")


def _record(asked: Json) -> records.Record:
    return records.owned(asked["name"], _owner(asked))


VERBS: dict[str, Callable[[Json], Any]] = {
    "lookup": lookup,
    "create-user": create_user,
    "link-user": link_user,
    "unlink-user": unlink_user,
    "set-login": set_login,
    "set-keys": set_keys,
    "set-access": set_access,
    "set-group": set_group,
    "set-reservations": set_reservations,
    "inspect": inspect,
    "list-users": list_users,
}


def main() -> None:
    if len(sys.argv) != 2 or sys.argv[1] not in VERBS or os.geteuid():
        sys.exit(f"Run as root, with JSON on standard input: gpu-portal-helper {' | '.join(VERBS)}")
    os.umask(0o077)
    records.FOLDER.mkdir(exist_ok=True)
    try:
        asked = json.loads(sys.stdin.read(MAX_INPUT))
        with open(records.FOLDER / "lock", "w") as lock:
            if sys.argv[1] not in ("lookup", "inspect", "list-users"):
                fcntl.flock(lock, fcntl.LOCK_EX)
            answer = {"result": VERBS[sys.argv[1]](asked) or {}}
    except Failure as error:
        answer = {"code": error.code, "error": str(error)}
    except OSError as error:
        answer = {"code": "failed", "error": str(error)}
    except (ValueError, KeyError, TypeError) as error:
        answer = {"code": "failed", "error": f"The request is malformed ({error!r}). Install this release's helper."}
    print(json.dumps(answer))
    sys.exit("error" in answer)
