"""Make the frozen copy of a hand-in, from an upload or from files that were read on the cluster."""

import hashlib
import io
import posixpath
import stat
import unicodedata
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from django.core.exceptions import ValidationError
from django.core.files.uploadedfile import UploadedFile
from django.utils.translation import gettext as _

from courses.models import FrozenCopy, HandInRules, Submission
from gpu_portal_client import handed_files
from schedulers import zips


class File(NamedTuple):
    path: str
    content: bytes
    is_program: bool


@dataclass(frozen=True)
class Packed:
    archive: bytes
    files: list[dict[str, Any]]
    left_out: dict[str, str]

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.archive).hexdigest()


class _Offered(NamedTuple):
    size: int
    read: Callable[[], bytes]
    mode: int = 0  # A browser's upload and a zip from Windows have none.


def pack(files: list[File], left_out: dict[str, str]) -> Packed:
    """Zip the files with no dates, so that the same files have the same checksum."""
    buffer, listed = io.BytesIO(), []
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, content, is_program in sorted(files):
            archive.writestr(entry_for(path, is_program), content)
            checksum = hashlib.sha256(content).hexdigest()
            listed.append({"path": path, "size": len(content), "sha256": checksum, "is_program": is_program})
    return Packed(buffer.getvalue(), listed, left_out)


def entry_for(path: str, is_program: bool) -> zipfile.ZipInfo:
    entry = zipfile.ZipInfo(path)
    entry.compress_type = zipfile.ZIP_DEFLATED
    entry.external_attr = (stat.S_IFREG | (0o755 if is_program else 0o644)) << 16
    return entry


def archive_of(submission: Submission) -> bytes | None:
    """Return None if it has no copy yet, or no longer. The bytes are not kept on the row, where they would add up."""
    found = FrozenCopy.objects.filter(submission=submission).values_list("archive", flat=True).first()
    return None if found is None else bytes(found)


def files_in(archive: bytes) -> Iterator[File]:
    opened = zips.open_zip(archive, most_entries=len(archive))
    for entry in opened.infolist():
        yield File(entry.filename, zips.read_entry(opened, entry), bool(entry.external_attr >> 16 & 0o100))


def from_zip(data: bytes, rules: HandInRules) -> Packed:
    """Take a zip whose paths are those below the assignment's folder."""
    return _from_offered(_unzipped(data), rules)


def from_uploads(uploads: list["UploadedFile[bytes]"], rules: HandInRules) -> Packed:
    """Take a browser's files. A zip loses the folder around it, and a loose file goes where its namesake belongs."""
    if not uploads:
        raise ValidationError(_("Choose the files to hand in, or one zip of them."))
    named = [*rules.required, *rules.wanted]
    known = {*named, *rules.assignment.files.values_list("path", flat=True)}
    names = [unicodedata.normalize("NFC", upload.name or "") for upload in uploads]
    if len(uploads) == 1 and names[0].lower().endswith(".zip") and not {names[0], "*.zip"} & set(named):
        offered = _unzipped(uploads[0].read())
        tops = {path.partition("/")[0] + "/" * ("/" in path) for path in offered} - {"__MACOSX/", ".DS_Store"}
        top = tops.pop() if len(tops) == 1 else ""
        if top.endswith("/") and not any(f"{path}/".startswith(top) for path in known):
            offered = {path.removeprefix(top): file for path, file in offered.items()}
        return _from_offered(offered, rules)
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise ValidationError(_("Two of the files are called %s. Send their folder as one zip.") % twice[0])
    offered = {}
    for name, upload in zip(names, uploads, strict=True):
        places = [path for path in known if posixpath.basename(path) == name and "*" not in path]
        offered[places[0] if len(places) == 1 else name] = _Offered(upload.size or 0, upload.read)
    return _from_offered(offered, rules)


def lack(missing: list[str], left_out: dict[str, str]) -> str:
    """Say why these files are no hand-in."""
    if not missing:
        return " ".join([_("There is no file to hand in."), *(f"{path}: {why}" for path, why in left_out.items())][:4])
    reasons = [f"{path}: {left_out[path]}" for path in missing if path in left_out]
    return " ".join([_("The assignment requires what is not among the files: %s.") % ", ".join(missing), *reasons])


def _from_offered(offered: dict[str, _Offered], rules: HandInRules) -> Packed:
    links = {path: handed_files.LINK for path, file in offered.items() if stat.S_ISLNK(file.mode)}
    sizes = {path: file.size for path, file in offered.items() if path not in links}
    choice = handed_files.choose(sizes, rules.wanted, rules.required)
    left_out = handed_files.notes(links | choice.left_out)
    if choice.missing or not choice.files:
        raise ValidationError(lack(choice.missing, left_out))
    files = []
    for path in choice.files:
        try:
            content, mode = offered[path].read(), offered[path].mode
        except zips.READ_ERRORS:
            raise _unreadable() from None
        files.append(File(path, content, bool(mode & 0o100) if mode else content.startswith(b"#!")))
    return pack(files, left_out)


def _unzipped(data: bytes) -> dict[str, _Offered]:
    try:
        archive = zips.open_zip(data, most_entries=handed_files.MAX_ENTRIES)
    except zips.TooLarge:
        raise ValidationError(_("That zip has too many entries. Leave out environments and data.")) from None
    except zips.READ_ERRORS:
        raise _unreadable() from None
    offered = {}
    for entry in archive.infolist():
        path = unicodedata.normalize("NFC", _name_of(entry)).replace("\\", "/").removeprefix("./")
        if path and not path.endswith("/"):
            mode = entry.external_attr >> 16 if entry.create_system == 3 else 0
            offered[path] = _Offered(entry.file_size, partial(zips.read_entry, archive, entry), mode)
    return offered


def _name_of(entry: zipfile.ZipInfo) -> str:
    """macOS writes names in UTF-8 without the flag that says so."""
    try:
        return entry.filename if entry.flag_bits & 0x800 else entry.filename.encode("cp437").decode()
    except UnicodeError:
        return entry.filename


def _unreadable() -> ValidationError:
    return ValidationError(_("That zip cannot be read. Make it again, with no password and the usual compression."))
