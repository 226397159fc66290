"""This module packs the helper for installing on a login node."""

import io
import zipfile
from importlib.resources import files


def pack() -> bytes:
    """Return the helper as one executable file. With -I, Python ignores the caller's environment and home."""
    archive = io.BytesIO()
    archive.write(b"#!/usr/bin/python3 -I\n")
    with zipfile.ZipFile(archive, "w") as packed:
        packed.writestr(zipfile.ZipInfo("__main__.py"), "from helper.verbs import main\n\nmain()\n")
        for source in sorted(files("accounts.helper").iterdir(), key=lambda file: file.name):
            if source.name.endswith(".py"):
                packed.writestr(zipfile.ZipInfo(f"helper/{source.name}"), source.read_bytes())
    return archive.getvalue()
