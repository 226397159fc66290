"""Keep an assignment's paths right from term to term. Each term has its own space, and its own folder in each home."""

import json
import posixpath
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from courses.models import Course, StarterFile
from workspace.spaces import folders

_NAME_ENDS = r"(?a:(?![\w-]|\.\w))"
_STAND_IN = re.compile(r"[^/]*(?:NAME|YOUR|XX).*")  # As in data/YOUR_TOPIC or fold_XX.


def moved(text: str, old: Course, new: Course) -> str:
    """Return the text with the new course's folders in place of the old one's."""
    in_home = rf"""((?:~|\$HOME|\$\{{HOME\}})"?/){re.escape(old.account)}{_NAME_ENDS}"""
    text = re.sub(in_home, lambda found: found[1] + new.account, text)
    if old.space and old.space.path and (root := new.config and folders.root(new.config)):
        text = re.sub(re.escape(old.space.path) + _NAME_ENDS, lambda _found: f"{root}/{new.account}", text)
    return text


def moved_file(file: StarterFile, old: Course, new: Course) -> StarterFile:
    content = bytes(file.content)
    if _is_text(content):  # Bytes that are not UTF-8 come back as they were.
        content = moved(content.decode(errors="surrogateescape"), old, new).encode(errors="surrogateescape")
    return StarterFile(path=file.path, content=content, is_program=file.is_program)


def moved_fields(typed: Mapping[str, list[str]], old: Course, new: Course) -> dict[str, list[str]]:
    return {name: [moved(value, old, new) for value in values] for name, values in typed.items()}


def text_of(file: StarterFile) -> str:
    """Return what a student would run or read. Of a notebook that is its cells, without what they once printed."""
    content = bytes(file.content)
    text = content.decode(errors="replace") if _is_text(content) else ""
    if file.path.endswith(".ipynb"):
        with suppress(ValueError, RecursionError, KeyError, TypeError):
            cells: list[dict[str, Any]] = json.loads(text)["cells"]
            return "\n".join("".join(cell["source"]) for cell in cells)
    return text


def paths_below(root: str, text: str) -> Iterator[str]:
    """Yield the paths below the folder that the text names. One is cut short at a blank, a placeholder or a quote.

    It also ends where ASCII does, since some languages put no blank after it.
    """
    for found in re.finditer(rf"{re.escape(root)}/([\w.@+/-]+)", text, re.ASCII):
        if not re.match(r"[a-zA-Z0-9./]", text[found.start() - 1 : found.start()]):
            yield posixpath.normpath(f"{root}/{_STAND_IN.sub('', found[1]).rstrip('._')}")


def _is_text(content: bytes) -> bool:
    """Say whether a path in it can be changed. A binary file or a PDF counts its own bytes."""
    return b"\0" not in content and not content.startswith(b"%PDF")
