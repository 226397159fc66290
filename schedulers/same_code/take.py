"""Copies a sweep's code, and none of its data. It is sent to the login node, and needs Python 3.6 or later.

Its input is the plan that `same_code.take` writes. Each file is copied to files/ under its full path.
"""

import collections
import contextlib
import fnmatch
import itertools
import json
import os
import re
import shutil
import sys
import time
from typing import Any, Dict, Iterator, List, Tuple

SECONDS, MAX_FILES, MAX_BYTES, MAX_FILE_BYTES = 10, 3000, 30 * 2**20, 2 * 2**20
KEEP_SECONDS = 7 * 24 * 3600
# A folder with more entries or subfolders than these holds data. So does one this far below the last with code.
MAX_ENTRIES, MAX_SUBFOLDERS, MAX_LEVELS_WITHOUT_CODE = 2000, 100, 3
PROGRAMS = (".py", ".sh", ".bash")
SETTINGS = (".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf", ".gin")
# No hook can redirect these, so a run stops if one that the command names has changed.
OTHER_LANGUAGES = (".R", ".r", ".jl", ".m", ".pl", ".lua", ".js", ".c", ".cc", ".cpp", ".cu", ".f90", ".go", ".rs")
NOT_CODE = ("__pycache__", "node_modules", "site-packages", "wandb", "mlruns", "lightning_logs", "gpu-portal-runs")
HOME = os.path.realpath(os.path.expanduser("~"))
_WRITTEN = re.compile(
    r"(?:>|\btee(?: -a)? |\b(?:cp|mv) (?:[^\s;&|<>]+ ){1,6}) *([^\s;&|<>]+)"
    r"""|\bsed -i((?:"[^"\n]*"|'[^'\n]*'|[^;&|\n])*)"""
)
_SWITCHES_CODE = re.compile(r"\bgit (?:-C \S+ )?(?:checkout|switch|pull|reset|apply)\b")
_SETS_PATH = re.compile(r"PYTHONPATH=|\bmodule (?:load|add) |\bml ")
_TOO_MUCH = "Its folder has too much code to copy it all, so runs will see edits to files deep inside it."


def code_in(roots: List[str], deadline: float) -> Iterator[str]:
    """Yield the code nearest to the roots first. A home folder has many projects, and is read only one level down."""
    waiting = collections.deque((root, 1 if root == HOME else 12, 0) for root in roots)
    seen = set(roots)
    while waiting:
        if time.monotonic() > deadline:
            raise TimeoutError
        folder, levels_left, bare_levels = waiting.popleft()
        files, folders = listing(folder, 50 * MAX_ENTRIES if folder in roots else MAX_ENTRIES)
        if folder not in roots and ("pyvenv.cfg" in files or "conda-meta" in folders):
            continue
        has_settings = os.path.basename(folder).lower().startswith("conf")
        code = [name for name in files if is_code(name) or (has_settings and name.endswith(".json"))]
        yield from (os.path.join(folder, name) for name in code)
        bare_levels = 0 if code else bare_levels + 1
        is_data = folder not in roots and not code and len(folders) > MAX_SUBFOLDERS
        for name in folders if levels_left and bare_levels <= MAX_LEVELS_WITHOUT_CODE and not is_data else ():
            path = os.path.join(folder, name)
            if not (name.startswith(".") or name in NOT_CODE or path in seen):
                seen.add(path)
                waiting.append((path, levels_left - 1, bare_levels))


def is_code(name: str) -> bool:
    return name.endswith(PROGRAMS + SETTINGS) or (name.endswith(".json") and "conf" in name.lower())


def listing(folder: str, most: int) -> Tuple[List[str], List[str]]:
    """Return a folder's files and its subfolders. Links to folders are left out, as they mostly lead to data."""
    try:
        entries = sorted(itertools.islice(os.scandir(folder), most), key=lambda entry: entry.name)
        folders = [entry.name for entry in entries if entry.is_dir(follow_symlinks=False)]
        return [entry.name for entry in entries if not entry.is_dir(follow_symlinks=False)], folders
    except OSError:
        return [], []


def start_of(path: str) -> str:
    with contextlib.suppress(OSError), open(path, encoding="utf-8", errors="replace") as file:
        return file.read(2**16)
    return ""


def written_by(commands: str) -> List[str]:
    """Return patterns for the names of the files that the commands write, which the runs must see change."""
    words = [word for found in _WRITTEN.findall(commands) for word in " ".join(found).split()]
    names = [re.sub(r"\$\{?\w+\}?", "*", os.path.basename(re.sub("['\"]", "", word))) for word in words]
    return [name for name in names if re.search(r"\.\w+$", name)]


def cannot_be_redirected(path: str, commands: str) -> bool:
    if not path.endswith((".sh", ".bash")):
        return path.endswith(OTHER_LANGUAGES)
    runners = re.findall(r"(?<!\S)(\.|source|[a-z]*sh) +(?:-\w+ +)*\S*" + re.escape(os.path.basename(path)), commands)
    return set(runners) != {"bash"} if runners else "bash" not in start_of(path).partition("\n")[0]


def named_files(words: List[str], folders: List[str]) -> List[str]:
    paths = [os.path.realpath(os.path.join(folder, os.path.expanduser(word))) for word in words for folder in folders]
    endings = (*PROGRAMS, *SETTINGS, *OTHER_LANGUAGES, ".json")
    return [path for path in paths if path.endswith(endings) and os.path.isfile(path)]


def folders_of(plan: Dict[str, Any]) -> List[str]:
    """Return the working folder, and those that the command changes into."""
    folders = [os.path.realpath(os.path.join(HOME, *plan["folder"]))]
    for entered in plan["entered"]:
        tried = (os.path.realpath(os.path.join(base, os.path.expanduser(entered))) for base in folders[::-1])
        folders += list(itertools.islice(filter(os.path.isdir, tried), 1))
    return folders


def copy_all(paths: Iterator[str], target: str) -> Tuple[List[str], bool]:
    """Return the files that were copied, and whether those are all."""
    copied: Dict[str, int] = {}
    try:
        for path in map(os.path.realpath, paths):
            if path in copied or not (os.path.isfile(path) and os.access(path, os.R_OK)):
                continue
            size = os.path.getsize(path)
            if len(copied) >= MAX_FILES or sum(copied.values()) > MAX_BYTES:
                return list(copied), False
            if size <= MAX_FILE_BYTES:
                os.makedirs(os.path.dirname(target + path), exist_ok=True)
                shutil.copyfile(path, target + path)
                copied[path] = size
    except TimeoutError:
        return list(copied), False
    return list(copied), True


def forget_old(copies: str, in_use: List[str]) -> None:
    for entry in os.scandir(copies):
        with contextlib.suppress(OSError):
            if entry.name not in in_use and entry.stat().st_mtime < time.time() - KEEP_SECONDS:
                shutil.rmtree(entry.path)


def take(plan: Dict[str, Any]) -> Tuple[str, str]:
    """Return the copy's folder, and a remark for the user."""
    folders = folders_of(plan)
    named = named_files(plan["named"], folders)
    scripts = [path for path in named if path.endswith(".sh")]
    commands = "\n".join([plan["command"], *map(start_of, scripts)])
    folders += [os.path.dirname(path) for path in scripts if os.stat(path).st_uid == os.getuid()]
    named += named_files(re.findall(r"(?<![\w.~/$-])[\w.~/-]{1,200}\.\w{1,4}\b", commands)[:500], folders)
    if _SWITCHES_CODE.search(commands):
        return "", "Its command changes the code with git, so the portal keeps no copy of the code for its runs."
    copies = os.path.join(os.path.expanduser("~"), ".gpu-portal", "code")
    target = os.path.join(copies, plan["name"])
    os.makedirs(copies, mode=0o700, exist_ok=True)
    forget_old(copies, plan["in_use"])
    shutil.rmtree(target, ignore_errors=True)  # An earlier try may have left it.
    os.makedirs(os.path.join(target, "python"))
    roots = [*(os.path.dirname(path) for path in named if path.endswith(".py")), *folders[::-1]]
    written = written_by(commands)

    def is_wanted(path: str) -> bool:
        may_be_made = plan["waits"] and path.endswith((*SETTINGS, ".json"))  # The job before it may write settings.
        return not (may_be_made or any(fnmatch.fnmatch(os.path.basename(path), name) for name in written))

    found = itertools.chain(named, code_in(list(dict.fromkeys(roots)), time.monotonic() + SECONDS))
    copied, is_whole = copy_all(filter(is_wanted, found), os.path.join(target, "files"))
    guarded = [path for path in copied if path in named and cannot_be_redirected(path, commands)]
    lists = {
        "names": "\n".join({os.path.basename(path) for path in copied}),
        "guarded": "".join(path + "\n" for path in guarded),
        "folder": folders[0],
        "sets-path": "yes" if _SETS_PATH.search(commands) else "",
    }
    for name, text in dict(plan["hooks"], **lists).items():
        with open(os.path.join(target, name), "w", encoding="utf-8", errors="surrogateescape") as file:
            file.write(text)
    return target, "" if is_whole else _TOO_MUCH


if __name__ == "__main__":
    print(json.dumps(dict(zip(("folder", "remark"), take(json.load(sys.stdin))))))
