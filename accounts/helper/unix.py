"""This module makes Unix accounts. Nothing here deletes an account or a file."""

from __future__ import annotations

import grp
import os
import pwd
import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from . import homes, records
from .records import Record
from .system import Failure, Taken, checked, run

# A site that copies its passwd file to the compute nodes does so from this program, which gets the user name.
HOOK = Path("/etc/gpu-portal/user-changed")
_ADMIN_GROUPS = ("root", "sudo", "wheel", "admin")
# Local accounts with these ids are a distribution's own. Debian's slurm user, who rules the cluster, is 64030.
_SYSTEM_IDS = range(60_000, 65_536)


def is_free(name: str) -> bool:
    """Return whether the name is unused. A home or a group left by an earlier holder counts as a use."""
    used = records.find(name) or _lookup_or_none(pwd.getpwnam, name) or _lookup_or_none(grp.getgrnam, name)
    return not used and not os.path.lexists(home_root() / name)


def id_is_free(number: int) -> bool:
    return not _lookup_or_none(pwd.getpwuid, number) and not _lookup_or_none(grp.getgrgid, number)


def create(name: str, owner: str, full_name: str) -> None:
    checked(name, r"[a-z][a-z0-9]{1,31}", "name for a new account")
    checked(full_name, r"[A-Za-z0-9 .'-]{0,100}", "full name")
    if is_free(name):
        Record(name, owner, made=True).save()
    elif records.find(name) is None:
        raise Taken(f"The name {name} is in use on the cluster.")
    record, mark = records.owned(name, owner), f"gpu-portal-{owner}"
    if record.made and not _lookup_or_none(pwd.getpwnam, name):
        # With the number that it had before, an account that was removed by hand owns its files again.
        number = ["--key", f"UID_MIN={_first_unused_uid()}"] if record.uid is None else ["--uid", str(record.uid)]
        group = ["--gid", name] if record.uid is not None and _lookup_or_none(grp.getgrnam, name) else ["--user-group"]
        options = ["--no-create-home", "--shell", "/bin/bash", "--password", "*", "--comment", f"{full_name},,,,{mark}"]
        run("useradd", *options, *number, *group, "--", name)
    if record.uid is None:  # The mark proves that the account is ours, even if the helper died after useradd.
        if not pwd.getpwnam(name).pw_gecos.endswith(mark):
            raise Taken(f"The name {name} is in use on the cluster.")
        homes.make(pwd.getpwnam(name))
        record.uid = pwd.getpwnam(name).pw_uid
        record.save()
    entry(record)
    run_hook(name)


def link(name: str, owner: str, uid: int | None) -> None:
    """Link an existing account. With `uid`, the portal has just put it in a directory, and it gets a home."""
    record = records.find(name) or Record(name, owner, made=False, uid=uid)
    if not record.owner and uid is None:
        record.owner, record.uid = owner, None
    if record.owner != owner:
        raise Taken(f"The account {name} belongs to another person.")
    user = entry(record)
    if uid is not None and records.find(name) is None:
        homes.make(user)
    record.uid = user.pw_uid
    record.save()


def entry(record: Record) -> pwd.struct_passwd:
    """Return the passwd entry, provided that the account is still the one on record, and an ordinary one."""
    user: pwd.struct_passwd | None = _lookup_or_none(pwd.getpwnam, record.name)
    if user is None:
        raise Failure(f"The login node has no account {record.name}.")
    if record.uid not in (None, user.pw_uid) or (record.made and record.uid is None):
        raise Taken(f"The name {record.name} now stands for another account, with uid {user.pw_uid}.")
    admin_gids = {group.gr_gid for group in (_lookup_or_none(grp.getgrnam, name) for name in _ADMIN_GROUPS) if group}
    is_service = (
        user.pw_uid < _min_uid()
        or (user.pw_uid in _SYSTEM_IDS and f"\n{record.name}:" in Path("/etc/passwd").read_text(errors="replace"))
        or user.pw_shell.endswith(("/nologin", "/false"))
        or record.name == os.environ.get("SUDO_USER")
    )
    if is_service or admin_gids.intersection(os.getgrouplist(record.name, user.pw_gid)):
        raise Failure(f"{record.name} is a system or admin account, which the helper does not manage.")
    return user


def entry_if_unchanged(record: Record) -> pwd.struct_passwd | None:
    user: pwd.struct_passwd | None = _lookup_or_none(pwd.getpwnam, record.name)
    return user if user and user.pw_uid == record.uid else None


def locked_names() -> set[str]:
    rows = (line.split(":") for line in Path("/etc/shadow").read_text().splitlines())
    return {row[0] for row in rows if len(row) > 7 and row[7] == "1"}


def set_login(record: Record, allowed: bool) -> None:
    """Allow or bar sign-in. An expired account cannot sign in with any key, the user's own included."""
    entry(record)
    if record.made and allowed == (record.name in locked_names()):
        run("usermod", "--expiredate", "" if allowed else "1", "--", record.name)
        run_hook(record.name)


def _first_unused_uid() -> int:
    """Return a uid above all that the helper has made. Files and Slurm still know a removed account by its uid."""
    return max([_min_uid(), *(record.uid + 1 for record in records.all_records() if record.made and record.uid)])


def run_hook(name: str) -> None:
    if HOOK.exists():
        run(str(HOOK), name)


def _lookup_or_none(lookup: Callable[[Any], Any], key: str | int) -> Any:
    with suppress(KeyError):
        return lookup(key)
    return None


@lru_cache
def home_root() -> Path:
    return Path(dict(re.findall(r"(\w+)=(.*)", run("useradd", "-D"))).get("HOME", "/home"))


@lru_cache
def _min_uid() -> int:
    found = re.search(r"^UID_MIN\s+(\d+)", Path("/etc/login.defs").read_text(), re.MULTILINE)
    return max(int(found[1]), 1) if found else 1000
