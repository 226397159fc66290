"""Linking a person to a Unix account that was there before, and undoing it, in the lab."""

import html
import re

import pytest

from accounts import administering, keys, people
from tests.accounts.test_provisioning import ACCEPTED, REFUSED, existing, faults
from tests.support.people import member, person


def act(app, admin, user, action, **fields):
    page = app.browser(admin).post(f"/people/{user.pk}/", {"action": action, **fields}, follow=True).text
    app.work()
    user.refresh_from_db()
    return page


def command_shown_to(app, user):
    return html.unescape(re.search(r"echo [^<]+", app.browser(user).get("/access/").text)[0])


def say_it_is_run(app, user):
    app.browser(user).post("/access/")
    app.work()
    user.refresh_from_db()


@pytest.mark.parametrize("helper", ["/usr/local/sbin/gpu-portal-helper", ""])
def test_an_admins_word_links_nothing_until_the_person_proves_the_account_theirs(app, lab, use, new_key, helper):
    use("link", helper=helper, slurm_account="normal" if helper else "")
    name, admin, second_sign_in, owner = existing(lab), person(role="admin"), member(app), member(app)
    keys.add(second_sign_in, (key := new_key()).public)
    for user in (second_sign_in, owner):
        act(app, admin, user, "link", username=name)
    lab.run(command_shown_to(app, owner), name)

    say_it_is_run(app, second_sign_in)
    assert second_sign_in.cluster_username == ""
    assert people.clusters_for(second_sign_in) == []
    assert lab.ssh(name, key, "true").returncode == 255
    say_it_is_run(app, owner)
    assert owner.cluster_username == name
    assert people.clusters_for(owner) == [app.cluster]


def test_a_proof_that_someone_else_put_in_an_open_home_counts_for_nothing(app, lab, use):
    use("link")
    name, user = existing(lab), member(app)
    act(app, person(role="admin"), user, "link", username=name)
    lab.run(f"chmod 777 /home/{name}")
    lab.run(f"umask 022; HOME=/home/{name}; {command_shown_to(app, user)}", "bob")
    say_it_is_run(app, user)
    assert "has yet to be run" in faults(user)["name"]


def test_a_mistaken_link_is_undone_and_the_account_can_go_to_its_owner(app, lab, use, new_key):
    use("link", link_domain="example.edu")
    name, admin, key = existing(lab), person(role="admin"), new_key()
    keys.add(namesake := person(email=f"{name}@example.edu"), key.public)
    assert member(app, namesake).cluster_username == name

    administering.unlink_account(namesake, by=admin)
    namesake.refresh_from_db()
    assert people.clusters_for(namesake) == []
    app.work()
    namesake.refresh_from_db()
    assert namesake.cluster_username == ""
    assert "An admin must link it" in faults(namesake)["name"]
    assert lab.ssh(name, key, "true").returncode == 255
    assert REFUSED in lab.sbatch(name, "-A normal")
    assert ACCEPTED in lab.sbatch(name, "-A course")

    act(app, admin, owner := member(app, person(email="someone@elsewhere.example")), "link", username=name)
    lab.run(command_shown_to(app, owner), name)
    say_it_is_run(app, owner)
    assert faults(owner) == {}
    assert ACCEPTED in lab.sbatch(name, "-A normal")


def test_an_account_that_the_portal_made_is_not_unlinked(app):
    user, admin = member(app), person(role="admin")
    name = user.cluster_username
    assert "linked to no account" in act(app, admin, user, "unlink")
    assert "already have the account" in act(app, admin, user, "link", username="other")
    assert user.cluster_username == name


def test_the_command_links_and_unlinks(portal):
    make = "from accounts.models import User; User.objects.create(username='u-1', name='Ada')"
    portal.last_line("manage", "shell", "-c", make)
    assert "Ada is linked to alovelace" in portal.last_line("unix-account", "u-1", "alovelace")
    assert "Undo that with --unlink" in portal.command("unix-account", "u-1", "other").stderr
    assert "is undone" in portal.last_line("unix-account", "alovelace", "--unlink")
    assert "Nobody has" in portal.command("unix-account", "alovelace", "--unlink").stderr
