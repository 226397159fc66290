"""This module lists what a space's materials offer to the forms. The trial uses it too, so it needs only POSIX."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice

FOLDERS = ("data", "models", "environments", "images")
MAX_ITEMS, _MAX_ENTRIES = 200, 1000
_KINDS = {"data": "data", "models": "model"}


@contextmanager
def opened(name: str, within: int | None = None) -> Iterator[int]:
    """Open a folder by its name in another, and refuse a link."""
    folder = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=within)
    try:
        yield folder
    finally:
        os.close(folder)


def items(materials: int) -> list[dict[str, str]]:
    """Return the kind and the path of each thing that lies directly in the materials, or in one of FOLDERS."""
    found = list(_items_in(materials, ""))
    for name in FOLDERS:
        with suppress(OSError), opened(name, materials) as folder:
            found += _items_in(folder, name)
    return sorted(found, key=lambda item: item["kind"] == "data")[:MAX_ITEMS]


def _items_in(folder: int, folder_name: str) -> Iterator[dict[str, str]]:
    with os.scandir(folder) as entries:
        names = sorted(entry.name for entry in islice(entries, _MAX_ENTRIES))
    for name in names:
        if name.isprintable() and not name.startswith(".") and (folder_name or name not in FOLDERS):
            kind = "image" if name.endswith(".sif") else _environment_kind(name, folder)
            yield {"kind": kind or _KINDS.get(folder_name, "data"), "path": os.path.join(folder_name, name)}


def _environment_kind(name: str, within: int) -> str:
    for kind, sign in (("conda", "conda-meta"), ("venv", "pyvenv.cfg")):
        with suppress(OSError), opened(name, within) as folder:
            os.lstat(sign, dir_fd=folder)
            return kind
    return ""
