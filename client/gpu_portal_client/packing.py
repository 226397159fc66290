"""This module packs a folder as a zip, less what git would ignore."""

import io
import os
import re
import zipfile
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple

from pathspec import GitIgnoreSpec

from gpu_portal_client import output, text
from gpu_portal_client.errors import Failure

MAX_ZIP_BYTES = 11 * 2**20  # The portal takes a request of 12 MB.
MAX_BYTES, MAX_FILES = 90 * 2**20, 10_000  # These hold for the unpacked folder.
IGNORE_FILES = (".gitignore", ".gpuportalignore")  # The second wins.
_ALWAYS_IGNORED = (".git", "__pycache__", ".DS_Store")
_ADVICE = "Name what the job does not need in .gitignore or .gpuportalignore, and upload data once, on the Files page."


class Rule(NamedTuple):
    base: Path
    regex: re.Pattern[str]
    ignores: bool
    is_for_folders: bool


Rules = list[Rule]


def listing(folder: Path) -> dict[str, int]:
    """Return each file's size, by its path from `folder`. A folder with no file to send is listed with a final /."""
    if not (folder := folder.resolve()).is_dir():
        raise Failure(f"{folder} is not a folder.")
    if Path.home().resolve().is_relative_to(folder):
        raise Failure("This would send your whole home folder. Go into your project's folder, or add --no-folder.")
    paths = list(islice(_walk(folder, folder, _inherited_rules(folder)), MAX_FILES + 1))
    if len(paths) > MAX_FILES:
        raise Failure(f"The folder has more than {MAX_FILES} files. {_ADVICE}", "too_large")
    sizes: dict[str, int] = {}
    for path in paths:
        name = path.relative_to(folder).as_posix()
        sizes |= {f"{name}/": 0} if path.is_dir() else {name: path.stat().st_size}
    return sizes


def pack(folder: Path, sizes: dict[str, int]) -> bytes:
    if sum(sizes.values()) > MAX_BYTES:
        raise _too_large(sizes, f"more than {MAX_BYTES // 2**20} MB")
    buffer = io.BytesIO()
    with (
        zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive,
        output.progress("Packing", sum(sizes.values())) as bar,
    ):
        for name, size in sizes.items():
            if not name.isprintable() or "\\" in name:
                raise Failure(f"{name!a} has a character that cannot be sent in a file's name. Rename it.")
            archive.write(folder / name, name)
            bar.update(size)
            if buffer.tell() > MAX_ZIP_BYTES:
                break
    if len(buffer.getbuffer()) > MAX_ZIP_BYTES:
        raise _too_large(sizes, f"more than {MAX_ZIP_BYTES // 2**20} MB even when zipped")
    return buffer.getvalue()


def _too_large(sizes: dict[str, int], how: str) -> Failure:
    tops: Counter[str] = Counter()
    for name, size in sizes.items():
        tops["".join(name.partition("/")[:2])] += size
    largest = ", ".join(f"{top} ({size / 2**20:.1f} MB)" for top, size in tops.most_common(3))
    return Failure(f"The folder is {how}. The largest parts: {largest}. {_ADVICE}", "too_large")


def _rules(folder: Path, *names: str) -> Rules:
    found = []
    for path in (folder / name for name in names if (folder / name).is_file()):
        for line in text.decode(path.read_bytes()).splitlines():
            is_for_folders = line.rstrip(" ").endswith("/")
            with suppress(ValueError, re.error):  # git passes over a line that it cannot read.
                spec = GitIgnoreSpec.from_lines([line.rstrip(" ")[:-1] if is_for_folders else line], backend="simple")
                for pattern in spec.patterns:
                    if pattern.regex:
                        found.append(Rule(folder, pattern.regex, bool(pattern.include), is_for_folders))
    return found


def _inherited_rules(folder: Path) -> Rules:
    """Return the rules from the top of the repository down. A folder that is itself ignored inherits none."""
    top = next((parent for parent in (folder, *folder.parents) if (parent / ".git").exists()), folder)
    rules = _rules(top, ".git/info/exclude")
    ancestors = [parent for parent in (*reversed(folder.parents), folder) if parent.is_relative_to(top)]
    for above, below in pairwise(ancestors):
        rules += _rules(above, *IGNORE_FILES)
        if _is_ignored(below, True, rules):
            rules = []
    return rules


def _is_ignored(path: Path, is_folder: bool, rules: Rules) -> bool:
    """Match only rules that name this very entry, as git does. pathspec's group marks one for a folder above it."""
    names = {base: path.relative_to(base).as_posix() for base in {rule.base for rule in rules}}
    for rule in reversed(rules):
        match = (is_folder or not rule.is_for_folders) and rule.regex.search(names[rule.base])
        if match and not any(match.groups()):
            return rule.ignores
    return False


def _walk(top: Path, folder: Path, rules: Rules) -> Iterator[Path]:
    rules = rules + _rules(folder, *IGNORE_FILES)
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        path, is_folder = Path(entry.path), entry.is_dir(follow_symlinks=False)
        if entry.name in _ALWAYS_IGNORED or _is_ignored(path, is_folder, rules):
            continue
        if is_folder and not ((path / "pyvenv.cfg").exists() or (path / "conda-meta").exists()):
            inner = _walk(top, path, rules)
            yield next(inner, path)
            yield from inner
        elif os.path.isfile(path) and path.resolve().is_relative_to(top):
            yield path
        else:
            what = "an environment" if is_folder else "not an ordinary file, or a link that leads to none in the folder"
            output.say(f"Left out {path.relative_to(top)}: it is {what}.")
