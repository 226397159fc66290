"""What becomes of an invitation that a real mail server does not take."""

from datetime import timedelta

import pytest
from django.utils import timezone

from courses import members
from tests.support.courses import course_of
from tests.support.mail import MailServer


@pytest.fixture
def course(app):
    course = course_of(app)
    for name in ("ann", "ben", "cat"):
        members.add(course, course.lead, f"{name}@example.edu", "student")
    return course


def move_clock(monkeypatch, minutes):
    moment = timezone.now() + timedelta(minutes=minutes)
    monkeypatch.setattr(timezone, "now", lambda: moment)


def test_a_delayed_invitation_is_tried_again_and_a_refused_one_is_shown(app, course, settings, monkeypatch):
    with MailServer(settings).running() as server:
        server.replies = {"ann@example.edu": "450 Greylisted", "ben@example.edu": "550 No such <user>"}
        members.send_invitations()
        page = app.browser(course.lead).get(f"/courses/{course.pk}/people/").text
        server.replies = {}
        move_clock(monkeypatch, 3)
        members.send_invitations()
    assert server.recipients == ["cat@example.edu", "ann@example.edu"]
    assert page.count(">Invited</span>") == 1
    assert "Mail delayed" in page
    assert "550 No such &lt;user&gt;" in page
    assert list(course.members.exclude(invite_error="").values_list("email", flat=True)) == ["ben@example.edu"]


def test_invitations_wait_for_a_server_that_is_down_even_if_the_clock_is_set_back(app, course, settings, monkeypatch):
    server = MailServer(settings)
    members.send_invitations()
    assert app.browser(course.lead).get(f"/courses/{course.pk}/people/").text.count("Mail delayed") == 3
    move_clock(monkeypatch, -10)
    with server.running():
        members.send_invitations()
    assert server.recipients == ["ann@example.edu", "ben@example.edu", "cat@example.edu"]
