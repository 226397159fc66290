"""The template that starts Ray across a Slurm job's nodes."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from jobs.models import Job
from tests.e2e.test_cluster import BRING_TORCH
from tests.support import need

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
export PYTHONHOME=/opt/ray PYTHONPATH=/opt/ray/packages LD_LIBRARY_PATH=/opt/ray/lib PATH=/opt/ray/apart/bin:$PATH
export NETWORK RAY_enable_worker_prestart=0 PYTHONPYCACHEPREFIX=/var/tmp/ray-bytecode
"""
# Calls the job's own Ray, with the job's token and with another.
KNOCK = """
knock() { python3 -m ray.scripts.scripts health-check --address="$RAY_ADDRESS" >/dev/null 2>&1; echo "$1: $?"; }
knock "own token" & own=$!
RAY_AUTH_TOKEN=another knock "other token" & wait $own $!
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


def test_ray_runs_on_both_nodes_and_only_for_its_token(app, lab, ray_in_lab):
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
    assert lab.run("pgrep -u alice -f 'raylet|gcs_serve[r]' | wc -l; ls -d /tmp/ray-* 2>/dev/null || true") == "0"
