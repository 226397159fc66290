"""The helper, slapd, sshd and Slurm, in the lab."""

import json

import pytest
from django.utils import timezone

from accounts import administering, grants, keys, linking, people
from accounts.models import Account, Drift, Grant
from accounts.provisioning import helper_client, naming, reconciling, schedule_provisioning
from clusters import connections
from schedulers.errors import Refused
from tests.support import eventually
from tests.support.people import approve, ask, day, member, person, surname
from tests.support.relay import Relay

ACCEPTED, REFUSED = "Submitted batch job", "violates accounting/QOS policy"


def faults(user):
    return {step: error for step, error in user.accounts.get().steps.items() if error != ""}


def limits(lab, name):
    columns = "Account,GrpTRES,MaxWall,QOS,MaxSubmitJobs"
    return lab.run(f"sacctmgr -nP show associations user={name} woplimits format={columns}").splitlines()


def again(app, user):
    schedule_provisioning(user)
    app.work()
    user.refresh_from_db()


def existing(lab):
    """Someone who had an account, a key and an association before the portal came."""
    name = surname()
    lab.run(f"useradd -m -p '*' -s /bin/bash {name}; sacctmgr -i add user {name} account=course MaxSubmitJobs=7")
    return name


@pytest.mark.parametrize("accounts", ["helper", "ldap"])
def test_an_accounts_whole_life(app, lab, use, new_key, accounts):
    use(accounts)
    user, key, own, admin = person(f"Жана {surname()}"), new_key(), new_key(), person(role="admin")
    keys.add(user, key.public)
    name = member(app, user, gpus=2, hours=36, qos="short").cluster_username
    assert (faults(user), name[0]) == ({}, "z")
    assert lab.ssh(name, key, "whoami; id -gn; stat -c '%U %a' . .bashrc").stdout.split() == [
        name,
        name,
        name,
        "700",
        name,
        "644",
    ]
    assert (name in lab.run("cat /etc/passwd")) == (accounts == "helper")
    assert limits(lab, name) == ["normal|gres/gpu=2|1-12:00:00|short|"]
    assert ACCEPTED in lab.sbatch(name, "-t 5")
    lab.run("cat >>.ssh/authorized_keys; echo results >thesis", name, own.public)

    grant = user.grants.get()
    administering.change_grant(grant, grant.terms | {"gpus": 1, "hours": None, "qos": ""}, by=admin)
    app.work()
    assert (faults(user), limits(lab, name)) == ({}, ["normal|gres/gpu=1|||"])

    administering.suspend(user, "A test.", by=admin)
    app.work()
    assert REFUSED in lab.sbatch(name)
    assert (lab.ssh(name, key, "true").returncode != 0, lab.ssh(name, own, "true").returncode != 0) == (True, True)
    administering.restore(user, by=admin)
    app.work()
    assert ACCEPTED in lab.ssh(name, own, "sbatch --wrap true").stdout

    Grant.objects.update(ends_on=day(-1))
    grants.warn_and_expire()
    app.work()
    assert REFUSED in lab.sbatch(name)
    assert lab.ssh(name, own, "true").returncode != 0
    assert lab.run("cat thesis .ssh/authorized_keys", name) == f"results\n{own.public.strip()}"
    assert (faults(user), reconciling.reconcile(app.cluster)) == ({}, [])


@pytest.mark.parametrize("accounts", ["helper", "ldap"])
def test_a_new_person_never_gets_a_name_that_is_or_was_anothers(app, lab, use, accounts):
    use(accounts)
    last = surname()
    lab.run(f"useradd a{last}; groupadd a{last}2; mkdir /home/a{last}3; sacctmgr -i add user a{last}4 account=normal")
    assert [member(app, person(f"Ada {last}")).cluster_username for _ in range(2)] == [f"a{last}5", f"a{last}6"]


@pytest.mark.parametrize("accounts", ["helper", "ldap"])
def test_a_name_taken_between_choosing_and_making_is_given_up(app, lab, use, accounts):
    use(accounts)
    user = person(f"Ada {surname()}")
    naming.choose_name(user, app.cluster)
    lab.run(f"useradd -m {(lost := user.cluster_username)}")
    assert people.clusters_for(member(app, user)) == []
    again(app, user)
    assert (user.cluster_username, faults(user), limits(lab, lost)) == (f"{lost}2", {}, [])


def test_a_name_that_has_passed_to_someone_else_is_no_longer_used(app, lab, use, new_key):
    name = (user := member(app)).cluster_username
    keys.add(user, new_key().public)
    app.work()
    # Slurm would otherwise take the next account that gets the old uid for this one.
    lab.run(f"sacctmgr -i delete user {name}; userdel -r {name}; useradd -m -u 4321 -o {name}")
    reconciling.reconcile(app.cluster)
    app.work()
    assert (people.clusters_for(user), "another account" in faults(user)["account"]) == ([], True)
    assert not (lab.root / f"home/{name}/.ssh").exists()


def test_linking_leaves_what_was_there_and_suspension_puts_it_back(app, lab, use, new_key):
    use("link", link_domain="example.edu")
    name, key, admin = existing(lab), new_key(), person(role="admin")
    by_hand = b"# mine\r\n\xff odd\n\n" + new_key().public.strip().encode()
    path = lab.root / f"home/{name}/.ssh/authorized_keys"
    lab.run("mkdir -m 700 .ssh; touch .ssh/authorized_keys", name)
    path.write_bytes(by_hand)
    keys.add(user := person(email=f"{name}@example.edu"), key.public)
    assert (member(app, user).cluster_username, faults(user)) == (name, {})
    assert lab.ssh(name, key, "whoami").stdout == f"{name}\n"
    before = limits(lab, name)
    assert before == ["course||||7", "normal|gres/gpu=1|||"]

    administering.suspend(user, "A test.", by=admin)
    app.work()
    assert [REFUSED in lab.sbatch(name, f"-A {account}") for account in ("course", "normal")] == [True, True]
    assert path.read_bytes() == by_hand + b"\n"
    administering.restore(user, by=admin)
    app.work()
    assert limits(lab, name) == before
    administering.end_grant(user.grants.get(), by=admin)
    app.work()
    assert [REFUSED in lab.sbatch(name, f"-A {account}") for account in ("course", "normal")] == [False, True]


@pytest.mark.parametrize("helper", ["/usr/local/sbin/gpu-portal-helper", ""])
def test_an_address_elsewhere_links_nothing_until_the_server_vouches(app, lab, use, helper):
    use("link", link_domain="example.edu", helper=helper, slurm_account="normal" if helper else "")
    name, admin = existing(lab), app.browser(person(role="admin"))
    user = member(app, person(email=f"{name}@notexample.edu"))
    assert "An admin must link it" in admin.get(f"/people/{user.pk}/").text
    for wrong in ("root", "slurm", "absent"):
        linking.link_by_command(user, wrong)
        app.work()
        user.refresh_from_db()
        assert (list(faults(user))[:1], people.clusters_for(user)) == (["account"], [])
        admin.post(f"/people/{user.pk}/", {"action": "unlink"})
        app.work()
    linking.link_by_command(user, name)
    app.work()
    user.refresh_from_db()
    assert (faults(user), people.clusters_for(user)) == ({}, [app.cluster])


@pytest.mark.parametrize(
    "trap",
    [
        "ln -s ../other/authorized_keys .ssh/authorized_keys",
        "rmdir .ssh; ln -s other .ssh",
        "mkfifo .ssh/authorized_keys",
    ],
)
def test_a_link_in_ssh_is_not_followed_and_holds_up_no_suspension(app, lab, use, new_key, trap):
    name = (user := member(app)).cluster_username
    lab.run(f"mkdir .ssh other; echo untouched >other/authorized_keys; {trap}", name)
    keys.add(user, new_key().public)
    app.work()
    assert "plain" in app.browser(user).get("/keys/").text.partition("could not be updated")[2][:150]
    administering.suspend(user, "A test.", by=person(role="admin"))
    app.work()
    assert (lab.run("cat other/*", name), REFUSED in lab.sbatch(name)) == ("untouched", True)


def test_the_end_of_one_grant_moves_the_default_account(app, lab, use):
    user = member(app)
    member(app, user, title="Second", slurm_account="course")
    grants.end(user.grants.get(title="Deep Learning"), by=None)
    app.work()
    assert (faults(user), ACCEPTED in lab.sbatch(user.cluster_username)) == ({}, True)
    for transport in ("ssh", "rest"):
        catalog = connections.backend(lab.site(transport).clusters[0]).catalog()
        own = {each.account: each.is_closed for each in catalog.associations if each.user == user.cluster_username}
        assert own == {"normal": True, "course": False}


def test_an_outage_is_shown_retried_and_told_to_the_admins(app, lab, use):
    relay, admin, user = Relay(lab.ssh_port), person(role="admin"), person(f"Ada {surname()}")
    use(ssh={"port": relay.port})
    relay.cut()
    approve(ask(app, user))
    for _try in range(4):
        Account.objects.update(due_at=timezone.now())
        app.tick()
    assert "cannot be reached over SSH" in app.browser(user).get("/access/").text
    assert admin.notices.filter(subject__contains="needs help").count() == 1
    relay.open()
    Account.objects.update(due_at=timezone.now())
    app.tick()
    again(app, user)
    relay.cut()
    assert (faults(user), user.notices.filter(subject__contains="is ready").count()) == ({}, 1)


@pytest.mark.parametrize("accounts", ["helper", "ldap"])
def test_the_reconciler_mends_the_portals_own_and_nothing_else(app, lab, use, new_key, accounts):
    use(accounts)
    keys.add(user := person(f"Ada {surname()}"), (key := new_key()).public)
    name, other = member(app, user, qos="short").cluster_username, member(app).cluster_username
    stranger, uid = existing(lab), lab.run(f"id -u {other}")
    ldapdelete = f"ldapdelete -xH {lab.env['LAB_LDAP_URL']} -D cn=portal,dc=lab -w lab uid={other},ou=people,dc=lab"
    lab.run(
        f"sacctmgr -i add user {name} account=course; : >/home/{name}/.ssh/authorized_keys;"
        f"sacctmgr -i modify user {name} where account=normal set GrpTRES=gres/gpu=9 qos=normal defaultqos=normal;"
        f"sacctmgr -i delete user {other}; {ldapdelete if accounts == 'ldap' else f'userdel {other}'}"
    )
    texts = [each.text for each in reconciling.reconcile(app.cluster, mend=False)]
    assert texts[:3] == [
        "The Slurm association with normal has another GrpTRES, QOS, DefaultQOS.",
        "The portal's lines in authorized_keys are not the keys on record.",
        f"The login node has no account {other}.",
    ]
    assert (Drift.objects.count(), lab.ssh(name, key, "true").returncode) == (0, 255)
    reconciling.reconcile(app.cluster)
    app.work()
    assert limits(lab, name) == ["course||||", "normal|gres/gpu=1||short|"]
    assert (limits(lab, stranger), limits(lab, other)) == (["course||||7"], ["normal|gres/gpu=1|||"])
    assert (lab.run(f"id -u {other}"), lab.ssh(name, key, "true").returncode) == (uid, 0)
    assert (Drift.objects.exclude(mended_at=None).count(), reconciling.reconcile(app.cluster)) == (len(texts), [])


def test_the_helper_refuses_what_is_not_its_business(app, lab, use):
    user, boss = member(app), existing(lab)
    lab.run(f"usermod -aG sudo {boss}")
    own, other = {"name": user.cluster_username, "owner": user.mark.hex}, {"owner": "0" * 32}
    terms = {"gpus": 1, "minutes": None, "qos": ""}
    cases = [
        ("create-user", {"name": "alice", "full_name": "", **other}, "in use"),
        ("create-user", {"name": "-o", "full_name": "", **other}, "not a valid"),
        ("create-user", {"name": surname(), "full_name": "a:0:0", **other}, "not a valid"),
        ("link-user", {"name": "../etc/x", "uid": None, **other}, "not a valid"),
        *(("link-user", {"name": each, "uid": None, **other}, "system or admin") for each in ("root", "portal", boss)),
        ("set-keys", {"name": "alice", "keys": [], **other}, "no record"),
        ("set-keys", own | {"keys": [], **other}, "another person"),
        ("set-keys", own | {"keys": ['command="x" ssh-ed25519 ' + "A" * 68]}, "not a valid"),
        ("set-access", own | {"access": {"root": terms}, "suspended": False}, "root account"),
        ("set-access", own | {"access": {"x AdminLevel=Admin": terms}, "suspended": False}, "not a valid"),
        ("set-login", {}, "malformed"),
    ]
    for verb, asked, words in cases:
        with pytest.raises(Refused, match=words):
            helper_client.call(app.cluster, verb, **asked)
    assert "Run as root" in lab.run("sudo gpu-portal-helper delete-user 2>&1 || true", "portal", json.dumps(own))


def test_sshd_gets_keys_from_the_portal(app, lab, use, new_key, live_server, tmp_path):
    (tmp_path / "token").write_text(token := "t" * 32)
    use(keys_token_file=tmp_path / "token", write_authorized_keys=False)
    keys.add(user := person(f"Ada {surname()}"), (key := new_key()).public)
    name, config = member(app, user).cluster_username, lab.root / "etc/ssh/sshd_config.d/keys.conf"
    assert lab.ssh(name, key, "true").returncode == 255
    for wrong in ({}, {"Authorization": "Bearer " + "u" * 32}):
        assert app.browser(user).get(f"/authorized-keys/lab/{name}", headers=wrong).status_code == 403
    (lab.root / "lab/keys-header").write_text(f"Authorization: Bearer {token}")
    command = f"/usr/bin/curl -sf -m 5 -H @/lab/keys-header {live_server.url}/authorized-keys/lab/%u"
    config.write_text(f"AuthorizedKeysCommand {command}\nAuthorizedKeysCommandUser nobody\n")
    try:
        lab.run("kill -HUP $(cat /run/sshd.pid)")
        eventually(lambda: lab.ssh(name, key, "ls -d .ssh || whoami").stdout == f"{name}\n", 10)
        Grant.objects.update(ends_on=day(-1))
        assert lab.ssh(name, key, "true").returncode == 255
    finally:
        config.unlink()
        lab.run("kill -HUP $(cat /run/sshd.pid); sleep 0.5")
