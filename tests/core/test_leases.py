import threading
from datetime import timedelta
from uuid import uuid4

import pytest
from django.db import connection
from django.utils import timezone

from core import leases
from core.models import Lease
from tests.support import eventually


def test_of_many_threads_one_gets_the_lease(app):
    results, all_asked = [], threading.Barrier(8)

    def ask():
        with leases.hold("work") as is_ours:
            results.append(is_ours)
            all_asked.wait(60)
        connection.close()

    threads = [threading.Thread(target=ask) for _each in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(results) == [False] * 7 + [True]
    assert not Lease.objects.exists()


@pytest.mark.parametrize(("seconds_ago", "is_free"), [(0, False), (13, True), (-600, True)])
def test_the_lease_of_another_process_is_free_once_it_is_not_renewed(app, seconds_ago, is_free):
    Lease.objects.create(name="work", token=uuid4(), renewed_at=timezone.now() - timedelta(seconds=seconds_ago))
    assert (leases.abandoned("wo"), leases.held("wo")) == (({"work"}, set()) if is_free else (set(), {"work"}))
    with leases.hold("work") as is_ours:
        assert is_ours == is_free


def test_a_lease_is_renewed_for_as_long_as_the_work_takes(app):
    with leases.hold("work"):
        first = Lease.objects.get().renewed_at
        assert eventually(lambda: Lease.objects.get().renewed_at > first)
