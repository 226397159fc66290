"""The template that starts Ray across a Slurm job's nodes."""

import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from clusters.site import loading
from jobs.models import Job
from jobs.workloads import on_slurm
from schedulers.errors import OutcomeUnknown
from tests.e2e.test_cluster import BRING_TORCH
from tests.support import ROOT, need
from tests.support.ray import greeting_wheel

# The lab shares this machine's network. So the job holds one with only loopback, which its Python enters on each node.
HOLD = """
import fcntl, os, socket, struct, time
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))  # ip link set lo up
parent = os.getppid()
print(os.getpid(), flush=True)
while os.getppid() == parent:
    time.sleep(1)
"""
ENTER = '#!/bin/sh\nexec nsenter -t "${NETWORK:?}" -U -n --preserve-credentials /opt/ray/bin/python3 "$@"\n'
ACTIVATE = """
read -r NETWORK < <(exec unshare -Urn /usr/bin/python3 /opt/ray/apart/hold.py) || exit
export PYTHONPATH=/opt/ray/packages${PYTHONPATH:+:$PYTHONPATH}
export PYTHONHOME=/opt/ray LD_LIBRARY_PATH=/opt/ray/lib PATH=/opt/ray/apart/bin:$PATH
export NETWORK RAY_enable_worker_prestart=0 PYTHONPYCACHEPREFIX=/var/tmp/ray-bytecode
"""
# Calls the job's own Ray, with the job's token, with another, and without TLS. Then asks it for too much.
KNOCK = """
knock() { python3 -m ray.scripts.scripts health-check --address="$RAY_ADDRESS" >/dev/null 2>&1; echo "$1: $?"; }
knock "own token" & own=$!
RAY_AUTH_TOKEN=another knock "other token" & other=$!
RAY_USE_TLS=0 knock "in the clear" & wait $own $other $!
stat -c 'key folder: %a' "${RAY_TLS_SERVER_KEY%/*}"
timeout 120 python3 -c 'import ray; ray.get(ray.remote(num_gpus=2)(lambda: 1).remote())' 2>&1 | grep -o '[A-Za-z]*Error'
"""
TASK = """
import ray

@ray.remote(num_gpus=1)
def task():
    import greeting
    return f"The task has {len(ray.get_gpu_ids())} GPU and the package {greeting.__name__}"

ray.init()
print(ray.get(task.remote()))
"""


@pytest.fixture
def ray_in_lab(lab):
    venv = os.environ.get("TEST_RAY_VENV", "")
    need("Ray in TEST_RAY_VENV", venv and Path(venv, "bin/ray").exists())
    if not (lab.root / "opt/ray/bin/activate").exists():
        subprocess.run(["bash", "-c", BRING_TORCH, "-", venv, lab.root / "opt/ray"], check=True, umask=0o022)
    for name, text in {"hold.py": HOLD, "bin/python3": ENTER, "bin/activate": ACTIVATE}.items():
        lab.run(f"cd /opt/ray; mkdir -p -m 755 apart/{{,bin}}; cat >apart/{name}; chmod 755 apart/{name}", stdin=text)
    return "/opt/ray/apart"


def test_ray_runs_on_both_nodes_and_only_for_its_token_and_key(app, lab, ray_in_lab):
    app.use(lab.site())
    alice = app.browser("alice")
    app.tick()
    fields = alice.get("/jobs/new/?template=ray&gpu=1g.24gb").context["form"].typed()
    fields |= {"environment_kind": "venv", "environment": ray_in_lab, "command": fields["command"][0] + KNOCK}
    response = alice.post("/jobs/new/", fields)
    assert response.status_code == 302, response.context["review"].problems
    job = app.until(Job.objects.get(), "completed", "failed", "out_of_memory", seconds=420)
    output = alice.get(f"/jobs/{job.pk}/log/stdout/").text
    assert sorted(re.findall(r"A worker on (\S+) has the GPU", output)) == ["gpu-1-vm", "gpu-2-vm"], output
    assert ("own token: 0" in output, "other token: 1" in output, job.state) == (True, True, "completed"), output
    assert "in the clear: 1" in output
    assert "key folder: 700" in output
    assert "TaskUnschedulableError" in output
    assert lab.run("ls -A ~ | grep ray-key || true", "alice") == ""
    assert lab.run("pgrep -u alice -f 'raylet|gcs_serve[r]' | wc -l; ls -d /tmp/ray-* 2>/dev/null || true") == "0"


def test_others_get_a_ray_of_their_own_in_a_slurm_job_from_the_same_form(app, lab, ray_in_lab, tmp_path):
    endpoint = loading.load(ROOT / "examples/site-d.toml").clusters[0]  # It is alice's.
    app.use(lab.site().model_copy(update={"clusters": [*lab.site().clusters, endpoint]}))
    bob = app.browser("bob")
    app.tick()
    page = bob.get("/workloads/new/?cluster=ray&template=torch-task", follow=True)
    assert f"You can have a Ray of your own in a job on {app.cluster.label}" in page.text
    assert "--gres=gpu:" in page.context["form"].script
    program = SimpleUploadedFile("go.sh", b'#!/bin/sh\necho "plain $CUDA_VISIBLE_DEVICES $SEED"; python3 main.py\n')
    wheel = greeting_wheel(tmp_path)
    fields = page.context["form"].typed() | {"command": "./go.sh", "source": TASK, "pip": "greeting"}
    fields |= {"variables": "SEED=7\nPIP_NO_INDEX=1\nPIP_FIND_LINKS=."}
    fields |= {"upload": [program, SimpleUploadedFile(wheel.name, wheel.read_bytes())]}
    lab.run(f"mkdir -p ~/venvs && ln -sfn {ray_in_lab} ~/venvs/ray", "bob")  # Where the job would install Ray.
    try:
        response = bob.post("/workloads/new/", fields)
        assert response.status_code == 302, response.context["form"].errors
        job = app.until(Job.objects.get(), "completed", "failed", "out_of_memory", seconds=420)
    finally:
        lab.run("rm ~/venvs/ray", "bob")
    output = bob.get(f"/jobs/{job.pk}/log/stdout/").text
    assert job.state == "completed", output
    assert re.search(r"plain \d 7", output)
    assert "The task has 1 GPU and the package greeting" in output
    assert lab.run("pgrep -u bob -f 'raylet|gcs_serve[r]' | wc -l") == "0"


def test_the_api_asks_for_a_ray_of_the_jobs_own_with_one_field(app, lab):
    app.use(lab.site())
    app.tick()
    run = {"command": ["python3", "a b.py"], "gpus": 1, "time": "5m", "ray": True}
    assert app.api("alice").post("/api/v1/runs", {"run": json.dumps(run)}).status_code == 201
    script = Job.objects.get().script
    assert "RAY_AUTH_MODE=token" in script
    assert f"entry_point() {{\n  sh -c {shlex.quote(shlex.join(run['command']))}\n}}" in script


def test_a_copy_of_code_that_gets_no_answer_is_reported_and_keeps_the_form(app, lab, monkeypatch):
    def lose_the_answer(*_arguments):
        raise OutcomeUnknown("The connection was lost.")

    app.use(lab.site())
    app.tick()
    monkeypatch.setattr(on_slurm, "_upload_code", lose_the_answer)
    alice = app.browser("alice")
    typed = alice.get("/workloads/new/?cluster=lab").context["form"].typed()
    page = alice.post("/workloads/new/", typed | {"command": "python3 main.py", "source": "print('kept')"})
    assert page.status_code == 422
    assert "Your code could not be copied to the cluster. The connection was lost." in page.text
    assert page.context["form"]["source"].value() == "print('kept')"
    assert not Job.objects.exists()
