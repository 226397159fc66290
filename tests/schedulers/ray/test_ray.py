"""Against a real Ray behind nginx."""

import json
import threading
import zipfile
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from schedulers.errors import OutcomeUnknown, Refused, Unavailable
from schedulers.https import Endpoint
from schedulers.ray import code, records
from schedulers.ray.backend import RayBackend
from schedulers.ray.dashboard import Dashboard
from schedulers.types import Action, JobSpec, State
from tests.schedulers import drivers
from tests.support import eventually, free_port
from tests.support.certificates import self_signed
from tests.support.relay import Relay

MATMUL = b"""
import os, ray

@ray.remote(num_gpus=1)
def multiply():
    import torch
    device = "cuda" if torch.cuda.is_available() else "cpu"
    ones = torch.ones(1000, 1000, device=device)
    return ray.get_gpu_ids(), (ones @ ones)[0, 0].item()

print("result", *ray.get(multiply.remote()))
print(dict(os.environ), os.environ["NOTE"])
"""


@pytest.fixture
def cluster(ray):
    return drivers.Ray(ray)


def test_uploaded_code_multiplies_torch_tensors_in_a_gpu_task(cluster, ray):
    archive, note = code.pack({"matmul.py": MATMUL}), "a: 'b' $(id) é"
    asked = {"working_dir": code.package_uri(archive), "gpus": 1, "used_by": "tasks", "env": {"NOTE": note}}
    with pytest.raises(Refused, match="Upload it again"):
        cluster.submit("python matmul.py", **asked)
    assert cluster.backend.upload(archive) == asked["working_dir"]
    job = cluster.wait(cluster.submit("python matmul.py", account="cs101", **asked), State.COMPLETED)
    log = cluster.output(job)
    assert ("result [0] 1000.0" in log, f"}} {note}\n" in log, ray.password in log) == (True, True, False)
    assert (job.gpus, job.account, job.time_limit_minutes) == ({"T4": 1}, "cs101", drivers.WEEK)
    now = datetime.now(UTC)
    assert job in cluster.backend.ended_between(job.submitted_at, now + timedelta(minutes=1))
    assert cluster.backend.ended_between(now + timedelta(minutes=1), now + timedelta(minutes=2)) == []


def test_a_log_is_read_by_offset_as_it_grows_and_only_by_its_owner(cluster, tmp_path):
    job_id = cluster.submit(
        rf"printf 'one \377\n'; until [ -e {tmp_path}/go ]; do sleep 0.1; done; seq 99999; kill -9 $$"
    )

    def read(offset, length=1000, user="alice", **options):
        return cluster.backend.read_log(job_id, as_user=user, offset=offset, length=length, **options)

    first = eventually(lambda: (chunk := read(0)) and b"one \xff\n" in chunk.data and chunk)
    assert read(first.end).data == b""
    with pytest.raises(Refused, match="owner"):
        read(0, user="bob")
    (tmp_path / "go").touch()
    job = cluster.wait(job_id, State.FAILED)
    assert (job.signal, job.exit_code, job.reason) == (9, None, "")
    assert read(first.end, 4).data == b"1\n2\n"
    last = read(first.end, 1000, follow=True)
    assert (b"\n99999\n" in last.data, last.end, last.size > 500_000) == (True, last.size, True)


def test_fractions_share_a_gpu_time_is_counted_from_the_start_and_a_withdrawn_job_stays_so(cluster, ray):
    halves = [cluster.submit("sleep 60", gpus=0.5, gpu_type="T4") for _ in range(2)]
    running = [cluster.wait(each, State.RUNNING) for each in halves]
    assert [(job.gpus, job.gpu_fraction) for job in running] == [({"T4": 1}, 0.5)] * 2
    limited, withdrawn = (
        cluster.submit("sleep 60", gpus=0.5, time_limit_seconds=1),
        cluster.submit("sleep 60", gpus=0.5),
    )
    cluster.backend.cancel(withdrawn, as_user="alice")
    assert [job.state for job in ray.backend().history([withdrawn])] == [State.CANCELLED]  # In another process too.

    with pytest.raises(Refused, match="owner"):
        cluster.backend.operate(Action.CANCEL, halves[0], as_user="bob", reason="")
    freed_at = datetime.now(UTC)
    for each in halves:
        cluster.backend.operate(Action.CANCEL, each, as_user="root", reason="")
    job = cluster.wait(limited, State.TIMEOUT)
    assert (job.started_at > freed_at, job.reason) == (True, "The portal stopped it at its time limit.")
    assert [each.state for each in ray.backend().history([limited])] == [State.TIMEOUT]
    eventually(lambda: ray.direct.get(f"/api/jobs/gpu-portal-{withdrawn}").json()["status"] == "STOPPED")
    assert cluster.status(withdrawn).state is State.CANCELLED


def test_pip_packages_are_installed(cluster, tmp_path):
    with zipfile.ZipFile(tmp_path / "greeting-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("greeting.py", "print('hello from a wheel')")
        wheel.writestr("greeting-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n")
        wheel.writestr("greeting-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("greeting-1.0.dist-info/RECORD", "")
    offline = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(tmp_path)}
    present = cluster.submit("python -m greeting", pip=["greeting==1.0"], env=offline)
    assert "hello from a wheel\n" in cluster.output(cluster.wait(present, State.COMPLETED))


def test_an_environment_that_cannot_be_set_up_is_explained_in_the_log(cluster, ray):
    uri = code.package_uri(b"damaged")
    ray.direct.put(f"/api/packages/{uri.replace('://', '/')}", content=b"damaged")
    job = cluster.wait(cluster.submit("true", working_dir=uri), State.FAILED)
    assert (job.started_at, "unpack its code" in job.reason) == (None, True)
    assert "not a zip file" in cluster.output(job)


def test_a_job_whose_answer_was_lost_is_found_and_never_sent_twice(ray, monkeypatch):
    relay, spec, send = Relay(ray.port), JobSpec("entrypoint: 'true'"), Dashboard.submit
    backend = RayBackend(replace(ray.endpoint, url=f"https://127.0.0.1:{relay.port}"))

    def cut_once_it_arrives(dashboard, body):
        def watch():
            eventually(lambda: ray.backend().find("lost", as_user="alice", since=datetime.now(UTC)))
            relay.cut()

        relay.hold_answers = True
        threading.Thread(target=watch, daemon=True).start()
        send(dashboard, body)

    with monkeypatch.context() as patch, pytest.raises(OutcomeUnknown):  # noqa: PT012
        patch.setattr(Dashboard, "submit", cut_once_it_arrives)
        backend.submit(spec, as_user="alice", marker="lost")
    with pytest.raises(Unavailable):
        backend.submit(spec, as_user="alice", marker="lost")
    job_id = ray.backend().submit(spec, as_user="alice", marker="lost")
    assert [job.job_id for job in ray.backend().queue() if job.comment == "lost"] == [job_id]


def test_a_job_from_outside_is_listed_as_nobodys(cluster, ray):
    forged = {records.METADATA_KEY: json.dumps({"user": "alice"})}
    ray.direct.post("/api/jobs/", json={"entrypoint": "true", "submission_id": "by-hand", "metadata": forged})
    [job] = [each for each in cluster.backend.queue() if each.name == "by-hand"]
    assert (job.user, job.job_id.isdecimal()) == ("", True)
    for user in ("alice", ""):
        with pytest.raises(Refused, match="owner"):
            cluster.backend.cancel(job.job_id, as_user=user)
    assert cluster.backend.read_log("../version", as_user="alice", offset=0, length=1) is None


@pytest.mark.parametrize(
    ("lines", "field", "words"),
    [
        ("gpus: 2", "gpus", "asks for 2 GPUs, and no node has more than 1"),
        ("gpus: 1.5\nused_by: tasks", "gpus", "no set of nodes has more than 1"),
        ("gpus: 1\ngpu_type: A100", "gpus", "types here are: T4"),
        ("cpus: 5", "cpus", "more than 4"),
        ("memory: 5G", "memory", "more than 4096 MiB"),
    ],
)
def test_a_request_that_no_node_can_meet_is_explained(running_ray, lines, field, words):
    spec = JobSpec(f"entrypoint: x\n{lines}")
    with pytest.raises(Refused, match=words) as refusal:
        running_ray.backend().dry_run(spec, as_user="alice")
    assert refusal.value.field == field
    assert running_ray.backend(autoscaling=True).dry_run(spec, as_user="alice") is None


def test_a_bearer_token_and_a_ca_file_serve_too(running_ray):
    endpoint = Endpoint(running_ray.bearer_url, token_file=running_ray.token_file, ca_file=running_ray.certificate_file)
    [node] = RayBackend(endpoint).nodes()
    assert (node.gpus, node.cpus, node.memory_mib, node.partitions) == ({"T4": 1}, 4, 4096, ["default"])


def test_a_server_that_is_not_trusted_is_sent_nothing(running_ray, tmp_path):
    stranger, _ = self_signed(tmp_path, "stranger")
    unpinned = replace(running_ray.endpoint, pinned_certificate_file=None)
    for change in ({}, {"pinned_certificate_file": stranger}, {"ca_file": stranger}):
        with pytest.raises(Unavailable, match="CERTIFICATE_VERIFY_FAILED"):
            RayBackend(replace(unpinned, **change)).queue()


def test_a_pin_needs_no_name_and_a_ca_file_does(running_ray):
    by_name = replace(running_ray.endpoint, url=f"https://localhost:{running_ray.port}")
    assert len(RayBackend(by_name).nodes()) == 1
    with pytest.raises(Unavailable, match="mismatch"):
        RayBackend(replace(by_name, pinned_certificate_file=None, ca_file=running_ray.certificate_file)).nodes()


@pytest.mark.parametrize(
    ("kind", "secret", "words"),
    [
        ("basic_file", "portal:hunter2", "did not accept"),
        ("basic_file", "hunter2", "USER:PASSWORD"),
        ("token_file", "hunter2", "did not accept"),
        ("token_file", "hunter2\nhunter2", "one line"),
    ],
)
def test_bad_credentials_are_not_repeated(running_ray, tmp_path, kind, secret, words):
    (tmp_path / "secret").write_text(secret)
    url = running_ray.url if kind == "basic_file" else running_ray.bearer_url
    backend = RayBackend(Endpoint(url, ca_file=running_ray.certificate_file, **{kind: tmp_path / "secret"}))
    with pytest.raises(Unavailable, match=words) as error:
        backend.submit(JobSpec("entrypoint: x"), as_user="alice", marker="m")
    assert "hunter2" not in str(error.value)


def test_a_secret_saved_on_windows_is_read(running_ray, tmp_path):
    (tmp_path / "secret").write_bytes(f"portal:{running_ray.password}\r\n".encode("utf-16"))
    assert len(RayBackend(replace(running_ray.endpoint, basic_file=tmp_path / "secret")).nodes()) == 1


def test_a_wrong_address_is_unavailable(running_ray):
    for url in (f"https://127.0.0.1:{free_port()}", f"{running_ray.url}/elsewhere"):
        with pytest.raises(Unavailable):
            RayBackend(replace(running_ray.endpoint, url=url)).queue()
