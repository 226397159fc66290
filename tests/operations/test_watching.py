"""Logs, metrics, readiness and the health page."""

import json
import logging
from datetime import timedelta

import pytest
from django.db import connection
from django.db.migrations.recorder import MigrationRecorder
from django.http import HttpResponse
from django.test import Client
from django.urls import resolve
from django.utils import timezone
from django.utils.functional import SimpleLazyObject
from prometheus_client.parser import text_string_to_metric_families

from accounts import tokens
from clusters.models import ClusterState
from clusters.site import loading
from jobs.models import Job
from operations import health, logs
from operations.findings import find
from operations.models import Backup
from portal.middleware import observe_requests
from tests.support import ROOT
from tests.support.running import click, look

TOKEN = "t" * 20


@pytest.fixture(params=[logs.Json, logs.Text])
def log(request, caplog):
    caplog.set_level(logging.INFO, "portal")
    caplog.handler.setFormatter(request.param())
    return caplog


def test_a_request_is_logged_with_its_id_and_without_its_secret(app, log, monkeypatch):
    link, given = tokens.issue_link(app.user("alice")), "0123456789abcdef" * 2
    browser = Client(raise_request_exception=False)
    assert browser.get(link, headers={"X-Request-ID": given})["X-Request-ID"] == given
    made = browser.get("/?q=private", headers={"X-Request-ID": 'x" forged=1'})["X-Request-ID"]
    monkeypatch.setattr("allauth.account.views.PasswordResetFromKeyView.dispatch", lambda *_, **__: 1 / 0)
    failed = browser.get("/accounts/password/reset/key/1-private/")["X-Request-ID"]
    first, second, third, *_ = log.text.splitlines()
    assert [given in first, "/accounts/link/<str:secret>/" in first, made in second, failed in third] == [True] * 4
    assert "ZeroDivisionError" in log.text
    assert [each for each in (link.split("/")[-2], "private", "forged") if each in log.text] == []
    if first.startswith("{"):
        assert json.loads(second).items() >= {"status": 200, "route": "/", "user": app.user("alice").pk}.items()
        app.api("bob").get("/api/v1/jobs")
        assert json.loads(log.text.splitlines()[-1])["user"] == app.user("bob").pk


@pytest.mark.parametrize(
    "text",
    [
        "redis://:hunter2@broker/0",
        "postgresql://portal:a@hunter2@db/x",
        "Bearer hunter2",
        "gpp_hunter2",
        "eyJa.b.hunter2",
    ],
)
def test_a_secret_in_a_message_is_struck_out(log, text):
    logging.getLogger("jobs").warning("Before %s after", text, exc_info=ValueError(text))
    assert ("hunter2" in log.text, "[secret]" in log.text, " after" in log.text) == (False, True, True)


def test_counting_a_request_costs_no_query(app, log, rf, django_assert_num_queries):
    request = rf.get("/")
    request.resolver_match, request.user = resolve("/"), SimpleLazyObject(lambda: app.user("alice"))
    with django_assert_num_queries(0):
        observe_requests(lambda request: HttpResponse())(request)
    assert "200" in log.text


def test_metrics_need_the_token_and_tell_of_jobs_and_clusters(app, settings):
    def scrape():
        text = Client().get("/metrics", headers={"Authorization": f"Bearer {TOKEN}"}).text
        samples = (each for family in text_string_to_metric_families(text) for each in family.samples)
        return {(each.name.removeprefix("gpu_portal_"), *each.labels.values()): each.value for each in samples}

    assert Client().get("/metrics", headers={"Authorization": "Bearer "}).status_code == 404
    settings.METRICS_TOKEN = TOKEN
    assert Client().get("/metrics", headers={"Authorization": "Bearer wröng"}).status_code == 401
    job = app.request("true")
    Job.objects.update(created_at=timezone.now() - timedelta(hours=1))
    found = scrape()
    assert (found["jobs", "trial", "new"], found["cluster_up", "trial"], found["worker_up",]) == (1, 0, 0)
    assert found["oldest_unsent_job_seconds", "trial"] >= 3600
    app.until(job, "completed")
    found = scrape()
    assert (found["jobs", "trial", "new"], found["cluster_up", "trial"], found["worker_up",]) == (0, 1, 1)
    assert (found["requests_total", "401"], found["request_seconds_count", "operations:metrics"]) == (1, 3)


def test_a_process_is_not_ready_on_another_releases_database(app):
    assert Client().get("/readyz").json() == {"status": "ready"}
    MigrationRecorder(connection).record_applied("jobs", "9999_later")
    try:
        assert Client().get("/readyz").status_code == 503
        assert "later release" in find("database", health.database).text
    finally:
        MigrationRecorder(connection).record_unapplied("jobs", "9999_later")


def test_the_health_page_puts_what_is_broken_first(app, settings, stopped_redis):
    def levels():
        found = admin.get("/health/").context["findings"]
        assert all(each.fix for each in found if each.level != "ok")
        return [(each.name, each.level) for each in found if each.level != "ok"]

    admin = app.browser(app.user("chief", admin=True))
    settings.BROKER_URL, settings.APPS_URL, folder = stopped_redis.url, "", settings.DATA_DIR
    warnings = [(name, "warn") for name in ("outgoing mail", "web apps", "backup", "trial: polling")]
    assert levels() == [("broker", "FAIL"), ("worker", "FAIL"), *warnings]
    settings.APPS_URL, settings.EMAIL_FILE_PATH = "https://*.example.edu", None
    Backup.objects.create()
    app.tick()
    with stopped_redis.running():
        assert levels() == []
        ClusterState.objects.update(error="No <b>answer</b>")
        settings.DATA_DIR = folder / "gone"
        assert levels() == [("data folder", "FAIL"), ("trial: polling", "FAIL")]
        assert "No &lt;b&gt;answer" in admin.get("/health/").text


def test_the_pages_in_a_browser_and_the_commands_beside_them(portal, page):
    portal.serve()
    portal.last_line("link", "bob", "--create", "--email", "bob@example.edu")
    page.goto(portal.printed_link())
    page.goto(f"{portal.url}/health/")
    look(page, "health")
    page.goto(f"{portal.url}/profile/data/")
    look(page, "own-data")
    with page.expect_download() as download:
        click(page, "Download my data")
    assert json.loads(download.value.path().read_text())["person"]["username"] == "trial"
    page.goto(f"{portal.url}/people/2/")
    page.get_by_label("Reason for suspending").fill("Asked for erasure")
    click(page, "Suspend")
    page.goto(f"{portal.url}/people/2/data/")
    page.get_by_label("To confirm, type bob@example.edu").fill("bob@example.edu")
    look(page, "erase")
    assert json.loads(portal.command("export", "bob").stdout)["person"]["email"] == "bob@example.edu"
    assert "add --yes" in portal.command("erase", "bob").stderr
    assert portal.last_line("erase", "bob@example.edu", "--yes").startswith("Erased")
    page.goto(f"{portal.url}/people/")
    assert "Erased person" in page.content()
    assert "bob" not in page.get_by_role("main").inner_text()


def test_djangos_deployment_check_is_clean(portal):
    portal.env |= {"PORTAL_URL": "https://gpu.example.edu", "PORTAL_SITE": str(ROOT / "examples/site-b.toml")}
    done = portal.command("manage", "check", "--deploy", "--fail-level", "WARNING")
    assert (done.returncode, done.stdout) == (0, "System check identified no issues (2 silenced).\n"), done.stderr


@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("site-*.toml")), ids=lambda path: path.stem)
def test_each_example_site_file_loads(path):
    assert loading.load(path).clusters
