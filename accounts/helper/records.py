"""The helper records what it made for whom. It changes nothing that is not recorded here."""

from __future__ import annotations

import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path

from .system import Failure, Taken, checked

FOLDER = Path("/var/lib/gpu-portal-helper")
NAME = r"[A-Za-z_][A-Za-z0-9_.-]{0,63}"


@dataclass
class Record:
    name: str
    owner: str  # This is the portal's id of the person. It is empty once a link is undone.
    made: bool  # The helper ran useradd. Otherwise the account is in a directory, or was there before.
    uid: int | None = None
    accounts: list[str] = field(default_factory=list)  # The helper made the association in these Slurm accounts.
    # This keeps the limits that other associations had before a suspension, by "ACCOUNT|PARTITION".
    set_aside: dict[str, dict[str, str]] = field(default_factory=dict)
    # This keeps the limits that associations had before their account was handed over, by account.
    taken: dict[str, dict[str, str]] = field(default_factory=dict)

    def save(self) -> None:
        draft = FOLDER / "draft"
        with draft.open("w") as file:
            json.dump(asdict(self), file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(_path(self.name))


def find(name: str) -> Record | None:
    path = _path(name)
    return Record(**json.loads(path.read_text())) if path.exists() else None


def all_records() -> list[Record]:
    return [Record(**json.loads(path.read_text())) for path in FOLDER.glob("*.json")]


def owned(name: str, owner: str) -> Record:
    record = find(name)
    if record is None:
        raise Failure(f"The helper has no record of the account {name}.")
    if record.owner != owner:
        raise Taken(f"The account {name} belongs to another person.")
    return record


def _path(name: str) -> Path:
    return FOLDER / f"{checked(name, NAME, 'user name')}.json"
