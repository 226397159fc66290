"""Each part of the API, from its first step to its last, on the trial."""

import base64
import subprocess
from datetime import timedelta
from pathlib import Path

import pytest
from django.utils import timezone

from courses.models import DailyUse
from jobs.models import Job
from monitor.benchmarks import parsing, running
from monitor.benchmarks.models import Run
from portal.api.routes.clusters import NodeOut
from schedulers.ray.code import pack
from schedulers.types import Node
from tests.portal.api.calling import Caller
from tests.support import eventually
from tests.support.courses import settle
from tests.support.people import day, person

BYTES = {"content_type": "application/octet-stream"}


@pytest.mark.filterwarnings("ignore:StreamingHttpResponse")
def test_files(app, tmp_path):
    call = Caller(app.user("alice"))
    home = Path(call("GET files/entry")["path"])
    assert home.is_relative_to(tmp_path)
    assert call("PUT files/content?path=p/a b.txt", b"one", **BYTES)["is_whole"]
    assert call.refusal("PUT files/content?path=p/a b.txt", b"two", 409, **BYTES).startswith("exists")
    piece = f"PUT files/content?path=p/a b.txt&replace=1&size=6&upload={'a' * 32}&offset="
    assert not call(f"{piece}0", b"two", **BYTES)["is_whole"]
    assert call("GET files/content?path=~/p/a b.txt") == b"one"
    assert "missing" in call.refusal(f"{piece}4", b"me", **BYTES)
    assert call(f"{piece}3", b"\0\xff\n", **BYTES)["is_whole"]
    assert (home / "p/a b.txt").read_bytes() == b"two\0\xff\n"
    assert "at most 8 MB" in call.refusal("PUT files/content?path=big", bytes(8 * 2**20 + 1), **BYTES)

    call("PUT files/content?path=p.zip", call("GET files/content?path=p"), **BYTES)
    call("POST files/unpack", {"path": "p.zip", "name": "copy"})
    assert [each.read_bytes() for each in (home / "copy").rglob("*.txt")] == [b"two\0\xff\n"]
    subprocess.run(["git", "init", "-q", tmp_path / "origin"], check=True)
    call("POST files/clone", {"path": "p", "repository": str(tmp_path / "origin")})
    call("POST files/folders", {"path": "p/new"})
    call("POST files/rename", {"path": "p/a b.txt", "to": "b.txt"})
    assert call.items("files?path=p", "name") == ["new", "origin", "b.txt"]
    assert str(home / "p/origin") in call("GET files/disk-use?path=p")["folders"]
    call("DELETE files?path=p")
    assert "does not exist" in call.refusal("GET files/content?path=p/b.txt")
    assert "home folder cannot" in call.refusal("DELETE files?path=~")


def test_checks_and_sessions(app):
    call = Caller(app.user("alice"))
    app.tick()
    found = call("POST checks", {"cluster": "trial", "script": "#!/bin/sh\n#SBATCH --gres=gpu:9\ntrue"})
    assert (2, "error") in [(each["line"], each["severity"]) for each in found["problems"]]

    assert "terminal" in call.items("apps", "name")
    asked, key = {"app": "terminal", "gpus": 2, "time": "10m", "memory": "1G"}, {"Idempotency-Key": "once"}
    for wrong, words in (({"gpus": 9}, "gpus: "), ({"gpu_type": "x"}, "gpu_type: "), ({"app": "x"}, "offers these")):
        assert words in call.refusal("POST sessions", asked | wrong)
    session = call("POST sessions", asked, headers=key)
    assert call("POST sessions", asked, headers=key)["id"] == session["id"]
    job = app.until(Job.objects.get(pk=session["job_id"]), "running")
    assert (job.gpus, job.time_limit_minutes, job.memory_mib) == ({"1g.24gb": 2}, 10, 1024)
    assert call(f"POST sessions/{session['id']}/stop")["state"] == "stopping"
    app.until(job, "cancelled")
    assert (call.items("sessions", "state"), call.items("sessions?live=1", "state")) == (["ended"], [])
    assert call.items(f"jobs/{job.pk}/events", "kind") == ["created", "queued", "started", "cancel_asked", "cancelled"]


def test_from_a_newcomer_to_a_grant(app, new_key):
    ada, reviewer = Caller(user := person()), Caller(person(role="admin"))
    type(user).objects.filter(pk=user.pk).update(accepted_policy="")
    asked = {"kind": "course", "cluster": "trial", "title": "ML", "sponsor": "Someone", "ends_on": str(day(30))}
    assert "Accept the usage policy" in ada.refusal("POST requests", asked)
    assert "Read it again" in ada.refusal("POST policy/accept", {"version": "old"})
    ada("POST policy/accept", {"version": ada("GET policy")["version"]})
    assert "reason: " in ada.refusal("POST requests", asked | {"kind": "project"})
    route = f"requests/{ada('POST requests', asked)['id']}"
    assert ada.refusal("GET requests?show=everyone", status=403)
    assert reviewer.items("requests?show=waiting_for_me", "applicant") == ["Ada Lovelace"]
    assert reviewer(f"POST {route}/question", {"text": "Why?"})["state"] == "question"
    assert ada(f"POST {route}/answer", {"text": "To learn."})["state"] == "pending"
    assert reviewer(f"PATCH {route}", {"gpus": 3})["version"] == 2
    assert "changed the terms" in reviewer.refusal(f"POST {route}/vote", {"approves": True, "version": 1})
    assert reviewer(f"POST {route}/vote", {"approves": True, "version": 2})["state"] == "approved"
    app.work()
    assert [each["text"] for each in ada(f"GET {route}")["notes"]][:2] == ["Why?", "To learn."]
    assert ada(f"GET {route}")["notes"][1]["author"] == "Ada Lovelace"
    assert (ada.items("grants", "gpus"), ada.items("clusters", "kind")) == ([3], ["slurm"])

    ada(f"DELETE keys/{ada('POST keys', {'public_key': new_key().public})['id']}")
    assert ada("GET keys")["count"] == 0
    reviewer(f"POST problems/{ada('POST problems', {'text': 'Help'})['id']}/answer", {"text": "Done"})
    assert (ada.items("problems", "answer"), Caller(person()).items("problems", "answer")) == (["Done"], [])
    assert ada.items("problems", "reporter") == ["Ada Lovelace"]


def test_a_course_from_the_request_to_the_report(app):
    app.tick()
    lead, admin = Caller(person("Tess")), Caller(app.user("chief", admin=True))
    sam = Caller(student := person("Sam", email="sam@example.edu"))
    asked = {"kind": "course", "title": "ML", "term": "Spring", "cluster": "trial", "gpu_hours": 100}
    asked |= {"starts_on": str(day(-3)), "ends_on": str(day(30)), "member_hours": 5}
    assert "ends_on: " in lead.refusal("POST courses", asked | {"ends_on": str(day(-1))})
    course = f"courses/{lead('POST courses', asked)['id']}"
    assert admin(f"PATCH {course}/terms", {"gpus": 2, "lab_nodes": 1, "lab_hours": 2})["member_hours"] == 5
    assert admin(f"POST {course}/approve")["gpus"] == 2
    assert admin(f"GET {course}")["lead"] == "Tess"
    assert lead(f"PATCH {course}", {"title": "ML 101"})["member_hours"] == 5

    lead(f"POST {course}/members", {"email": "left@example.edu"})
    roster = {"text": "Name,Email\nSam,sam@example.edu\nOther,other@example.edu\n", "drop_absent": True}
    preview = lead(f"POST {course}/roster", roster | {"dry_run": True})
    assert (len(preview["added"]), preview["dropped"]) == (2, ["left@example.edu"])
    assert lead(f"GET {course}/members")["count"] == 2
    assert lead(f"POST {course}/roster", roster) == preview
    eventually(lambda: settle(app) or sam.client.get("/api/v1/jobs").status_code == 200)
    assert sam.items(f"{course}/members", "email") == ["sam@example.edu"]

    sam(f"POST {course}/top-ups", {"hours": 2})
    lead(f"POST {course}/top-ups/{lead.items(f'{course}/top-ups', 'id')[0]}/answer", {"grants": True})
    assert sam.items(f"{course}/members", "budget") == [7]
    partition = sam.items("clusters/trial/nodes", "partitions")[0][0]
    lead(f"POST {course}/labs", {"weekday": 1, "starts": "14:30", "minutes": 90, "partition": partition})
    assert sam.items(f"{course}/labs", "starts") == ["14:30"]

    starters = base64.b64encode(pack({"start.py": b"pass", "notes": b""})).decode()
    task = {"title": "Lab 1", "source": "gpu-check", "starters": starters, "is_published": False}
    task = lead(f"POST {course}/assignments", task)
    assert sam.items(f"{course}/assignments", "title") == []
    assert task["is_published"] is False
    lead(f"PATCH {course}/assignments/{task['id']}", {"is_published": True})
    assert sam.items(f"{course}/assignments", "title") == ["Lab 1"]
    job = sam(f"POST {course}/assignments/{task['id']}/start")
    assert sam.items(f"files?path={task['folder']}", "name") == ["notes", "start.py"]
    app.until(Job.objects.get(pk=job["id"]), "completed", "failed")
    assert lead.items(f"{course}/jobs", "id") == [job["id"]]

    student.refresh_from_db()
    used = {"login": student.cluster_username, "gpu_type": "1g.24gb", "gpu_seconds": 8 * 3600}
    DailyUse.objects.create(course_id=course.split("/")[1], day=day(-2), **used)
    until = f"last={day(-1)}"
    lines = lead(f"GET reports/{course}?{until}")["items"]
    assert [(each["label"], each["gpu_hours"], each["efficiency"]) for each in lines] == [
        ("Sam", 2, None),
        ("Other", 0, None),
    ]
    assert admin.items(f"reports/courses?{until}", "gpu_hours") == [2]
    assert "not after the last" in lead.refusal(f"GET reports/{course}?first={day(0)}&{until}")


def test_benchmarks(app):
    app.tick()
    admin, alice = Caller(app.user("chief", admin=True)), Caller(app.user("alice"))
    assert "gpu_type: " in admin.refusal("POST benchmarks", {"gpu_type": "h100"})
    assert admin("POST benchmarks", {"gpu_type": "1g.24gb", "suite": "nbody", "node": "*"})["count"] == 7
    assert admin("POST jobs/cancel", {"which": "waiting"}) == {"count": 7}
    log = "TensorEngineActive: generated ???, dcgm 0.000 (26137.8 gflops)\n"
    run = Run(cluster="trial", gpu_type="1g.24gb", measured_at=timezone.now() - timedelta(days=1))
    running.store(run, parsing.read(log))
    [result] = alice(f"GET benchmarks/{run.pk}")["results"]
    assert (result["metric"], result["unit"], result["median"]) == ("dcgm_tensor", "TFLOPS", pytest.approx(26.1378))
    assert alice.items("benchmarks/comparison?metric=dcgm_tensor", "value") == [result["median"]]
    admin(f"DELETE benchmarks/{run.pk}")
    assert alice("GET benchmarks?limit=2")["count"] == 7


def test_a_node_is_given_with_its_gpus_summed_over_their_types():
    node = Node("n", ["p"], "mixed", True, 8, 2, 4096, 1024, {"a": 4, "b": 2}, {"a": 1, "b": 1}, gpus_held={"b": 0.5})
    given = NodeOut.from_orm(node)
    assert (given.cpus_total, given.cpus_used, given.cpus_free) == (8, 2, 6)
    assert (given.memory_total_mib, given.memory_used_mib, given.memory_free_mib) == (4096, 1024, 3072)
    assert (given.gpus_total, given.gpus_used, given.gpus_held, given.gpus_free) == (6, 2, 1.5, 4)
    assert given.gpu_types == {"a": 4, "b": 2}
