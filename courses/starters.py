"""Read an assignment's starter files from uploads, change them one by one, and copy them to each person's folder."""

import hashlib
import posixpath
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import PurePosixPath

from django.core.exceptions import ValidationError
from django.core.files.uploadedfile import UploadedFile
from django.utils import timezone
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from courses.models import Assignment, HandOut, Member, StarterFile
from schedulers import zips
from schedulers.errors import Refused
from schedulers.shell.disk import Disk
from workspace.files import reading, uploading
from workspace.files.place import checked_name, find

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
        parts = {_("Added"): self.added, _("Replaced"): self.replaced, _("Removed"): self.removed, _("Kept"): self.kept}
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
        file.first_digest = (before.first_digest or _digest(bytes(before.content))) if before else ""
    StarterFile.objects.bulk_create(uploaded)
    return Change(
        added=[path for path in new if path not in old],
        replaced=[path for path in new if path in old],
        removed=[path for path in old if path not in files],
        kept=[path for path in files if path not in new],
    )


def copy_to(disk: Disk, assignment: Assignment, member: Member, notify: Callable[[str], object]) -> None:
    """Bring a person's folder up to date. What they have changed is never overwritten or deleted."""
    folder, files = posixpath.join(disk.home, assignment.folder), list(assignment.files.all())
    digests = {file.path: _digest(bytes(file.content)) for file in files}
    earlier = assignment.hand_outs.filter(member=member).first()
    handed: dict[str, str] = earlier.digests if earlier else {}
    # Staff run an assignment to learn whether it works for a student, who has nothing but the present files.
    if member.is_staff and handed != digests and find(disk, folder) and any(disk.entries(folder)):
        suffix = f".before-{timezone.now():%Y%m%d-%H%M%S}"
        disk.replace(folder, folder + suffix)
        message = _("The starter files have changed, so you start afresh. Your earlier folder is now ~/%s.")
        notify(message % (assignment.folder + suffix))
    uploading.make_folders(disk, folder)
    for file in files:
        path, mode = posixpath.join(folder, file.path), 0o755 if file.is_program else None
        if file.path.endswith("/"):
            uploading.make_folders(disk, path.removesuffix("/"))
        elif (theirs := find(disk, path)) is None:
            uploading.save(disk, path, bytes(file.content), mode)
        elif (given := handed.get(file.path)) != digests[file.path]:  # Release 0.1.0 did not note what it gave.
            own = _digest(reading.read_head(disk, path, MAX_BYTES + 1)) if theirs.is_file else ""
            if own == digests[file.path]:
                continue
            if own and own == (given or file.first_digest) and theirs.mode & 0o200:
                uploading.save(disk, path, bytes(file.content), mode)
                notify(_("Your instructor has changed %s, and you now have the new one.") % file.path)
            else:
                uploading.save(disk, f"{path}.new", bytes(file.content), mode)
                message = _("Your instructor has changed %(path)s. Your copy stays, and the new one is %(path)s.new.")
                if not (given or file.first_digest):
                    message = _(
                        "Your %(path)s differs from your instructor's. Yours stays, and theirs is %(path)s.new."
                    )
                notify(message % {"path": file.path})
    if handed != digests:
        HandOut.objects.update_or_create(assignment=assignment, member=member, defaults={"digests": digests})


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


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _list_briefly(paths: list[str]) -> str:
    more = _(" and %d more") % (len(paths) - 10) if len(paths) > 10 else ""
    return ", ".join(paths[:10]) + more
