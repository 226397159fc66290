"""Remakes docs/pictures/ from the demo: scripts/test tests/e2e/make_pictures.py"""

import re

from playwright.sync_api import expect

from tests.support import ROOT
from tests.support.running import click, menu


def test_make_pictures(portal, new_page):
    portal.serve("--demo")
    links = dict(re.findall(r"(student|instructor|admin) +(http://\S+)", portal.log.read_text()))

    def enter(role, scheme):
        page = new_page(viewport={"width": 1440, "height": 1040}, color_scheme=scheme)
        page.goto(links[role])
        return page

    def keep(page, name, shown):
        expect(page.locator(shown).first).to_be_visible()
        page.evaluate("() => { scrollTo(0, 0); document.activeElement.blur(); return document.fonts.ready }")
        page.mouse.move(0, 0)
        page.screenshot(path=ROOT / f"docs/pictures/{name}.png")

    student = enter("student", "light")
    menu(student, "New job")
    student.get_by_label("Command", exact=True).fill("python3 samples/train.py")
    keep(student, "job-form", "pre:has-text('samples/train.py')")
    menu(student, "My jobs")
    click(student, "sample-big-batch", "link")
    keep(student, "diagnosis", ".diagnosis")
    admin = enter("admin", "dark")
    menu(admin, "Cluster")
    keep(admin, "nodes", ".node-cards")
    instructor = enter("instructor", "light")
    instructor.goto(f"{portal.url}/courses/1/report/")
    keep(instructor, "course-report", "canvas")
