"""How long `gpu-portal adopt` takes for 5,000 users in 250 accounts, which the lab has in LDAP and in Slurm."""

import json
import time

import ldap3

USERS, ACCOUNTS, FIRST_UID = 5000, 250, 3_000_000


def test_adopting_5000_users(lab, portal):
    names = [f"many{number}" for number in range(USERS)]
    directory = ldap3.Connection(lab.env["LAB_LDAP_URL"], "cn=portal,dc=lab", "lab", auto_bind=True)
    lines = ["Cluster - 'lab'", "Parent - 'root'", *(f"Account - 'many{number}'" for number in range(ACCOUNTS))]
    for number in range(ACCOUNTS):
        lines += [f"Parent - 'many{number}'"]
        lines += [f"User - '{name}':DefaultAccount='many{number}'" for name in names[number::ACCOUNTS]]
    try:
        for uid, name in enumerate(names, FIRST_UID):
            entry = {"cn": name, "uidNumber": uid, "gidNumber": uid, "homeDirectory": f"/home/{name}"}
            assert directory.add(f"uid={name},ou=people,dc=lab", ["account", "posixAccount"], entry), directory.result
        lab.run("cat >/tmp/many.cfg; sacctmgr -i -Q load /tmp/many.cfg >/dev/null", stdin="\n".join([*lines, ""]))
        portal.env |= portal.write_site(lab.site_text())
        for label, options in (("dry run", ["--dry-run"]), ("first", []), ("again", [])):
            began = time.monotonic()
            done = portal.command("adopt", "--json", *options)
            print(f"\n{label}: {time.monotonic() - began:.1f} s")
            assert done.returncode == 0, done.stderr
            people = json.loads(done.stdout)["clusters"][0]["people"]
            assert {person["username"] for person in people if not person["obstacle"]} >= set(names)
    finally:
        for name in names:
            directory.delete(f"uid={name},ou=people,dc=lab")
        accounts = ",".join(names[:ACCOUNTS])
        lab.run(f"sacctmgr -i -Q delete user where defaultaccount={accounts}; sacctmgr -i -Q delete account {accounts}")
