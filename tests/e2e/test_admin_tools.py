"""An admin sets the look, and acts on many people and jobs, in Chromium."""

import pytest
from playwright.sync_api import Error, expect

from tests.support.running import click, look, menu, wait_for_state

LOGO = b"""<svg xmlns="http://www.w3.org/2000/svg" width="140" height="28" onload="localStorage.ran = 1">
<script>localStorage.ran = 1</script><text y="21" font-size="20">Example Uni</text></svg>"""


def test_the_look_and_acts_on_many(portal, page):
    portal.serve()
    api = portal.api("ada")
    submitted = [api.post("jobs", json={"cluster": "trial", "script": "#!/bin/bash\nsleep 99\n"}) for _ in range(2)]
    page.goto(portal.printed_link())

    menu(page, "Look and texts")
    page.get_by_label("Logo", exact=True).set_input_files(
        {"name": "a.svg", "mimeType": "image/svg+xml", "buffer": LOGO}
    )
    page.get_by_label("Colour").fill("#ffd700")
    page.get_by_label("Welcome text").fill("Welcome to the teaching cluster.")
    click(page, "Save")
    expect(page.get_by_text("The look is saved.")).to_be_visible()
    expect(page.locator(".logo")).to_have_js_property("naturalWidth", 140)
    for scheme, colour in (("dark", "rgb(255, 215, 0)"), ("light", "rgb(125, 105, 0)")):
        page.emulate_media(color_scheme=scheme)
        expect(page.get_by_role("button", name="Save")).to_have_css("background-color", colour)
    look(page, "look", with_axe=True)
    with pytest.raises(Error, match="Download is starting"):
        page.goto(f"{portal.url}/look/logo")
    assert page.evaluate("() => localStorage.ran") is None

    for job in submitted:
        wait_for_state(api, job.json()["id"], "running")
    page.goto(f"{portal.url}/cluster/queue/")
    click(page, "Act on many", "link")
    page.get_by_label("Tick all (2)").check()
    page.get_by_label("Reason").fill("The node must be rebooted.")
    look(page, "many-jobs", with_axe=True)
    click(page, "Cancel the jobs")
    expect(page.locator("#done tr")).to_have_count(2)
    look(page, "many-jobs-report", with_axe=True)

    menu(page, "People")
    click(page, "Act on many", "link")
    page.get_by_label("Tick all").check()
    page.get_by_label("Course or project").fill("Thesis")
    look(page, "many-people")
    page.get_by_role("button", name="Grant access").click()
    expect(page.locator("#unchanged")).to_contain_text("They have not accepted the usage policy")
    look(page, "many-people-report")
