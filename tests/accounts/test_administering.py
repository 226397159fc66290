"""Suspension, erasure, and what an admin's change does to a vote or a renewal."""

import pytest
from django.core.exceptions import ValidationError

from accounts import administering, applying, people, reviewing, tokens
from accounts.models import Grant
from operations.personal import erasing
from tests.support.people import approve, ask, configure, day, member, person


def test_restore_lets_no_earlier_browser_back_in_and_says_that_tokens_are_gone(app):
    user, admin = member(app), person(role="admin")
    browser, bystander = app.browser(user), app.browser(admin)
    administering.suspend(user, "A test.", by=admin)
    user.refresh_from_db()
    with pytest.raises(ValidationError, match="is suspended"):
        tokens.issue_link(user)
    page = bystander.post(f"/people/{user.pk}/", {"action": "restore"}, follow=True).text
    assert browser.get("/").status_code == 302
    assert "tokens stay revoked" in page
    assert "revoked your API tokens" in user.notices.first().body


def test_resetting_a_second_factor_signs_out_the_lost_device(app):
    browser = app.browser(user := person())
    administering.reset_second_factor(user, by=person(role="admin"))
    assert browser.get("/").status_code == 302


def test_an_erased_person_cannot_be_brought_back(app):
    user, admin = person(), app.browser(boss := person(role="admin"))
    administering.suspend(user, "They asked.", by=boss)
    erasing.erase(user, by=boss)
    assert 'value="restore"' not in admin.get(f"/people/{user.pk}/").text
    for action in ("restore", "role", "link"):
        answer = admin.post(f"/people/{user.pk}/", {"action": action, "role": "admin", "username": "ada"})
        assert answer.status_code == 422
    with pytest.raises(ValidationError, match="There is no user"):
        people.operator_user(user.pseudonym, admin=True)
    user.refresh_from_db()
    assert not user.is_active


def test_a_split_vote_goes_back_to_everyones_inbox(app):
    configure(app, access={"quorum": 2})
    request, first, second = ask(app, person()), person(role="reviewer"), person(role="reviewer")
    reviewing.vote(request, first, approves=True, version=1)
    assert list(reviewing.waiting_for(first)) == []
    reviewing.vote(request, second, approves=False, version=1, reason="Too many GPUs.")
    for reviewer in (first, second):
        assert "1 against" in app.browser(reviewer).get("/inbox/").text
        assert reviewer.notices.filter(subject__contains="undecided").count() == 1
    assert "Change your vote" in app.browser(first).get(request.get_absolute_url()).text
    assert reviewing.vote(request, second, approves=True, version=1).state == "approved"


def test_a_request_that_too_few_reviewers_can_decide_stays_in_the_inbox(app):
    configure(app, access={"quorum": 2})
    applicant, other = person(role="reviewer"), person(role="reviewer")
    reviewing.vote(request := ask(app, applicant), other, approves=True, version=1)
    assert list(reviewing.waiting_for(other)) == [request]
    assert list(reviewing.waiting_for(applicant)) == []
    person(role="reviewer")
    assert list(reviewing.waiting_for(other)) == []


def test_approving_a_renewal_keeps_an_admins_later_change(app):
    grant = member(app, gpus=4, ends_on=day(3)).grants.get()
    renewal = applying.renew(grant)
    administering.change_grant(grant, grant.terms | {"gpus": 1, "ends_on": day(400)}, by=person(role="admin"))
    with pytest.raises(ValidationError, match="changed the terms"):
        approve(renewal)
    renewal.refresh_from_db()
    approve(renewal)
    assert Grant.objects.values_list("gpus", "ends_on").get() == (1, day(400))


def test_ending_a_grant_closes_its_renewal(app):
    grant = member(app, ends_on=day(3)).grants.get()
    renewal = applying.renew(grant)
    administering.end_grant(grant, by=person(role="admin"))
    with pytest.raises(ValidationError, match="already closed"):
        approve(renewal)
    assert applying.renew(Grant.objects.get()).is_open
