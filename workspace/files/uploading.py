"""A file arrives in pieces, in a hidden file beside its target, and takes the target's place only when it is whole."""

import posixpath
import re
import secrets
import stat
import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from django.conf import settings
from django.utils.translation import gettext as _

from schedulers.errors import Refused
from schedulers.shell.disk import Disk
from workspace.files.place import find

PIECE_BYTES = 8 * 2**20
PART = re.compile(r"\.upload-[0-9a-f]{32}\.part")
ABANDONED_SECONDS = 86_400


class Exists(Refused):
    pass


@dataclass(frozen=True)
class Upload:
    path: str
    size: int
    token: str
    mode: int | None = None  # This applies only to a new file.


def refuse_oversize(size: int) -> None:
    if size > settings.SITE.files.max_upload_bytes:
        message = _("This portal takes files of up to %g GB. Copy a larger one with scp or rsync.")
        raise Refused(message % settings.SITE.files.max_upload_gb)


def receive(disk: Disk, upload: Upload, offset: int, data: bytes, *, replace: bool) -> None:
    """Write one piece of an upload. A piece may be sent again."""
    target, part = _paths(disk, upload)
    if offset == 0:
        _begin(disk, upload, target, part, replace)
    is_last, partial, old = offset + len(data) == upload.size, find(disk, part), find(disk, target)
    if is_last and old and partial is None and old.size == upload.size and abs(time.time() - old.modified) < 300:
        return  # It arrived the first time, and only the answer was lost.
    if is_last and old and not replace:
        raise Exists(_("%s is there already.") % upload.path)
    if partial is None or offset > partial.size or offset + len(data) > upload.size:
        raise Refused(_("A piece of the upload is missing. Send the file again."))
    try:
        disk.write(part, offset, data)
        if is_last:
            disk.replace(part, target)
    except OSError:
        abandon(disk, upload)
        raise


def receive_folder(disk: Disk, path: str) -> None:
    make_folders(disk, path)
    if not disk.stat(path).is_folder:
        raise Refused(_("%s is there already, and is not a folder. Rename one of the two.") % path)


def abandon(disk: Disk, upload: Upload) -> None:
    with suppress(OSError):
        disk.remove(_paths(disk, upload)[1])


def save(disk: Disk, path: str, data: bytes, mode: int | None = None, *, replace: bool = True) -> None:
    receive(disk, Upload(path, len(data), secrets.token_hex(16), mode), 0, data, replace=replace)


def make_folders(disk: Disk, path: str) -> None:
    if find(disk, path, follow=True) is None:
        make_folders(disk, posixpath.dirname(path))
        try:
            disk.make_folder(path)
        except OSError:
            if find(disk, path) is None:  # Otherwise another upload has just made it.
                raise


def _paths(disk: Disk, upload: Upload) -> tuple[str, str]:
    """Return the target and the hidden file beside it. A link is written through, as a shell would."""
    found = find(disk, upload.path)
    target = disk.resolve(upload.path) if found and found.is_link else upload.path
    return target, posixpath.join(posixpath.dirname(target), f".upload-{upload.token}.part")


def _begin(disk: Disk, upload: Upload, target: str, part: str, replace: bool) -> None:
    old, folder = find(disk, target), posixpath.dirname(target)
    if old and not old.is_file:
        raise Refused(_("%s is there already, and is not a file. Rename one of the two.") % upload.path)
    if old and not replace:
        raise Exists(_("%s is there already.") % upload.path)
    if old and not old.mode & 0o222:
        raise Refused(_("%s is marked as read-only. Delete it first, if you mean to replace it.") % upload.path)
    make_folders(disk, folder)
    if upload.size > PIECE_BYTES:  # Only an upload of several pieces can have been left behind.
        for entry in list(islice(disk.entries(folder), 5000)):
            if PART.fullmatch(entry.name) and time.time() - entry.modified > ABANDONED_SECONDS:
                with suppress(OSError):
                    disk.remove(posixpath.join(folder, entry.name))
    if find(disk, part) is None:
        disk.create(part, stat.S_IMODE(old.mode) if old else upload.mode)
