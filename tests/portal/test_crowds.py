"""What a busy portal saves, and what it must not lose by that."""

import asyncio
import re
import socket
from contextlib import suppress
from types import SimpleNamespace

import httpx
import psycopg
import pytest
from django.http import HttpRequest
from django.utils import timezone

from clusters import memo, snapshots
from clusters.models import ClusterState
from jobs.forms import DEFAULTS
from jobs.models import Job
from jobs.views import drafts
from portal import turns
from schedulers.types import JobStatus, State
from tests.support import eventually


@pytest.fixture
def clock(monkeypatch):
    now = SimpleNamespace(seconds=0)
    for module in (memo, drafts):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: now.seconds, time=lambda: now.seconds))
    memo._everyones.cache_clear()
    return now


@pytest.mark.parametrize("path", ["/cluster/queue/", "/cluster/"])
def test_a_shared_update_names_nobody_and_is_soon_drawn_anew(app, alice, clock, monkeypatch, path):
    monkeypatch.setattr(HttpRequest, "scope", {"is_crowded": True}, raising=False)
    cluster = app.cluster.model_copy(update={"others_jobs": "anonymous"})
    app.use(app.settings.SITE.model_copy(update={"clusters": [cluster]}))
    browsers = {name: app.browser(app.user(name, admin=name == "chief")) for name in ("bob", "carol", "dave", "chief")}

    def update(name):
        page = browsers[name].get(path, headers={"HX-Request": "true"}).text
        return re.findall(r">(70\d)<", page), re.findall(r">(bob|carol|dave)<", page)

    def run(*users):
        place = {"nodes": "gpu-1-vm", "gpus": {"1g.24gb": 1}}
        jobs = [JobStatus(f"70{n}", f"70{n}", "a", user, State.RUNNING, **place) for n, user in enumerate(users)]
        snapshots.store_queue(cluster, jobs)

    nodes = ClusterState.objects.get().nodes
    ClusterState.objects.update(nodes=[each | {"gpus_used": {"1g.24gb": 1}} for each in nodes], nodes_at=timezone.now())
    run("bob")
    assert [update(name) for name in ("bob", "chief", "carol")] == [(["700"], ["bob"])] * 2 + [(["700"], [])]
    clock.seconds += memo.SHARED_SECONDS
    update("bob")
    run("carol")  # The process has yet to learn that Carol has a job.
    assert update("carol") == update("dave") == (["700"], [])
    run()
    assert update("dave") == (["700"], [])
    clock.seconds += memo.SHARED_SECONDS
    assert update("dave") == ([], [])


def test_a_job_just_found_sound_is_not_checked_again_unless_it_changes_or_waits(app, alice, clock, monkeypatch):
    fields = DEFAULTS | {"command": "echo hello"}
    [receipt] = re.findall(r'name="_checked" value="(\w+)"', alice.post("/jobs/check/", fields).text)
    broken = fields | {"command": "python absent.py", "_checked": receipt}
    assert receipt not in alice.post("/jobs/check/", broken).text
    assert alice.post("/jobs/new/", broken).status_code == 302
    assert Job.objects.get().needs_checks

    reviews, review = [], drafts.review_without_waiting
    monkeypatch.setattr(drafts, "review_without_waiting", lambda job: reviews.append(clock.seconds) or review(job))
    for clock.seconds in (39, 40):
        assert alice.post("/jobs/new/", fields | {"_checked": receipt}).status_code == 302
    assert reviews == [40]


def test_a_check_that_could_not_look_on_the_cluster_is_made_again_at_submit(app, alice):
    fields = DEFAULTS | {"command": "python absent.py", "_once": "k"}
    ClusterState.objects.update(error="No answer.")
    answer = alice.post("/jobs/check/", fields).text
    assert "were not checked" in answer
    assert 'name="_checked"' not in answer


def test_a_field_drawn_for_one_student_shows_another_nothing_of_theirs(app, alice):
    job = app.until(app.request("#SBATCH -J secret\nsleep 30"), "running")
    assert f"secret #{job.remote_id}" in alice.get("/jobs/new/?folder=thesis").text
    assert re.findall("secret|thesis", app.browser("bob").get("/jobs/new/").text) == []


def test_a_static_file_is_kept_only_under_the_digest_of_its_content(alice):
    [address] = re.findall(r'"(/static/css/base.css[^"]*)"', alice.get("/").text)
    asked = [address, address + "0", "/static/css/base.css"]
    assert ["immutable" in alice.get(each)["Cache-Control"] for each in asked] == [True, False, False]


def test_visitors_who_give_up_leave_no_database_connection_taken(portal, postgres_url):
    portal.env["PORTAL_DATABASE_URL"] = postgres_url
    portal.serve()
    api = portal.api("alice")
    tokens = [each.headers["Authorization"] for each in (api, portal.api("bob"))]
    with psycopg.connect(postgres_url) as blocker:
        blocker.execute("LOCK TABLE jobs_job")
        visitors = [socket.create_connection(("127.0.0.1", portal.port)) for _each in range(30)]
        for visitor, token in zip(visitors, tokens * 15, strict=True):
            visitor.sendall(f"GET /api/v1/jobs HTTP/1.1\r\nHost: localhost\r\nAuthorization: {token}\r\n\r\n".encode())
        eventually(lambda: blocker.execute("SELECT count(*) FROM pg_locks WHERE NOT granted").fetchone()[0] >= 12)
        for visitor in visitors:
            visitor.close()

    def answers():
        with suppress(httpx.TimeoutException):
            return api.get("jobs").is_success

    assert eventually(answers)


def test_clicks_go_before_updates_and_a_slow_request_holds_up_nobody(monkeypatch):
    async def crowd():
        line, order = turns.Turns(), []
        first = [await line.take(turns.CLICK) for _each in range(turns.AT_ONCE[turns.CLICK])]

        async def request(name, rank):
            end = await line.take(rank)
            order.append(name)
            end()

        ranks = {"update": turns.UPDATE, "gone": turns.CLICK, "typing": turns.TYPING, "click": turns.CLICK}
        waiting = {name: asyncio.create_task(request(name, rank)) for name, rank in ranks.items()}
        await asyncio.sleep(0)
        assert (order, line.waiting) == ([], 4)
        waiting.pop("gone").cancel()
        await asyncio.gather(*waiting.values())  # The first ones never end their turns.
        for end in first:
            end()
        return order, line._taken

    assert asyncio.run(crowd()) == (["click", "typing", "update"], 0)
