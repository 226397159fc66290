"""Check a grader's zip, and pack it again as the node expects it."""

import io
import zipfile
from dataclasses import dataclass
from pathlib import PurePosixPath

from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _

from gpu_portal_client import text
from schedulers import zips
from schedulers.errors import Refused
from workspace.files.place import checked_name

MAX_BYTES, MAX_UNPACKED_BYTES, MAX_ENTRIES = 10 * 2**20, 100 * 2**20, 5000
MAIN, SETUP = "run_autograder", "setup.sh"
RUN, SCORE, CHECK = "leaderboard/run", "leaderboard/score", "leaderboard/check"
_JUNK = frozenset({"__MACOSX", ".DS_Store", ".git"})
_BINARY = b"\x7fELF"


@dataclass(frozen=True)
class Packed:
    file_name: str
    archive: bytes
    has_setup: bool
    gives_time: bool
    gives_figure: bool


def read(file_name: str, data: bytes) -> Packed:
    """Return the grader, or raise a ValidationError that says what to change."""
    try:
        if len(data) > MAX_BYTES:
            raise zips.TooLarge
        source = zips.open_zip(data, most_entries=MAX_ENTRIES)
        entries = _entries(source)
        _check_programs(set(entries))
        with zipfile.ZipFile(file := io.BytesIO(), "w") as packed:
            for name, entry in entries.items():
                content, copy = _as_for_unix(name, zips.read_entry(source, entry)), zipfile.ZipInfo(name)
                is_program = entry.external_attr >> 16 & 0o100 or content.startswith((b"#!", _BINARY))
                copy.external_attr = (0o755 if is_program or entry.is_dir() else 0o644) << 16
                packed.writestr(copy, content, zipfile.ZIP_DEFLATED)
    except Refused as error:
        raise ValidationError(str(error)) from None
    except zips.TooLarge:
        message = _(
            "A grader can be 10 MB, or 100 MB and 5,000 files unpacked. "
            "Put data that students may read in the course's materials."
        )
        raise ValidationError(message) from None
    except zips.READ_ERRORS:
        message = _("That zip cannot be read. Make it again, with no password and the usual compression.")
        raise ValidationError(message) from None
    return Packed(file_name[-200:], file.getvalue(), SETUP in entries, RUN in entries, SCORE in entries)


def _entries(source: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    """Return the entries by their paths, without the one folder that may be around them all."""
    named = {entry.filename.replace("\\", "/").removeprefix("./"): entry for entry in source.infolist()}
    named = {name: entry for name, entry in named.items() if name and _JUNK.isdisjoint(name.split("/"))}
    if MAIN not in named and len({name.partition("/")[0] for name in named}) == 1:
        named = {below: entry for name, entry in named.items() if (below := name.partition("/")[2])}
    if sum(entry.file_size for entry in named.values()) > MAX_UNPACKED_BYTES:
        raise zips.TooLarge
    for name in named:
        checked_name(name.removesuffix("/"), nested=True)
    if clashes := {str(folder) for name in named for folder in PurePosixPath(f"{name}x").parents} & set(named):
        raise Refused(_("%s would be both a file and a folder. Remove or rename one of the two.") % min(clashes))
    return named


def _check_programs(names: set[str]) -> None:
    if MAIN not in names:
        raise Refused(_("The zip has no run_autograder at its top. That is the program which grades a hand-in."))
    if names & {RUN, SCORE, CHECK} and not (RUN in names and len(names & {SCORE, CHECK}) == 1):
        raise Refused(_("A leaderboard needs leaderboard/run, and one of leaderboard/score and leaderboard/check."))


def _as_for_unix(name: str, content: bytes) -> bytes:
    """Give a script that was saved on Windows the first bytes and the line ends that it needs to run."""
    if name in (MAIN, SETUP, RUN, SCORE, CHECK) and not content.startswith((b"#!", _BINARY)):
        content = text.decode(content).lstrip().encode()
        if name != SETUP and not content.startswith(b"#!"):
            raise Refused(_("%s must start with a line such as #!/bin/bash. Add one.") % name)
    is_script = content.startswith(b"#!") or name.endswith(".sh")
    return (
        content.replace(b"\r\n" if b"\n" in content else b"\r", b"\n")
        if is_script and b"\0" not in content
        else content
    )
