"""What a busy portal saves, and what it must not lose by that."""

import re
import socket
from contextlib import suppress
from types import SimpleNamespace

import httpx
import psycopg
import pytest

from clusters.models import ClusterState
from jobs.forms import DEFAULTS
from jobs.models import Job
from jobs.views import drafts
from tests.support import eventually


@pytest.fixture
def clock(monkeypatch):
    now = SimpleNamespace(seconds=0)
    monkeypatch.setattr(drafts, "time", SimpleNamespace(monotonic=lambda: now.seconds, time=lambda: now.seconds))
    return now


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
    job = app.until(app.request("#SBATCH -J private-run\nsleep 30"), "running")
    assert f"private-run #{job.remote_id}" in alice.get("/jobs/new/?folder=thesis").text
    assert re.findall("private-run|thesis", app.browser("bob").get("/jobs/new/").text) == []


def test_a_static_file_is_kept_only_under_the_digest_of_its_content(app, settings):
    del settings.WHITENOISE_AUTOREFRESH  # As shipped.
    alice = app.browser("alice")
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
