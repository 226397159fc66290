"""From registering a platform to a new student's first launch, in frames on another site, on the trial's defaults."""

import re

from playwright.sync_api import expect

from tests.support.lti_platform import open_from_frame
from tests.support.running import click, look, menu

MAKE_COURSE = """
from django.utils import timezone
from accounts import applying, people, tokens
from courses import approval, assignments
from courses.models import Assignment, HandInRules
chief = people.operator_user("chief", create=True, admin=True)
tess = people.operator_user("tess", create=True, email="tess@example.edu")
applying.accept_policy(tess)
days = {"starts_on": timezone.localdate(), "ends_on": timezone.localdate() + timezone.timedelta(days=30)}
course = approval.ask(tess, {"kind": "course", "title": "ML 101", "cluster": "trial", "gpu_hours": 9, "gpus": 1} | days)
approval.approve(course, chief, {})
fields = {"title": "Lab 1", "instructions": "", "locked": [], "is_published": True, "starters": []}
assignments.save(task := Assignment(course=course), fields, {"command": "true"})
HandInRules.objects.update_or_create(assignment=task, defaults={"points": 20, "due_at": timezone.now()})
print(tokens.issue_link(chief), tokens.issue_link(tess))
"""


def without_third_party_cookies(page):
    flags = (
        "enableThirdPartyCookieRestriction",
        "disableThirdPartyCookieMetadata",
        "disableThirdPartyCookieHeuristics",
    )
    browser = page.context.new_cdp_session(page)
    browser.send("Network.enable")
    browser.send("Network.setCookieControls", dict.fromkeys(flags, True))
    return page


def test_a_platform_is_registered_and_a_new_student_comes_in_by_a_deep_link(portal, lms, new_page):
    links = portal.last_line("manage", "shell", "-c", MAKE_COURSE).split()
    portal.serve()
    (admin := new_page()).goto(links[0])
    menu(admin, "Learning platforms")
    admin.locator("#id_link-name").fill("Campus LMS")
    admin.get_by_label("Its hosts").fill(lms.url)
    click(admin, "Make a link")
    admin.get_by_text("Register by hand").click()
    look(admin, "lti-platforms")
    admin.goto(lms.registration_page(admin.locator("#secret pre").inner_text()))
    expect(admin).to_have_title("org.imsglobal.lti.close")
    admin.goto(f"{portal.url}/lti/platforms/")
    click(admin, "Campus LMS", "link")
    look(admin, "lti-platform")

    tess, ada = lms.add("Tess Teacher", "tess@example.edu", "instructor"), lms.add("Ada Lovelace", "ada@example.edu")
    (teacher := without_third_party_cookies(new_page())).goto(links[1])
    teacher.goto(lms.page_of(tess))
    tab = open_from_frame(teacher, "Add an activity")
    click(tab, "Connect and go on")
    look(tab, "lti-choose-course")
    click(tab, "Link the courses")
    tab.get_by_label("Lab 1").check()
    look(tab, "lti-choose-assignment")
    click(tab, "Add the link")
    expect(teacher.frame_locator("iframe").get_by_text("Added: Lab 1")).to_be_visible()
    tab.goto(f"{portal.url}/courses/1/lti/")

    (student := without_third_party_cookies(new_page())).goto(lms.page_of(ada))
    window = open_from_frame(student, "Lab 1")
    expect(window.get_by_label("Code")).to_be_visible()
    look(window, "lti-code", with_axe=True)
    mail = "".join(path.read_text() for path in (portal.folder / "data/mail").iterdir())
    window.get_by_label("Code").fill(re.search(r"Your code is (\w+)", mail)[1])
    click(window, "Join")
    expect(window).to_have_url(f"{portal.url}/courses/1/assignments/1/")
    assert [cookie["name"] for cookie in student.context.cookies() if "lti" in cookie["name"]] == []
    student.context.clear_cookies()
    student.goto(lms.launch_address(ada, "Lab 1"))  # The platform opens it in a window, with no frame.
    expect(student).to_have_url(window.url)

    tab.bring_to_front()
    lms.add("Bob Later", "bob@example.edu")
    click(tab, "Read it now")
    expect(tab.locator("#roster")).to_contain_text("Students listed: 2")
    look(tab, "lti-course")
