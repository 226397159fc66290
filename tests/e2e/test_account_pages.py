"""A mail server that is down, a split vote, linking an account and a failing helper, as people see them."""

from playwright.sync_api import expect

from tests.accounts.test_provisioning import existing
from tests.support import ROOT, free_port
from tests.support.running import click, look, menu

SPLIT_VOTE = """
import sys; sys.path.append({root!r})
from types import SimpleNamespace
from django.conf import settings
from accounts import keys, reviewing, tokens
from accounts.models import User
from tests.support.people import ask, person
keys.add(ada := person(), {key!r})
request = ask(SimpleNamespace(cluster=settings.SITE.clusters[0]), ada)
reviewing.vote(request, person("Rae Viewer", "reviewer"), approves=True, version=1)
reviewing.vote(request, User.objects.get(username="carol"), approves=False, version=1, reason="Which course?")
print(tokens.issue_link(ada))
"""


def test_from_a_split_vote_to_a_link_that_is_undone(lab, portal, new_page, new_key):
    site = lab.site_text().replace('accounts = "helper"', 'accounts = "link"')
    portal.env |= portal.write_site(f"access.quorum = 2\n{site}")
    portal.env["PORTAL_EMAIL_URL"] = f"smtp://127.0.0.1:{free_port()}"
    portal.serve()
    admin, ada, name, key = new_page(), new_page(), existing(lab), new_key()
    ada.goto(f"{portal.url}/accounts/signup/")
    for label, text in (("Full name", "Bo Sample"), ("Email", "bo@example.edu"), ("Password", "correct horse battery")):
        ada.get_by_label(label).fill(text)
    ada.keyboard.press("Enter")
    expect(ada.get_by_role("heading", name="The mail could not be sent")).to_be_visible()
    look(ada, "mail-failed", with_axe=True)

    admin.goto(portal.last_line("link", "carol", "--create", "--admin"))
    ada.goto(portal.last_line("manage", "shell", "-c", SPLIT_VOTE.format(root=str(ROOT), key=key.public)))
    menu(admin, "Inbox")
    expect(admin.get_by_text("1 against")).to_be_visible()
    look(admin, "split-inbox")
    click(admin, "Deep Learning", "link")
    look(admin, "split-vote")
    click(admin, "Approve")

    click(admin, "Ada Lovelace", "link")
    admin.get_by_label("Existing Unix account").fill(name)
    click(admin, "Link the account")
    expect(admin.get_by_text("has yet to be run")).to_be_visible()
    look(admin, "link-proposed", with_axe=True)
    ada.goto(f"{portal.url}/access/")
    look(ada, "link-proof", with_axe=True)
    lab.run(ada.locator(".copyable pre").text_content(), name)
    click(ada, "I have run it")
    expect(ada.get_by_text("You are set up")).to_be_visible()

    lab.run(f"chown root /home/{name}/.ssh")
    ada.goto(f"{portal.url}/keys/")
    click(ada, "Remove")
    expect(ada.get_by_text("A step has failed")).to_be_visible()
    look(ada, "key-still-works", with_axe=True)
    lab.run(f"chown {name} /home/{name}/.ssh")
    admin.reload()
    look(admin, "person-linked")
    click(admin, f"Unlink {name}")
    expect(admin.get_by_text("An admin must link it")).to_be_visible()
    assert lab.ssh(name, key, "true").returncode == 255
    click(admin, "See all", "link")
    expect(admin.get_by_text("account.unlinked")).to_be_visible()
    look(admin, "audit-of-a-person")
