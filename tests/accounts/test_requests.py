"""Asking, deciding, renewing and ending, on the trial cluster."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.core.exceptions import ValidationError
from django.db import connection
from django.test import Client

from accounts import administering, grants, people, reviewing, tokens
from accounts.models import AccessRequest, AuditEvent, Grant, User
from tests.support.people import approve, ask, configure, day, member, person

PROJECT = {"cluster": "trial", "title": "Folding", "reason": "Proteins.", "sponsor": "A supervisor", "gpus": 2}


def review(browser, request, action, text=""):
    request.refresh_from_db()
    response = browser.post(
        f"/requests/{request.pk}/review/", {"action": action, "text": text, "version": request.version}
    )
    request.refresh_from_db()
    return response


def test_a_request_needs_a_key_and_the_policy_and_keeps_what_was_typed(app, new_key):
    configure(app, access={"require_ssh_key": True, "policy": "Be kind."})
    user = User.objects.create(username="u-1")
    browser, form = app.browser(user), PROJECT | {"ends_on": day(30), "name": "Ада Лавлейс"}
    assert all(words in browser.post("/access/ask/project/", form).text for words in ("Add an SSH key", "Proteins."))
    browser.post("/keys/", {"text": new_key().public})
    assert "Accept the usage policy" in browser.post("/access/ask/project/", form).text
    assert "has just changed" in browser.post("/access/policy/", {"version": "old"}).text
    browser.post("/access/policy/", {"version": browser.get("/access/policy/").context["version"]})
    for wrong, words in (
        ({"ends_on": day(-1)}, "from today"),
        ({"ends_on": "01/02/2031"}, "year-month"),
        ({"gpus": 9}, "at most 4"),
    ):
        assert words in browser.post("/access/ask/project/", form | wrong).text
    for _click in range(2):
        browser.post("/access/ask/project/", form)
    approve(AccessRequest.objects.get())
    assert people.clusters_for(user) == []
    app.work()
    assert "alavleys" in browser.get("/connect/").text


def test_requests_are_rate_limited(app):
    browser = app.browser(person())
    pages = [browser.post("/access/ask/project/", PROJECT | {"ends_on": day(30)}).text for _ in range(11)]
    assert ["too many" in page for page in pages] == [False] * 10 + [True]


def test_a_council_needs_its_quorum_on_the_same_terms(app):
    configure(app, access={"quorum": 2})
    request = ask(app, person())
    first, second = (app.browser(person(name, "reviewer")) for name in ("First", "Second"))
    review(first, request, "approve")
    review(first, request, "approve")
    assert request.state == "pending"
    second.post(f"/requests/{request.pk}/terms/", {"gpus": 3, "hours": 12, "ends_on": day(10)})
    stale = first.post(f"/requests/{request.pk}/review/", {"action": "approve", "version": 1, "text": "Fine by me"})
    assert all(words in stale.text for words in ("just changed the terms", "Fine by me"))
    review(second, request, "approve")
    assert request.state == "pending"
    review(first, request, "approve")
    assert (request.state, request.grant.gpus, request.grant.hours, request.grant.ends_on) == (
        "approved",
        3,
        12,
        day(10),
    )


def test_the_vote_of_someone_who_left_the_council_does_not_count(app):
    configure(app, access={"quorum": 2})
    request, leaver = ask(app, person()), person(role="reviewer")
    review(app.browser(leaver), request, "approve")
    administering.set_role(leaver, "student", by=person(role="admin"))
    assert approve(request) is None


def test_a_question_an_answer_and_a_decline_with_its_reason(app, mailoutbox):
    reviewer, request = person(role="reviewer"), ask(app, applicant := person())
    desk = app.browser(reviewer)
    review(desk, request, "ask", "Which <section>?")
    assert (request.state, desk.get("/inbox/").context["page"].paginator.count) == ("question", 0)
    assert "Which &lt;section&gt;?" in app.browser(applicant).get(request.get_absolute_url()).text
    app.browser(applicant).post(f"/requests/{request.pk}/answer/", {"text": "The second."})
    assert "Give a reason" in review(desk, request, "decline").text
    review(desk, request, "decline", "It is full.")
    app.work()
    assert (request.state, Grant.objects.count()) == ("declined", 0)
    assert (mailoutbox[-1].to, "It is full." in mailoutbox[-1].body) == ([applicant.email], True)
    assert reviewer.notices.first().body == "The second."


def test_nobody_decides_their_own_request(app):
    request = ask(app, admin := person(role="admin"))
    browser = app.browser(admin)
    assert "Nobody decides their own" in review(browser, request, "approve").text
    browser.post("/inbox/approve/", {"picked": f"{request.pk}:1"})
    browser.post(f"/requests/{request.pk}/terms/", {"gpus": 99, "ends_on": day(10)})
    assert AccessRequest.objects.values_list("state", "gpus").get() == ("pending", 1)
    grant = approve(request)
    browser.post(f"/grants/{grant.pk}/", {"gpus": 99, "ends_on": day(10)})
    assert Grant.objects.get().gpus == 1


@pytest.mark.parametrize(
    ("quorum", "votes"), [(1, [True] * 6), (1, [True, False] * 3), (2, [True] * 2), (2, [True] * 6)]
)
def test_reviewers_at_once_make_one_decision(app, quorum, votes):
    configure(app, access={"quorum": quorum})
    request, together = ask(app, person()), threading.Barrier(len(votes))

    def vote(reviewer, approves):
        together.wait()
        try:
            return reviewing.vote(request, reviewer, approves=approves, version=1, reason="Because.")
        except ValidationError:
            return None
        finally:
            connection.close()

    with ThreadPoolExecutor(len(votes)) as pool:
        counted = list(filter(None, pool.map(vote, [person(role="reviewer") for _ in votes], votes)))
    [decision] = AuditEvent.objects.filter(action__in=["request.approved", "request.declined"])
    assert (len(counted), Grant.objects.count()) == (quorum, int(decision.action == "request.approved"))


def test_the_inbox_filters_and_approves_in_bulk(app):
    course = [ask(app, person("Same Name")) for _ in range(3)]
    project, late = (
        ask(app, person(), kind="project", title="Folding"),
        ask(app, person(), title="Late", ends_on=day(-1)),
    )
    desk = app.browser(person(role="reviewer"))
    assert list(desk.get("/inbox/?kind=project").context["page"]) == [project]
    assert list(desk.get("/inbox/?q=same+deep").context["page"]) == course
    page = desk.post(
        "/inbox/approve/", {"picked": [f"{each.pk}:1" for each in [late, *course]] + ["junk"]}, follow=True
    )
    assert all(words in page.text for words in ("3 requests approved", "Late: Its end date has passed"))
    app.work()
    names = User.objects.filter(name="Same Name").values_list("cluster_username", flat=True)
    assert sorted(names) == ["sname", "sname2", "sname3"]


def test_warnings_expiry_and_renewal(app):
    user = member(app)
    browser, api = app.browser(user), Client(headers={"Authorization": f"Bearer {tokens.issue_token(user)}"})
    renew = f"/grants/{user.grants.get().pk}/renew/"
    assert "nearer the time" in browser.post(renew, follow=True).text
    for days_left, warnings in ((15, 0), (14, 1), (13, 1), (2, 2), (0, 2)):
        Grant.objects.update(ends_on=day(days_left))
        grants.warn_and_expire()
        assert user.notices.filter(subject__startswith="Your access ends").count() == warnings
    assert (api.get("/api/v1/jobs").status_code, renew in browser.get("/").text) == (200, True)

    Grant.objects.update(ends_on=day(-1))  # It holds at once, before any task has run.
    assert (api.get("/api/v1/jobs").status_code, browser.get("/jobs/new/").status_code) == (401, 302)
    grants.warn_and_expire()
    for _click in range(2):
        browser.post(renew)
    assert approve(AccessRequest.objects.get(state="pending", is_renewal=True)) == Grant.objects.get()
    assert (Grant.objects.get().ends_on, api.get("/api/v1/jobs").status_code) == (day(120), 200)


def test_suspension_ends_sessions_tokens_and_unsent_jobs(app):
    user, admin = member(app), app.browser(boss := person(role="admin"))
    browser, api = app.browser(user), Client(headers={"Authorization": f"Bearer {tokens.issue_token(user)}"})
    job_id = api.post("/api/v1/jobs", {"cluster": "trial", "script": "#!/bin/sh\ntrue"}, "application/json").json()[
        "id"
    ]
    assert "Give a reason" in admin.post(f"/people/{user.pk}/", {"action": "suspend"}).text
    admin.post(f"/people/{user.pk}/", {"action": "suspend", "reason": "Mining."})
    app.work()
    assert (browser.get("/").status_code, api.get("/api/v1/jobs").status_code) == (302, 401)
    assert user.jobs.get(pk=job_id).note == "Your access to this cluster has ended."
    assert list(admin.get("/people/?show=suspended").context["page"]) == [user]
    admin.post(f"/people/{user.pk}/", {"action": "restore"})
    assert (app.browser(user).get("/jobs/new/").status_code, api.get("/api/v1/jobs").status_code) == (200, 401)
    assert "to yourself" in admin.post(f"/people/{boss.pk}/", {"action": "role", "role": "student"}).text
