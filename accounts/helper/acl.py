"""This module reads and writes POSIX ACLs in the kernel's own form, so the login node needs no setfacl."""

from __future__ import annotations

import errno
import os
import struct
from collections.abc import Sequence

ACCESS, DEFAULT = "system.posix_acl_access", "system.posix_acl_default"
NOTHING, READ, WRITE = 0, 5, 7
USER, GROUP = 0x02, 0x08
Entry = tuple[int, int, int]  # It holds USER or GROUP, the id, and the permission bits.

_VERSION, _NO_ID = 2, 0xFFFFFFFF
_OWNER, _OWNING_GROUP, _MASK, _OTHER = 0x01, 0x04, 0x10, 0x20
_TOO_LONG = (errno.ENOSPC, errno.E2BIG, errno.ERANGE, errno.EINVAL)


def users(uids: Sequence[int], bits: int) -> list[Entry]:
    return [(USER, uid, bits) for uid in uids]


def build(mode: int, named: Sequence[Entry], *, group: int) -> bytes:
    """Return an ACL. As in `ls`, the middle digit of `mode` caps the named entries and the owning group's bits."""
    entries = [(_OWNER, _NO_ID, mode >> 6 & 7), (_OTHER, _NO_ID, mode & 7), *named]
    mask = mode >> 3 & 7
    entries += (
        [(_OWNING_GROUP, _NO_ID, group), (_MASK, _NO_ID, mask)] if named else [(_OWNING_GROUP, _NO_ID, group & mask)]
    )
    packed = (struct.pack("<HHI", tag, bits, number) for tag, number, bits in sorted(entries))
    return struct.pack("<I", _VERSION) + b"".join(packed)


def put(target: int | str, kind: str, value: bytes, mode: int = 0) -> None:
    """Write the ACL unless it is there. An access ACL that says no more than the file's `mode` is not stored."""
    try:
        present = os.getxattr(target, kind)
    except OSError as error:
        if error.errno != errno.ENODATA:
            raise
        present = build(mode, [], group=WRITE) if kind == ACCESS else b""
    if present != value:
        os.setxattr(target, kind, value)


def put_first(folder: int, mode: int, named: Sequence[Entry], *, group: int) -> int:
    """Give a folder as many of the named entries as its file system takes, from the first on, and return how many."""
    fits, too_many, count = -1, len(named) + 1, len(named)
    while too_many - fits > 1:
        try:
            put(folder, ACCESS, build(mode, named[:count], group=group), os.fstat(folder).st_mode)
            fits = count
        except OSError as error:
            if error.errno not in _TOO_LONG or not count:
                raise
            too_many = count
        count = (fits + too_many) // 2
    return fits
