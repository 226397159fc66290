"""Converts between slurmrestd's v0.0.38, the newest in Slurm 22.05, and the shapes of later versions."""

from schedulers.https import Json
from schedulers.slurm import rest_job
from schedulers.slurm.script import Request

VERSION = "v0.0.38"
_UNSET = 0xFFFFFFFE

# It takes these as sbatch does, where later versions take what sbatch derives from them.
_AS_WRITTEN = {
    "cpus-per-gpu": "cpus_per_gpu",
    "exclude": "exclude_nodes",
    "gpus": "gpus",
    "gpus-per-node": "gpus_per_node",
    "gpus-per-socket": "gpus_per_socket",
    "gpus-per-task": "gpus_per_task",
    "gres": "gres",
    "mem": "memory_per_node",
    "mem-per-cpu": "memory_per_cpu",
    "mem-per-gpu": "memory_per_gpu",
    "nodelist": "nodelist",
    "open-mode": "open_mode",
    "signal": "signal",
    "time": "time_limit",
    "time-min": "time_minimum",
}
_DERIVED = {
    *("cpus_per_tres", "excluded_nodes", "flags", "kill_on_node_fail", "kill_warning_delay", "kill_warning_flags"),
    *("kill_warning_signal", "mail_type", "maximum_nodes", "memory_per_tres", "minimum_cpus", "minimum_nodes"),
    *("requeue", "required_nodes", "shared", "tres_per_job", "tres_per_node", "tres_per_socket", "tres_per_task"),
}


def submission(request: Request, job: Json, script: str) -> Json:
    """Return the body of a submission, given `job` as later versions take it."""
    if "contiguous" in request:
        raise rest_job.unsupported_over_rest(request.directives["contiguous"].line, "--contiguous")
    if job.get("kill_warning_flags"):
        raise rest_job.unsupported_over_rest(request.directives["signal"].line, "--signal with B:")
    old = {key: value for key, value in job.items() if key not in _DERIVED}
    old |= {key: request.text(name) for name, key in _AS_WRITTEN.items() if name in request}
    old["environment"] = dict(variable.split("=", 1) for variable in job["environment"])
    if "gpus-per-task" in request:  # That release's sbatch sets it, and srun reads it.
        old["environment"]["SLURM_GPUS_PER_TASK"] = request.text("gpus-per-task")
    if least := job.get("minimum_nodes"):
        old["nodes"] = f"{least}-{job.get('maximum_nodes', least)}"
    if request.mail_events:
        old["mail_type"] = ",".join(sorted(request.mail_events))
    if "shared" in job:
        old["exclusive"] = "exclusive" if job["shared"] == ["none"] else "oversubscribe"
    if "requeue" in job:
        old["requeue" if job["requeue"] else "no_requeue"] = True  # The value is not looked at.
    if "kill_on_node_fail" in job:
        old["no_kill"] = "set"
    return {"job": old, "script": script}


def queue_entry(old: Json) -> Json:
    status = old["exit_code"]  # As wait() gives it.
    return _without_nulls(old) | {
        "job_state": [old["job_state"]],
        "exit_code": {"return_code": status >> 8 & 0xFF, "signal": {"id": status & 0x7F}},
        "time_limit": None if old["time_limit"] == _UNSET else old["time_limit"],
    }


def node(old: Json) -> Json:
    return _without_nulls(old) | {"state": [old["state"], *old["state_flags"]]}


def _without_nulls(old: Json) -> Json:
    return {key: value for key, value in old.items() if value is not None}
