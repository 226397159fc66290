"""What people are told about access that the lab's helper has yet to take away."""

from contextlib import contextmanager

import pytest
from django.utils import timezone

from accounts import administering, grants, keys
from accounts.models import Account, Grant, SshKey, Withdrawal
from tests.support.people import day, member, person, surname


@contextmanager
def broken_helper(app, lab, use):
    use(helper="/usr/local/sbin/not-installed")
    yield
    use()
    Account.objects.exclude(due_at=None).update(due_at=timezone.now())
    app.tick()


def told(user):
    return "\n".join(f"{notice.subject}\n{notice.body}" for notice in user.notices.all())


@pytest.fixture
def holder(app, use, new_key):
    """Someone whose key is on the cluster."""
    user = person(f"Ada {surname()}")
    user.key = new_key()
    keys.add(user, user.key.public)
    member(app, user).notices.all().delete()
    return user


def expire_key(_user, _admin):
    SshKey.objects.update(expires_on=day(-1))
    keys.expire_due()


def expire_grant(_user, _admin):
    Grant.objects.update(ends_on=day(-1))
    grants.warn_and_expire()


@pytest.mark.parametrize("take", [lambda user, _admin: keys.remove(user.keys.get(), by=user), expire_key])
def test_a_key_is_not_called_gone_until_the_cluster_says_so(app, lab, use, holder, take):
    admin, browser = person(role="admin"), app.browser(holder)
    with broken_helper(app, lab, use):
        take(holder, admin)
        for _try in range(4):
            Account.objects.update(due_at=timezone.now())
            app.tick()
        assert lab.ssh(holder.cluster_username, holder.key, "true").returncode == 0
        warning = f"{holder.key.fingerprint} may still work"
        assert told(holder).count(warning) == 1
        assert told(admin).count(warning) == admin.notices.count() == 1
        assert warning in browser.get("/keys/").text
        assert "no longer" not in told(holder)
        assert (Account.objects.get().due_at - timezone.now()).total_seconds() <= 60
    assert lab.ssh(holder.cluster_username, holder.key, "true").returncode == 255
    assert "is now off" in holder.notices.first().body
    assert "may still work" not in browser.get("/keys/").text


@pytest.mark.parametrize(
    ("take", "warning"),
    [
        (lambda user, admin: administering.suspend(user, "A test.", by=admin), "not yet fully in force"),
        (lambda user, admin: administering.end_grant(user.grants.get(), by=admin), "may still work from a terminal"),
        (expire_grant, "may still work from a terminal"),
    ],
)
def test_admins_learn_at_once_of_access_that_is_still_open(app, lab, use, holder, take, warning):
    admin = person(role="admin")
    with broken_helper(app, lab, use):
        take(holder, admin)
        app.work()
        assert warning in told(admin)
        assert warning in app.browser(admin).get(f"/people/{holder.pk}/").text
        assert warning not in told(holder)
    assert lab.ssh(holder.cluster_username, holder.key, "true").returncode != 0
    assert admin.notices.first().subject.startswith("Now withdrawn")
    assert not Withdrawal.objects.exists()


def test_a_removed_key_that_is_also_in_a_line_of_the_users_own_is_reported(app, lab, holder, new_key):
    keys.add(holder, (other := new_key()).public)
    lines = f"no-pty {holder.key.public}# {other.public}"
    lab.run("cat >>.ssh/authorized_keys", holder.cluster_username, lines)
    for key in holder.keys.all():
        keys.remove(key, by=holder)
    app.work()
    [notice] = holder.notices.filter(subject__startswith="Still works")
    assert holder.key.fingerprint in notice.body
    assert not Withdrawal.objects.exists()
