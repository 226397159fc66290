import pytest
from django.test import Client

from jobs.models import Job
from tests.support import eventually

JOB = {"cluster": "trial", "script": "#!/bin/bash\n#SBATCH -J private --gres=gpu:3\nsleep 60\n"}


def post(client, path, body=None, **headers):
    return client.post(f"/api/v1/{path}", body, content_type="application/json", headers=headers)


def test_a_job_from_submit_to_cancel(app):
    alice, bob = app.api("alice"), app.api("bob")
    created = post(alice, "jobs", JOB)
    assert (created.status_code, created.json()["state"]) == (201, "new")
    job_id = created.json()["id"]
    assert alice.get(f"/api/v1/jobs/{job_id}/log").text == ""
    number = app.until(Job.objects.get(), "running").remote_id
    searches = (number, job_id, job_id[:8].upper(), job_id[:7], "-" * 9)
    assert [alice.get(f"/api/v1/jobs?search={each}").json()["count"] for each in searches] == [1, 1, 1, 0, 0]

    assert [each["name"] for each in alice.get("/api/v1/clusters").json()["items"]] == ["trial"]
    eventually(lambda: app.tick() or alice.get("/api/v1/clusters/trial/nodes").json()["items"][0]["gpus_free"] == 1)
    nodes = alice.get("/api/v1/clusters/trial/nodes?limit=2&offset=1").json()
    assert (nodes["count"], [(each["name"], each["gpus_total"]) for each in nodes["items"]]) == (
        7,
        [("gpu-2-vm", 4), ("gpu-3-vm", 4)],
    )
    mine, theirs = (each.get("/api/v1/clusters/trial/queue").json()["items"][0] for each in (alice, bob))
    assert (mine["name"], mine["gpus"], theirs["name"], theirs["user"]) == ("private", {"1g.24gb": 3}, None, None)

    assert [bob.get(f"/api/v1/jobs/{job_id}{part}").status_code for part in ("", "/log")] == [404, 404]
    assert (post(bob, f"jobs/{job_id}/cancel").status_code, bob.get("/api/v1/jobs").json()) == (
        404,
        {"items": [], "count": 0},
    )
    assert post(alice, f"jobs/{job_id}/cancel").status_code == 200
    app.until(Job.objects.get(), "cancelled")
    assert alice.get(f"/api/v1/jobs/{job_id}").json()["state"] == "cancelled"


def test_an_idempotency_key_makes_one_job_per_user(app):
    alice, key = app.api("alice"), {"Idempotency-Key": "once"}
    assert post(alice, "jobs", JOB, **key).json()["id"] == post(alice, "jobs", JOB, **key).json()["id"]
    assert post(alice, "jobs", JOB | {"script": "#!/bin/sh\n"}, **key).status_code == 409
    post(app.api("bob"), "jobs", JOB, **key)
    assert Job.objects.count() == 2


def test_a_job_that_the_scheduler_refuses_says_why(app):
    alice = app.api("alice")
    job_id = post(alice, "jobs", JOB | {"script": "#!/bin/sh\n#SBATCH -p nowhere\n"}).json()["id"]
    app.work()
    job = alice.get(f"/api/v1/jobs/{job_id}").json()
    assert (job["state"], job["refused"], job["reason"]) == ("failed", True, "Invalid partition name specified")


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (JOB | {"cluster": "moon"}, 422, "Open to you: trial"),
        (JOB | {"script": "echo hi"}, 422, "must start with #!"),
        (JOB | {"script": "#!/bin/sh\n\0"}, 422, "Line 2"),
        (JOB | {"script": "#!/bin/sh\n" + "x" * 2**20}, 422, "1 MB"),
        ({"cluster": "trial"}, 422, "script: Field required"),
        ("{not json", 400, "must be JSON"),
        ("[" * 100_000, 400, "must be JSON"),
        ("x" * 9 * 2**20, 413, "8 MB"),
    ],
    ids=range(8),
)
def test_a_bad_request_names_its_fault(app, body, status, words):
    response = post(app.api("alice"), "jobs", body)
    assert (response.status_code, words in response.json()["detail"]) == (status, True)


def test_a_session_cookie_or_a_wrong_token_is_no_way_in(app):
    for client in (Client(), app.browser("alice"), Client(headers={"Authorization": "Bearer gpp_wrong"})):
        assert client.get("/api/v1/jobs").json()["code"] == "unauthorized"


def test_openapi_describes_the_routes(app):
    paths = Client().get("/api/v1/openapi.json").json()["paths"]
    assert {"/api/v1/clusters/{name}/nodes", "/api/v1/jobs/{job_id}/log"} <= set(paths)
