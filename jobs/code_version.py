"""Fixes which code a job stands for: it records the git commit, and has a sweep's code copied for its runs."""

import logging
import posixpath
import re
from collections.abc import Callable

from clusters import connections
from clusters.site import Cluster
from core import live
from core.live import topics
from jobs.models import Job
from schedulers import same_code
from schedulers.errors import OutcomeUnknown, SchedulerError, Unavailable
from schedulers.slurm import render, script
from schedulers.slurm.places import places_in

logger = logging.getLogger(__name__)

COMMIT = "[0-9a-f]{40}(?:[0-9a-f]{24})?"
# Jobs leave logs and results in their folder, so of the files that git does not track only programs count.
_ASK_GIT = """
    export GIT_OPTIONAL_LOCKS=0
    ask() { timeout 5 git -c core.fsmonitor= "$@" 2>/dev/null; }
    ask rev-parse --verify --quiet HEAD || exit
    changed=$(ask status --porcelain --untracked-files=no) || exit
    new=$(ask ls-files --others --exclude-standard -- ':/*.py' ':/*.sh') || exit
    [[ -z $changed$new ]] && echo clean || echo changed
"""


def copy_for_sweep(job: Job, cluster: Cluster, on_notice: Callable[[str], None]) -> dict[str, str]:
    """Copy the code of a script that asks for it, and return the variable by which its runs find the copy."""
    if not (cluster.supports.batch_scripts and render.SAME_CODE in job.script):
        return {}
    in_use = [key.hex for key in job.owner.jobs.live().values_list("pk", flat=True)]
    shell = connections.shell(cluster)
    try:
        copy = same_code.take(shell, job.script, job.folder, as_user=job.login, name=job.pk.hex, in_use=in_use)
    except OutcomeUnknown as error:  # The job itself has not been sent.
        raise Unavailable(str(error)) from error
    on_notice(copy.remark and f"{copy.remark}\n")
    return {"SWEEP_CODE": copy.folder} if copy.folder else {}


def record_commit(job: Job, cluster: Cluster) -> None:
    """Note the commit of the repository that holds the job's program. The job runs whether or not this works."""
    if job.purpose or job.git_commit or not cluster.supports.login_node or not (command := _way_to_code(job)):
        return
    try:
        answer = connections.shell(cluster).run(command + _ASK_GIT, as_user=job.login, timeout=20).text
    except SchedulerError as error:
        logger.warning("The git commit of job %s could not be read: %s", job.pk, error)
        return
    if found := re.fullmatch(rf"({COMMIT})\n(?:(clean|changed)\n)?", answer):
        note_commit(job, found[1], found[2] == "clean" if found[2] else None)


def note_commit(job: Job, commit: str, is_clean: bool | None) -> None:
    if Job.objects.filter(pk=job.pk).update(git_commit=commit, git_is_clean=is_clean):
        job.git_commit, job.git_is_clean = commit, is_clean
        live.announce(topics.jobs(job.owner_id))


def _way_to_code(job: Job) -> str:
    """Return shell lines that enter the folder of the job's first program, or nothing if it names no folder or file."""
    places = places_in(render.without_own_lines(job.script))
    folders = [job.folder, script.scan(job.script)[0].text("chdir"), *places.entered[:1]]
    lines = [f"cd -- {render.shell_path(folder)} 2>/dev/null" for folder in folders if folder not in ("", "~")]
    sourced = re.findall(r"(?m)^\s*(?:source|\.) +(\S+)", job.script)  # Those set up software, from elsewhere.
    for path in [path for path in places.programs if not any(path in word for word in sourced)][:1]:
        lines.append(f"cd -- {render.shell_path(posixpath.dirname(path) + '/' if '/' in path else '.')} 2>/dev/null")
    return "\n".join(["unset CDPATH", *lines]) if lines else ""
