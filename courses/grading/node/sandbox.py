"""Run one program under bubblewrap, where it sees the system, the course's materials and one scratch folder."""

from __future__ import annotations

import glob
import json
import os
import re
import resource
import shlex
import shutil
import signal
import stat
import subprocess
import threading
import time
from contextlib import suppress
from typing import IO, Any, Dict

from . import gpus

Json = Dict[str, Any]
OUTPUT_BYTES, MAX_PROCESSES = 64 * 1024, 4096
_TOOLS, _DRIVER = "/.portal", "/.driver"
_SYSTEM = ("usr", "bin", "sbin", "lib", "lib32", "lib64", "opt")
# Only these parts of /etc are shown, because the rest tells of the site's people, its directory and Slurm.
_ETC = "alternatives ld.so.* localtime timezone os-release *_version fonts mime.types protocols services locale* "
_ETC += "python* java* R perl texmf maven ImageMagick* matplotlibrc OpenCL ssl pki ca-certificates* crypto-policies"
_ETC_FOR_NETWORK = ("/etc/resolv.conf", "/etc/hosts", "/etc/pip.conf")
_HARDWARE = ("block", "bus", "class", "dev", "devices", "module", "kernel/mm")
_NOT_FROM_IMAGE = ("autograder", "dev", "home", "proc", "root", "run", "sys", "tmp", _TOOLS[1:], _DRIVER[1:])
_OWN_FILES = ("passwd", "group", "hosts")
# Programs expect to write in these, so only what setup.sh has left inside them is read-only.
_WRITABLE_IN_HOME = {f"/root/{name}/" for name in (".cache", ".config", ".local", ".local/share")}

# This is the sandbox's first process. When it ends, the kernel ends every other, and only then does bwrap return.
_ENTER = """#!/bin/bash
for file in /.singularity.d/env/{{10-docker*,90-environment}}.sh; do [[ ! -f $file ]] || . "$file"; done
export PATH={tools}/bin:{environment_bin}/root/.local/bin:$PATH:{driver}
export LD_LIBRARY_PATH={driver}${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}
for file in ${{CONDA_PREFIX:+"$CONDA_PREFIX"/etc/conda/activate.d/*.sh}}; do [[ ! -f $file ]] || . "$file"; done
"$@"
exit
"""
# The links that the code leaves are deleted, since a grader would follow one to its own answers.
_AS_STUDENT = """#!/bin/bash
work=/autograder/submission
[[ $PWD == "$work"/* ]] && start=$PWD || start=$work
{bwrap} --unshare-all --die-with-parent --new-session --as-pid-1 --ro-bind / / --dev-bind /dev /dev --proc /proc \\
    --tmpfs /autograder --bind $work $work --tmpfs /tmp --tmpfs /dev/shm {materials} \\
    --setenv HOME /tmp --setenv PYTHONUSERBASE /root/.local --chdir "$start" -- bash -c '"$@"; exit' as-student "$@"
status=$?
chmod -R u+rwX $work && find $work -type l -delete || exit 125
exit $status
"""


class Fault(Exception):
    """The node is at fault, so the work is tried again."""


class Sandbox:
    def __init__(self, plan: Json) -> None:
        self._bwrap = shutil.which("bwrap") or ""
        if not self._bwrap:
            raise Fault("bubblewrap is not installed on this node. An admin must install it.")
        self._plan, self._system = plan, os.path.join(plan["prepared"], "system")
        self._has_image = os.path.isdir(f"{self._system}/etc")
        self._devices, self._gpu_variables = gpus.devices()
        self._driver = gpus.driver_files() if self._has_image else {}

    def run(self, place: str, command: list[str], seconds: float, *options: str, is_setup: bool = False) -> Json:
        """Run a command with `place`/autograder as /autograder. Its status is None if its time ran out."""
        self._furnish(place)
        start = [*self._options(place, is_setup), *options, "--remount-ro", "/", "--", f"{_TOOLS}/enter"]
        # An empty run first tells a sandbox that cannot be made from a program that fails in it.
        trial = self._execute([*start, "true"], 120)
        if trial["status"] != 0:
            raise Fault(f"The sandbox cannot be made: {trial['output'][-500:].strip() or 'it did not answer'}")
        return self._execute([*start, *command], seconds)

    def _options(self, place: str, is_setup: bool) -> list[str]:
        words = ["--unshare-all", "--die-with-parent", "--new-session", "--as-pid-1", "--cap-drop", "ALL"]
        words += ["--hostname", "grader", *self._system_options(place, is_setup), "--proc", "/proc", "--dev", "/dev"]
        for device in self._devices:
            words += ["--dev-bind", device, device]
        for name in _HARDWARE:
            words += ["--ro-bind-try", f"/sys/{name}", f"/sys/{name}"]
        words += ["--bind", f"{place}/shm", "/dev/shm", "--remount-ro", "/dev"]
        words += ["--bind", f"{place}/tmp", "/tmp", "--bind", f"{place}/autograder", "/autograder"]
        words += ["--ro-bind", f"{place}/tools", _TOOLS, "--chdir", "/autograder"]
        if is_setup:
            words += ["--share-net", "--uid", "0", "--gid", "0", "--bind", f"{self._system}/root", "/root"]
            for path in filter(os.path.exists, _ETC_FOR_NETWORK):
                words += ["--ro-bind", path, path]
        else:
            words += ["--bind", f"{place}/root", "/root"]
            for name in os.listdir(f"{self._system}/root"):
                words += _show(f"{self._system}/root/{name}", f"/root/{name}", _WRITABLE_IN_HOME)
        materials = self._plan["materials"]
        for path in {materials, os.path.realpath(materials)} if materials else ():
            words += ["--ro-bind", materials, path]  # An environment works only at the path where it was made.
        for name, value in self._variables(is_setup).items():
            words += ["--setenv", name, value]
        return words

    def _system_options(self, place: str, is_setup: bool) -> list[str]:
        words, holes = [], self._holes()
        has_own_files = not (is_setup and self._has_image)  # Packages add their users to an image's /etc.
        holes |= {f"/etc/{name}" for name in _OWN_FILES if has_own_files}
        if self._has_image:
            for name in set(os.listdir(self._system)) - set(_NOT_FROM_IMAGE):
                words += _show(f"{self._system}/{name}", f"/{name}", holes, "--bind" if is_setup else "--ro-bind")
        else:
            settings = (path for pattern in _ETC.split() for path in glob.glob(f"/etc/{pattern}"))
            for path in filter(os.path.lexists, [*(f"/{name}" for name in _SYSTEM), *settings]):
                words += _show(path, path, holes)
            for path in filter(os.path.exists, self._plan["paths"]):
                words += _show(os.path.realpath(path), path, holes)
        for name in _OWN_FILES if has_own_files else ():
            if not (is_setup and name == "hosts"):
                words += ["--ro-bind", f"{place}/tools/{name}", f"/etc/{name}"]
        for name, path in self._driver.items():
            words += ["--ro-bind", path, f"{_DRIVER}/{name}"]
        return words

    def _holes(self) -> set[str]:
        """Return what must not show even where a site keeps it among its programs: homes, spaces and sockets."""
        holes: set[str] = set()
        for folder in filter(None, [os.path.expanduser("~"), os.path.dirname(self._plan["materials"])]):
            for path in (folder, os.path.realpath(folder)):
                parent = os.path.dirname(path)
                holes.add(parent if parent.count("/") > 1 and parent not in self._plan["paths"] else path)
        if not self._has_image:  # A read-only mount does not keep a program from a socket, such as munge's.
            with open("/proc/net/unix", errors="surrogateescape") as sockets:
                named = set(re.findall(r"(?m) (/.+)$", sockets.read()))
            holes.update(map(os.path.realpath, filter(_is_socket, named)))
        return holes

    def _variables(self, is_setup: bool) -> dict[str, str]:
        environment, threads = self._plan["environment"], str(self._plan["cpus"])
        found = {"HOME": "/root", "LANG": "C.UTF-8", "PYTHONUNBUFFERED": "1", "OMP_NUM_THREADS": threads}
        found["PATH"] = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/usr/local/cuda/bin"
        found.update(self._gpu_variables, MATERIALS=self._plan["materials"])
        if os.path.isdir(environment):
            found["CONDA_PREFIX" if os.path.isdir(f"{environment}/conda-meta") else "VIRTUAL_ENV"] = environment
        if is_setup:
            found.update({name: value for name, value in os.environ.items() if name.lower().endswith("_proxy")})
            found.update(PIP_BREAK_SYSTEM_PACKAGES="1", APT_CONFIG=f"{_TOOLS}/apt.conf")
            found.update({} if environment else {"PIP_USER": "1"})
        return found

    def _furnish(self, place: str) -> None:
        """Make the sandbox's own folders and commands. bwrap comes with its libraries, which an image may lack."""
        for name in ("autograder", "tmp", "shm", "root", "tools/bin", "tools/lib"):
            os.makedirs(f"{place}/{name}", exist_ok=True)
        libraries = re.findall(
            r"(/\S+) \(0x", subprocess.run(["ldd", self._bwrap], capture_output=True, text=True).stdout
        )
        for path in (self._bwrap, *libraries):
            shutil.copy(path, f"{place}/tools/lib")
        loaders = [name for name in map(os.path.basename, libraries) if name.startswith("ld")]
        bwrap = "".join(f"{_TOOLS}/lib/{name} --library-path {_TOOLS}/lib " for name in loaders) + f"{_TOOLS}/lib/bwrap"
        materials, environment = self._plan["materials"], self._plan["environment"]
        link = (
            "--ro-bind {0} {0} --symlink {0} /autograder/materials".format(shlex.quote(materials)) if materials else ""
        )
        environment_bin = shlex.quote(f"{environment}/bin:") if os.path.isdir(environment) else ""
        for name, text in {
            "enter": _ENTER.format(tools=_TOOLS, driver=_DRIVER, environment_bin=environment_bin),
            "bin/as-student": _AS_STUDENT.format(bwrap=bwrap, materials=link),
            "passwd": f"root:x:0:0::/root:/bin/bash\ngrader:x:{os.getuid()}:{os.getgid()}::/root:/bin/bash\n",
            "group": f"root:x:0:\ngrader:x:{os.getgid()}:\n",
            "hosts": "127.0.0.1 localhost grader\n::1 localhost\n",
            "apt.conf": 'APT::Sandbox::User "root";\n',  # The sandbox has only one user.
        }.items():
            with open(f"{place}/tools/{name}", "w") as file:
                file.write(text)
            os.chmod(file.name, 0o700)
        if materials:
            os.symlink(materials, f"{place}/autograder/materials")

    def _execute(self, arguments: list[str], seconds: float) -> Json:
        (news, tell), is_late, began = os.pipe(), threading.Event(), time.monotonic()
        process = subprocess.Popen(
            [self._bwrap, "--info-fd", str(tell), *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={},
            pass_fds=[tell],
            preexec_fn=_limit,
        )
        os.close(tell)
        with open(news) as file:
            first_process = json.loads(file.read() or "{}").get("child-pid", process.pid)

        def stop() -> None:
            is_late.set()
            with suppress(ProcessLookupError):
                os.kill(first_process, signal.SIGKILL)

        timer = threading.Timer(seconds, stop)
        timer.start()
        with process:
            assert process.stdout
            output = _start_and_end(process.stdout)
        elapsed = time.monotonic() - began
        timer.cancel()
        timer.join()
        return {"status": None if is_late.is_set() else process.returncode, "seconds": elapsed, "output": output}


def _show(source: str, target: str, holes: set[str], bind: str = "--ro-bind") -> list[str]:
    """Return the options that show a file or folder without the holes. A folder around one is shown entry by entry."""
    if target in holes:
        return []
    if os.path.islink(source):
        return ["--symlink", os.readlink(source), target]
    if not (os.path.isdir(source) and any(hole.startswith(f"{target}/") for hole in holes)):
        return [bind, source, target]
    words = ["--dir", target]
    with suppress(PermissionError):
        for name in os.listdir(source):
            words += _show(f"{source}/{name}", f"{target}/{name}", holes, bind)
    return words


def _is_socket(path: str) -> bool:
    """Look at the file itself, since any user of the node can get any path into the kernel's list."""
    try:
        return stat.S_ISSOCK(os.stat(path).st_mode)
    except OSError:
        return False


def _limit() -> None:
    hard = resource.getrlimit(resource.RLIMIT_NPROC)[1]
    most = MAX_PROCESSES if hard == resource.RLIM_INFINITY else min(hard, MAX_PROCESSES)
    resource.setrlimit(resource.RLIMIT_NPROC, (most, most))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def _start_and_end(stream: IO[bytes]) -> str:
    half = OUTPUT_BYTES // 2
    start, end, rest = stream.read(half), b"", 0
    for piece in iter(lambda: stream.read(half), b""):
        end, rest = (end + piece)[-half:], rest + len(piece)
    gap = f"\n[{rest - half} bytes are left out]\n".encode() if rest > half else b""
    return (start + gap + end).decode(errors="replace").replace("\0", "")
