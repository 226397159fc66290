"""The example course on the lab's defaults, from a learning platform's launch to the mark that it receives."""

import json
import re
import subprocess
import sys

import httpx
from playwright.sync_api import expect

from tests.support import ROOT, eventually
from tests.support.lti_platform import open_from_frame
from tests.support.people import surname
from tests.support.running import click, look

EXAMPLE = ROOT / "examples/course"
HIDDEN_TEST = "Pictures that you have not seen"
SET_UP = f"""
import json, sys
sys.path.insert(0, {str(ROOT)!r})
from accounts import people, tokens
from courses import approval
from courses.lti import platforms
from tests.support.people import day, person, surname
chief, lead = people.operator_user("chief", create=True, admin=True), person(f"Tess {{surname()}}")
terms = dict(kind="course", title="ML 101", cluster="lab", starts_on=day(-1), ends_on=day(60), gpu_hours=50, gpus=1)
approval.approve(approval.ask(lead, terms), chief, {{}})
token = tokens.issue_token(lead, scopes=["courses:write", "files:write", "grades:write"])
print(json.dumps([lead.email, token, tokens.issue_link(lead), platforms.make_link(chief, "LMS", [HOST])]))
"""
# This takes the place of "New environment", which would download for minutes. It borrows the lab's NumPy and kernel.
MAKE_ENVIRONMENT = """python3 -m venv --without-pip $path
echo /opt/notebooks/lib/*/site-packages >$(echo $path/lib/*/site-packages)/borrowed.pth"""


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


def load(portal, token):
    login = {"GPU_PORTAL_URL": portal.url, "GPU_PORTAL_TOKEN": token}
    command = [sys.executable, "-S", EXAMPLE / "load.py", "1", "--seed", "1"]  # It needs no package.
    return subprocess.run(command, env=login, cwd=portal.folder, capture_output=True, text=True)


def set_up_course(lab, portal, teacher, token):
    """Follow the example's README, and return the addresses of its assignments."""
    teacher.goto(f"{portal.url}/courses/1/")
    expect(teacher.locator("#setting-up")).to_have_count(0)
    click(teacher, "Space", "link")
    expect(teacher.get_by_role("link", name="New environment")).to_be_visible()
    assert "lists no environment “ml”" in load(portal, token).stderr
    with httpx.Client(
        base_url=f"{portal.url}/api/v1/", headers={"Authorization": f"Bearer {token}"}, trust_env=False
    ) as api:
        path = f"{api.get('spaces').json()['items'][0]['materials']}/environments/ml"
        login = api.get("files/entry").json()["name"]
    lab.run(f"path={path}\n{MAKE_ENVIRONMENT}", login)
    click(teacher, "Look again")
    expect(teacher.get_by_role("link", name="ml", exact=True)).to_be_visible()
    done = load(portal, token)
    assert done.returncode == 0, done.stderr
    assert "already" in load(portal, token).stderr
    for address in (addresses := re.findall(r"http\S+", done.stdout)):
        teacher.goto(address)
        click(teacher, "Edit", "link")
        teacher.get_by_label("Published").check()
        click(teacher, "Save")
        expect(teacher).to_have_url(address)
    return addresses


def link_assignment(lms, tess, teacher):
    teacher.goto(lms.page_of(tess))
    tab = open_from_frame(teacher, "Add an activity")
    click(tab, "Connect and go on")
    look(tab, "lti-choose-course")
    click(tab, "Link the courses")
    tab.get_by_label("Nearest neighbours").check()
    look(tab, "lti-choose-assignment")
    click(tab, "Add the link")
    expect(teacher.frame_locator("iframe").get_by_text("Added: Nearest neighbours")).to_be_visible()


def sign_up(portal, lms, ada, page):
    page.goto(lms.page_of(ada))
    window = open_from_frame(page, "Nearest neighbours")
    window.on("dialog", lambda dialog: dialog.accept())
    expect(window.get_by_label("Code")).to_be_visible()
    look(window, "lti-code", with_axe=True)
    mail = "".join(path.read_text() for path in (portal.folder / "data/mail").iterdir())
    window.get_by_label("Code").fill(re.search(r"Your code is (\w+)", mail)[1])
    click(window, "Join")
    assert [cookie["name"] for cookie in page.context.cookies() if "lti" in cookie["name"]] == []
    return window


def do_the_notebook(lab, student):
    assignment, folder = student.url, student.locator("#hand-in form code").first.inner_text().removeprefix("~/")
    click(student, "Start")
    student.wait_for_function("() => document.body.innerText.includes('Python (assignment) | Idle')", timeout=120_000)
    cells = json.loads((EXAMPLE / "neighbours/solution/neighbours.ipynb").read_text())["cells"]
    for source in ("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"):
        student.locator(".jp-CodeCell .cm-content", has_text=source.splitlines()[0]).click()
        if source.startswith("def "):
            student.keyboard.press("Control+a")
            student.keyboard.insert_text(source)
        student.keyboard.press("Control+Enter")
    expect(student.locator(".jp-OutputArea-output").last).to_contain_text(re.compile(r"Right: 1[6-9]\d of 200"))
    student.keyboard.press("Control+s")
    eventually(lambda: "Right: 1" in lab.run(f"cat /home/*/{folder}/neighbours.ipynb"))
    student.goto(assignment)


def do_the_contest(student, contest):
    student.goto(contest)
    click(student, "Start")
    expect(student.locator("#state")).to_have_text("Completed", timeout=120_000)
    expect(student.get_by_text("Training on the CPU, with NumPy")).to_be_visible()
    student.goto(contest)
    click(student, "Hand in my folder")


def test_from_a_launch_to_the_mark_on_the_platform(lab, portal, lms, new_page):
    portal.env |= portal.write_site(lab.site_text())
    set_up = portal.last_line("manage", "shell", "-c", f"HOST = {lms.url!r}{SET_UP}")
    address, token, link, registration = json.loads(set_up)
    portal.serve()
    lms.register(registration)
    tess, ada = lms.add("Tess Teacher", address, "instructor"), lms.add(f"Ada {surname()}", f"{surname()}@example.edu")
    (teacher := without_third_party_cookies(new_page())).goto(link)
    neighbours, contest = set_up_course(lab, portal, teacher, token)
    link_assignment(lms, tess, teacher)

    student = sign_up(portal, lms, ada, without_third_party_cookies(new_page()))
    expect(student).to_have_url(neighbours)
    expect(student.get_by_role("button", name="Start")).to_be_visible()  # The account has been made by then.
    look(student, "example-assignment")
    do_the_notebook(lab, student)
    click(student, "Hand in my folder")
    result = student.locator("#result")
    expect(result.locator("h2")).to_contain_text("Graded", timeout=120_000)
    expect(result.get_by_text("Passed")).to_have_count(2)
    assert HIDDEN_TEST not in student.content()
    look(student, "example-result")
    student.goto(neighbours)
    click(student, "Your session: stop it, or let the staff in", "link")
    click(student, "Stop")
    assert lms.mark_of(ada, "Nearest neighbours") is None

    teacher.goto(neighbours)
    click(teacher, "Grader", "link")
    look(teacher, "example-grader", with_axe=True)  # The demo has no form here.
    click(teacher, "Marks", "link")
    click(teacher, "Release the marks")
    assert eventually(lambda: lms.mark_of(ada, "Nearest neighbours"), 20) == (10, 10)
    student.context.clear_cookies()
    student.goto(lms.launch_address(ada, "Nearest neighbours"))  # The platform opens it in a window, with no frame.
    expect(student.locator("#own-mark")).to_contain_text("10 / 10")

    click(teacher, "Settings", "link")
    click(teacher, "Learning platform", "link")
    click(teacher, "Read it now")
    expect(teacher.locator("#roster")).to_contain_text("Students listed: 1")
    look(teacher, "lti-course", with_axe=True)

    click(student, "Teams", "link")
    student.get_by_label("Team name").fill("Red")
    click(student, "Start the team")
    do_the_contest(student, contest)
    expect(result.locator("h2")).to_contain_text("Graded", timeout=120_000)
    expect(result.locator(".panel .badge")).to_have_text(["Passed", "Failed"])  # The starter's model is too weak.
    click(student, "Leaderboard", "link")
    student.get_by_label("Name on the leaderboard").fill("Night Owls")
    click(student, "Join the leaderboard")
    expect(row := student.locator("#ranks tbody tr")).to_contain_text("Night Owls")
    assert 35 < float(re.findall(r"[\d.]+", row.inner_text())[-1]) < 65  # It is the starter's model.
    look(student, "example-leaderboard")
