"""Finding a job, and watching it to its end."""

import sys
import time
from typing import BinaryIO

from gpu_portal_client import output
from gpu_portal_client.connection import Json, Portal, patiently
from gpu_portal_client.errors import Failure

LIVE = ("new", "submitting", "queued", "running")
PATIENCE_SECONDS = 600
_FASTEST, _SLOWEST = 0.25, 2.0


def short(job: Json) -> str:
    return str(job["id"])[:8]


def find(portal: Portal, text: str) -> Json:
    """Several jobs can have one number. The one that has not ended is then the one meant."""
    found = portal.items("jobs", search=text.strip(), most=20) if text.strip() else []
    if not found:
        raise Failure(f"You have no job {text!r}. gpu-portal jobs lists them.", "not_found")
    if len(meant := [each for each in found if each["state"] in LIVE] or found) > 1:
        raise Failure(f"{text} could be any of {', '.join(each['id'] for each in meant)}. Give one.", "ambiguous")
    return portal.get(f"jobs/{meant[0]['id']}")


class Logs:
    """Copies what is new of a job's output, byte for byte."""

    def __init__(self, portal: Portal, job: Json, task: str = "", *, all_to_stderr: bool = False) -> None:
        self._portal, self._route, self._task = portal, f"jobs/{job['id']}/log", task
        self._offsets = {"stdout": 0, "stderr": 0}
        self._sinks: dict[str, BinaryIO] = {"stdout": (sys.stderr if all_to_stderr else sys.stdout).buffer}
        self._sinks["stderr"] = sys.stderr.buffer

    def copy(self) -> bool:
        """Whether there was anything."""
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
    """The job once it has ended or, with no `logs`, once its scheduler has taken it."""
    pause, said, route = _FASTEST, "", f"jobs/{job['id']}"
    while True:
        job = patiently(lambda: portal.get(route), PATIENCE_SECONDS)
        if job["state"] in LIVE[:3] and job["message"] != said and (logs or not job["remote_id"]):
            output.say(said := job["message"])
        has_news = logs and job["state"] not in LIVE[:3] and patiently(logs.copy, PATIENCE_SECONDS)
        if job["state"] not in LIVE or (job["remote_id"] and not logs):
            return job
        time.sleep(pause)
        pause = _FASTEST if has_news else min(pause * 1.2, _SLOWEST)


def conclude(job: Json, *, as_json: bool) -> int:
    """Says how it stands, and gives the exit status that goes with that."""
    if as_json:
        output.print_json(job)
    if job["state"] in (*LIVE, "completed"):
        return 0
    words = [job["message"], job["reason"] if job["refused"] else "", (job.get("diagnosis") or {}).get("advice")]
    state = "refused" if job["refused"] else job["state"].replace("_", " ")
    output.say(" ".join([f"Job {short(job)}: {state}.", *dict.fromkeys(filter(None, words))]))
    if job["state"] == "timeout":
        return 124  # As timeout(1) does.
    code = 128 + job["signal"] if job["signal"] else job["exit_code"] or 0
    return code if 0 < code < 256 else 1


def see_through(portal: Portal, job: Json, *, follow: bool, as_json: bool) -> int:
    """For a job that has just been sent."""
    output.say(f"Job {short(job)} on {job['cluster']}: {portal.url}/jobs/{job['id']}/")
    job = watch(portal, job, Logs(portal, job, all_to_stderr=as_json) if follow else None)
    if not (follow or as_json or job["refused"]):
        print(job["id"])
    status = conclude(job, as_json=as_json)
    return status if follow or job["refused"] else 0
