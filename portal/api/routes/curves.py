"""These routes give a run's metrics, compare runs by them, and stop one run of a sweep."""

from typing import Any, Literal

from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _
from ninja import Field, Query, Schema

from accounts.web import Request
from jobs import logs
from jobs.curves import alerts, comparing, reading, stopping, watching
from jobs.curves.models import RunCurves
from jobs.curves.views import picked_jobs
from jobs.views.lookup import own_job, stored_job
from portal.api.common import Input, Line, area

router = area("jobs")


class CurvesOut(Schema):
    series: dict[str, list[list[int | float | None]]] = Field(description="[step, value]; null is NaN.")
    units: dict[str, str] = Field(description="What each series counts: step, epoch or reading.")
    results: dict[str, float | None] = Field(description="Each metric's last value, also if it was printed once.")
    loss_is_nan: bool
    needed_seconds: float | None = Field(description="The run time that its pace leads to, if beyond its limit.")
    is_complete: bool = Field(description="The run has ended, and all of it has been read. Until then, ask again.")
    problem: str = Field(description="Why the latest reading failed.")


class ComparisonIn(Schema):
    job: list[Line] = Field(min_length=1, max_length=comparing.MAX_JOBS, description="Repeat it for each job.")
    metric: Line = ""
    goal: Literal["min", "max"] | None = None


class RunOut(Schema):
    job: str
    task: str
    state: str
    settings: dict[str, str]
    results: dict[str, float | None]
    is_best: bool
    flaw: str = Field(description="Why its result does not count.")


class ComparisonOut(Schema):
    metric: str
    goal: Literal["min", "max"] | None = Field(description="Null if the name does not tell. No run is then the best.")
    is_complete: bool = Field(description="No run can still beat the best. Until then, ask again.")
    runs: list[RunOut] = Field(description="The best first.")


class StopIn(Input):
    task: Line = Field("", description="An array's index.")


class StoppedOut(Schema):
    had_ended: bool


@router.get("jobs/{job_id}/curves", response=CurvesOut)
def get_curves(request: Request, job_id: str, task: Line = "") -> dict[str, Any]:
    """The metrics that have been read so far. Asking has the rest read. task is an array's index."""
    job = own_job(request, job_id)
    task, watch = logs.task_to_show(job, task), watching.note_seen([job]).get(job)
    row = RunCurves.objects.filter(job=job, task=task).first() or RunCurves()
    status = reading.started_runs(job).get(task)
    curves = {name: curve for name, curve in row.run.curves().items() if curve.is_drawn}
    return {
        "series": {name: curve.points for name, curve in curves.items()},
        "units": {name: curve.unit for name, curve in curves.items()},
        "results": row.results,
        "loss_is_nan": bool(alerts.broken_loss(row.results)),
        "needed_seconds": row.needed_seconds,
        "is_complete": reading.is_read_to_end(row, status) if status else job.is_final,
        "problem": watch.problem if watch else str(job.opening_error or ""),
    }


@router.get("comparison", response=ComparisonOut)
def compare_runs(request: Request, asked: Query[ComparisonIn]) -> dict[str, Any]:
    """The runs of a sweep, or of any of your jobs, with their settings and last values."""
    jobs = picked_jobs(request, asked.job)
    watching.note_seen(jobs)
    found = comparing.compare(jobs, metric=asked.metric, goal=asked.goal or "")
    if asked.metric and found.metrics and asked.metric not in found.metrics:
        raise ValidationError(_("No run has that metric. They have: %s") % ", ".join(found.metrics))
    runs = [
        {
            "job": str(row.job.pk),
            "task": row.task,
            "state": row.state.value,
            "settings": {name: row.settings[name] for name in found.settings if name in row.settings},
            "results": row.results,
            "is_best": row.is_best,
            "flaw": row.flaw,
        }
        for row in found.ranked()
    ]
    return {"metric": found.metric, "goal": found.goal, "is_complete": not found.is_open, "runs": runs}


@router.post("jobs/{job_id}/stop-run", response=StoppedOut)
def stop_run(request: Request, job_id: str, body: StopIn) -> dict[str, bool]:
    """Stops one task of an array, and lets the others go on."""
    return {"had_ended": not stopping.stop_run(stored_job(request, job_id), body.task)}
