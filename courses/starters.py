"""Read an assignment's starter files from uploads, and change them one by one."""

import hashlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import PurePosixPath

from django.core.exceptions import ValidationError
from django.core.files.uploadedfile import UploadedFile
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from courses.models import Assignment, StarterFile
from gpu_portal_client import text
from schedulers import zips
from schedulers.errors import Refused
from workspace.files.place import checked_name

MAX_FILES, MAX_BYTES = 200, 10 * 2**20
MAX_ZIP_ENTRIES = 10_000  # This includes those that are passed over, such as a repository's.
_JUNK = frozenset({"__MACOSX", ".DS_Store", ".git", "__pycache__"})
_TOO_MUCH = gettext_lazy("Starter files can be 200 files and 10 MB in all. Put data in a shared folder on the cluster.")


@dataclass(frozen=True)
class Change:
    added: list[str]
    replaced: list[str]
    removed: list[str]
    kept: list[str]

    def __str__(self) -> str:
        return f"{self.summary} {_('Kept')}: {_list_briefly(self.kept)}.".strip() if self.kept else self.summary

    @property
    def changes_files(self) -> bool:
        return bool(self.added or self.replaced or self.removed)

    @property
    def summary(self) -> str:
        parts = {_("Added"): self.added, _("Replaced"): self.replaced, _("Removed"): self.removed}
        return " ".join(f"{verb}: {_list_briefly(paths)}." for verb, paths in parts.items() if paths)


def read_uploads(uploads: Iterable["UploadedFile[bytes]"], present: Collection[str] = ()) -> list[StarterFile]:
    """Return the uploaded files. Unpack a zip without its one top folder, unless the `present` paths have that."""
    found: dict[str, StarterFile] = {}
    size = 0
    try:
        for upload in uploads:
            name, data = upload.name or "", upload.read(MAX_BYTES + 1)
            if len(data) > MAX_BYTES:
                raise zips.TooLarge
            for path, content in _unzipped(data, present) if name.lower().endswith(".zip") else [(name, data)]:
                checked_name(path.removesuffix("/"), nested=True)
                if len(path) > 1000:
                    raise Refused(_("The name “%s…” is too long. Shorten it.") % path[:40])
                content = _as_utf8(content) if path.endswith(".ipynb") else content
                found[path] = StarterFile(path=path, content=content, is_program=content.startswith(b"#!"))
                size += len(content)
                if len(found) > MAX_FILES or size > MAX_BYTES:
                    raise zips.TooLarge
    except Refused as error:
        raise ValidationError(str(error)) from None
    except zips.TooLarge:
        raise ValidationError(_TOO_MUCH) from None
    except zips.READ_ERRORS:
        message = _("That zip cannot be read. Make it again, with no password and the usual compression.")
        raise ValidationError(message) from None
    return list(found.values())


def change(assignment: Assignment, uploaded: list[StarterFile], remove: Collection[str]) -> Change:
    """Let each upload replace the file of its path, and keep the others. Call this inside a transaction."""
    old, new = {file.path: file for file in assignment.files.all()}, {file.path: file for file in uploaded}
    files = {path: file for path, file in old.items() if path not in remove} | new
    if len(files) > MAX_FILES or sum(len(file.content) for file in files.values()) > MAX_BYTES:
        raise ValidationError(_TOO_MUCH)
    folders = {str(folder) for path in files for folder in PurePosixPath(f"{path}x").parents}
    if clashes := sorted(folders & set(files)):
        raise ValidationError(_("%s would be both a file and a folder. Remove or rename one of the two.") % clashes[0])
    assignment.files.filter(path__in=[*new, *(path for path in old if path not in files)]).delete()
    for file in uploaded:
        before = old.get(file.path)
        file.pk, file.assignment = None, assignment
        file.first_digest = (before.first_digest or digest(bytes(before.content))) if before else ""
    StarterFile.objects.bulk_create(uploaded)
    replaced = [path for path in new if path in old and bytes(old[path].content) != bytes(new[path].content)]
    return Change(
        added=[path for path in new if path not in old],
        replaced=replaced,
        removed=[path for path in old if path not in files],
        kept=[path for path in files if path in old and path not in replaced],
    )


def _unzipped(data: bytes, present: Collection[str]) -> Iterator[tuple[str, bytes]]:
    """Yield the path and content of each entry. An empty folder has a path that ends in a slash."""
    archive = zips.open_zip(data, most_entries=MAX_ZIP_ENTRIES)
    entries = {entry.filename.replace("\\", "/"): entry for entry in archive.infolist()}
    entries = {name: entry for name, entry in entries.items() if name.strip("/") and _JUNK.isdisjoint(name.split("/"))}
    names = sorted(entries)
    for name, following in pairwise(names):
        if name.endswith("/") and following.startswith(name):
            del entries[name]
    if len(entries) > MAX_FILES or sum(entry.file_size for entry in entries.values()) > MAX_BYTES:
        raise zips.TooLarge
    tops = {name.partition("/")[0] if "/" in name.removesuffix("/") else None for name in entries}
    is_wrapped = len(tops) == 1 and tops.isdisjoint({None, "..", "", *(path.partition("/")[0] for path in present)})
    for name, entry in entries.items():
        yield name.partition("/")[2] if is_wrapped else name, zips.read_entry(archive, entry)


def _as_utf8(notebook: bytes) -> bytes:
    """Return a notebook in the one encoding that Jupyter opens: UTF-8 with no byte-order mark."""
    with suppress(UnicodeDecodeError):
        if notebook.decode().lstrip().startswith("{") and b"\0" not in notebook:
            return notebook
    return text.decode(notebook).encode()


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _list_briefly(paths: list[str]) -> str:
    more = _(" and %d more") % (len(paths) - 10) if len(paths) > 10 else ""
    return ", ".join(paths[:10]) + more
