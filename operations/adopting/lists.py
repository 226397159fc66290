"""This module reads a list of people and projects: a table of any kind, or what ColdFront exports."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from django.core.exceptions import ValidationError
from django.core.validators import validate_email

from accounts.usernames import given_name_first
from courses.roster import Skipped, Unreadable, columns, tables
from gpu_portal_client import text as texts
from schedulers.shell.ssh import USERNAME

_HEADINGS = {kind: columns.HEADINGS[kind] for kind in ("email", "first", "last", "name", "role")} | {
    "login": f"(unix|cluster|slurm)(user|username|login) {columns.HEADINGS['login']} user uid",
    "account": r"slurmaccount(name)?s? accounts? allocations?",
    "project": r"projects?(name|title|id)? projekte? projets? proyectos? groups? labs?",
    "lead": r"pi(username)? principalinvestigator lead coordinator",
    "status": r"(user)?status",
}
_LEADS = re.compile(r"pi|principal.*|manager|lead.*|coordinator|owner", re.IGNORECASE)
_LEFT = re.compile(
    r"removed|denied|expired|revoked|archived|inactive|disabled|deleted|suspended|pending.*", re.IGNORECASE
)
_HEADER_WITHIN = 30
_TOO_MANY = "The list has too many rows. Give each person one, with their Slurm accounts in one cell."


@dataclass(frozen=True)
class Membership:
    project: str  # This is a Slurm account, or a title where the list names none.
    title: str = ""
    is_lead: bool = False


@dataclass
class Listed:
    username: str
    name: str = ""
    email: str = ""
    projects: list[Membership] = field(default_factory=list)


@dataclass
class Listing:
    people: list[Listed] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    guessed_encoding: str = ""


Entry = tuple[int, Listed, str]  # An entry is a row's number, what it says, and its status.


def read(data: bytes) -> Listing:
    """Read a list, or raise Unreadable with what to do."""
    text = texts.read(data[: tables.MAX_BYTES]).text.lstrip("\ufeff \t\r\n") if len(data) <= tables.MAX_BYTES else ""
    if text.startswith(("[", "{")):
        return _listing(_from_api(text))
    if re.search(r"^Cluster - ", text, re.MULTILINE):
        return _listing(_from_dump(text))
    try:
        sheets, guessed_encoding = tables.sheets(data)
    except Unreadable as error:  # A class list can be sent in parts, but here each part would replace the last.
        raise Unreadable(_TOO_MANY) if error.args == tables.too_many().args else error from None
    found = [entries for rows in sheets.values() if (entries := list(_from_table(rows)))]
    if len(found) > 1:
        raise Unreadable("Several sheets list people. Keep one, and send it again.")
    listing = _listing(iter(found[0] if found else ()))
    listing.guessed_encoding = guessed_encoding
    return listing


def _listing(entries: Iterator[Entry]) -> Listing:
    """Join each person's rows. An address links someone to an account, so one that is in doubt is left out."""
    people, skipped = dict[str, Listed](), list[Skipped]()
    addresses: dict[tuple[str, str], int] = {}
    for row, entry, status in entries:
        if not USERNAME.fullmatch(entry.username):
            reason = "This is not a Unix username." if entry.username else "It has no username."
            skipped.append(Skipped(row, f"{entry.name} {entry.username}".strip()[:200], reason))
        elif _LEFT.fullmatch(status):
            skipped.append(Skipped(row, entry.username, f"The list marks them as {status[:40]}."))
        else:
            person = people.setdefault(entry.username, Listed(entry.username))
            person.name = person.name or entry.name[:150]
            person.projects += [project for project in entry.projects if project not in person.projects]
            if entry.email:
                addresses.setdefault((entry.username, entry.email), row)
    of_name, of_address = Counter(name for name, _email in addresses), Counter(email for _name, email in addresses)
    for (username, email), row in addresses.items():
        if not _is_address(email):
            skipped.append(Skipped(row, email[:200], "This is not a mail address. The person is taken without it."))
        elif of_name[username] > 1 or of_address[email] > 1:
            skipped.append(Skipped(row, email, "The list does not give one address to one account, so it is not used."))
        else:
            people[username].email = email
    if not people:
        why = f" Row {skipped[0].row}: {skipped[0].reason}" if skipped else ""
        raise Unreadable(f"Nobody was found. The list needs a column headed “Username”, with Unix usernames.{why}")
    return Listing(list(people.values()), skipped)


def _is_address(email: str) -> bool:
    try:
        validate_email(email)
    except ValidationError:
        return False
    return len(email) <= 254


def _from_table(rows: tables.Rows) -> Iterator[Entry]:
    headers = [
        (index, columns.named_columns(cells, _HEADINGS)) for index, (_number, cells) in enumerate(rows[:_HEADER_WITHIN])
    ]
    start, at = max((pair for pair in headers if "login" in pair[1]), key=lambda pair: len(pair[1]), default=(0, {}))
    for number, cells in rows[start + 1 :] if at else ():
        if cells == rows[start][1]:
            continue
        if any(cell.count("\n") > 1 or "@" in cell.partition("\n")[2] for cell in cells):
            raise Unreadable(f'Row {number} opens a quote that is never closed. Remove the stray " there.')
        values = {kind: " ".join(cells[place].split()) for kind, place in at.items() if place < len(cells)}
        username, title, lead = (values.get(kind, "") for kind in ("login", "project", "lead"))
        name = " ".join(filter(None, [values.get("first"), values.get("last")]))
        name = name if {"first", "last"} <= set(at) else given_name_first(values.get("name", "")) or name
        accounts = re.findall(r"[^\s,;]+", values.get("account", ""))
        is_lead = bool(_LEADS.fullmatch(values.get("role", ""))) or lead.lower() in (username.lower(), "yes", "true")
        projects = [_membership(account, title if len(accounts) == 1 else "", is_lead) for account in accounts]
        projects = projects or [_membership(title, title, is_lead)] * bool(title)
        yield number, Listed(username, name, values.get("email", "").lower(), projects), values.get("status", "")


def _from_dump(text: str) -> Iterator[Entry]:
    """Read the file of ColdFront's slurm_dump, which is in the form of `sacctmgr dump`."""
    parent = ""
    for number, line in enumerate(text.splitlines(), 1):
        if found := re.match(r"""(Parent|User) - ['"]?([^'":]+)""", line.strip()):
            if found[1] == "Parent":
                parent = found[2]
            elif found[2] != "root":
                yield number, Listed(found[2], projects=[_membership(parent, "", False)] * bool(parent)), ""


def _from_api(text: str) -> Iterator[Entry]:
    """Read ColdFront's answer to /api/allocations/ or /api/projects/."""
    try:
        data = json.loads(text)
        records = data["results"] if isinstance(data, dict) else data
        entries = [entry for number, record in enumerate(records, 1) for entry in _from_record(number, record)]
    except json.JSONDecodeError as error:
        raise Unreadable(f"Line {error.lineno} is not valid JSON: {error.msg}. Export the file again.") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise Unreadable(
            "This is not a ColdFront export with people in it. Save the answer to /api/projects/?project_users=true, "
            "or to /api/allocations/?allocation_users=true&allocation_attributes=true."
        ) from None
    if isinstance(data, dict) and data.get("next"):
        raise Unreadable("This is only one page of ColdFront's answer. Export all of it in one file.")
    return iter(entries)


def _from_record(number: int, record: dict[str, Any]) -> Iterator[Entry]:
    title = str(record.get("title") or record["project"])
    attributes = {row["allocation_attribute_type"]: row["value"] for row in record.get("allocation_attributes") or ()}
    project = str(attributes.get("slurm_account_name") or title)
    status = str(record["status"])
    for member in record["project_users" if "title" in record else "allocation_users"]:
        is_lead = member["user"] == record.get("pi") or member.get("role") == "Manager"
        entry = Listed(str(member["user"]), projects=[_membership(project, title, is_lead)])
        yield number, entry, status if _LEFT.fullmatch(status) else str(member["status"])


def _membership(project: str, title: str, is_lead: bool) -> Membership:
    def clean(text: str) -> str:
        return "".join(filter(str.isprintable, " ".join(text.split())))[:100]

    return Membership(clean(project), clean(title), is_lead)
