"""The roster is read from the platform."""

from django.test import Client
from django.utils import timezone

from courses import members
from courses.lti import roster
from courses.lti.models import Enrolment, Link
from courses.marks import marking
from tests.courses.lti.campus import mailed_code, path, press, sign_in
from tests.support.marking import hand_in, seat_of
from tests.support.people import configure, person


def states(campus):
    return {email.partition("@")[0]: state for email, state in campus.course.members.values_list("email", "state")}


def read_later(campus):
    Enrolment.objects.exclude(missing_since=None).update(missing_since=timezone.now() - roster.MISSING_FOR)
    Link.objects.update(roster_due_at=timezone.now())
    campus.sync()


def with_class(campus, *names):
    people = [campus.lms.add(name.title(), f"{name}@example.edu") for name in names]
    campus.link(roster=True).sync()
    return people


def test_every_page_is_read_and_only_students_with_an_address_of_their_own_are_invited(campus):
    configure(campus.app, sign_in={"allowed_domains": ["example.edu"]})
    lms = campus.lms
    lms.add("Left", "left@example.edu", status="Inactive")
    lms.add("Colleague", "colleague@example.edu", "instructor")
    for email in "", "far@elsewhere.edu", "twice@example.edu", "twice@example.edu":
        lms.add("Unusable", email)
    ada, bob = with_class(campus, "ada", "bob")
    assert list(campus.course.members.filter(state="invited").values_list("name", "role")) == [
        ("Ada", "student"),
        ("Bob", "student"),
    ]
    assert "Students listed: 6. Newly invited: 2. Dropped: 0. Not invited" in campus.shown()
    campus.sync()
    assert lms.requests.count(("GET", "/roster")) == 5
    assert round((Link.objects.get().roster_due_at - timezone.now()).total_seconds() / 3600) == 6

    page = campus.launch(browser := Client(), ada)
    assert path(press(browser, page, "Join", code=mailed_code())) == campus.home
    address = campus.arrival(browser := Client(), bob)
    page = sign_in(browser, browser.get(f"/accounts/login/?next={address}"), person(email="robert@example.edu"))
    press(browser, page, "Connect and go on")
    read_later(campus)
    assert states(campus) == {campus.lead.email.partition("@")[0]: "active", "ada": "active", "robert": "active"}


def test_one_who_left_is_dropped_at_the_second_reading_and_what_was_done_by_hand_stays(campus):
    members.add(campus.course, campus.lead, "guest@example.edu", "student")
    members.add(campus.course, campus.lead, "both@example.edu", "student")
    ada, _bob, _cy, both = with_class(campus, "ada", "bob", "cy", "both")
    members.drop(campus.course, campus.lead, campus.course.members.filter(email="bob@example.edu"))
    campus.lms.people.remove(ada)
    campus.lms.people.remove(both)
    campus.press("Read it now")
    campus.press("Read it now")
    assert (states(campus)["ada"], "no longer lists these students" in campus.shown()) == ("invited", True)
    read_later(campus)
    expected = {"ada": "dropped", "bob": "dropped", "cy": "invited", "both": "invited", "guest": "invited"}
    assert expected.items() <= states(campus).items()

    campus.lms.people.append(ada)
    read_later(campus)
    assert (states(campus)["ada"], states(campus)["bob"]) == ("invited", "dropped")
    ada.status = "Deleted"
    read_later(campus)
    read_later(campus)
    assert states(campus)["ada"] == "dropped"
    members.add(campus.course, campus.lead, "ada@example.edu", "student")
    read_later(campus)
    assert states(campus)["ada"] == "invited"


def test_the_instructor_hears_of_one_who_left_whose_team_and_mark_are_there_when_they_come_back(linked):
    lms, task, lead = linked.lms, linked.assignment(), seat_of(linked.course)
    linked.deep_link(task)
    (ada, first), (bob, second) = linked.student(), linked.student("Bob")
    (team := linked.course.teams.create(name="Pair")).members.add(first, second)
    hand_in(task, first, second, team=team)
    marking.give(lead, task, second, {"by_hand": 12.0}, to_team=True)
    lms.people.remove(ada)
    read_later(linked)
    read_later(linked)
    [notice] = linked.lead.notices.filter(subject__contains="no longer lists")
    assert notice.body.startswith("Ada Lovelace\n\nThey are dropped if")
    marking.set_released(lead, task, True)
    linked.sync()
    assert [lms.mark_of(each, "Lab 1") for each in (ada, bob)] == [None, (12, 20)]

    lms.people.append(ada)
    assert path(linked.launch(Client(), ada)) == linked.home
    linked.sync()
    assert (lms.mark_of(ada, "Lab 1"), team.members.filter(state="active").count()) == ((12, 20), 2)


def test_an_empty_or_partial_answer_drops_nobody(campus):
    lms = campus.lms
    with_class(campus, "ada", "bob", "cy", "di")
    before = states(campus)
    last_pages = {
        "status 500": (500, "", {}),
        "not what LTI": (200, {"id": "no members"}, {}),
        "another course": (200, {"context": {"id": "other"}, "members": []}, {}),
        "does not end": (200, {"members": []}, {"Link": f'<{lms.url}/roster>; rel="next"'}),
    }
    for cause, answer in last_pages.items():
        lms.fault = lambda _method, path, _body, answer=answer: path.endswith("from=4") and answer
        read_later(campus)
        assert cause in campus.shown()
    lms.fault = lambda _method, path, _body: path == "/roster" and (200, {"members": []}, {})
    read_later(campus)
    assert "list is empty" in campus.shown()
    assert not Enrolment.objects.exclude(missing_since=None).exists()

    lms.fault = lambda *_request: None
    del lms.people[2:]
    read_later(campus)
    read_later(campus)
    assert (states(campus), "Bob, Cy, Di" in campus.shown().replace(" ,", ",")) == (before, True)
    assert "too many" in campus.lead.notices.get(subject__contains="no longer lists").body
    campus.press("Drop them")
    assert [name for name, state in states(campus).items() if state == "dropped"] == ["bob", "cy", "di"]
