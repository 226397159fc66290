"""Turn rows into students, with a reason for each row that is left out."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from accounts.usernames import given_name_first
from courses.roster import columns, tables
from courses.roster.tables import Rows, Unreadable

_ADDRESS = re.compile(r"[a-z0-9_][a-z0-9_'+=-]*(\.[a-z0-9_'+=-]+)*@([a-z0-9][a-z0-9-]*\.)+[a-z][a-z0-9-]+")
_STAFF = re.compile(
    r"teach|instruct|assist|^ta(enrollment)?\b|tutor|lectur|prof|design|build|observ|manag|grader|trainer|dozent", re.I
)
_LEARNER = re.compile(r"student|learner|teilnehmer", re.I)
_NOT_ENROLLED = re.compile(
    r"no|not .*|nein|false|inactive|suspended|drop.*|withdr.*|deleted|disabled|un(available|enrolled)|concluded|wait.*",
    re.I,
)


@dataclass(frozen=True)
class Student:
    email: str
    name: str = ""
    section: str | None = None  # It is None where the list has no sections.


@dataclass(frozen=True)
class Skipped:
    row: int
    text: str
    reason: str


@dataclass
class Roster:
    students: list[Student] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    guessed_encoding: str = ""  # If the guess is wrong, so are the letters of some names.


Entry = tuple[int, Student, str]  # An entry is a row's number, what it says, and why that is to be left out.


def read(data: bytes, domain: str = "") -> Roster:
    """Read a list, or raise Unreadable with what to do. `domain` makes addresses of usernames."""
    domain = domain.strip().lstrip("@").lower()
    if domain and not _ADDRESS.fullmatch(f"a@{domain[:250]}"):
        raise Unreadable(f"“{domain[:60]}” is no mail domain. Write it as example.edu.")
    (sheets, guessed_encoding), found = tables.sheets(data), {}
    for title, rows in sheets.items():
        try:
            found[title] = _build_roster(_entries(rows, domain))
        except Unreadable:
            if len(sheets) == 1 or any("@" in cell for _number, cells in rows for cell in cells):
                raise
    lists = {title: roster for title, roster in found.items() if roster.students}
    if len({frozenset(student.email for student in roster.students) for roster in lists.values()}) > 1:
        raise Unreadable(f"Several sheets list people: {', '.join(lists)}. Keep one, and send it again.")
    if lists:
        return replace(next(iter(lists.values())), guessed_encoding=guessed_encoding)
    first = next((roster.skipped[0] for roster in found.values() if roster.skipped), None)
    why = f" Row {first.row}: {first.reason}" if first else ""
    raise Unreadable(f"No student was found. The list needs mail addresses, or a column headed “Username”.{why}")


def _build_roster(entries: Iterator[Entry]) -> Roster:
    students, skipped = dict[str, Student](), list[Skipped]()
    for row, student, reason in entries:
        if not reason and (len(student.email) > 254 or not _ADDRESS.fullmatch(student.email)):
            reason = "This is not a mail address." if student.email else "It has no address."
        if not reason and student.email in students:
            reason = "The address is listed twice."
        if reason:
            skipped.append(Skipped(row, " ".join(f"{student.name} {student.email}".split())[:200], reason))
        else:
            students[student.email] = student
        if len(students) > tables.MAX_ROWS:
            raise tables.too_many()
    return Roster(list(students.values()), skipped)


def _entries(rows: Rows, domain: str) -> Iterator[Entry]:
    for number, cells in rows:
        if any("@" in cell.partition("\n")[2] for cell in cells):
            raise Unreadable(f'Row {number} opens a quote that is never closed. Remove the stray " there.')
    header = columns.find(rows)
    if header is None:
        yield from _headerless_entries(rows, domain)
        return
    titles, at = rows[header.index][1], header.columns
    has_addresses = any("@" in cell for _number, cells in rows[header.index :] for cell in cells)
    for number, cells in rows[header.index + 1 :]:
        values = {kind: " ".join(cells[place].split()) if place < len(cells) else "" for kind, place in at.items()}
        login = values.get("login", "").lstrip("#")
        address = values.get("email") or login
        name = " ".join(filter(None, [values.get("first"), values.get("last")]))
        name = name if {"first", "last"} <= set(at) else given_name_first(values.get("name", "")) or name
        if cells == titles or not (address or name) or (not address and name.lower() == "points possible"):
            continue
        reason = _reason_to_leave_out(values, login)
        if address and "@" not in address and not values.get("email") and not reason:
            if not domain and not has_addresses:
                raise Unreadable(
                    "The list has usernames but no addresses. Give their mail domain, such as example.edu."
                )
            address += f"@{domain}" if domain else ""
        section = values["section"][:100] if "section" in values else None
        yield number, Student(_address(address), name[:150], section), reason


def _reason_to_leave_out(values: dict[str, str], login: str) -> str:
    if re.fullmatch("[0-9a-f]{40}|.*_previewuser", login, re.I) or values.get("name", "").lower() == "student, test":
        return "This is the platform's test student."
    if _STAFF.search(role := values.get("role", "")) and not _LEARNER.search(role):
        return f"The role is {role[:40]}. Add staff by hand."
    status = values.get("status", "")
    return f"The list marks them as not enrolled: {status}." if _NOT_ENROLLED.fullmatch(status) else ""


def _headerless_entries(rows: Rows, domain: str) -> Iterator[Entry]:
    """Read a list with no header: a mail program's addresses, a table without its top, or one username to a line."""
    has_addresses = any("@" in cell for _number, cells in rows for cell in cells)
    for number, cells in rows:
        filled = [cell for cell in cells if cell]
        line = ", ".join(filled)
        if "@" not in line:
            is_username = domain and not has_addresses and re.fullmatch(r"[\w.-]+", line, re.ASCII)
            yield number, Student(f"{line}@{domain}".lower()) if is_username else Student("", line[:150]), ""
        elif line.count("@") == 1 and "<" not in line and len(filled) > 1:
            words = [cell for cell in filled if not re.search(r"[@\d]", cell)][:2]
            address = next(cell for cell in filled if "@" in cell)
            yield number, Student(_address(address), given_name_first(" ".join(" ".join(words).split()))[:150]), ""
        else:
            yield from ((number, student, "") for student in _mailboxes(line))


def _mailboxes(line: str) -> Iterator[Student]:
    before, is_alone = list[str](), line.count("@") == 1
    for word in re.findall(r"<[^<>]{0,300}>|[^\s<>,;]+|[,;]", line):
        if "@" not in word:
            before.append(word)
            continue
        name = " ".join(before).replace(" ,", ",").replace('"', "").strip(" ,;'")
        is_named = word.startswith("<") or is_alone
        yield Student(_address(word), given_name_first(name.rpartition(";")[2].strip())[:150] if is_named else "")
        before = []


def _address(text: str) -> str:
    inner = re.search(r"<([^<>]*)>\W*$", text[-400:])
    return (inner[1] if inner else text).strip(" \"'.,;()").lower().removeprefix("mailto:")
