"""Each back end behind one way of saying "run a job that does this", for the contract."""

from contextlib import contextmanager
from uuid import uuid4

from clusters import connections
from clusters.site import loading
from schedulers.kubernetes import request as kubernetes_request
from schedulers.ray import code
from schedulers.ray import request as ray_request
from schedulers.slurm import directives, filenames, script
from schedulers.types import JobSpec, Quota
from tests.support import eventually, pyslurm

SLURM_TRANSPORTS = ["ssh", "sudo", "rest", *["pyslurm"] * bool(pyslurm.PYTHON), "local"]
WEEK = 7 * 1440


class Driver:
    """`run` starts a job that prints "fine" and ends with `exit_code`, or with None goes on running."""

    def send(self, text, user="alice", folder="", code=b""):
        self.marker, self.script = f"test-{uuid4().hex}", text
        return self.backend.submit(JobSpec(text, folder, code=code), as_user=user, marker=self.marker)

    def status(self, job_id):
        self.backend.advance(queue := self.backend.queue())
        return next((job for job in queue if job.job_id == job_id), None)

    def wait(self, job_id, state):
        return eventually(lambda: (job := self.status(job_id)) and job.state is state and job)

    def output(self, status):
        pieces = self.backend.new_output(status.job_id, as_user=status.user, place={})
        return b"".join(data for data, _place in pieces).decode(errors="replace")


def _body(exit_code):
    return "echo fine; " + ("sleep 60" if exit_code is None else f"exit {exit_code}")


class Slurm(Driver):
    gpu_type, node, node_gpus, waits_for = "1g.24gb", "gpu-2-vm", 4, "Resources"
    other_nodes = {"gpu-1-vm": {"1g.24gb": 4}}

    def __init__(self, config):
        self.transport, self.backend = config.transport, connections.backend(config)
        self.shell = connections.shell(config)

    def submit(self, body, user="alice", folder=""):
        return self.send(f"#!/bin/bash\n{body}\n", user, folder)

    def run(self, exit_code=None, user="alice", name="job", gpus=1, gpu_type="", minutes=5, starts=True):
        gres = f"gpu:{gpu_type}:{gpus}" if gpu_type else f"gpu:{gpus}"
        options = f"-J {directives.quote(name)} -c 2 --mem=1G -t {minutes} --gres={gres} -w {self.node}"
        return self.submit(f"#SBATCH {options}\n{_body(exit_code)}", user)

    def output(self, status, stream=0):
        path = filenames.output_paths(script.parse(self.script), status)[stream]
        return self.backend.read_log(path, as_user=status.user, offset=0, length=10_000).data.decode()


@contextmanager
def slurm(request):
    folder = request.getfixturevalue("settings").DATA_DIR = request.getfixturevalue("tmp_path")
    if request.param == "pyslurm":
        site = request.getfixturevalue("pyslurm_site")
    else:
        site = loading.trial() if request.param == "local" else request.getfixturevalue("lab").site(request.param)
    yield Slurm(site.clusters[0])
    for job in folder.glob("trial/jobs/*"):
        (job / "cancel").touch()


class Ray(Driver):
    transport = "ray"
    gpu_type, node, node_gpus, other_nodes = "T4", "127.0.0.1", 1, {}
    waits_for = "Ray is installing its packages, or waiting for CPUs, GPUs or memory to come free."

    def __init__(self, ray):
        self.backend = ray.backend(max_minutes=WEEK, is_admin="root".__eq__)

    def submit(self, entrypoint, user="alice", archive=b"", **asked):
        asked = {"working_dir": code.uri_of(code.digest(archive)) if archive else ""} | asked
        return self.send(ray_request.render(ray_request.RayRequest(entrypoint, **asked)), user, code=archive)

    def run(self, exit_code=None, user="alice", gpus=1, minutes=5, starts=True, **asked):
        sizes = {"gpus": gpus, "cpus": 2, "memory_mib": 1024, "time_limit_seconds": minutes * 60}
        return self.submit(_body(exit_code), user, **sizes, **asked)


class Kubernetes(Driver):
    transport = "kubernetes"
    gpu_type, node, node_gpus = "Tesla-T4", "t4-1", 2
    other_nodes, waits_for = {"a100-1": {"1g.5gb": 7}}, "It waits for a node with enough free GPUs."

    def __init__(self, kubernetes):
        self.backend = kubernetes.backend(max_minutes=WEEK, is_admin="root".__eq__)
        self.kubelet = kubernetes.kubelet
        for user in ("alice", "bob"):
            self.backend.apply_quota(JobSpec("", quota=Quota(gpus=16)), as_user=user)

    def submit(self, user="alice", **asked):
        return self.send(kubernetes_request.render(kubernetes_request.KubernetesRequest("busybox", **asked)), user)

    def run(self, exit_code=None, user="alice", gpus=1, minutes=5, starts=True, **asked):
        sizes = {"gpus": gpus, "cpus": 2, "memory_mib": 1024, "time_limit_seconds": minutes * 60}
        job_id = self.submit(user, command=_body(exit_code), **sizes, **asked)
        if starts:
            self.kubelet.start(job_id, b"fine\n")
        if starts and exit_code is not None:
            self.kubelet.finish(job_id, exit_code)
        return job_id
