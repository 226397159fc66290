"""Find a table's header, and what its columns hold."""

import re
from dataclasses import dataclass

from anyascii import anyascii

from courses.roster.tables import Rows, Unreadable

# These match headings without their accents, spaces and signs. Of several for one thing, the first here wins.
HEADINGS = {
    "email": r"(student|primary|campus|university|school|uni)?(e?mail|courriel|correo(electronico)?|epost)"
    r"(address|addresses|adresse|adres|id)?|adresse(de)?(e?mail|courriel)|direcciondecorreo.*",
    "login": r"sisloginid login(id|name)? username netid benutzername anmeldename nomdutilisateur usuario userid",
    "first": r"(first|given|fore)names? vorname prenom nombre voornaam",
    "last": r"(last|family|sur)name nachname familienname nom(defamille)? apellidos? achternaam",
    "name": r"(full|student|display)?name student(in)? naam sortablename",
    "section": r"sections?(name)? groups? gruppen? groupes? grupos?",
    "role": r"roles? rollen?",
    "status": r"availability (enroll?ment)?status",
}
_HEADER_WITHIN = 30


@dataclass(frozen=True)
class Header:
    index: int  # This is its place among the rows.
    columns: dict[str, int]


def find(rows: Rows) -> Header | None:
    """Return the row that names the most columns. A title above it may hold one address, but no more."""
    found, addresses = [], 0
    for index, (_number, cells) in enumerate(rows[:_HEADER_WITHIN]):
        addresses += any("@" in cell for cell in cells)
        named = named_columns(cells)
        if not addresses or (addresses == 1 and len(named) > 1):
            found.append(Header(index, named))
    header = max(found, key=lambda candidate: len(candidate.columns), default=None)
    if header is None or not header.columns:
        return None
    titles, at = rows[header.index][1], header.columns
    body = [cells for _number, cells in rows[header.index + 1 :]]
    with_addresses = sorted({place for cells in body for place, cell in enumerate(cells) if "@" in cell})
    if at.get("email") in with_addresses or at.get("login") in with_addresses:
        return header
    if not with_addresses:
        return header if "login" in at or "email" in at else None
    if set(with_addresses) & set(at.values()):  # A line such as "Section 2" heads no column.
        return None
    if len(with_addresses) > 1 or "email" in at:
        places = with_addresses[:5]
        names = ", ".join(f"“{titles[place][:40]}”" if place < len(titles) else "?" for place in places)
        raise Unreadable(f"It is not clear whose addresses are under {names}. Head the students' own “Email”.")
    return Header(header.index, at | {"email": with_addresses[0]})


def named_columns(cells: list[str], headings: dict[str, str] = HEADINGS) -> dict[str, int]:
    if any("@" in cell for cell in cells):
        return {}
    plain = [re.sub("[^a-z]", "", anyascii(cell[:60]).lower()) for cell in cells]
    found = {}
    for kind, patterns in headings.items():
        places = (
            place for pattern in patterns.split() for place, word in enumerate(plain) if re.fullmatch(pattern, word)
        )
        if (place := next(places, None)) is not None:
            found[kind] = place
    if "first" in found and "last" not in found and "name" in found:  # German lists have "Name" and "Vorname".
        found["last"] = found.pop("name")
    return found
