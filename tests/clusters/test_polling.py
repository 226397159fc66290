from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from clusters import connections, history, polling, snapshots
from clusters.models import ClusterState
from clusters.site import Site
from jobs import poller


@pytest.mark.parametrize("impatient", [False, True])
def test_no_minute_holds_more_status_calls_than_the_budget(app, monkeypatch, impatient):
    app.use(Site(clusters=[{"name": "trial", "transport": "local"}]))
    app.request("sleep 60")
    app.work()
    clock, calls, backend = [timezone.now() + timedelta(minutes=1)], [], connections.backend(app.cluster)
    monkeypatch.setattr(timezone, "now", lambda: clock[0])
    for name in ("queue", "nodes", "history", "usage", "ended_between", "catalog"):
        real = getattr(backend, name)
        monkeypatch.setattr(backend, name, lambda *args, real=real: calls.append(clock[0]) or real(*args))
    for _second in range(200):
        clock[0] += timedelta(seconds=1)
        if impatient:
            polling.poll_soon("trial")
        poller.poll(app.cluster)
    assert max(sum(start <= call < start + timedelta(minutes=1) for call in calls) for start in calls) <= 12
    assert max(later - call for call, later in zip(calls, calls[1:], strict=False)) <= timedelta(seconds=16)  # noqa: RUF007


def test_only_one_worker_has_the_turn(app):
    with polling.take_turn(app.cluster) as first, polling.take_turn(app.cluster) as second:
        assert (first is not None, second) == (True, None)
    with polling.take_turn(app.cluster) as third:
        assert third is not None


def test_an_unchanged_queue_writes_nothing(app):
    app.until(app.request("sleep 60"), "running")
    with CaptureQueriesContext(connection) as queries:
        snapshots.store_queue(app.cluster, connections.backend(app.cluster).queue())
    assert [query for query in queries if query["sql"].startswith(("INSERT", "UPDATE", "DELETE"))] == []


def test_the_terms_history_is_read_even_where_calls_come_slowly():
    state, now, pace = ClusterState(), timezone.now(), timedelta(minutes=2)
    for _call in range(130):
        now += 3 * pace
        if step := history.next_step(state, now, pace):
            vars(state).update(step.marks, history_read_at=now)
    assert (now - state.history_from >= history.TERM, now - state.history_until <= 3 * pace) == (True, True)


def test_under_max_query_time_range_each_call_fits_and_the_last_days_are_still_read_again():
    now, pace, longest = timezone.now(), timedelta(minutes=2), timedelta(hours=1)
    state = ClusterState(history_from=now - history.TERM, history_until=now, history_reread_at=now)
    began, steps = now, []
    while now < began + 2 * history.REREAD_EVERY + pace:
        now += pace / 2
        if step := history.next_step(state, now, pace, longest):
            vars(state).update(step.marks, history_read_at=now)
            steps.append(step)
    assert max(step.until - step.since for step in steps) <= longest
    assert now - state.history_until <= 2 * pace
    for minutes in range(0, 36 * 60, 7):
        moment = began - timedelta(minutes=minutes + 15)
        assert any(step.since <= moment <= step.until for step in steps)
