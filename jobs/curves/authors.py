"""Works out which run wrote an event file or a metrics.csv. A file system knows only when it was written.

A file is a run's if no other run of that person's was going on in or above its folder then, or if its path or its
host singles the run out. In doubt it is nobody's.
"""

import posixpath
import re
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime

from django.db.models import Q

from jobs import logs
from jobs.models import Job
from schedulers.slurm import legs
from schedulers.slurm.render import IN_CONTAINER, grid_point
from schedulers.slurm.unrender import read_grid
from schedulers.slurm.values import expand_hosts
from schedulers.types import JobStatus, Purpose

MAX_JOBS = 500
SLACK_SECONDS = 1  # Slurm gives times in whole seconds.
CLOCK_TICK = 0.02  # The kernel dates files by a coarse clock, so one can seem older than the run that wrote it.
_EVENT_FILE = re.compile(r"tfevents\.(\d{9,11})\.([^./]+)[^/]*$")
_TOKEN = re.compile(r"\d+(?:\.\d+)?(?:e-?\d+)?|[a-z]+")
_ADDED_BY_TRAINERS = re.compile(r"(/lightning_logs)?/version_\d+$|/(train|validation)$")


@dataclass(frozen=True)
class Author:
    job: Job
    run: JobStatus
    settings: tuple[str, ...]  # These are the values of a sweep's parameters that differ between its runs.

    @property
    def may_have_run_before(self) -> bool:
        """Slurm's record has the start and the nodes of only the latest leg. An array's earlier ones are not noted."""
        return bool(self.job.earlier_runs or (self.job.keeps_going and self.run.task))

    def was_running(self, moment: float) -> bool:
        # A job that has been requeued keeps the files of its earlier runs.
        start = sent_at(self.job) if self.may_have_run_before else self.run.started_at
        assert start
        return (
            start.timestamp() - CLOCK_TICK
            <= moment
            < (self.run.ended_at.timestamp() + SLACK_SECONDS if self.run.ended_at else 2**62)
        )

    def can_reach(self, path: str) -> bool:
        return bool(self.run.folder) and path.startswith(self.run.folder.rstrip("/") + "/")

    def tokens_in(self, path: str) -> Counter[str]:
        return _tokens(posixpath.relpath(posixpath.dirname(path), self.run.folder))

    def has_its_number_in(self, path: str) -> bool:
        """Lightning names its folder version_ and the job's number. A small number may be a seed or a count."""
        folder, run = posixpath.relpath(posixpath.dirname(path), self.run.folder), self.run
        if not run.task and re.search(rf"job[_-]?{run.record_id}(?!\d)", folder):
            return True
        numbers = [run.record_id, f"{run.job_id}[_/-]{run.task}"] if run.task else [run.record_id]
        return any(re.search(rf"(?<![\d.]){number}(?![\d.])", folder) for number in numbers if len(number) > 3)

    def has_its_settings_in(self, path: str) -> bool:
        if self.settings:
            return _tokens(" ".join(self.settings)) <= self.tokens_in(path)
        folder = posixpath.dirname(path)
        return bool(self.run.task and re.search(rf"(?:run|task|seed|fold|exp|/)[_=-]?{self.run.task}(?:/|$)", folder))

    def names_folder_of(self, path: str) -> bool:
        folder = posixpath.relpath(_ADDED_BY_TRAINERS.sub("", posixpath.dirname(path)), self.run.folder)
        text = f"{users_part(self.job)} {(self.job.origin or {}).get('submit_line', '')}"
        return folder != "." and bool(re.search(rf"(?<![\w.-]){re.escape(folder)}/?(?![\w./$-])", text))


def sent_at(job: Job) -> datetime:
    """Return a moment before the job can have written anything. It may start before sbatch has answered."""
    return job.claimed_at or job.submitted_at or job.created_at


def users_part(job: Job) -> str:
    """Return the script without the portal's long passages, whose words are neither folders nor settings of the job."""
    return legs.unwrap(job.script).replace(IN_CONTAINER, "\n")


def around(owner_id: int, cluster: str, since: float) -> list[Author]:
    """Return the person's runs that have gone on at some time since then, however they were sent."""
    may_have_run = Q(started_at__isnull=False) | Q(total_minutes__isnull=False)
    jobs = Job.with_shell.filter(may_have_run, owner=owner_id, cluster=cluster)
    jobs = jobs.filter(Q(ended_at=None) | Q(ended_at__gte=datetime.fromtimestamp(since - SLACK_SECONDS, UTC)))
    found = []
    for job in jobs.exclude(purpose__in=(Purpose.BENCHMARK, Purpose.GRADING)).order_by("started_at")[:MAX_JOBS]:
        grid = read_grid(job.script) if job.is_array else ()
        varied = {name for name, values in grid if len(set(values)) > 1}
        for run in logs.tasks_with_output(job):
            point = grid_point(grid, int(run.task)) if run.task.isdecimal() else []
            found.append(Author(job, run, tuple(value for name, value in point if name in varied)))
    return found


def of(path: str, written_at: float, authors: list[Author]) -> list[Author]:
    """Return the runs that may have written the file. An event file's name says when and where it was begun."""
    begun = _EVENT_FILE.search(path)
    found = [author for author in authors if author.can_reach(path) and author.was_running(written_at)]
    if begun:
        found = [author for author in found if author.was_running(int(begun[1]) + SLACK_SECONDS - 0.001)]
        on_host = [author for author in found if begun[2] in expand_hosts(author.run.nodes)]
        found = [author for author in found if not on_host or author in on_host or author.may_have_run_before]
    for sign in (Author.has_its_number_in, Author.has_its_settings_in, Author.names_folder_of):
        if len(found) > 1:
            named = [author for author in found if sign(author, path)]
            # A script that the portal has not seen may name the folder too.
            is_blind = sign is Author.names_folder_of and not all(author.job.script for author in found)
            found = named if named and not is_blind else found
    return found


def _tokens(text: str) -> Counter[str]:
    """Return its words and numbers. A number is the same however it is written, as 1e-3 and 0.001 are."""
    return Counter(repr(float(token)) if token[0].isdigit() else token for token in _TOKEN.findall(text.lower()))
