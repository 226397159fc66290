"""These functions find a job, and watch it to its end."""

import sys
import time
from typing import BinaryIO

from gpu_portal_client import output
from gpu_portal_client.connection import Json, Portal, retry
from gpu_portal_client.errors import Failure

LIVE = ("new", "submitting", "queued", "running")
RETRY_SECONDS = 600
_MIN_PAUSE, _MAX_PAUSE = 0.25, 2.0


def short(job: Json) -> str:
    return str(job["id"])[:8]


def find(portal: Portal, text: str) -> Json:
    """Return the job with this id or number. Where several have one number, take the one that has not ended."""
    found = portal.items("jobs", search=text.strip(), most=20) if text.strip() else []
    if not found:
        raise Failure(f"You have no job {text!r}. gpu-portal jobs lists them.", "not_found")
    if len(matches := [job for job in found if job["state"] in LIVE] or found) > 1:
        raise Failure(f"{text} could be any of {', '.join(job['id'] for job in matches)}. Give one.", "ambiguous")
    return portal.get(f"jobs/{matches[0]['id']}")


class Logs:
    """This copies what is new of a job's output, byte for byte."""

    def __init__(self, portal: Portal, job: Json, task: str = "", *, all_to_stderr: bool = False) -> None:
        self._portal, self._route, self._task = portal, f"jobs/{job['id']}/log", task
        self._offsets = {"stdout": 0, "stderr": 0}
        self._sinks: dict[str, BinaryIO] = {"stdout": (sys.stderr if all_to_stderr else sys.stdout).buffer}
        self._sinks["stderr"] = sys.stderr.buffer

    def copy(self) -> bool:
        """Copy the new output, and return whether there was any."""
        before = dict(self._offsets)
        for stream, sink in self._sinks.items():
            query = {"stream": stream, "offset": self._offsets[stream], "task": self._task}
            with self._portal.open("GET", self._route, query=query) as response:
                if int(response.headers.get("X-Log-Size", self._offsets[stream])) < self._offsets[stream]:
                    self._offsets[stream] = 0  # It was requeued, and has begun its file anew.
                for piece in self._portal.pieces(response):
                    sink.write(piece)
                    sink.flush()
                    self._offsets[stream] += len(piece)
                # The portal's copy of a very long log leaves out its middle, so less may have come than was written.
                self._offsets[stream] = int(response.headers.get("X-Log-Size", self._offsets[stream]))
        return self._offsets != before


def watch(portal: Portal, job: Json, logs: Logs | None = None) -> Json:
    """Return the job once it has ended or, with no `logs`, once its scheduler has taken it."""
    pause, last_message, route = _MIN_PAUSE, "", f"jobs/{job['id']}"
    while True:
        job = retry(lambda: portal.get(route), RETRY_SECONDS)
        if job["state"] in LIVE[:3] and job["message"] != last_message and (logs or not job["remote_id"]):
            output.say(last_message := job["message"])
        has_output = logs and job["state"] not in LIVE[:3] and retry(logs.copy, RETRY_SECONDS)
        if job["state"] not in LIVE or (job["remote_id"] and not logs):
            return job
        time.sleep(pause)
        pause = _MIN_PAUSE if has_output else min(pause * 1.2, _MAX_PAUSE)


def report_outcome(job: Json, *, as_json: bool) -> int:
    """Print the job's state, and return the exit status that goes with it."""
    if as_json:
        output.print_json(job)
    if job["state"] in (*LIVE, "completed"):
        return 0
    parts = [job["message"], job["reason"] if job["refused"] else "", (job.get("diagnosis") or {}).get("advice")]
    state = "refused" if job["refused"] else job["state"].replace("_", " ")
    output.say(" ".join([f"Job {short(job)}: {state}.", *dict.fromkeys(filter(None, parts))]))
    if job["state"] == "timeout":
        return 124  # This is the status of timeout(1).
    code = 128 + job["signal"] if job["signal"] else job["exit_code"] or 0
    return code if 0 < code < 256 else 1


def report_submitted(portal: Portal, job: Json, *, follow: bool, as_json: bool) -> int:
    """Report on a job that has just been sent, follow it if asked, and return the exit status."""
    output.say(f"Job {short(job)} on {job['cluster']}: {portal.url}/jobs/{job['id']}/")
    if job.get("notice"):
        output.say(job["notice"])
    job = watch(portal, job, Logs(portal, job, all_to_stderr=as_json) if follow else None)
    if not (follow or as_json or job["refused"]):
        print(job["id"])
    status = report_outcome(job, as_json=as_json)
    return status if follow or job["refused"] else 0
