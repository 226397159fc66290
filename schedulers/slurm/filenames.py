"""Works out which file Slurm writes a job's output to."""

import posixpath
import re

from schedulers.slurm.script import Request
from schedulers.slurm.values import expand_hosts
from schedulers.types import JobStatus

_NO_TASK = "4294967294"  # What Slurm puts for %a outside an array.


def output_paths(request: Request, job: JobStatus) -> tuple[str, str]:
    """Return the files for stdout and stderr. They are equal where both go to one file.

    sbatch puts the folder before a name that it is given, so Slurm then takes a % or a backslash in the folder's name
    for part of the pattern. The default name is expanded first, and leaves the folder's name alone.
    """
    if given := request.text("output"):
        stdout = expand(given, job)
    else:
        default = "slurm-%A_%a.out" if "array" in request else "slurm-%j.out"
        stdout = posixpath.join(job.folder, _fill_placeholders(default, job))
    return stdout, expand(request.text("error"), job) if request.text("error") else stdout


def expand(pattern: str, job: JobStatus) -> str:
    """Return the file for a name that was given with --output or --error."""
    return _fill_placeholders(posixpath.join(job.folder, pattern), job)


def _fill_placeholders(path: str, job: JobStatus) -> str:
    if "\\" in path:  # One backslash turns off every replacement.
        return re.sub(r"\\(.?)", r"\1", path)
    task = job.task or _NO_TASK
    numbers = {"A": job.job_id, "a": task, "j": job.record_id, "J": job.record_id, "n": "0", "t": "0"}
    numbers["b"] = str(int(task) % 10) if task.isdigit() else task
    words = {"%": "%", "N": next(iter(expand_hosts(job.nodes)), ""), "s": "batch", "u": job.user, "x": job.name}

    def replace(match: re.Match[str]) -> str:
        if match[2] in numbers:
            return numbers[match[2]].zfill(min(int(match[1] or 0), 10))
        return words.get(match[2], match[0])

    return re.sub(r"%([0-9]{0,4})(.)", replace, path)
