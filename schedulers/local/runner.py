"""Runs jobs on this machine, first come, first served.

All state is in files under one lock, so any number of processes can share it. Waiting jobs start whenever someone
submits or calls `advance`.
"""

import fcntl
import json
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

from pydantic import TypeAdapter

from schedulers.capabilities import LOCAL
from schedulers.errors import Refused
from schedulers.local import layout, supervisor
from schedulers.local.layout import CPUS, GPU_TYPE, MAX_ARRAY_SIZE, MEMORY_MIB, NODES, PARTITION, SLICES
from schedulers.local.shell import LocalShell
from schedulers.slurm import filenames, prepare, records, refusals, script
from schedulers.slurm.batch import BatchBackend
from schedulers.slurm.values import array_tasks
from schedulers.types import Action, Catalog, JobSpec, JobStatus, Node, State, Usage


@dataclass
class _Job:
    status: JobStatus
    submit_folder: str
    allowed_nodes: list[str]
    after: str
    only_if_ok: bool
    at_once: int
    is_held: bool = False
    is_sample: bool = False  # It is shown as running, and has no process.
    devices: list[int] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)


_JOBS = TypeAdapter(list[_Job])


class LocalRunner(BatchBackend):
    supports = LOCAL
    shell: LocalShell

    def __init__(self, root: Path) -> None:
        self._root = root
        self.shell = LocalShell(root)

    def submit(self, spec: JobSpec, *, as_user: str, marker: str) -> str:
        request = script.parse(spec.script)
        job = self._describe(spec, request, as_user, marker)
        tasks = (
            sorted({task for span in array_tasks(request.text("array")) for task in span}) if "array" in request else []
        )
        with self._jobs() as jobs:
            job_id = str(_next_id(jobs))
            if job.after and not any(other.status.job_id == job.after for other in jobs):
                raise refusals.classify("Job dependency problem")
            for task in list(map(str, tasks)) or [""]:
                record_id = str(_next_id(jobs))
                self._folder(record_id).mkdir(parents=True, exist_ok=True)
                (self._folder(record_id) / "script").write_text(spec.script)
                jobs.append(replace(job, status=replace(job.status, job_id=job_id, record_id=record_id, task=task)))
        self.advance()  # Started only once it is on record, so that a crash here cannot run it twice.
        return job_id

    def next_id(self) -> int:
        with self._jobs() as jobs:
            return _next_id(jobs)

    def add_sample(self, status: JobStatus, text: str, *, after: str = "", at_once: int = 0) -> None:
        """Add a sample. A running one holds its slices until its time limit, and a waiting one really runs later."""
        folder = self._folder(status.record_id)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "script").write_text(text)
        (folder / "variables").write_text(f"export SLURM_JOB_ID={status.record_id}\n")
        job = _Job(status, status.folder, NODES, after, False, at_once, is_held=status.reason == "JobHeldAdmin")
        with self._jobs() as jobs:
            if status.state is State.RUNNING:
                job.is_sample, job.devices = True, _free_devices(status.nodes, jobs)[: sum(status.gpus.values())]
            jobs.append(job)

    def dry_run(self, spec: JobSpec, *, as_user: str) -> timedelta | None:
        job = self._describe(spec, script.parse(spec.script), as_user, "")
        with self._jobs() as jobs:
            is_first = not job.after and all(other.status.state is not State.QUEUED for other in jobs)
            return timedelta() if is_first and _free_node(job, self._nodes(jobs)) else None

    def look(self, job_id: str, *, as_user: str) -> list[JobStatus]:
        return [status for status in self.queue() if status.job_id == job_id]

    def operate(self, action: Action, target: str, *, as_user: str, reason: str, minutes: int = 0) -> None:
        with self._jobs() as jobs:
            if action in (Action.DRAIN, Action.RESUME):
                drained = self._drained() | {target: reason if action is Action.DRAIN else ""}
                (self._root / "drained.json").write_text(json.dumps(drained))
            for job in jobs:
                if target in (job.status.job_id, f"{job.status.job_id}_{job.status.task}"):
                    self._change(job, action, minutes)
        self.advance()

    def ended_between(self, since: datetime, until: datetime) -> list[JobStatus] | None:
        return [status for status in self._statuses() if status.ended_at and since <= status.ended_at <= until]

    def usage(self, record_ids: Sequence[str]) -> list[Usage]:
        ends = {record: self._folder(record) / "end.json" for record in record_ids}
        return [Usage(record, *json.loads(end.read_text())["usage"]) for record, end in ends.items() if end.exists()]

    def find(self, marker: str, *, as_user: str, since: datetime) -> list[JobStatus]:
        return records.marked((status for status in self._statuses() if status.user == as_user), marker)

    def cancel(self, job_id: str, *, as_user: str, if_waiting: bool = False) -> None:
        with self._jobs() as jobs:
            named = (job for job in jobs if job_id in (job.status.job_id, f"{job.status.job_id}_{job.status.task}"))
            for job in (job for job in named if not job.status.state.is_final):
                if job.status.user != as_user:
                    raise Refused("Only the job's owner can cancel it.")
                if job.status.state is State.QUEUED or not if_waiting:
                    self._change(job, Action.CANCEL)

    def advance(self, queue: Sequence[JobStatus] = ()) -> bool:
        """Start the jobs whose turn has come, and note why each of the others waits."""
        with self._jobs() as jobs:
            reason, waiting = "", [job for job in jobs if job.status.state is State.QUEUED]
            for job in waiting:
                if held := _hold_reason(job, jobs):
                    job.status = replace(job.status, reason=held)
                elif reason or not self._start(job, jobs):
                    reason = "Priority" if reason else "Resources"
                    job.status = replace(job.status, reason=reason)
            return any(job.status.state is not State.QUEUED for job in waiting)

    def queue(self) -> list[JobStatus]:
        return [
            status for status in self._statuses() if not status.ended_at or records.queue_remembers(status.ended_at)
        ]

    def history(self, job_ids: Sequence[str]) -> list[JobStatus]:
        return [status for status in self._statuses() if status.job_id in job_ids]

    def nodes(self) -> list[Node]:
        with self._jobs() as jobs:
            return self._nodes(jobs)

    def catalog(self) -> Catalog:
        return Catalog([PARTITION], max_array_size=MAX_ARRAY_SIZE, private=[])

    def _describe(self, spec: JobSpec, request: script.Request, user: str, marker: str) -> _Job:
        cpus = (request.count("cpus-per-task") or 1) * (request.count("ntasks") or 1)
        memory = request.mib("mem") or cpus * (request.mib("mem-per-cpu") or 1000)
        layout.check(request, cpus, memory)
        result = self.shell.run(prepare.enter_folder(spec, request) + "pwd", as_user=user)
        prepare.check_folder(result)
        submit_folder = result.text.removesuffix("\n")
        status = JobStatus(
            job_id="",
            record_id="",
            name=request.text("job-name") or "sbatch",
            account=request.text("account").lower() or spec.account,
            user=user,
            state=State.QUEUED,
            partition=PARTITION.name,
            gpus={GPU_TYPE: sum(request.gpus.values())} if request.gpus else {},
            cpus=cpus,
            memory_mib=memory,
            time_limit_minutes=request.minutes or 60,
            submitted_at=datetime.now(UTC),
            folder=os.path.normpath(os.path.join(submit_folder, request.text("chdir"))),
            comment=records.comment(marker, request.text("comment")),
            priority=1,
        )
        condition, _, after = request.text("dependency").partition(":")
        at_once = int(next(iter(re.findall(r"%([0-9]{1,9})", request.text("array"))), 0))
        nodes = records.names(request.text("nodelist")) or NODES
        return _Job(status, submit_folder, nodes, after, condition == "afterok", at_once, variables=spec.variables)

    def _change(self, job: _Job, action: Action, minutes: int = 0) -> None:
        folder = self._folder(job.status.record_id)
        if action in (Action.HOLD, Action.RELEASE):
            job.is_held = action is Action.HOLD and job.status.state is State.QUEUED
        elif action is Action.EXTEND and not job.status.state.is_final:
            job.status = replace(job.status, time_limit_minutes=(job.status.time_limit_minutes or 0) + minutes)
            (folder / "minutes.tmp").write_text(str(job.status.time_limit_minutes))
            (folder / "minutes.tmp").replace(folder / "minutes")
        elif action is Action.CANCEL:
            (folder / "cancel").touch()
            if job.status.state is State.QUEUED:
                job.status = replace(job.status, state=State.CANCELLED, reason="", ended_at=datetime.now(UTC))

    def _statuses(self) -> list[JobStatus]:
        with self._jobs() as jobs:
            return [job.status for job in jobs]

    def _drained(self) -> dict[str, str]:
        path = self._root / "drained.json"
        return dict(json.loads(path.read_text())) if path.exists() else {}

    def _nodes(self, jobs: list[_Job]) -> list[Node]:
        drained = self._drained()
        return [_node(name, jobs, drained.get(name, "")) for name in NODES]

    def _folder(self, record_id: str) -> Path:
        return self._root / "jobs" / record_id

    @contextmanager
    def _jobs(self) -> Iterator[list[_Job]]:
        self._root.mkdir(parents=True, exist_ok=True)
        state = self._root / "jobs.json"
        with open(self._root / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            before = state.read_bytes() if state.exists() else b"[]"
            jobs = _JOBS.validate_json(before)
            for job in (job for job in jobs if job.status.state is State.RUNNING):
                self._notice_end(job)
            yield jobs
            if (after := _JOBS.dump_json(jobs)) != before:
                state.with_suffix(".tmp").write_bytes(after)
                state.with_suffix(".tmp").replace(state)

    def _notice_end(self, job: _Job) -> None:
        folder = self._folder(job.status.record_id)
        if job.is_sample:
            job.status = _sample_now(job.status, is_cancelled=(folder / "cancel").exists())
            return
        if _has_supervisor(folder):
            return
        if not (folder / "end.json").exists():
            job.status = replace(job.status, state=State.FAILED, reason="NODE_FAIL", ended_at=datetime.now(UTC))
            return
        end = json.loads((folder / "end.json").read_text())
        job.status = replace(
            job.status,
            state=State(end["state"]),
            ended_at=datetime.fromtimestamp(end["at"], UTC),
            exit_code=max(end["status"], 0),
            signal=max(-end["status"], 0) or None,
        )

    def _start(self, job: _Job, jobs: list[_Job]) -> bool:
        status, wanted = job.status, sum(job.status.gpus.values())
        name = _free_node(job, self._nodes(jobs))
        if name is None:
            return False
        job.devices = _free_devices(name, jobs)[:wanted]
        job.status = status = replace(status, state=State.RUNNING, reason="", nodes=name, started_at=datetime.now(UTC))
        folder = self._folder(status.record_id)
        request = script.parse((folder / "script").read_text())
        stdout, stderr = filenames.output_paths(request, status)
        variables = {
            "CUDA_VISIBLE_DEVICES": ",".join(map(str, job.devices)),
            "SLURM_JOB_ID": status.record_id,
            "SLURM_JOB_NAME": status.name,
            "SLURM_JOB_NODELIST": name,
            "SLURMD_NODENAME": name,
            "SLURM_CPUS_PER_TASK": str(status.cpus),
            "SLURM_SUBMIT_DIR": job.submit_folder,
            **({"SLURM_ARRAY_JOB_ID": status.job_id, "SLURM_ARRAY_TASK_ID": status.task} if status.task else {}),
        }
        launch = {
            "folder": status.folder,
            "stdout": stdout,
            "stderr": stderr,
            "appends": request.text("open-mode").lower().startswith("a"),
            "seconds": (status.time_limit_minutes or 0) * 60,
            "environment": self.shell.environment(status.user) | job.variables | variables,
        }
        if _has_supervisor(folder) or (folder / "started").exists():  # By a process that died before it could say so.
            return True
        exports = shlex.join(f"{name}={value}" for name, value in variables.items())
        (folder / "variables").write_text(f"export {exports}\n")  # For srun --jobid.
        (folder / "launch.json").write_text(json.dumps(launch))
        with open(folder / "alive", "w") as alive, open(os.devnull, "r+") as null:
            fcntl.flock(alive, fcntl.LOCK_EX)
            command = [sys.executable, "-I", supervisor.__file__, str(folder)]
            subprocess.run(
                command, stdin=null, stdout=null, stderr=null, pass_fds=[alive.fileno()], start_new_session=True
            )
        return True


def _has_supervisor(folder: Path) -> bool:
    with open(folder / "alive", "w") as alive:
        try:
            fcntl.flock(alive, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _next_id(jobs: list[_Job]) -> int:
    return max((int(job.status.record_id) for job in jobs), default=0) + 1


def _sample_now(status: JobStatus, *, is_cancelled: bool) -> JobStatus:
    now = datetime.now(UTC)
    limit = (status.started_at or now) + timedelta(minutes=status.time_limit_minutes or 0)
    if limit <= now:
        return replace(status, state=State.TIMEOUT, ended_at=limit)
    return replace(status, state=State.CANCELLED, ended_at=now) if is_cancelled else status


def _free_devices(node: str, jobs: list[_Job]) -> list[int]:
    taken = {device for other in _running_on(node, jobs) for device in other.devices}
    return [device for device in range(SLICES) if device not in taken]


def _hold_reason(job: _Job, jobs: list[_Job]) -> str:
    if job.is_held:
        return "JobHeldAdmin"
    before = {other.status.state for other in jobs if other.status.job_id == job.after}
    if not all(state.is_final for state in before):
        return "Dependency"
    if job.only_if_ok and before != {State.COMPLETED}:
        return "DependencyNeverSatisfied"
    running = sum(other.status.job_id == job.status.job_id and other.status.state is State.RUNNING for other in jobs)
    return "JobArrayTaskLimit" if 0 < job.at_once <= running else ""


def _free_node(job: _Job, nodes: list[Node]) -> str | None:
    return next((node.name for node in nodes if node.name in job.allowed_nodes and _fits(job.status, node)), None)


def _running_on(name: str, jobs: list[_Job]) -> list[_Job]:
    return [job for job in jobs if job.status.state is State.RUNNING and job.status.nodes == name]


def _node(name: str, jobs: list[_Job], drained_for: str) -> Node:
    running = _running_on(name, jobs)
    used = sum(len(job.devices) for job in running)
    return Node(
        name=name,
        partitions=[PARTITION.name],
        state=("mixed" if running else "idle") + "+drain" * bool(drained_for),
        usable=not drained_for,
        reason=drained_for,
        cpus=CPUS,
        cpus_used=sum(job.status.cpus or 0 for job in running),
        memory_mib=MEMORY_MIB,
        memory_used_mib=sum(job.status.memory_mib or 0 for job in running),
        gpus={GPU_TYPE: SLICES},
        gpus_used={GPU_TYPE: used} if used else {},
    )


def _fits(job: JobStatus, node: Node) -> bool:
    return (
        node.usable
        and sum(job.gpus.values()) <= node.gpus_free[GPU_TYPE]
        and (job.cpus or 0) <= node.cpus - node.cpus_used
        and (job.memory_mib or 0) <= node.memory_mib - node.memory_used_mib
    )
