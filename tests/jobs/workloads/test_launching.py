"""One folder and one command, on each kind of cluster."""

import base64
import io
import os
import re
import subprocess
import zipfile
from uuid import uuid4

import pytest
from django.core.exceptions import ValidationError

from jobs import cancelling, logs
from jobs.models import Job
from jobs.submission import KeyReused
from jobs.workloads.launching import launch
from schedulers.ray.code import pack
from tests.support import eventually

ODD = "a b; $(id) $$ 'é\" #"
CODE = pack({"run.sh": b'cat data/word; echo "$1|$ODD"; exit 3\n', "data/word": b"packed\n"})
OUTPUT = f"packed\n{ODD}|{ODD}\n"


def run(app, **asked):
    usual = {"command": ["sh", "run.sh", ODD], "variables": {"ODD": ODD}, "code": CODE, "key": uuid4().hex}
    return launch(user=app.user("alice"), cluster=app.cluster, **usual | {"gpus": 1, "minutes": 5} | asked)


def output(job):
    return logs.logs_of(job)["stdout"].read(0, 10_000).data.decode()


@pytest.mark.parametrize("kind", ["trial", "ssh", "ray"])
def test_the_command_runs_in_the_folder_once(app, request, kind):
    if kind == "ssh":
        app.use(request.getfixturevalue("lab").site())
    elif kind == "ray":
        app.use_clusters(request.getfixturevalue("ray").site_text())
    app.tick()
    key = uuid4().hex
    job = run(app, key=key, name="first try")
    assert run(app, key=key, name="first try") == job
    with pytest.raises(KeyReused):
        run(app, key=key, name="first try", code=pack({"run.sh": b"true"}))
    job = app.until(job, "failed")
    assert (job.name, job.exit_code, sum(job.gpus.values())) == ("first try", 3, 1)
    assert OUTPUT in re.sub("Running entrypoint for job .*\n", "", output(job))  # Ray's own line may come between.


def test_on_kubernetes_the_folder_is_a_config_map_that_goes_with_the_job(app, kubernetes, tmp_path):
    app.use_clusters(kubernetes.site_text())
    job = app.until(run(app), "queued")
    pod = kubernetes.kubelet.pod(job.remote_id)
    name = pod["spec"]["volumes"][0]["configMap"]["name"]
    path = f"/api/v1/namespaces/portal-user-alice/configmaps/{name}"
    # What the kubelet would do with this pod, with the mount put elsewhere.
    (tmp_path / "code.tar.gz").write_bytes(base64.b64decode(kubernetes.get(path)["binaryData"]["code.tar.gz"]))
    container = pod["spec"]["containers"][0]
    command = [each.replace("$$", "$").replace("/code/", f"{tmp_path}/") for each in container["command"]]
    env = {each["name"]: each["value"].replace("$$", "$") for each in container["env"]}
    done = subprocess.run(command, cwd=tmp_path, env=env | {"PATH": os.defpath}, capture_output=True)
    kubernetes.kubelet.start(job.remote_id)
    kubernetes.kubelet.finish(job.remote_id, done.returncode, done.stdout)
    job = app.until(job, "failed")
    assert (job.exit_code, output(job), job.gpus) == (3, OUTPUT, {"Tesla-T4": 1})

    second = app.until(run(app), "queued")
    assert len(kubernetes.get(path)["metadata"]["ownerReferences"]) == 2
    cancelling.ask_to_cancel(Job.objects.filter(pk=second.pk))
    app.until(second, "cancelled")
    kubernetes.clear()
    eventually(lambda: kubernetes.admin.get(path).status_code == 404)

    with pytest.raises(ValidationError, match="limited to 1000 KiB"):
        run(app, code=pack({"noise": os.urandom(2**20)}))
    with pytest.raises(ValidationError, match="no node has more than 2"):
        run(app, gpus=3)
    assert Job.objects.count() == 2


def escaping():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("../outside", "")
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"command": []}, "Give the command"),
        ({"command": ["a\0"], "name": "a"}, "no NUL"),
        ({"name": "a\n#SBATCH --qos=high"}, "name must be one short line"),
        ({"gpus": 0.5}, "Only Ray gives fractions"),
        ({"gpus": float("nan")}, "gpus must be from 0"),
        ({"with_ray": True}, "its own Ray only on Slurm"),
        ({"minutes": -1}, "minutes must be from 1"),
        ({"gpu_type": "h100"}, "The types are: 1g.24gb"),
        ({"pip": ["--index-url=x"]}, "without pip's options"),
        ({"variables": {"A B": ""}}, "a name is letters"),
        ({"code": b"not a zip"}, "not a zip file"),
        ({"code": escaping()}, "not inside the code's folder"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing(app, tmp_path, asked, message):
    app.tick()
    with pytest.raises(ValidationError, match=message):
        run(app, **asked)
    assert not Job.objects.exists()
    assert not list(tmp_path.rglob("gpu-portal-runs"))
