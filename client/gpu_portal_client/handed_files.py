"""Chooses the files of a hand-in, by the same rules on a laptop, in an upload and on the cluster.

The portal also sends this file to the login node, and runs it there as the student, on Python 3.6 or later. It then
prints one line of JSON and, if asked to, the bytes of the chosen files one after another.
"""

import json
import os
import re
import stat
import sys
import time
from collections import Counter, deque
from fnmatch import fnmatchcase
from typing import Any, Dict, List, NamedTuple, Sequence, Tuple

MAX_BYTES, MAX_FILES = 10 * 2**20, 500
MAX_ENTRIES, MAX_IN_A_FOLDER = 20000, 5000  # A data set is not walked to its end.
MAX_PATH, MAX_NOTES = 400, 100

LINK = "It is a link or a special file."
TOOL_FOLDER = "It is an environment, a cache or a hidden folder."
HIDDEN = "It is a hidden file, a backup or a job's output."
NOT_ASKED = "The assignment does not ask for it."
ODD_NAME = "Its name is too long, or has a character that cannot be stored."
UNREADABLE = "It cannot be read."
TOO_LARGE = "It does not fit into 10 MB with the smaller files."
TOO_MANY = "There are too many files."

_TOOL_FOLDERS = ("__pycache__", "__MACOSX", "node_modules", "site-packages")
_LITTER = re.compile(r".*(~|\.pyc|-\d+(_\d+)?\.(out|err))|Thumbs\.db|core\.\d+")

Sizes = Dict[str, int]
Reasons = Dict[str, str]


class Choice(NamedTuple):
    files: Sizes
    left_out: Reasons
    missing: List[str]


def choose(sizes: Sizes, wanted: Sequence[str], required: Sequence[str]) -> Choice:
    """Pick what goes. Where not all of it fits, required files come first, and then the small ones."""
    left_out, kept = {}, []
    for path in sorted(sizes):
        folders = path.split("/")[:-1]
        tools = [depth for depth, name in enumerate(folders, 1) if _is_tool_folder(name)]
        if not _is_storable(path) or any("/".join(folders[: depth + 1]) in sizes for depth in range(len(folders))):
            left_out[path] = ODD_NAME
        elif tools:
            left_out["/".join(folders[: tools[0]]) + "/"] = TOOL_FOLDER
        elif _is_litter(path, [*wanted, *required]):
            left_out[path] = HIDDEN
        elif wanted and not _is_required(path, required) and not any(_matches(path, pattern) for pattern in wanted):
            left_out[path] = NOT_ASKED
        else:
            kept.append(path)
    is_optional = {path: not _is_required(path, required) for path in kept}
    crowd = Counter(os.path.dirname(path) for path in kept)
    kept.sort(key=lambda path: (is_optional[path], crowd[os.path.dirname(path)], path.count("/")))
    left_out.update(dict.fromkeys(kept[MAX_FILES:], TOO_MANY))
    files, room = {}, MAX_BYTES
    for path in sorted(kept[:MAX_FILES], key=lambda path: (is_optional[path], sizes[path])):
        if sizes[path] > room:
            left_out[path] = TOO_LARGE
        else:
            files[path], room = sizes[path], room - sizes[path]
    missing = [pattern for pattern in required if not any(_is_required(path, [pattern]) for path in files)]
    return Choice(dict(sorted(files.items())), left_out, missing)


def choose_in(top: str, wanted: Sequence[str], required: Sequence[str]) -> Choice:
    sizes, passed_over = _walk(top)
    choice = choose(sizes, wanted, required)
    return choice._replace(left_out=dict(passed_over, **choice.left_out))


def notes(left_out: Reasons) -> Reasons:
    """Return what to say of the files that were left out. Those that a student may miss are listed first."""
    count = Counter(left_out.values())
    paths = sorted(left_out, key=lambda path: (count[left_out[path]], path))
    listed = {_printable(path): left_out[path] for path in paths[: MAX_NOTES - 1]}
    if len(paths) >= MAX_NOTES:
        listed["..."] = f"{len(paths) - MAX_NOTES + 1} more were left out."
    return listed


def _printable(path: str) -> str:
    return "".join(char if char.isprintable() else "?" for char in path[:MAX_PATH])


def _is_storable(path: str) -> bool:
    is_plain = len(path) <= MAX_PATH and "\\" not in path and not re.search("[\0-\x1f\x7f\ud800-\udfff]", path)
    return is_plain and all(name not in ("", ".", "..") and len(name.encode()) <= 255 for name in path.split("/"))


def _is_tool_folder(name: str) -> bool:
    return name.startswith(".") or name in _TOOL_FOLDERS


def _is_litter(path: str, patterns: Sequence[str]) -> bool:
    """Say whether a file is one that goes only if the assignment names it. A wildcard names no hidden file."""
    name = os.path.basename(path)
    if name.startswith("."):
        return not any(os.path.basename(pattern).startswith(".") and _matches(path, pattern) for pattern in patterns)
    return bool(_LITTER.fullmatch(name)) and not any(_matches(path, pattern) for pattern in patterns)


def _is_required(path: str, required: Sequence[str]) -> bool:
    return any(
        path == pattern or fnmatchcase(path, pattern) or fnmatchcase(path, pattern.rstrip("/") + "/*")
        for pattern in required
    )


def _matches(path: str, pattern: str) -> bool:
    return _is_required(path, [pattern]) or fnmatchcase(os.path.basename(path), pattern)


def _walk(top: str) -> Tuple[Sizes, Reasons]:
    """Return the size of each ordinary file, and what was passed over. No link is followed."""
    sizes, passed_over, folders, seen = {}, {}, deque([""]), 0
    while folders:
        folder = folders.popleft()
        try:
            names = os.listdir(os.fsencode(os.path.join(top, folder)))
        except OSError:
            if not folder:
                raise
            passed_over[folder] = UNREADABLE
            continue
        if folder and (b"pyvenv.cfg" in names or b"conda-meta" in names):
            passed_over[folder] = TOOL_FOLDER
        elif folder and (len(names) > MAX_IN_A_FOLDER or seen > MAX_ENTRIES):
            passed_over[folder] = TOO_MANY
        else:
            seen += len(names)
            for name in map(os.fsdecode, names):
                try:
                    found = os.lstat(os.path.join(top, folder + name))
                except OSError:
                    passed_over[folder + name] = UNREADABLE
                    continue
                if stat.S_ISREG(found.st_mode) and os.access(os.path.join(top, folder + name), os.R_OK):
                    sizes[folder + name] = found.st_size
                elif not stat.S_ISDIR(found.st_mode):
                    passed_over[folder + name] = UNREADABLE if stat.S_ISREG(found.st_mode) else LINK
                elif _is_tool_folder(name):
                    passed_over[folder + name + "/"] = TOOL_FOLDER
                else:
                    folders.append(folder + name + "/")
    return sizes, passed_over


def _disk_time() -> float:
    """Return the time by the clock that stamps the files, which is a file server's and may differ from this one."""
    name = f".gpu-portal-clock-{os.urandom(8).hex()}"
    try:
        descriptor = os.open(name, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600)
    except OSError:  # The quota is full.
        return time.time()
    now = os.fstat(descriptor).st_ctime
    os.close(descriptor)
    os.unlink(name)
    return now + (now == int(now))  # Some file systems keep whole seconds, and the doubt goes to the student.


def _report(top: str, wanted: List[str], required: List[str], with_bytes: bool) -> Tuple[Dict[str, Any], List[bytes]]:
    """Return each file's age in seconds, by its ctime, which its owner cannot set. It is read after the bytes."""
    now = _disk_time() if with_bytes else time.time()
    try:
        choice = choose_in(top, wanted, required)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return {"has_folder": False}, []
    files, contents, room = [], [], MAX_BYTES
    for path, size in choice.files.items():
        with open(os.open(os.path.join(top, path), os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            if with_bytes:
                contents.append(file.read(room + 1))
                size, room = len(contents[-1]), room - len(contents[-1])
                if room < 0:
                    sys.exit("The files grew while they were read.")
            found = os.fstat(file.fileno())
        files.append(
            {"path": path, "size": size, "is_program": bool(found.st_mode & 0o100), "age": now - found.st_ctime}
        )
    folders = {"/".join(path.split("/")[:depth]) for path in choice.files for depth in range(path.count("/") + 1)}
    ages = {folder: now - os.lstat(os.path.join(top, folder)).st_ctime for folder in folders}
    return {"files": files, "folders": ages, "left_out": notes(choice.left_out), "missing": choice.missing}, contents


if __name__ == "__main__":
    report, pieces = _report(*json.loads(sys.argv[1]))
    sys.stdout.buffer.writelines([json.dumps(report).encode(), b"\n", *pieces])
