"""The audit trail, notices, problem reports and the people page."""

import csv
import io
from datetime import timedelta

import pytest
from asgiref.sync import async_to_sync
from django.db import DatabaseError, connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from accounts.models import AuditEvent, ProblemReport
from clusters import history
from schedulers.types import JobStatus, State
from tests.support.people import ask, configure, member, person


def test_the_database_refuses_to_change_the_audit_trail(app):
    person()
    for change in (lambda: AuditEvent.objects.update(detail="x"), AuditEvent.objects.all().delete):
        with pytest.raises(DatabaseError, match="cannot be changed"):
            change()


def test_the_trail_is_searched_and_exported_as_text(app):
    admin, user = app.browser(person("Boss", "admin")), person('=HYPERLINK("x") Žižek')
    admin.post(f"/people/{user.pk}/", {"action": "role", "role": "instructor"})
    assert [event.detail for event in admin.get("/audit/?q=boss+hyperlink").context["page"]] == [
        "student to instructor"
    ]

    async def download():
        return b"".join([piece async for piece in response])

    response = admin.get("/audit/export/?q=role.changed")
    [row] = csv.DictReader(io.StringIO(async_to_sync(download)().decode("utf-8-sig")))
    assert (row["action"], row["about"]) == ("role.changed", f"'{user.name} <{user.email}>")


def test_notices_are_new_until_they_are_seen(app):
    browser = app.browser(member(app))
    assert browser.get("/notices/").text.count(">New</span>") == 2
    assert ">New</span>" not in browser.get("/notices/").text


def test_a_report_carries_the_job_to_the_admins_and_the_answer_back(app):
    job = app.until(app.request(r"seq 20000; printf '\e[31mboom\0\e[0m <b>\n'; exit 1"), "failed")
    alice, admin = app.browser("alice"), app.browser(person(role="admin"))
    assert app.browser("bob").post("/jobs/report/", {"text": "Mine?", "job": job.pk}).status_code == 404
    for _click in range(2):
        alice.post("/jobs/report/", {"text": "It broke.", "job": job.pk})
    report = ProblemReport.objects.get()
    assert report.get_absolute_url() in admin.get("/reports/").text
    page = admin.get(report.get_absolute_url()).text
    assert all(words in page for words in (f"#{job.remote_id}", "seq 20000;", "20000\nboom &lt;b&gt;"))
    assert len(report.log_tail) < 17_000
    admin.post(f"/reports/{report.pk}/answer/", {"text": "Remove exit 1."})
    assert "Remove exit 1." in alice.get("/notices/").text
    late = admin.post(f"/reports/{report.pk}/answer/", {"text": "My own words."}).text
    assert all(words in late for words in ("Another admin has just answered", "My own words."))


def test_help_has_the_sites_questions(app):
    configure(app, help={"faq": [{"question": "Is there <scratch>?", "answer": "See https://example.edu/disk"}]})
    page = app.browser(person()).get("/help/").text
    assert all(words in page for words in ("Is there &lt;scratch&gt;?", 'href="https://example.edu/disk"'))


def test_usage_weighs_a_slice_by_its_share(app):
    now, alice = timezone.now(), app.user("alice")
    app.tick()
    times = {"started_at": now - timedelta(hours=3), "ended_at": now}
    history.store(
        app.cluster, [JobStatus("1", "1", "a", alice.username, State.COMPLETED, gpus={"1g.24gb": 2}, **times)]
    )
    assert "1 job, 1.5 GPU hours" in app.browser(person(role="admin")).get("/people/?q=alice").text


@pytest.mark.parametrize("url", ["/people/", "/inbox/", "/audit/"])
def test_a_longer_list_costs_no_more_queries(app, url):
    admin, counts = app.browser(person(role="admin")), []
    member(app)
    admin.get(url)  # The first visit makes rows that the later ones only read.
    for rows in (1, 5):
        for _ in range(rows):
            ask(app, member(app), title="More")
        with CaptureQueriesContext(connection) as queries:
            admin.get(url)
        counts.append(len(queries))
    assert counts[0] == counts[1]
