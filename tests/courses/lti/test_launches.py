"""What a launch is checked for, and who it lets in."""

import time
from datetime import timedelta
from urllib.parse import parse_qsl, urlsplit

import jwt
import pytest
from allauth.mfa.totp.internal.auth import TOTP, format_hotp_value, generate_totp_secret, hotp_value
from django.core import mail
from django.core.cache import cache
from django.test import Client
from django.utils import timezone
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from accounts import administering, applying, mailing
from accounts.models import User
from courses import members
from courses.lti import launching, syncing
from courses.lti.claims import Listed, Person
from courses.lti.models import Identity, Launch, Link, Platform
from tests.courses.lti.campus import IN_A_WINDOW, mailed_code, path, press, sign_in, signed_in, words
from tests.support.forms import Form
from tests.support.lti_platform import LTI, MEMBERSHIP, signer
from tests.support.people import configure, person

ON_CAMPUS = "http://purl.imsglobal.org/vocab/lis/v2/institution/person#"
LOGIN = "/accounts/login/"


def test_a_launch_that_is_not_right_is_refused_with_a_plain_page(linked, monkeypatch):
    lms, fields = linked.lms, linked.begin(Client(), linked.tess)
    token, stored = fields["id_token"], Launch.objects.count()
    claims = jwt.decode(token, options={"verify_signature": False})
    changes = [
        ({"exp": int(time.time()) - 5}, "expired"),
        ({"exp": None}, "exp"),
        ({"aud": "another"}, "another tool"),
        ({"azp": "another"}, "another tool"),
        ({"aud": [lms.client_id, "another"], "azp": None}, "another tool"),
        ({"iss": "https://other.example.edu"}, "another platform"),
        ({"nonce": "another"}, "not the one"),
        ({"sub": None}, "not valid"),
        ({"sub": "a\0b"}, "claim “sub”"),
        ({f"{LTI}/claim/context": None}, "claim “context”"),
        ({f"{LTI}/claim/version": "1.1"}, "version"),
        ({f"{LTI}/claim/deployment_id": "2"}, "deployment id 2"),
    ]
    tokens = [(lms.resign(token, change), cause) for change, cause in changes]
    tokens += [
        (jwt.encode(claims, None, "none", {"kid": "first"}), "RS256"),
        (jwt.encode(claims, "k" * 32, "HS256", {"kid": "first"}), "RS256"),
        (jwt.encode(claims, signer("second").key.key, "RS256", {"kid": "first"}), "Signature"),
        *((text, "not valid") for text in ("", "a.b.c", "W10.W10.", "é" * 200_000)),
    ]
    for wrong, cause in tokens:
        page = Client().post("/lti/launch", fields | {"id_token": wrong})
        assert (page.status_code, cause in words(page)) == (403, True), words(page)
    assert "did not begin" in words(Client().post("/lti/launch", fields | {"state": "mine"}))
    with monkeypatch.context() as patch:
        patch.setattr(launching, "ANSWER_WITHIN", timedelta(seconds=-1))
        assert "expired" in words(Client().post("/lti/launch", fields))
    assert Launch.objects.count() == stored
    assert "deployment id, 2" in words(linked.app.browser(linked.admin).get(f"/lti/platforms/{linked.platform.pk}/"))

    early = lms.resign(token, {"iat": int(time.time()) + 30, "aud": ["another", lms.client_id]})
    assert Client().post("/lti/launch", fields | {"id_token": early}).status_code == 303
    assert "used already" in words(Client().post("/lti/launch", fields))


def test_a_launch_opens_only_once_and_only_in_the_browser_that_began_it(linked):
    first, other = Client(), Client()
    address, second_tab = linked.arrival(first, linked.tess), linked.arrival(first, linked.tess)
    linked.begin(other, linked.tess)
    assert "another browser" in words(other.get(address))
    assert signed_in(other) is None
    cookies = {name: cookie.value for name, cookie in first.cookies.items()}
    assert path(first.get(address, follow=True)) == linked.home
    assert signed_in(first) == linked.lead
    other.cookies.load(cookies)
    assert "used already" in words(other.get(address))
    assert path(first.get(second_tab, follow=True)) == linked.home

    picker = linked.arrival(first, linked.tess, deep_link=True)
    assert "should the link open" in words(first.get(picker))
    first.post("/accounts/logout/")
    assert first.get(picker).url.startswith(LOGIN)  # Back does not sign them in again.
    Launch.objects.update(created_at=timezone.now() - launching.LIFETIME)
    assert "expired" in words(first.get(picker))
    syncing.forget_old()
    assert not Launch.objects.exists()


def test_a_frame_gets_a_button_and_no_cookie_and_only_our_frame_gets_the_deep_link(linked):
    address = linked.lms.launch_address(linked.tess)
    fields = dict(parse_qsl(urlsplit(address).query))
    for page in Client().get(address), Client().post("/lti/login", fields, headers={"Sec-Fetch-Dest": "iframe"}):
        assert (words(page).endswith("Open in a new window"), page.cookies) == (True, {})
        assert "X-Frame-Options" not in page.headers
        assert "frame-ancestors *" in page.headers["Content-Security-Policy"]
    assert "frame-ancestors 'none'" in linked.launch(linked.teacher, linked.tess).headers["Content-Security-Policy"]
    assert "must register it" in words(Client().post("/lti/login", fields | {"client_id": "another"}))

    for site, relay in ("same-origin", "abc"), ("cross-site", ""):
        begun = Client().get(f"{address}&relay=abc", headers=IN_A_WINDOW | {"Sec-Fetch-Site": site})
        Client().post("/lti/launch", linked.lms.sign(dict(parse_qsl(urlsplit(begun.url).query))))
        assert Launch.objects.latest("pk").relay == relay
    assert Client().get("/lti/relay/abc").json() == {}
    linked.app.settings.SESSION_COOKIE_SECURE = True
    [cookie] = Client().get(address, headers=IN_A_WINDOW).cookies.values()
    assert (cookie.key[:7], cookie["secure"], cookie["httponly"], cookie["samesite"]) == ("__Host-", True, True, "Lax")


def test_a_new_key_of_the_platform_is_fetched_and_a_platform_that_is_off_or_down_is_refused(linked):
    linked.launch(Client(), linked.tess)
    linked.lms.key_id = "second"
    assert path(linked.launch(Client(), linked.tess)) == linked.home
    assert linked.lms.requests.count(("GET", "/keys")) == 2
    cache.clear()
    linked.lms.fault = lambda *_request: (503, "Down", {})
    fields = linked.begin(Client(), linked.tess)
    assert "keys could not be read" in words(Client().post("/lti/launch", fields))
    Platform.objects.update(is_on=False)
    assert Client().post("/lti/launch", fields).status_code == 403
    assert Client().get(linked.lms.launch_address(linked.tess)).status_code == 403


def test_a_new_student_types_one_code_and_from_then_on_nothing(linked, monkeypatch):
    who, browser = linked.lms.add("Zoë  Ørsted\n", "Zoe@Example.edu"), Client()
    with monkeypatch.context() as patch:
        patch.setattr(mailing, "send_mail", lambda *_message: (_ for _ in ()).throw(OSError()))
        page = linked.launch(browser, who)
        assert "could not be mailed to zoe@example.edu" in words(page)
    browser.get(path(page))
    page = browser.get(path(page))
    assert [each.to for each in mail.outbox] == [["zoe@example.edu"]]
    assert "usage policy" in words(page)
    assert "not the code" in words(press(browser, page, "Join", code="AAAAAAAA"))
    assert not User.objects.filter(email="zoe@example.edu").exists()

    impostor, elsewhere = linked.lms.add("Mallory", "zoe@example.edu"), Client()
    code = mailed_code()
    assert "not the code" in words(press(elsewhere, linked.launch(elsewhere, impostor), "Join", code=code))
    form = Form(browser, path(page), "Join", page)
    answers = [form.send(code=f" {code.lower()} ") for _click in range(2)]
    assert path(browser.get(answers[1].url, follow=True)) == linked.home
    user = signed_in(browser)
    assert (user.name, user.role, user.emailaddress_set.get().verified) == ("Zoë Ørsted", "student", True)
    assert applying.has_accepted_policy(user)
    assert list(user.memberships.values_list("role", "state")) == [("student", "active")]

    who.email = "changed@example.edu"
    assert path(linked.launch(later := Client(), who)) == linked.home
    assert (signed_in(later), signed_in(later).email) == (user, "zoe@example.edu")


def test_a_code_cannot_be_guessed_at_length(linked):
    page = linked.launch(browser := Client(), linked.lms.add("Zoë", "zoe@example.edu"))
    for _guess in range(5):
        press(browser, page, "Join", code="AAAAAAAA")
    assert "too many tries" in words(press(browser, page, "Join", code=mailed_code()))


def test_an_address_that_exists_needs_its_owner_to_sign_in_once(linked):
    ada, browser = person(), Client()
    who = linked.lms.add("Ada", ada.email)
    page = linked.launch(browser, who)
    assert (path(page), signed_in(browser), mail.outbox) == (LOGIN, None, [])
    page = sign_in(browser, page, ada)
    assert not ada.lti_identities.exists()
    form = Form(browser, path(page), "Connect and go on", page)
    assert [form.send().status_code for _click in range(2)] == [302, 302]
    assert path(browser.get(path(page), follow=True)) == linked.home
    assert ada.notices.filter(subject="Your account is connected to LMS").count() == 1

    twin = linked.lms.add("Mallory", ada.email)
    assert path(linked.launch(Client(), twin)) == LOGIN
    assert "connected to someone else" in words(press(browser, linked.launch(browser, twin), "Connect and go on"))
    press(browser, browser.get("/profile/"), "Disconnect")
    assert path(linked.launch(Client(), who)) == LOGIN


def test_a_browser_that_is_signed_in_as_someone_else_is_neither_used_nor_connected(linked):
    who, member = linked.student()
    browser = linked.app.browser(left_open := person("Bob Before"))
    stranger = linked.launch(browser, linked.lms.add("Mallory", "mallory@example.edu"))
    assert "Is this you?" in words(browser.post(path(stranger), {"confirm": "1"}))
    assert not left_open.lti_identities.exists()
    page = linked.launch(browser, who)
    assert signed_in(browser) == left_open
    form = Form(browser, path(page), "Sign out and go on", page)
    assert path(browser.get([form.send() for _click in range(2)][1].url, follow=True)) == linked.home
    assert signed_in(browser) == member.user
    assert not left_open.memberships.exists()


def test_an_account_under_another_address_is_connected_by_a_fresh_sign_in_and_takes_no_invitation(linked):
    members.add(linked.course, linked.lead, "assistant@example.edu", "assistant")
    user, browser = person(), Client()
    address = linked.arrival(browser, linked.lms.add("Mallory", "assistant@example.edu"))
    page = sign_in(browser, browser.get(f"{LOGIN}?next={address}"), user)
    assert path(press(browser, page, "Connect and go on")) == linked.home
    assert user.memberships.get().role == "student"
    assert linked.course.members.get(email="assistant@example.edu").user is None


def test_a_second_factor_a_new_policy_a_role_and_a_suspension_still_hold(linked):
    who, member = linked.student()
    user, browser = member.user, Client()
    TOTP.activate(user, secret := generate_totp_secret())
    page = linked.launch(browser, who)
    assert (path(page), signed_in(browser)) == ("/accounts/2fa/authenticate/", None)
    configure(linked.app, access={"policy": "Be kind."})
    page = browser.post(
        path(page), {"code": format_hotp_value(hotp_value(secret, int(time.time()) // 30))}, follow=True
    )
    assert "Be kind." in words(page)
    assert path(press(browser, page, "Go on")) == linked.home

    User.objects.filter(pk=user.pk).update(role="admin")
    assert browser.get("/people/").url.startswith(LOGIN)
    assert path(linked.launch(browser, who)) == LOGIN
    assert signed_in(browser) is None
    User.objects.filter(pk=user.pk).update(role="student")
    administering.suspend(user, "Why", by=linked.admin)
    assert "suspended" in words(linked.launch(Client(), who))


def test_the_rules_of_the_site_decide_who_a_launch_signs_in_or_up(linked, tmp_path):
    who, _member = linked.student()
    new = linked.lms.add("Zoë", "zoe@elsewhere.edu")
    configure(linked.app, sign_in={"second_factor_roles": ["student"]})
    assert path(linked.launch(Client(), who)) == "/accounts/2fa/"
    assert path(linked.launch(Client(), linked.tess, deep_link=True)) == "/accounts/2fa/"
    configure(linked.app, sign_in={"allowed_domains": ["example.edu"], "second_factor_roles": []})
    assert path(linked.launch(Client(), new)) == LOGIN
    assert path(linked.launch(Client(), linked.lms.add("No Address", ""))) == LOGIN
    (secret := tmp_path / "secret").write_text("unused")
    campus = {"id": "sso", "title": "SSO", "server_url": linked.lms.url, "client_id": "a", "client_secret_file": secret}
    configure(linked.app, sign_in={"allowed_domains": ["*"], "oidc": [campus]})
    page = linked.launch(Client(), new)
    assert (path(page), "next=%2Flti%2Farrive" in page.text) == (LOGIN, True)
    assert path(linked.launch(Client(), who)) == linked.home
    configure(linked.app, sign_in={"passwords": False})
    assert path(linked.launch(Client(), who)) == LOGIN
    assert mail.outbox == []


def test_only_an_instructor_there_links_a_course_of_their_own_here(campus):
    assistant = [f"{MEMBERSHIP}#Instructor", f"{MEMBERSHIP}/Instructor#TeachingAssistant"]
    for who in campus.lms.add("Ada", "ada@example.edu"), campus.lms.add("Al", "al@example.edu", roles=assistant):
        assert "not linked to the portal yet" in words(campus.launch(Client(), who))
    other = campus.app.browser(user := person())
    page = press(other, campus.launch(other, campus.lms.add("Eve", user.email, "staff")), "Connect and go on")
    assert "Teach a course" in words(page)
    assert "course that you teach" in words(other.post(path(page), {"course": campus.course.pk}))
    assert User.objects.get(pk=user.pk).role == "student"  # The platform calls them an administrator.

    page = press(campus.teacher, campus.launch(campus.teacher, campus.tess), "Connect and go on")
    form = Form(campus.teacher, path(page), "Link the courses", page)
    assert [form.send().status_code for _click in range(2)] == [302, 302]
    assert "Linked to Machine Learning on LMS" in campus.shown()
    who, member = campus.student()
    campus.press("Undo the link")
    assert (Link.objects.count(), Identity.objects.count()) == (0, 3)
    assert member in campus.course.members.filter(state="active")
    assert "not linked" in words(campus.launch(Client(), who))


def test_staff_and_the_dropped_must_be_admitted_and_a_visitor_is_refused(campus):
    campus.tess.roles = [f"{MEMBERSHIP}#Instructor"]
    campus.link()

    def launch(*roles):
        browser = campus.app.browser(user := person())
        who = campus.lms.add("Someone", user.email, roles=list(roles))
        page = press(browser, campus.launch(browser, who), "Connect and go on")
        return who, page, user.memberships.first()

    _who, page, member = launch(f"{MEMBERSHIP}#Instructor")
    assert ("must admit you" in words(page), member.role, member.state) == (True, "assistant", "asking")
    _who, page, member = launch(f"{ON_CAMPUS}Student")
    assert ("not a student" in words(page), member) == (True, None)
    who, _page, member = launch(f"{MEMBERSHIP}#Learner", f"{ON_CAMPUS}Instructor")
    assert (member.role, member.state) == ("student", "active")
    assert "Only an instructor" in words(campus.launch(Client(), who, deep_link=True))
    members.drop(campus.course, campus.lead, campus.course.members.filter(pk=member.pk))
    assert "must admit you" in words(campus.launch(Client(), who))
    campus.course.closed_at = timezone.now()
    campus.course.save()
    assert "This has ended" in words(launch(f"{MEMBERSHIP}#Learner")[1])


@pytest.mark.parametrize(
    ("roles", "has_course_roles", "role"),
    [
        (["Learner"], True, "student"),
        ([f"{MEMBERSHIP}/Instructor#TeachingAssistant"], True, "assistant"),
        ([f"{MEMBERSHIP}#Mentor", f"{ON_CAMPUS}Student"], False, None),
        ([f"{MEMBERSHIP}#ContentDeveloper", f"{MEMBERSHIP}#Administrator"], True, None),
        ([f"{ON_CAMPUS}Student"], False, "student"),
        (["https://other.example.edu/roles#Instructor"], False, None),
        ([], False, None),
    ],
)
def test_roles_are_mapped_conservatively(roles, has_course_roles, role):
    assert Person(sub="1", roles=roles).role(has_course_roles=has_course_roles) == role


_ANYTHING = st.none() | st.integers() | st.text(max_size=8) | st.lists(st.text(max_size=8), max_size=2)


@settings(max_examples=60)
@given(st.fixed_dictionaries({"user_id": _ANYTHING, "name": _ANYTHING, "email": _ANYTHING, "roles": _ANYTHING}))
def test_whatever_a_platform_says_of_a_person_is_refused_or_fit_to_store(fields):
    try:
        found = Listed.model_validate(fields)
    except ValidationError:
        return
    assert (found.full_name + found.email).isprintable()
    assert found.sub
    assert "\0" not in found.sub
