"""A user's files, wherever they are. A fault of a file's is an OSError, as it would be here."""

import stat
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

PIECE_BYTES = 2 * 2**20
# A name that is not UTF-8 has its odd bytes moved to a private-use block, so that it can be in a page and come back.
_SHOWN = {0xDC00 + byte: 0xF700 + byte for byte in range(128, 256)}
_REAL = {shown: real for real, shown in _SHOWN.items()}


@dataclass(frozen=True)
class Entry:
    name: str
    mode: int
    size: int
    modified: float

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.mode)

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.mode)


class Disk(Protocol):
    """One user's files, named by absolute paths."""

    home: str

    def entries(self, path: str) -> Iterator[Entry]:
        """List a folder, in no order and without following links."""

    def stat(self, path: str, *, follow: bool = True) -> Entry: ...

    def resolve(self, path: str) -> str:
        """Return the path with its links followed."""

    def read(self, path: str, length: int) -> Iterator[bytes]:
        """Yield the first `length` bytes, in pieces."""

    def create(self, path: str, mode: int | None = None) -> None:
        """Create an empty file, and fail if one exists."""

    def write(self, path: str, offset: int, data: bytes) -> None: ...

    def make_folder(self, path: str) -> None: ...

    def remove(self, path: str) -> None: ...

    def replace(self, path: str, target: str) -> None:
        """Move the file over `target` in one step."""


def shown(name: bytes) -> str:
    return name.decode(errors="surrogateescape").translate(_SHOWN)


def real(path: str) -> str:
    """Return the path with odd bytes as Python's surrogate escapes, which is how a shell command takes them."""
    return path.translate(_REAL)
