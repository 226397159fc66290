"""Finds the output files that every run of a script has in common, and so writes over."""

import posixpath
import re

from django.utils.translation import gettext as _

from jobs.checks.problem import WARNING, Draft, Problem
from schedulers.slurm import filenames, values
from schedulers.types import JobStatus, State


def fixed_files(draft: Draft, user: str) -> dict[str, str]:
    """Return, by option, the files whose names do not change with the job's number. An array's first task counts."""
    request, found = draft.request, {}
    if request.text("open-mode").lower().startswith("a"):
        return {}
    task = str(values.array_tasks(request.text("array"))[0][0]) if request.text("array") else ""
    name = request.text("job-name") or "sbatch"
    jobs = [JobStatus(number, number, name, user, State.NEW, task=task) for number in "12"]
    for option in ("output", "error"):
        pattern = request.text(option)
        one, other = (filenames.expand(pattern, job) for job in jobs)
        if pattern and one == other and not re.search(r"[$\\]|%[0-9]*N|^~|^/(dev|tmp)/|^none$", pattern):
            found[option] = one
    return found


def overwrite_warning(draft: Draft, options: list[str], path: str) -> Problem:
    changes = {option: _numbered(draft.request.text(option), "array" in draft.request) for option in options}
    message = _("%s exists, and this job would write over it. With the job's number in its name, both are kept.")
    fix = draft.set_options(_("Change it to %s") % changes[options[0]], changes)
    return Problem("output-exists", WARNING, draft.line_of(options[0]), message % path, fix)


def _numbered(pattern: str, is_array: bool) -> str:
    stem, suffix = posixpath.splitext(pattern)
    return f"{stem}-{'%A' if is_array else '%j'}{suffix}"
