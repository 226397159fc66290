"""Make folders of a fixed size in memory. No other job can see them, and they end with this process."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager

_NEW_MOUNTS, _NEW_USERS = 0x00020000, 0x10000000
_NO_SETUID_OR_DEVICES, _DETACH = 0x6, 0x2
MAX_FILES = 500_000


def allow_mounts() -> None:
    """Take namespaces in which this process may mount. Call this once, before any thread has started."""
    user, group = os.getuid(), os.getgid()
    _call("unshare", _NEW_USERS | _NEW_MOUNTS)
    for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)


@contextmanager
def folder(name: str, mib: int) -> Iterator[str]:
    path, options = os.path.abspath(name), f"size={mib}m,nr_inodes={MAX_FILES},mode=700"
    os.makedirs(path, exist_ok=True)
    _call("mount", b"tmpfs", os.fsencode(path), b"tmpfs", ctypes.c_ulong(_NO_SETUID_OR_DEVICES), options.encode())
    try:
        yield path
    finally:
        _call("umount2", os.fsencode(path), _DETACH)


def _call(function: str, *arguments: object) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments):
        raise OSError(f"{function}: {os.strerror(ctypes.get_errno())}")
