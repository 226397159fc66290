"""This module edits the portal's lines in authorized_keys. It acts with the user's own rights, and follows no link."""

from __future__ import annotations

import base64
import hashlib
import os
import pwd
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from .system import Failure, checked

TAG = b" managed-by-gpu-portal"
MAX_BYTES = 2**20
_KEY = r"(sk-)?(ssh-ed25519|ssh-rsa|ecdsa-sha2-nistp\d{3})(@openssh\.com)? [A-Za-z0-9+/]{60,4000}={0,2}"
_FILE, _DRAFT = "authorized_keys", "authorized_keys.gpu-portal"


def differ(user: pwd.struct_passwd, keys: list[str]) -> bool:
    with _ssh_folder(user, make=False) as folder:
        return _split(_read(folder))[1] != _tagged_lines(keys)


def write(user: pwd.struct_passwd, keys: list[str]) -> None:
    lines = _tagged_lines(keys)
    with _ssh_folder(user, make=bool(lines)) as folder:
        own, managed = _split(_read(folder))
        if managed == lines:
            return
        with suppress(FileNotFoundError):
            os.unlink(_DRAFT, dir_fd=folder)
        with open(os.open(_DRAFT, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), "wb") as draft:
            draft.write(b"".join(line + b"\n" for line in own + lines))
            draft.flush()
            os.fsync(draft.fileno())
        os.rename(_DRAFT, _FILE, src_dir_fd=folder, dst_dir_fd=folder)


def own_fingerprints(user: pwd.struct_passwd) -> list[str]:
    """Return the fingerprints in the user's own lines. Those keys work whatever the portal removes."""
    with _ssh_folder(user, make=False) as folder:
        lines = [line for line in _split(_read(folder))[0] if not line.lstrip().startswith(b"#")]
    blobs = re.findall(rb"\sAAAA((?:[A-Za-z0-9+/]{4})+(?:[A-Za-z0-9+/]{3}=|[A-Za-z0-9+/]{2}==)?)", b"\n".join(lines))
    digests = (hashlib.sha256(base64.b64decode(b"AAAA" + blob)).digest() for blob in blobs)
    return ["SHA256:" + base64.b64encode(digest).decode().rstrip("=") for digest in digests]


def _tagged_lines(keys: list[str]) -> list[bytes]:
    return [checked(key, _KEY, "public key").encode() + TAG for key in keys]


def _split(content: bytes) -> tuple[list[bytes], list[bytes]]:
    """Return the user's own lines, and then the portal's."""
    lines = content.removesuffix(b"\n").split(b"\n") if content else []
    own = [line for line in lines if not line.rstrip().endswith(TAG)]
    return own, [line for line in lines if line.rstrip().endswith(TAG)]


def _read(folder: int | None) -> bytes:
    if folder is None:
        return b""
    try:
        descriptor = os.open(_FILE, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    except FileNotFoundError:
        return b""
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_BYTES:
            raise Failure("~/.ssh/authorized_keys is not a plain file of at most 1 MB. Replace it with one.")
        with open(descriptor, "rb", closefd=False) as file:
            return file.read(MAX_BYTES)
    finally:
        os.close(descriptor)


@contextmanager
def _ssh_folder(user: pwd.struct_passwd, *, make: bool) -> Iterator[int | None]:
    path, folder, groups = os.path.join(user.pw_dir, ".ssh"), None, os.getgroups()
    os.setgroups([user.pw_gid])
    os.setegid(user.pw_gid)
    os.seteuid(user.pw_uid)
    try:
        if make and not os.path.lexists(path):
            os.mkdir(path, 0o700)
        with suppress(FileNotFoundError):
            folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        yield folder
    except OSError as error:
        if os.path.islink(path) or os.path.islink(os.path.join(path, _FILE)):
            raise Failure("~/.ssh or its authorized_keys is a symbolic link. Make it a plain one.") from error
        raise Failure(f"~/.ssh/authorized_keys cannot be used: {error.strerror}.") from error
    finally:
        if folder is not None:
            os.close(folder)
        os.seteuid(0)
        os.setegid(0)
        os.setgroups(groups)
