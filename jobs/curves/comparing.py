"""Sets the settings of runs against their results, and names the best run."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from uuid import UUID

from django.utils.translation import gettext as _

from jobs import retrying, wording
from jobs.curves import alerts, authors, names, reading
from jobs.curves.models import RunCurves
from jobs.models import Job
from schedulers.types import State

MAX_JOBS = 50
MAX_SETTINGS = 12
COMMIT = "git commit"  # It is compared as a setting is. No option's name has a blank.
_VALUE = r"""("[^"\n]{0,80}"|'[^'\n]{0,80}'|-?[^\s"'\\;|&<>()$-][^\s"'\\;|&<>()]{0,80})"""
_NO_SETTINGS = re.compile(r"^\s*#|SLURM_ARRAY_TASK_ID|\b(?:pip3?|conda) install ")
# Of the arguments of a call in a program that the script holds, only numbers are settings.
_WORD_IN_A_CALL = re.compile(r"(?:\(|, )[A-Za-z]\w{0,40}=(?![-.\d])")
_SETTING = re.compile(rf"(?<![\w-])(?:--([A-Za-z][\w.-]{{0,40}})(?:[= ]{_VALUE})?|([A-Za-z][\w.]{{0,40}})={_VALUE})")


@dataclass
class Row:
    job: Job
    task: str
    state: State
    settings: dict[str, str]
    stored: RunCurves | None
    is_read: bool
    shows_error: bool
    is_best: bool = False

    @property
    def results(self) -> dict[str, float | None]:
        return self.stored.results if self.stored else {}

    @property
    def url(self) -> str:
        return self.job.get_absolute_url() + (f"?task={self.task}" if self.task else "")

    @property
    def state_label(self) -> str:
        return str(wording.STATES[self.state])

    @property
    def flaw(self) -> str:
        """Say why its result does not count, or nothing if it does."""
        if alerts.broken_loss(self.results):
            return _("Its loss is NaN.")
        if self.state is not State.COMPLETED:
            return _("It did not finish.") if self.state.is_final else _("It has not finished.")
        if self.shows_error:
            return _("Its output shows an error.")
        if self.stored and self.stored.is_cut_off:
            return _("Another job wrote over its output before the end was read.")
        return "" if self.is_read else _("Its output is still being read.")


@dataclass
class Comparison:
    rows: list[Row]
    settings: list[str]
    metrics: list[str]
    metric: str
    goal: names.Goal | None
    best: list[Row] = field(default_factory=list)  # There are several if they tie.
    passed_over: list[Row] = field(default_factory=list)  # Their value is better, but does not count.

    @property
    def is_open(self) -> bool:
        """Say whether a run may yet beat the best."""
        return any(not row.state.is_final or (row.state is State.COMPLETED and not row.is_read) for row in self.rows)

    @property
    def has_several_jobs(self) -> bool:
        return len({row.job for row in self.rows}) > 1

    def label(self, row: Row) -> str:
        run = _("Run %s") % row.task if row.task else ""
        job = f"{row.job.name} #{row.job.remote_id}" if row.job.remote_id else row.job.name
        return ", ".join(filter(None, [job if self.has_several_jobs or not run else "", run]))

    def ranked(self) -> list[Row]:
        """Return the runs that count from the best down, and then the others likewise."""
        sign = -1 if self.goal == "max" else 1

        def standing(row: Row) -> tuple[bool, bool, float]:
            value = row.results.get(self.metric)
            return value is None, bool(row.flaw), sign * (value or 0)

        return sorted(self.rows, key=standing)

    def sorted_by(self, key: str) -> list[Row]:
        """Sort by `run`, `state`, `s:SETTING` or `m:METRIC`, after a minus for descending. Empty cells come last."""
        column = key.removeprefix("-")
        cells = [(self._cell(row, place, column), row) for place, row in enumerate(self.rows)]
        filled = sorted((cell for cell in cells if cell[0]), key=lambda cell: cell[0], reverse=key != column)
        return [row for _cell, row in filled] + [row for cell, row in cells if not cell] if filled else self.ranked()

    def _cell(self, row: Row, place: int, column: str) -> tuple[float, str] | tuple[()]:
        kind, _colon, name = column.partition(":")
        if kind == "s" and name in row.settings:
            return _as_number(row.settings[name]), row.settings[name]
        if kind == "m" and (value := row.results.get(name)) is not None:
            return value, ""
        return {"run": (place, ""), "state": (0, row.state_label)}.get(column, ())

    def table(self, rows: Iterable[Row]) -> Iterator[list[object]]:
        """Yield the rows of the CSV, with a header."""
        yield ["job", "number", "run", "state", *self.settings, *self.metrics, "best", "note"]
        for row in rows:
            settings = (_for_a_sheet(row.settings.get(name, "")) for name in self.settings)
            results = ("NaN" if (value := row.results.get(name, "")) is None else value for name in self.metrics)
            start = [row.job.name, row.job.remote_id, row.task, row.state.value]
            yield [*start, *settings, *results, "yes" if row.is_best else "", row.flaw]


def compare(jobs: list[Job], *, metric: str = "", goal: str = "") -> Comparison:
    """Compare the runs of these jobs by each one's last value of a metric. By default the portal picks the metric."""
    stored = {(row.job_id, row.task): row for row in RunCurves.objects.filter(job__in=jobs).defer("state")}
    rows = [row for job in jobs for row in _rows_of(job, stored, with_script=len(jobs) > 1)]
    swept = {name: None for row in rows if row.task for name in row.settings if len(jobs) == 1}
    every = {name: None for row in rows for name in row.settings}
    differing = [name for name in every if name in swept or len({row.settings.get(name) for row in rows}) > 1]
    settings = [name for name in differing if name != COMMIT][:MAX_SETTINGS] + [COMMIT] * (COMMIT in differing)
    metrics = sorted({name for row in rows for name in row.results}, key=names.merit)
    chosen = metric if metric in metrics else _usual_metric(rows, metrics)
    wished: dict[str, names.Goal] = {"min": "min", "max": "max"}
    found = Comparison(rows, settings, metrics, chosen, wished.get(goal) or names.goal_of(chosen))
    _find_best(found)
    return found


def _rows_of(job: Job, stored: dict[tuple[UUID, str], RunCurves], *, with_script: bool) -> Iterator[Row]:
    runs, common = reading.started_runs(job), _commit_of(job) | _settings_in_script(job) if with_script else {}
    tasks = [(str(task.index), task.state, dict(task.values), task.diagnosis) for task in retrying.tasks(job)]
    is_examined = not (job.examine_at or job.awaits_diagnosis)
    for task, state, values, diagnosis in tasks or [("", State(job.state), {}, job.diagnosis)]:
        row = stored.get((job.pk, task))
        is_read = is_examined and (task not in runs or reading.is_read_to_end(row, runs[task]))
        yield Row(job, task, state, common | values, row, is_read, shows_error=bool(diagnosis))


def _commit_of(job: Job) -> dict[str, str]:
    commit = job.git_commit[:10]
    return {COMMIT: _("%s with changes") % commit if job.git_is_clean is False else commit} if commit else {}


def _settings_in_script(job: Job) -> dict[str, str]:
    """Return the options and variables that the job's commands set, as in `--lr 0.1` or `lr=0.1`."""
    lines = authors.users_part(job)[:48_000].splitlines()
    commands = (_WORD_IN_A_CALL.sub(" ", line) for line in lines if not _NO_SETTINGS.search(line))
    return {
        found[1] or found[3]: (found[2] or found[4] or _("on")).rstrip(",").strip("\"'")
        for found in _SETTING.finditer("\n".join(commands))
        if not found.string.startswith(("=$", " $", '="$', ' "$'), found.end(1) if found[1] else found.end(3))
    }


def _usual_metric(rows: list[Row], metrics: list[str]) -> str:
    """Return the most telling metric that most of the runs have. Runs that crashed early have no say in that."""
    counted = [row for row in rows if row.results and not row.flaw] or [row for row in rows if row.results]
    counts = Counter(name for row in counted for name in row.results)
    return next((name for name in metrics if 2 * counts[name] > len(counted)), metrics[0] if metrics else "")


def _find_best(found: Comparison) -> None:
    if found.goal is None:
        return
    sign = -1 if found.goal == "max" else 1
    scores = [(sign * value, row) for row in found.rows if (value := row.results.get(found.metric)) is not None]
    lowest = min((score for score, row in scores if not row.flaw), default=None)
    found.best = [row for score, row in scores if score == lowest and not row.flaw]
    found.passed_over = [row for score, row in scores if lowest is not None and score < lowest]
    for row in found.best:
        row.is_best = True


def _as_number(text: str) -> float:
    """Return the number that a setting is. Words sort after all numbers."""
    try:
        return number if math.isfinite(number := float(text)) else math.inf
    except ValueError:
        return math.inf


def _for_a_sheet(text: str) -> str | float:
    """A negative number must stay a number, though text that starts with a minus is marked as no formula."""
    return _as_number(text) if text.startswith("-") and _as_number(text) < math.inf else text
