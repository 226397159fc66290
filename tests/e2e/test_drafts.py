"""What is typed is not lost, and is shown to nobody else. In Chromium, on the trial."""

import re

import pytest
from playwright.sync_api import expect

from tests.support import eventually
from tests.support.running import click, look, menu

JOB_PAGE = re.compile(r"/jobs/[0-9a-f-]{36}/")
SECRETS = {
    "export HF_TOKEN=": "abcdefgh12",
    "curl -H 'Authorization: Bearer ": "gpp_0123456789abcdefghij",
    'login(password="': "correct horse",
    "git clone https://ada:": "hunter2@example.org",
    "mysql --password=": "swordfish",
    "": "-----BEGIN OPENSSH PRIVATE KEY-----\nb3BlbnNzaC1rZXktdjEA\n-----END OPENSSH PRIVATE KEY-----",
}
HARMLESS = 'max_tokens = 100\npad_token = "<pad>"\npassword = getpass()\nexport HF_TOKEN=$(cat ~/hf)\n'


@pytest.fixture
def ada(portal, page):
    portal.serve()
    page.goto(portal.last_line("link", "ada", "--create"))
    return page


def stored(page):
    return page.evaluate("() => JSON.stringify(Object.entries(localStorage).sort())")


def write(page, label, text):
    """A person takes longer to leave the page than the draft takes to be stored."""
    seen = [stored(page)]
    editor(page, label).press("Control+a")
    page.keyboard.press("Delete")
    page.keyboard.insert_text(text)
    eventually(lambda: seen.append(stored(page)) or seen[0] != seen[-1] == seen[-2])


def editor(page, label):
    return page.get_by_role("textbox", name=label, exact=True)


def test_a_job_outlasts_leaving_a_submit_a_change_of_tab_and_a_413(ada, portal):
    page = ada
    menu(page, "New job")
    expect(page.locator("#id_gpus")).to_be_visible()
    page.reload()
    page.locator("#gpus-2").check(force=True)
    write(page, "Command", "echo first")
    click(page, "Start from a template", "link")
    menu(page, "New job")
    expect(page.get_by_label("Command")).to_have_value("echo first")
    expect(page.locator("#script")).to_contain_text("echo first")
    expect(page.locator("#script")).to_contain_text("gpu:2")
    look(page, "draft-restored", with_axe=True)

    click(page, "Submit job")
    page.wait_for_url(JOB_PAGE)
    page.go_back()
    expect(page.get_by_label("Command")).to_have_value("echo first")
    page.go_forward()
    menu(page, "New job")
    write(page, "Job name", "second")  # By now a draft would have been put back.
    expect(page.get_by_label("Command")).to_have_value("")
    expect(page.locator(".draft")).to_have_count(0)

    click(page, "Paste or edit a script")
    write(page, "Script", "#!/bin/bash\necho pasted")
    page.get_by_label("Or open a file").set_input_files({"name": "a", "mimeType": "a/b", "buffer": bytes(13 * 2**20)})
    expect(page.locator("#job-form")).to_have_count(0)
    page.go_back()
    expect(editor(page, "Script")).to_contain_text("echo pasted")
    menu(page, "Home")
    page.goto(f"{portal.url}/jobs/paste/")
    click(page, "Put it back")
    expect(editor(page, "Script")).to_contain_text("echo pasted")
    click(page, "Fill in a form")
    expect(page.get_by_label("Command")).to_have_value("echo pasted")
    menu(page, "Home")
    page.goto(f"{portal.url}/jobs/paste/")
    expect(editor(page, "Script")).to_contain_text("echo pasted")
    click(page, "Discard the draft")
    expect(editor(page, "Script")).not_to_contain_text("echo pasted")


def test_a_draft_outlasts_an_expired_sign_in_and_is_only_its_owners(ada, portal):
    page, report = ada, f"{portal.url}/jobs/report/"
    page.goto(report)
    text = page.locator("textarea")
    text.fill("Dear admins")
    eventually(lambda: "draft:" in stored(page))
    page.context.clear_cookies(name="sessionid")
    click(page, "Send to the admins")
    page.wait_for_url(re.compile("login"))
    assert "Dear admins" not in stored(page)
    with page.expect_request(report):
        page.go_back()
    page.wait_for_url(re.compile("login"))

    page.goto(portal.last_line("link", "bob", "--create"))
    page.goto(report)
    before = stored(page)
    text.press("x")
    eventually(lambda: stored(page) != before)
    expect(text).to_have_value("x")
    expect(page.locator(".draft")).to_have_count(0)

    page.context.clear_cookies(name="sessionid")
    page.goto(portal.last_line("link", "ada"))
    page.goto(report)
    expect(text).to_have_value("Dear admins")

    page.context.clear_cookies(name="sessionid")  # Playwright turns off the cache from which Back wakes a live page.
    page.evaluate("() => dispatchEvent(new PageTransitionEvent('pageshow', { persisted: true }))")
    page.wait_for_url(re.compile("login"))


def test_the_editor_keeps_a_draft_but_no_secret_and_asks_when_the_file_has_changed(ada, portal):
    page = ada
    menu(page, "Files")
    page.get_by_label("New file").fill("a.py")
    click(page, "Make file")
    expect(editor(page, "Content")).to_be_visible()
    url, file = page.url, next((portal.folder / "data").rglob("a.py"))
    write(page, "Content", HARMLESS)
    click(page, "Back to the folder", "link")
    page.goto(url)
    expect(editor(page, "Content")).to_contain_text("getpass()")

    file.write_text("theirs")
    page.reload()
    expect(page.locator(".draft")).to_contain_text("may replace something newer")
    expect(editor(page, "Content")).to_have_text("theirs")
    look(page, "draft-offered", with_axe=True)
    click(page, "Put it back")
    click(page, "Save")
    expect(page.get_by_text("Saved.")).to_be_visible()
    assert file.read_text() == HARMLESS

    write(page, "Content", "\n".join(["mine", *(before + secret for before, secret in SECRETS.items()), "end"]))
    page.reload()
    expect(page.locator(".draft")).to_contain_text("was not kept")
    click(page, "Put it back")
    kept = editor(page, "Content").inner_text().splitlines()
    assert [line.partition("[not kept]")[0] for line in kept] == ["mine", *SECRETS, "end"]
    assert not any(secret[:7] in "".join(kept) for secret in SECRETS.values())
