"""Work out what a job that has ended comes to: a result, or a fault of the cluster."""

import math
import signal
from typing import Any

from django.utils.translation import gettext as _

from courses.grading import results
from courses.models import Grader, GradingRun
from jobs import amounts
from jobs.models import Job
from schedulers.types import State

Report = dict[str, Any]
_MEMORY_KILL = "Exceeded job memory limit"  # Without cgroups, Slurm says so only in the log.
_KILLED = 128 + signal.SIGKILL


class ClusterFault(Exception):
    pass


def of_preparation(job: Job, report: Report | None, log: str) -> dict[str, Any]:
    """Return the grader's new fields, or raise ClusterFault."""
    if job.state == State.TIMEOUT and not job.was_cut_short:
        report = {"broken": _("It could not be prepared within the time limit.")}
    else:
        report = _trusted(job, report, log)
    setup = report.get("main", {"status": 0, "output": ""})
    fault = report.get("broken") or ("" if setup["status"] == 0 else f"setup.sh: {_ending(job, setup)}")
    state = Grader.State.BROKEN if fault else Grader.State.READY
    return {"state": state, "fault": fault, "faults": 0, "setup_output": setup["output"]}


def of_run(job: Job, report: Report | None, log: str, grader: Grader) -> dict[str, Any]:
    """Return the run's new fields, or raise ClusterFault."""
    report, failed = _trusted(job, report, log), {"state": GradingRun.State.FAILED, "fault": ""}
    if "broken" in report:
        return failed | {"reason": report["broken"]}
    main = report["main"]
    failed["output"] = main["output"]
    if main["status"] is None or (main["result"] is None and (main["status"] or job.state == State.OUT_OF_MEMORY)):
        return failed | {"reason": _ending(job, main)}
    if main["result"] is None:
        return failed | {"reason": _("The grader ended without writing a result.")}
    try:
        read = results.read(main["result"])
    except results.Unreadable as error:
        return failed | {"reason": _("The grader's result cannot be read."), "staff_output": str(error)}
    if main.get("notebook"):
        note = _("This hand-in has several notebooks, and Otter grades one. It got %s.") % main["notebook"]
        read.output = f"{note}\n\n{read.output}".strip()
    graded = {"state": GradingRun.State.GRADED, "score": read.total, "results": read.model_dump(mode="json")}
    return failed | graded | (_measures(job, report, grader) if "entry" in report else {})


def _trusted(job: Job, report: Report | None, log: str) -> Report:
    """Return the report of a job that ran to its own end. What a job writes while Slurm stops it says nothing."""
    if report is None and (job.state == State.OUT_OF_MEMORY or _MEMORY_KILL in log):
        return {"broken": _out_of_memory(job)}
    if report is None or job.state not in (State.COMPLETED, State.OUT_OF_MEMORY):
        causes = [job.cancel_note or job.note or job.reason, log[-300:].strip()]
        raise ClusterFault(" ".join([_("Its job ended as %s.") % job.state, *filter(None, causes)]))
    if "fault" in report:
        raise ClusterFault(report["fault"])
    return report


def _measures(job: Job, report: Report, grader: Grader) -> dict[str, Any]:
    """Return the time and the figure, which only output that the judge has accepted gets."""
    entry, judge = report["entry"], report.get("judge")
    printed = {"leaderboard/run": entry, "leaderboard/score" if grader.gives_figure else "leaderboard/check": judge}
    fields = {"staff_output": "\n".join(f"$ {name}\n{part['output']}" for name, part in printed.items() if part)}
    if entry["status"] != 0:
        # Its code has seen the hidden inputs, so not even its exit status is passed on.
        reason = _ending(job, entry) if entry["status"] in (None, _KILLED) else _("It ended with an error.")
        return fields | {"entry_reason": reason}
    if judge is None:
        return fields | {"entry_reason": _("Its output holds a link, or something else that is not a plain file.")}
    if judge["status"] != 0:
        return fields | {"entry_reason": _("Its output was not accepted.")}
    figure = _number(judge["result"]) if grader.gives_figure else None
    if grader.gives_figure and figure is None:
        return fields | {"entry_reason": _("The scorer gave no number for its output.")}
    return fields | {"figure": figure, "seconds": round(entry["seconds"], 3)}


def _number(text: str | None) -> float | None:
    try:
        number = float(text or "")
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def _ending(job: Job, program: Report) -> str:
    if program["status"] is None:
        return _("It was stopped at the time limit of %s.") % amounts.format_limit(round(program["seconds"] / 60))
    if job.state == State.OUT_OF_MEMORY:
        return _out_of_memory(job)
    if program["status"] == _KILLED:
        return _("It was killed, which most often means that it ran out of memory.")
    return _("It crashed, with exit status %d.") % int(program["status"])


def _out_of_memory(job: Job) -> str:
    if job.memory_mib:
        return _("It ran out of memory. It may use %s, with its files.") % amounts.format_memory(job.memory_mib)
    return _("It ran out of memory.")
