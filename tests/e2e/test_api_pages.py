from playwright.sync_api import expect

from tests.client.laptop import Laptop
from tests.support.running import click, look

SITE = '[api]\nwebhook_hosts = ["hooks.example.edu"]\n[[clusters]]\nname = "trial"\ntransport = "local"\n'


def test_a_token_from_the_page_serves_the_command_line_until_it_is_revoked(portal, page, tmp_path):
    portal.env |= portal.write_site(SITE)
    portal.serve("--sign-in", "alice")
    page.goto(f"{portal.url}/api/v1/docs")
    page.get_by_text("Run command").click()
    expect(page.locator("#run_command")).to_contain_text("run.gpus")
    look(page, "api-reference", with_axe=True)

    page.goto(portal.printed_link())
    page.goto(f"{portal.url}/profile/")
    click(page, "Manage API tokens", "link")
    page.get_by_label("Name").fill("my laptop")
    click(page, "Make the token")
    laptop = Laptop(tmp_path / "home")
    laptop("login", portal.url, stdin=page.locator("#secret pre").inner_text())
    assert laptop.json("jobs") == []

    page.get_by_label("Address").fill("https://hooks.example.edu/jobs")
    click(page, "Add the webhook")
    expect(page.locator("#secret")).to_contain_text("whsec_")
    look(page, "api-tokens", with_axe=True)
    click(page, "Revoke")
    expect(page.get_by_text("The token is revoked")).to_be_visible()
    assert "does not take this token" in laptop("jobs", status=1).stderr
