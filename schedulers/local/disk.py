"""A trial user's files. All trial users are one Unix user, so it is this class that keeps each to their own home."""

import errno
import os
from collections.abc import Iterator

from schedulers.shell.disk import PIECE_BYTES, Entry, real, shown


class LocalDisk:
    def __init__(self, home: str) -> None:
        self.home = os.path.realpath(home)

    def entries(self, path: str) -> Iterator[Entry]:
        with os.scandir(self._confine_to_home(path)) as found:
            for item in found:
                yield _entry(item.name, item.stat(follow_symlinks=False))

    def stat(self, path: str, *, follow: bool = True) -> Entry:
        return _entry(os.path.basename(path), os.lstat(self._confine_to_home(path, follow=follow or path == self.home)))

    def resolve(self, path: str) -> str:
        return shown(os.fsencode(self._confine_to_home(path)))

    def read(self, path: str, length: int) -> Iterator[bytes]:
        with open(self._confine_to_home(path), "rb") as file:
            while piece := file.read(min(PIECE_BYTES, length - file.tell())):
                yield piece

    def create(self, path: str, mode: int | None = None) -> None:
        with open(self._confine_to_home(path, follow=False), "xb") as file:
            if mode is not None:
                os.fchmod(file.fileno(), mode)

    def write(self, path: str, offset: int, data: bytes) -> None:
        with open(self._confine_to_home(path), "r+b") as file:
            file.seek(offset)
            file.write(data)

    def make_folder(self, path: str) -> None:
        os.mkdir(self._confine_to_home(path, follow=False))

    def remove(self, path: str) -> None:
        os.remove(self._confine_to_home(path, follow=False))

    def replace(self, path: str, target: str) -> None:
        os.replace(self._confine_to_home(path, follow=False), self._confine_to_home(target, follow=False))

    def _confine_to_home(self, path: str, *, follow: bool = True) -> str:
        folder, name = (real(path), "") if follow else os.path.split(real(path))
        folder = os.path.realpath(folder)
        if os.path.commonpath([folder, self.home]) != self.home:
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        return os.path.join(folder, name) if name else folder


def _entry(name: str, found: os.stat_result) -> Entry:
    return Entry(shown(os.fsencode(name)), found.st_mode, found.st_size, found.st_mtime)
