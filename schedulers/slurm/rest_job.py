"""Turns a script's directives into slurmrestd's job description.

slurmrestd ignores #SBATCH lines, so every option must be carried here or be refused by name. sbatch also derives
values from the options, and sets variables that srun reads; the same is done here, to get the same allocation.
"""

import posixpath
import re

from schedulers.https import Json
from schedulers.slurm import records, values
from schedulers.slurm.directives import ScriptError
from schedulers.slurm.script import Request

_TEXT = {
    "account": "account",
    "array": "array",
    "constraint": "constraints",
    "dependency": "dependency",
    "licenses": "licenses",
    "mail-user": "mail_user",
    "partition": "partition",
    "prefer": "prefer",
    "qos": "qos",
    "reservation": "reservation",
    "wckey": "wckey",
}
_FILES = {"output": "standard_output", "error": "standard_error", "input": "standard_input"}
_SWITCHES: dict[str, Json] = {
    "contiguous": {"contiguous": True},
    "exclusive": {"shared": ["none"]},
    "hold": {"hold": True},
    "no-kill": {"kill_on_node_fail": False},
    "no-requeue": {"requeue": False},
    "oversubscribe": {"shared": ["oversubscribe"]},
    "requeue": {"requeue": True},
    "ignore-pbs": {},
    "parsable": {},
    "verbose": {},
}
_GPUS = {
    "gpus": "tres_per_job",
    "gpus-per-node": "tres_per_node",
    "gpus-per-socket": "tres_per_socket",
    "gpus-per-task": "tres_per_task",
}
_MAIL = {
    "INVALID_DEPEND": "INVALID_DEPENDENCY",
    "TIME_LIMIT": "TIME=100%",
    **{f"TIME_LIMIT_{percent}": f"TIME={percent}%" for percent in (50, 80, 90)},
}
_EXPORTED = ("cpus-per-task", "cpus-per-gpu", "ntasks-per-node", "gpus", "gpus-per-node", "gpus-per-socket")
_DERIVED = {
    *("chdir", "comment", "exclude", "gres", "job-name", "mail-type", "mem", "mem-per-cpu", "mem-per-gpu", "nodelist"),
    *("ntasks", "time", "time-min", "tmp", *_EXPORTED, *_GPUS),
}
# Options that are carried only in these forms.
_FORMS = {
    "export": re.compile(r"ALL", re.IGNORECASE),
    "nodes": re.compile(r"([1-9]\d{0,5})(?:-(\d{1,6}))?", re.ASCII),
    "open-mode": re.compile(r"append|truncate", re.IGNORECASE),
    "signal": re.compile(r"(B:)?(?:SIG)?(\w+?)(?:@(\d{1,4}))?", re.ASCII),
}


def describe_job(request: Request, *, marker: str, submit_folder: str, environment: dict[str, str]) -> Json:
    refuse_unsupported(request)
    folder = posixpath.normpath(posixpath.join(submit_folder, request.text("chdir")))
    job: Json = {
        "name": request.text("job-name") or "sbatch",
        "comment": records.comment(marker, request.text("comment")),
        "current_working_directory": folder,
        "standard_input": "/dev/null",
        "mail_type": sorted(_MAIL.get(event, event) for event in request.mail_events),
        **_shape(request),
        **_resources(request),
    }
    for name, directive in sorted(request.directives.items(), key=lambda item: item[1].line):
        if name in _TEXT:
            job[_TEXT[name]] = directive.value
        elif name in _FILES:
            is_none = directive.value.lower() == "none"
            job[_FILES[name]] = "/dev/null" if is_none else posixpath.join(folder, directive.value)
        elif name == "open-mode":
            job["open_mode"] = [directive.value.upper()]
        elif name == "signal" and (signal := _FORMS[name].fullmatch(directive.value)):
            job["kill_warning_signal"] = signal[2]
            job["kill_warning_delay"] = _number(int(signal[3] or 60))
            job["kill_warning_flags"] = ["BATCH_JOB"] if signal[1] else []
        job |= _SWITCHES.get(name, {})
    variables = {f"SLURM_{name.upper().replace('-', '_')}": request.text(name) for name in _EXPORTED if name in request}
    variables |= {"SLURM_JOB_NAME": job["name"], "SLURM_SUBMIT_DIR": submit_folder}
    if "ntasks" in request:
        variables |= dict.fromkeys(("SLURM_NTASKS", "SLURM_NPROCS"), str(job["tasks"]))
    job["environment"] = [f"{name}={value}" for name, value in (environment | variables).items()]
    return job


def refuse_unsupported(request: Request) -> None:
    if request.components > 1:
        raise unsupported_over_rest(1, "A heterogeneous job (hetjob)")
    if request.foreign_line:
        raise unsupported_over_rest(request.foreign_line, "A #PBS or #BSUB directive")
    for name, directive in request.directives.items():
        if name in _FORMS:
            carried = bool(_FORMS[name].fullmatch(directive.value))
        elif name in _SWITCHES:
            carried = not directive.value
        else:
            carried = name in _TEXT or name in _FILES or name in _DERIVED
        if not carried:
            raise unsupported_over_rest(directive.line, f"--{name}={directive.value[:60]}".rstrip("="))


def unsupported_over_rest(line: int, what: str) -> ScriptError:
    advice = "Remove it, or run the script with sbatch."
    return ScriptError(line, f"{what} cannot be sent through this cluster's REST interface. {advice}")


def _shape(request: Request) -> Json:
    """Return the fields for nodes, tasks and CPUs."""
    tasks, per_node, cpus = request.count("ntasks"), request.count("ntasks-per-node"), request.count("cpus-per-task")
    hosts = list(dict.fromkeys(values.expand_hosts(request.text("nodelist"))))
    least, most = len(hosts), 0
    if nodes := _FORMS["nodes"].fullmatch(request.text("nodes")):
        least, most = int(nodes[1]), int(nodes[2] or nodes[1])
    if tasks and least:
        least, most = min(least, tasks), tasks if tasks < least else min(most, tasks)
    elif tasks and per_node:
        least = -(-tasks // per_node)
    expected_tasks = tasks or (max(least, 1) * (per_node or 1) if most in (0, least) else 1)
    shape = {
        "tasks": tasks,
        "tasks_per_node": per_node,
        "cpus_per_task": cpus,
        "minimum_cpus": expected_tasks * (cpus or 1),
        "minimum_cpus_per_node": cpus,
        "minimum_nodes": least,
        "maximum_nodes": most,
        "required_nodes": hosts,
        "excluded_nodes": values.expand_hosts(request.text("exclude")),
        "flags": ["EXACT_TASK_COUNT_REQUESTED"] * bool(tasks) + ["EXACT_CPU_COUNT_REQUESTED"] * bool(cpus),
    }
    return {key: value for key, value in shape.items() if value}


def _resources(request: Request) -> Json:
    """Return the fields for GPUs, memory and time."""
    tres = {key: [f"gres/gpu:{entry}" for entry in records.names(request.text(name))] for name, key in _GPUS.items()}
    if request.text("gres").lower() != "none":
        tres["tres_per_node"] += [f"gres/{gres.removeprefix('gres/')}" for gres in records.names(request.text("gres"))]
    tres["tres_per_task"] = ["=".join(entry.rsplit(":", 1)) for entry in tres["tres_per_task"]]
    if "cpus-per-task" in request:
        tres["tres_per_task"].insert(0, f"cpu={request.count('cpus-per-task')}")
    job: Json = {key: ",".join(entries) for key, entries in tres.items() if entries}
    if "cpus-per-gpu" in request:
        job["cpus_per_tres"] = f"gres/gpu:{request.count('cpus-per-gpu')}"
    if "mem-per-gpu" in request:
        job["memory_per_tres"] = f"gres/gpu:{request.mib('mem-per-gpu')}"
    if "tmp" in request:
        job["temporary_disk_per_node"] = request.mib("tmp")
    for name, key in (("mem", "memory_per_node"), ("mem-per-cpu", "memory_per_cpu")):
        if name in request:
            job[key] = _number(request.mib(name))
    for name, key in (("time", "time_limit"), ("time-min", "time_minimum")):
        if name in request:
            job[key] = _number(values.parse_minutes(request.text(name)))
    return job


def _number(value: int | None) -> Json:
    return {"set": value is not None, "infinite": value is None, "number": value or 0}
