"""Provisioning goes on after a killed worker, a step of the clock, and other people's logins that hang."""

import threading
from datetime import timedelta

import pytest
from django.db import connection
from django.utils import timezone

from accounts import linking, people
from accounts.models import Account
from accounts.provisioning import MAX_AT_ONCE, naming, running
from core import leases
from core.models import Lease
from tests.accounts.test_provisioning import existing
from tests.support import eventually
from tests.support.people import approve, ask, member, person


def move_clock(monkeypatch, **change):
    step, real = timedelta(**change), timezone.now
    monkeypatch.setattr(timezone, "now", lambda: real() + step)


def test_a_killed_workers_account_is_taken_up_within_half_a_minute(app, monkeypatch):
    approve(ask(app, user := person()))
    left_behind = []

    def die(*_arguments):
        left_behind.extend(Lease.objects.filter(name__startswith="provision"))
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(naming, "choose_name", die)
        with pytest.raises(KeyboardInterrupt):
            running.run_due()
    Lease.objects.bulk_create(left_behind)
    app.tick()
    assert not user.accounts.get().is_ready
    move_clock(monkeypatch, seconds=25)
    app.tick()
    assert user.accounts.get().is_ready


@pytest.mark.parametrize("has_failed", [False, True])
def test_a_clock_that_is_set_back_holds_up_no_account(app, monkeypatch, has_failed):
    approve(ask(app, user := person()))
    if has_failed:
        with monkeypatch.context() as patch:
            patch.setattr(naming, "choose_name", lambda *_arguments: 1 / 0)
            app.tick()
        app.tick()
        assert "The portal itself failed" in user.accounts.get().steps["name"]
    move_clock(monkeypatch, minutes=-10)
    app.tick()
    assert user.accounts.get().is_ready


def test_logins_that_hang_leave_room_for_someone_else(app, lab, use):
    use("link", helper="", slurm_account="")
    *stuck, other = (member(app) for _ in range(MAX_AT_ONCE + 1))
    hang = f"until [ -e /tmp/go-{other.mark} ]; do sleep 0.2; done"
    for user in stuck:
        lab.run("cat >.bashrc", name := existing(lab), hang)
        linking.link_by_command(user, name)
    Account.objects.filter(user__in=stuck).update(failed_at=timezone.now())  # As after their first time-out.
    Account.objects.filter(user=other).update(due_at=None)

    def work():
        running.run_due()
        connection.close()

    threads = [threading.Thread(target=work) for _ in stuck]
    try:
        for thread in threads:
            thread.start()
        eventually(lambda: len(leases.held("provision-person:")) == MAX_AT_ONCE - 1, 20)
        eventually(lambda: not all(thread.is_alive() for thread in threads), 20)
        linking.link_by_command(other, existing(lab))
        running.run_due()
        other.refresh_from_db()
        assert people.clusters_for(other) == [app.cluster]
        assert len(leases.held("provision-person:")) == MAX_AT_ONCE - 1
    finally:
        lab.run(f"touch /tmp/go-{other.mark}")
        for thread in threads:
            thread.join()
