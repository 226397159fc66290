"""Finds which of some paths a student could not read. It is sent to the login node, and needs Python 3.6 or later.

It runs as a member of staff, before any student may exist, so it judges by each file's permission bits. Its argument is
JSON: `paths`, the folders that students may enter whatever their bits (`gates`), and some `students`.
"""

import contextlib
import glob
import json
import os
import pwd
import re
import stat
import sys
import time
from typing import Any, Dict, Iterator, List, Set, Tuple

SECONDS = 20
_QUOTED_PATH = re.compile(r"""['"](/[^'"\n]+)['"]""")


class Judge:
    def __init__(self, gates: List[str], students: List[str], is_one_user: bool) -> None:
        self._gates = {os.path.realpath(gate) for gate in gates}
        self._groups = _common_groups(students)
        self._is_one_user = is_one_user
        self._deadline = time.monotonic() + SECONDS

    def barrier(self, path: str, links: int = 0) -> str:
        """Return the first folder or file on the way that a student cannot enter or read, or nothing."""
        here, names = "/", [name for name in path.split("/") if name]
        for index, name in enumerate(names):
            step = os.path.normpath(os.path.join(here, name))
            try:
                status = os.lstat(step)
            except OSError:
                return ""
            if stat.S_ISLNK(status.st_mode):
                rest = os.path.join(here, os.readlink(step), *names[index + 1 :])
                return self.barrier(rest, links + 1) if links < 40 else step
            if step not in self._gates and not self._allows(status, is_passed=index < len(names) - 1):
                return step
            here = step
        return ""

    def look(self, path: str) -> Dict[str, Any]:
        """Say whether the path exists, and what it `needs` that lies behind a `barrier`."""
        path = os.path.expanduser(path)
        answer = {"exists": os.path.exists(path), "path": path, "needs": path, "barrier": self.barrier(path)}
        if answer["barrier"]:
            return dict(answer, needs=os.path.realpath(path) if os.path.islink(path) else path)
        for needed, barrier in self._closed_parts(path):
            return dict(answer, needs=needed, barrier=barrier)
        return answer

    def _closed_parts(self, path: str) -> Iterator[Tuple[str, str]]:
        environment = _environment_of(path)
        for needed in _outside_needs(environment) if environment else ():
            if self.barrier(needed):
                yield needed, self.barrier(needed)
        top = os.path.realpath(environment or path)
        materials = tuple(f"{gate}/materials" for gate in self._gates)
        # A folder such as /scratch holds others' private files, which the job does not mean.
        is_own = os.path.isdir(top) and (os.stat(top).st_uid == os.getuid() or top.startswith(materials))
        for folder, folders, files in os.walk(top) if is_own else ():
            folders[:] = [name for name in folders if name not in ("__pycache__", ".git", ".cache")]
            for name in folders + files:
                file = os.path.join(folder, name)
                with contextlib.suppress(OSError):
                    status = os.lstat(file)
                    if stat.S_ISLNK(status.st_mode):
                        if self.barrier(file):
                            yield os.path.realpath(file), self.barrier(file)
                    elif not name.startswith(".") and not self._allows(status, is_passed=False):
                        yield file, file
                if time.monotonic() > self._deadline:
                    return

    def _allows(self, status: os.stat_result, is_passed: bool) -> bool:
        bits = status.st_mode >> 3 if status.st_gid in self._groups else status.st_mode
        needed = 1 if is_passed else 5 if stat.S_ISDIR(status.st_mode) else 4
        return self._is_one_user or bits & needed == needed


def _common_groups(students: List[str]) -> Set[int]:
    groups = []
    for name in students:
        with contextlib.suppress(KeyError):
            groups.append(set(os.getgrouplist(name, pwd.getpwnam(name).pw_gid)))
    return set.intersection(*groups) if groups else set()


def _environment_of(path: str) -> str:
    """Return the environment that the path is, or in whose bin it lies."""
    folder = os.path.dirname(path)
    top = os.path.dirname(folder) if os.path.basename(folder) == "bin" else path
    return top if any(os.path.exists(os.path.join(top, sign)) for sign in ("pyvenv.cfg", "conda-meta")) else ""


def _outside_needs(environment: str) -> Iterator[str]:
    """Yield an environment's interpreter, the place that it was made in, and the code that it has only by reference."""
    yield os.path.realpath(os.path.join(environment, "bin/python"))
    yield from re.findall(r"(?m)^home *= *(/.*)", _text(os.path.join(environment, "pyvenv.cfg")))
    yield from re.findall(r"""VIRTUAL_ENV=['"]?(/[^'"\n]*)""", _text(os.path.join(environment, "bin/activate")))
    packages = os.path.join(glob.escape(environment), "lib/python*/site-packages")
    for file in glob.glob(os.path.join(packages, "*.pth")):
        yield from re.findall(r"(?m)^/.*", _text(file))
    for file in glob.glob(os.path.join(packages, "__editable__*.py")):
        yield from _QUOTED_PATH.findall(_text(file))


def _text(path: str) -> str:
    with contextlib.suppress(OSError):
        if os.path.isfile(path):
            with open(path, encoding="utf-8", errors="replace") as file:
                return file.read(2**16)
    return ""


if __name__ == "__main__":
    given = json.loads(sys.argv[1])
    judge = Judge(given["gates"], given["students"], given["is_one_user"])
    print(json.dumps([judge.look(path) for path in given["paths"]]))
