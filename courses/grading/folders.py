"""Each job has a folder in the grading account's home, which holds what it needs and then its report."""

import io
import json
import secrets
import shlex
import zipfile
from functools import cache
from importlib.resources import files
from typing import Any

from clusters import connections
from clusters.site import Cluster
from courses.models import Assignment, Course
from jobs.models import Job
from schedulers.errors import Unavailable

PROGRAM, LOG = "grade.pyz", "log"
MAX_REPORT_BYTES = 16 * 2**20


def root(course: Course) -> str:
    return f"grading/{course.account}/"


def fill(cluster: Cluster, login: str, assignment: Assignment, contents: dict[str, bytes]) -> str:
    """Make a folder with these files and the node's program. Its path makes the job count for the assignment."""
    folder, shell = f"{root(assignment.course)}{assignment.slug}/{secrets.token_hex(8)}", connections.shell(cluster)
    _run(cluster, login, f"umask 077; mkdir -p {shlex.quote(folder)} && chmod 700 grading")
    with shell.disk(as_user=login) as disk:
        for name, content in (contents | {PROGRAM: _program()}).items():
            disk.create(path := f"{disk.home}/{folder}/{name}")
            disk.write(path, 0, content)
    return folder


def report(cluster: Cluster, job: Job) -> tuple[dict[str, Any] | None, str]:
    """Return the job's report if it left one, and the end of its log. No graded program can write to either."""
    read = f"tail -c 1000 {LOG} >&2 2>/dev/null; head -c {MAX_REPORT_BYTES} report.json 2>/dev/null"
    command = f"cd {shlex.quote(job.folder)} && {{ {read}; }}"
    result = connections.shell(cluster).run(command, as_user=job.login, timeout=60)
    log = result.stderr.replace("\0", "")
    try:
        return json.loads(result.stdout), log
    except ValueError:
        return None, log


def remove_others(cluster: Cluster, course: Course, kept: list[str]) -> None:
    """Delete each folder of the course's grading but these, also those that a killed worker has left."""
    command = f"""
        shopt -s nullglob
        for folder in {shlex.quote(root(course))}*/*; do
            for kept in {shlex.join(kept)}; do [[ $folder != "$kept" ]] || continue 2; done
            chmod -R u+rwX "$folder"; rm -rf "$folder" || exit
        done"""
    _run(cluster, course.grader_login, command, timeout=600)


def _run(cluster: Cluster, login: str, command: str, timeout: float = 30) -> None:
    result = connections.shell(cluster).run(command, as_user=login, timeout=timeout)
    if result.status:
        raise Unavailable(f"The home of {login} cannot be used: {result.stderr[-300:]}")


@cache
def _program() -> bytes:
    with zipfile.ZipFile(archive := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as packed:
        packed.writestr("__main__.py", "from node.main import main\n\nmain()\n")
        for source in files("courses.grading.node").iterdir():
            if source.name.endswith(".py"):
                packed.writestr(f"node/{source.name}", source.read_bytes())
    return archive.getvalue()
