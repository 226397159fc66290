"""These are the verbs for spaces. They turn names into numbers, and leave the rest to `space_folders` or a hook."""

from __future__ import annotations

import grp
import json
import os
import pwd
import re
import secrets
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from . import records, space_folders, unix
from .system import Failure, checked, run

Json = dict[str, Any]
# It takes the place of `space_folders.serve`, and reads and prints what the verb `serve-spaces` does.
HOOK = Path("/etc/gpu-portal/spaces")
# It gets a space's path, and prints the bytes used and the bytes allowed, or nothing if that space has no quota.
QUOTA_HOOK = Path("/etc/gpu-portal/space-quota")
_QUOTA_SECONDS = 30


def check(request: Json) -> Json:
    """Tell the doctor how many people an ACL can name, or why the root cannot hold spaces."""
    try:
        return _ask("check", request["root"], []) | {"has_hook": HOOK.exists(), "has_quota_hook": QUOTA_HOOK.exists()}
    except Failure as error:
        return {"cause": error.code, "text": str(error), "has_hook": HOOK.exists()}


def set_spaces(request: Json) -> Json:
    """Let in exactly those who are named. Each answer lists the names that are `unknown`, and those `left_out`."""
    accounts = {record.name: record for record in records.all_records()}
    uids: dict[str, int] = {}
    spaces = [_in_numbers(space, accounts, uids) for space in request["spaces"]]
    for space in spaces:
        space["group"] = _update_group(space, uids)
    answers: Json = _ask("set", request["root"], spaces)["spaces"]
    made = {record.uid for record in accounts.values() if record.made}
    for space in spaces:
        left_out = answers[space["name"]].get("left_out")
        if left_out and not space["group"] and _can_have_group(space["members"], made):
            _make_group(space)
            space["group"] = _update_group(space, uids)
            answers |= _ask("set", request["root"], [space])["spaces"]
    names = {uid: name for name, uid in uids.items()}
    for space in spaces:
        answer = answers[space["name"]]
        answer |= {"left_out": [names[uid] for uid in answer.get("left_out", [])], "unknown": space["unknown"]}
        answer["fault"] = space.get("fault", "")
    return answers


def tend(request: Json) -> Json:
    """Mend and measure spaces for some seconds. One that was not reached has no answer."""
    spaces = [{"name": space["name"], "owner": space["owner"]} for space in request["spaces"]]
    answers: Json = _ask("tend", request["root"], spaces)["spaces"]
    deadline = time.monotonic() + _QUOTA_SECONDS
    for name, answer in list(answers.items()):
        if QUOTA_HOOK.exists() and answer.get("bytes") is not None:
            if time.monotonic() > deadline:
                del answers[name]
                continue
            try:
                answer |= _quota(f"{request['root']}/{name}")
            except Failure as error:
                answer["fault"] = str(error)
    return answers


def serve(request: Json) -> Json:
    """See to the folders for another machine's helper. It takes any uid, so it is only for root's own use."""
    if "SUDO_USER" in os.environ:
        raise Failure("serve-spaces cannot be run through sudo.")
    return space_folders.serve(request)


def _ask(action: str, root: str, spaces: list[Json]) -> Json:
    for space in spaces:
        checked(space["name"], space_folders.NAME, "name for a space")
    request = {"action": action, "root": checked(root, space_folders.ROOT, "folder for spaces"), "spaces": spaces}
    if not HOOK.exists():
        return space_folders.serve(request)
    try:
        result: Json = json.loads(run(str(HOOK), text=json.dumps(request)))["result"]
    except (ValueError, KeyError, TypeError):
        raise Failure(f"{HOOK} did not print a JSON object with a result.") from None
    return result


def _quota(path: str) -> Json:
    printed = run(str(QUOTA_HOOK), path).strip()
    if not printed:
        return {}
    if not (found := re.fullmatch(r"(\d{1,18})\s+(\d{1,18})", printed, re.ASCII)):
        raise Failure(f"{QUOTA_HOOK} printed {printed[:80]!r}, and not the bytes used and the bytes allowed.")
    return {"bytes": int(found[1]), "quota": int(found[2]) or None}


def _in_numbers(space: Json, accounts: dict[str, records.Record], uids: dict[str, int]) -> Json:
    """Return the space with uids, and add them to `uids`. A person counts only while the account is still theirs."""
    name = checked(space["name"], space_folders.NAME, "name for a space")
    found: Json = {"name": name, "owner": space["owner"], "staff": [], "members": [], "readers": [], "unknown": []}
    for role in ("staff", "members", "readers"):
        for login in space[role]:
            user, record = None, accounts.get(login)
            if role == "readers":  # A grader's account is nobody's.
                with suppress(KeyError):
                    user = pwd.getpwnam(checked(login, records.NAME, "user name"))
            elif record and record.owner == space[role][login]:
                user = unix.entry_if_unchanged(record)
            if user and user.pw_uid:
                uids[login] = user.pw_uid
                found[role].append(user.pw_uid)
            else:
                found["unknown"].append(login)
    return found


def _can_have_group(members: list[int], made: set[int | None]) -> bool:
    """Return whether a local group would reach the nodes, as it does where the helper's own accounts must."""
    local = re.findall(r"(?m)^[^:\n]*:[^:\n]*:(\d+):", Path("/etc/passwd").read_text(errors="replace"))
    return not made.isdisjoint(members) and set(map(int, local)).issuperset(members)


def _make_group(space: Json) -> None:
    """Make a Unix group for a class that is larger than an ACL. On ext4 an ACL names about 500."""
    name = f"space-{secrets.token_hex(4)}"
    run("groupadd", "--", name)
    _save_group(space, {"name": name, "uids": [], "copied": []})


def _update_group(space: Json, uids: dict[str, int]) -> Json | None:
    """Return the space's group, if it has one, with those who have left it and whose old processes may still hold it.

    When they are too many to name, the group is emptied and never used again.
    """
    file = _group_file(space)
    if not file.exists():
        return None
    record, members = json.loads(file.read_text()), set(space["members"])
    try:
        group = grp.getgrnam(record["name"])
    except KeyError:
        file.unlink()
        return None
    left = sorted(set(record["uids"]) - members)
    if is_spent := len(left) > space_folders.MAX_BARRED or not members:
        members = set()
    _save_group(space, record := record | {"uids": sorted({*left, *members})})
    names = sorted(name for name, uid in uids.items() if uid in members)
    if changed := set(names) ^ set(group.gr_mem) or set(names) ^ set(record["copied"]):
        try:
            run("gpasswd", "--members", ",".join(names), "--", group.gr_name)
            unix.run_hook(min(changed))
            _save_group(space, record | {"copied": names})
        except Failure as error:  # Those who have left must lose the space all the same.
            space["fault"] = str(error)
    if is_spent:
        file.unlink()
        return None
    return {"gid": group.gr_gid, "left": left}


def _save_group(space: Json, record: Json) -> None:
    (draft := _group_file(space).with_suffix(".new")).write_text(json.dumps(record))
    draft.replace(_group_file(space))


def _group_file(space: Json) -> Path:
    return records.FOLDER / f"{space['name'].replace('/', '+')}.group"
