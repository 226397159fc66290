"""Runs on the Ray cluster as each job's entry point, and runs the user's command there.

It does what Ray's Jobs API does not: it keeps the time limit, gives programs back their execute bits, lets tasks use
the GPUs that their job holds, and ends a job that waits for more. It is sent beside its settings, and needs only
Python 3.9.
"""

import json
import logging
import math
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

MODULE = "gpu_portal_launcher"
OUT_OF_TIME = 124
GRACE_SECONDS = 10
# Ray cannot stop a job that waits. It starts the entry point when the job's turn comes, and stops it a moment later.
PAUSE_SECONDS = 1
# Ray names what waits every 5 s. A program gets this long to give up a placement group that can never fit.
CHECK_SECONDS, PATIENT_CHECKS = 10, 3
QUIET_CHECKS = 2  # On a busy node, Ray may say nothing between two checks. After this many the group counts as gone.
_WAITING_GROUP = re.compile(r"can fulfill placement group requests \(detail=[^)]*\): (.*)")
_JOB_CONFIG = "RAY_JOB_CONFIG_JSON_ENV_VAR"
# With these, a second Ray would look for the cluster's packages, write to its store or report to its autoscaler.
_OF_THE_CLUSTER = re.compile(
    r"RAY_.*(JOB_CONFIG|REDIS|STORAGE|AUTOSCALER|CLOUD_INSTANCE|NODE_TYPE|OVERRIDE|API_SERVER).*", re.IGNORECASE
)


class JobStart:
    """The portal takes this actor's start as that of a job whose tasks run on the cluster's own Ray."""

    def ping(self) -> None:
        pass


class GroupWatch:
    """Finds a placement group that is larger than the job's own Ray, for which Ray would wait for ever."""

    def __init__(self, folder: str, resources: dict[str, int]) -> None:
        self._log = Path(folder, "ray/session_latest/logs/events/event_AUTOSCALER.log")
        self._resources = resources
        self._offset = self._times_seen = self._times_missed = 0

    def problem(self) -> str:
        found = ""
        for bundles in _WAITING_GROUP.findall(self._new_text()):
            for name in self._resources.keys() & {"GPU", "CPU"}:
                amounts = re.findall(rf"'{name}': ([0-9.]+)[^}}]*}}\*([0-9]+)", bundles)
                asked, held = round(sum(float(size) * int(count) for size, count in amounts), 4), self._resources[name]
                if asked > held:
                    found = f"A Ray placement group asks for {asked:g} {name}s, and the job has {held}. It was ended."
        self._times_missed = 0 if found else self._times_missed + 1
        self._times_seen = 0 if self._times_missed >= QUIET_CHECKS else self._times_seen + bool(found)
        return found if self._times_seen >= PATIENT_CHECKS else ""

    def _new_text(self) -> str:
        with suppress(OSError), self._log.open("rb") as log:
            log.seek(min(self._offset, log.seek(0, os.SEEK_END)))  # A rotated log, or a new Ray's, is shorter.
            data, self._offset = log.read(), log.tell()
            return data.decode(errors="replace")
        return ""


def main(command: str) -> int:
    began, settings = time.monotonic(), json.loads(Path(__file__).with_suffix(".json").read_bytes())
    environment = dict(os.environ)
    time.sleep(PAUSE_SECONDS)
    for name in settings["programs"]:
        Path(name).chmod(0o755)
    if settings["start_name"]:
        _alive = wait_for_room(settings)
        began = time.monotonic()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    folder = tempfile.mkdtemp(prefix="ray-", dir="/tmp")  # Its path must be short, since Ray puts sockets in it.
    try:
        deadline = began + (settings["seconds"] or math.inf)
        if settings["start_name"]:
            leave_out_launcher(environment)
            return run(command, environment, deadline, lambda: "")
        resources = point_at_private_ray(environment, settings, folder)
        return run(command, environment, deadline, GroupWatch(folder, resources).problem)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def wait_for_room(settings: dict[str, Any]) -> object:
    """Wait until the cluster has the job's GPUs free, which also makes it grow. Return the actor that says so."""
    import ray  # type: ignore[import-not-found]

    ray.init(logging_level=logging.ERROR, log_to_driver=False)
    whole, part = divmod(settings["gpus"], 1)
    kind = dict.fromkeys(settings["labels"], 0.001)
    if bundles := [{"GPU": amount, **kind} for amount in [1] * int(whole) + [round(part, 4)] if amount]:
        group = ray.util.placement_group(bundles)
        while not group.wait(60):
            pass
        ray.util.remove_placement_group(group)
    start = ray.remote(num_cpus=0)(JobStart).options(name=settings["start_name"]).remote()
    ray.get(start.ping.remote())
    return start


def leave_out_launcher(environment: dict[str, str]) -> None:
    """Remove the job's py_modules, beside which Ray would refuse the user's own."""
    config = json.loads(environment[_JOB_CONFIG])
    config["runtime_env"].pop("py_modules", None)
    environment[_JOB_CONFIG] = json.dumps(config)


def point_at_private_ray(environment: dict[str, str], settings: dict[str, Any], folder: str) -> dict[str, int]:
    """Make `ray.init()` start a Ray on what the job holds, and return that. The cluster's would keep it from tasks."""
    resources = {"GPU": math.ceil(settings["gpus"]), **dict.fromkeys(settings["labels"], 1)}
    if settings["cpus"]:
        resources["CPU"] = math.ceil(settings["cpus"])
    for name in list(filter(_OF_THE_CLUSTER.fullmatch, environment)):
        del environment[name]
    environment.update(
        RAY_ADDRESS="local",
        RAY_OVERRIDE_RESOURCES=json.dumps(resources),
        RAY_TMPDIR=folder,
        RAY_USAGE_STATS_ENABLED="0",
        # A task that can never fit then raises an error. The first setting does nothing without the second.
        RAY_enable_infeasible_task_early_exit="true",
        RAY_enable_autoscaler_v2="true",
        RAY_SCHEDULER_EVENTS="0",  # That autoscaler tells the user to add nodes whenever a task waits for its turn.
    )
    if not settings["gpus"]:
        environment["CUDA_VISIBLE_DEVICES"] = ""
    return resources


def run(command: str, environment: dict[str, str], deadline: float, find_problem: Callable[[], str]) -> int:
    child, problem = subprocess.Popen(["/bin/sh", "-c", command], env=environment), ""
    while not problem and (left := deadline - time.monotonic()) > 0:
        try:
            return child.wait(min(left, CHECK_SECONDS))
        except subprocess.TimeoutExpired:
            problem = find_problem()
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.killpg(0, signal.SIGTERM)
    with suppress(subprocess.TimeoutExpired):  # Ray kills whatever is left of the group.
        child.wait(GRACE_SECONDS)
    if problem:
        print(f"GPU Portal: {problem}", file=sys.stderr)
    return 1 if problem else OUT_OF_TIME


if __name__ == "__main__":
    if (status := main(sys.argv[1])) < 0:  # The command was ended by a signal, which Ray should hear of.
        with suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    sys.exit(status)
