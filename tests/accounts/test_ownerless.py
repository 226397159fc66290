"""Accounts whose people, or whose numbers, the portal and the cluster remember differently."""

from argparse import Namespace

import pytest
from django.core.exceptions import ValidationError

from accounts import keys, linking
from operations.findings import find
from operations.probes.cluster import Probe
from portal.commands import reconcile
from tests.accounts.test_provisioning import ACCEPTED, REFUSED, again, existing, faults
from tests.operations.test_backups import backup
from tests.operations.test_restoring import restore
from tests.support.people import member, person, surname


@pytest.mark.parametrize("accounts", ["helper", "ldap"])
def test_an_account_made_after_the_backup_is_named_and_can_be_closed(app, lab, use, new_key, monkeypatch, accounts):
    monkeypatch.setattr(reconcile, "start_django", lambda: None)
    use(accounts)
    kept, data, made_key, linked_key = member(app).cluster_username, backup(), new_key(), new_key()
    keys.add(user := person(f"Ada {surname()}"), made_key.public)
    keys.add(other := person(), linked_key.public)
    linking.link_by_command(other, linked := existing(lab))
    made = member(app, user).cluster_username
    member(app, other)
    restore(data)

    def named():
        return set(find("", Probe(app.cluster).owners).text.replace(",", "").rstrip(".").split()) & {kept, made, linked}

    assert named() == {made, linked}
    assert lab.ssh(made, made_key, "true").returncode == 0
    for name in (made, linked):
        reconcile.run(Namespace(close=name, dry_run=False))
    assert named() == set()
    assert lab.ssh(made, made_key, "true").returncode != 0
    assert lab.ssh(linked, linked_key, "true").returncode != 0
    assert REFUSED in lab.sbatch(made)
    assert ACCEPTED in lab.sbatch(linked, "-A course")
    with pytest.raises(ValidationError, match="not an account with no owner"):
        reconcile.run(Namespace(close=kept, dry_run=False))
    linking.link_by_command(returned := person(), linked)
    assert faults(member(app, returned)) == {}


def test_the_number_of_a_removed_account_is_not_given_to_the_next_person(app, lab, use):
    removed = member(app).cluster_username
    uid = lab.run(f"id -u {removed}; userdel -r {removed} 2>/dev/null")
    try:
        user = member(app)
        assert faults(user) == {}
        assert lab.run(f"id -u {user.cluster_username}") != uid

        lab.run(f"useradd -m -p '*' -s /bin/bash -u {uid} {(by_hand := surname())}")
        linking.link_by_command(user := person(), by_hand)
        assert f"uid {uid} as a user who was removed" in faults(member(app, user))["slurm"]
    finally:
        lab.run(f"sacctmgr -i delete user {removed}")
    again(app, user)
    assert faults(user) == {}
