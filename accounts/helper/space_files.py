"""This module walks through a space, counts its size, and mends what `mv`, `chmod` or a leaver has left in it.

Members can rename anything here at any moment. So each file is opened once, by one name and with no link followed, and
is then judged and changed through that descriptor.
"""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from . import acl

MAX_DEPTH = 200
Trail = list[str]  # These are the names that lead to a file.


@dataclass(frozen=True)
class Rule:
    """A rule says what the files of one part should be like."""

    is_shared: bool  # Whoever has passed the space's own folder may write.
    writers: list[acl.Entry]
    barred: list[acl.Entry]  # These stop a process that was already inside when its user left.
    owners: frozenset[int]  # These may own files here.
    known: frozenset[int]  # These are, or have been, in the space.

    @property
    def others(self) -> int:
        return acl.WRITE if self.is_shared else acl.READ

    @property
    def default(self) -> bytes:
        """Return the ACL that new files inherit, in the place of their maker's umask."""
        return acl.build(0o770 | self.others, self.writers, group=self.others)


def walk(folder: int, rule: Rule, trail: Trail, after: Trail) -> Iterator[tuple[Trail, int, str]]:
    """Mend each file that comes later than `after`, and yield its trail, its size and why it could not be mended."""
    device = os.fstat(folder).st_dev
    for name in sorted(os.listdir(f"/proc/self/fd/{folder}")):
        here = [*trail, name]
        if here < after[: len(here)]:
            continue
        try:
            file = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)
            try:
                status = os.fstat(file)
                if status.st_dev != device:  # Someone has mounted something here.
                    continue
                is_folder = stat.S_ISDIR(status.st_mode)
                if here > after:
                    if is_folder or stat.S_ISREG(status.st_mode):
                        _mend(f"/proc/self/fd/{file}", status, rule)
                    yield here, status.st_blocks * 512, ""
                if is_folder and len(here) < MAX_DEPTH:
                    yield from walk(file, rule, here, after)
            finally:
                os.close(file)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ESTALE):
                yield max(here, after), 0, error.strerror or str(error)


def _mend(file: str, status: os.stat_result, rule: Rule) -> None:
    mode, owner, is_folder = status.st_mode, status.st_uid, stat.S_ISDIR(status.st_mode)
    has_other_names = not is_folder and status.st_nlink > 1
    # By a hard link or a rename, a member could bring in someone else's private file, to have root open it up.
    is_members = owner in rule.known and (not has_other_names or _hard_links_are_protected())
    if not (is_members or (mode & stat.S_IROTH and (mode & stat.S_IWOTH or not has_other_names))):
        return
    if is_members and owner not in rule.owners:  # An owner could change the permissions back.
        os.chown(file, 0, 0)
        owner = 0
    if owner == 0 and not is_folder and (mode | os.stat(file).st_mode) & (stat.S_ISUID | stat.S_ISGID):
        os.chmod(file, mode & 0o777)
    if is_folder and (now := os.stat(file)).st_mode & stat.S_ISGID and now.st_gid == 0:
        os.chmod(file, mode := mode & 0o777)  # Else whatever a member makes in it would be of root's group.
    if is_folder and mode & stat.S_ISVTX:  # Nobody else could remove its files.
        os.chmod(file, mode & 0o2777)
    bits = acl.WRITE if is_folder else mode >> 6 & 7 | 4
    others = acl.READ if has_other_names else rule.others  # Its other name may lie outside the space.
    named = rule.writers + (rule.barred if is_folder or has_other_names else [])
    acl.put(file, acl.ACCESS, acl.build(bits << 6 | bits << 3 | bits & others, named, group=others), mode)
    if is_folder:
        acl.put(file, acl.DEFAULT, rule.default)


@lru_cache
def _hard_links_are_protected() -> bool:
    """Return whether the kernel lets people link only to files that are their own, or that they may write."""
    setting = Path("/proc/sys/fs/protected_hardlinks")
    return setting.exists() and setting.read_text().strip() == "1"
