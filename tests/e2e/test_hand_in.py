"""Rules, a team, and three ways to hand in: the folder and an upload in Chromium, and the command."""

from playwright.sync_api import expect

from tests.client.laptop import Laptop
from tests.support.running import click, look

MAKE_COURSE = """
from datetime import timedelta
from django.utils import timezone
from accounts import people
from courses import assignments
from courses.models import Assignment, Course
users = [people.operator_user(name, create=True, email=f"{name}@example.edu") for name in ("tess", "sam", "kim", "lee")]
today = timezone.localdate()
terms = {"kind": "course", "title": "ML 101", "cluster": "trial", "account": "ml101", "gpu_hours": 9, "gpus": 1}
terms |= {"starts_on": today, "ends_on": today + timedelta(9), "zone": "Europe/Berlin", "state": "approved"}
course = Course.objects.create(lead=users[0], **terms)
for user, role in zip(users, ["instructor", "student", "student", "student"]):
    name = user.username.title()
    course.members.create(user=user, email=user.email, name=name, role=role, state="active", is_due=True)
given = {"title": "Digits", "instructions": "Train it.", "locked": [], "is_published": True, "starters": []}
assignments.save(Assignment(course=course), given, {"command": ["true"]})
from accounts import tokens
print(tokens.issue_token(users[3], scopes=["submissions:write"]), *map(tokens.issue_link, users[:3]))
"""


def test_from_the_rules_to_the_download(portal, new_page, tmp_path):
    token, *links = portal.last_line("manage", "shell", "-c", MAKE_COURSE).split()
    portal.serve()
    tess, sam, kim = pages = [new_page() for _link in links]
    for page, link in zip(pages, links, strict=True):
        page.goto(link)
        page.goto(f"{portal.url}/courses/1/assignments/1/")
    click(tess, "Rules", "link")
    for label, text in {"Due": "2099-07-01T23:59", "Attempts": "3", "Files that are required": "train.py"}.items():
        tess.get_by_label(label, exact=True).fill(text)
    tess.get_by_label("Teams hand in together").check()
    click(tess, "Save")
    expect(tess.get_by_label("Due", exact=True)).to_have_value("2099-07-01T23:59")
    look(tess, "hand-in-rules")
    click(tess, "People", "link")
    click(tess, "Teams", "link")
    tess.get_by_label("Students may form teams").fill("2")
    click(tess, "Save the size")

    sam.goto(f"{portal.url}/courses/1/teams/")
    sam.get_by_label("Team name").fill("Red")
    click(sam, "Start the team")
    sam.get_by_label("A classmate's mail address").fill("kim@example.edu")
    click(sam, "Invite")
    look(sam, "hand-in-own-team")
    kim.goto(f"{portal.url}/courses/1/teams/")
    click(kim, "Join the team")
    tess.reload()
    look(tess, "hand-in-teams")
    tess.goto(f"{portal.url}/courses/1/assignments/1/hand-ins/")

    folder = tmp_path / "data/trial/home/sam/ml101/digits"
    (folder / ".git").mkdir(parents=True)
    (folder / "train.py").write_text("print(1)")
    (folder / "best.pt").write_bytes(bytes(11 * 2**20))
    sam.goto(portal.url)
    look(sam, "hand-in-home")
    click(sam, "Digits", "link")
    expect(sam.get_by_text("It does not fit into 10 MB")).to_be_visible()
    look(sam, "hand-in-assignment")
    sam.get_by_role("button", name="Hand in my folder").dblclick()
    expect(sam.get_by_text("It is handed in.")).to_be_visible()
    sam.go_back()
    (tmp_path / "train.py").write_text("print(2)")
    sam.get_by_label("Or upload the files").set_input_files(tmp_path / "train.py")
    click(sam, "Upload and hand in")
    click(sam, "train.py", "link")
    expect(sam.get_by_text("print(2)")).to_be_visible()

    laptop = Laptop(tmp_path / "laptop")
    laptop.env |= {"GPU_PORTAL_URL": portal.url, "GPU_PORTAL_TOKEN": token}
    assert "ml101/digits" in laptop("hand-in").stdout
    assert "requires: train.py" in laptop("hand-in", "digits", status=1).stderr
    laptop.write({"train.py": "print(3)", ".env": "KEY=1"})
    done = laptop("hand-in", "Digits")
    assert "on time" in done.stdout
    assert "Left out .env" in done.stderr

    expect(tess.get_by_role("link", name="3 on time")).to_be_visible()
    expect(tess.get_by_role("row", name="Kim").get_by_role("cell").last).to_have_text("2")
    look(tess, "hand-in-list")
    with tess.expect_download() as download:
        click(tess, "Download everything", "link")
    assert download.value.path().read_bytes().count(b"/train.py") == 2 * 3  # A zip names each entry twice.
