from dataclasses import replace
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from accounts.models import Notice
from clusters import connections, history, snapshots
from clusters.models import ClusterState, HourlyUse, PastRun
from monitor import trends
from schedulers.local.runner import LocalRunner
from schedulers.types import JobStatus, State
from tests.support import eventually
from tests.support.people import person

HOUR = timedelta(hours=1)


def ran(number, start, hours=1, waited=timedelta(), **fields):
    times = {"submitted_at": start - waited, "started_at": start, "ended_at": start + hours * HOUR}
    return JobStatus(str(number), str(number), "a", "bob", State.COMPLETED, cpus=1, **times, **fields)


def test_a_reused_id_is_another_run_and_a_run_read_twice_is_one(app):
    start = timezone.now().replace(minute=30, second=0, microsecond=0) - 30 * HOUR
    for _twice in range(2):
        history.store(app.cluster, [ran(7, start, gpus={"x": 2}), ran(7, start + 5 * HOUR, gpus={"x": 2})])
    assert PastRun.objects.count() == 2
    assert [each.gpu_hours["x"] for each in HourlyUse.objects.order_by("hour")] == pytest.approx([1, 1, 1, 1])


def test_windows_cover_the_term_with_no_gap_though_the_clock_jumps():
    state, now, windows = ClusterState(), datetime(2030, 3, 1, tzinfo=UTC), []
    for minute in range(200):
        now += {20: -3 * HOUR, 60: timedelta(days=5)}.get(minute, timedelta(minutes=1))
        if step := history.next_step(state, now, timedelta(minutes=2)):
            vars(state).update(step.marks, history_read_at=now)
            windows.append((step.since, step.until))
    reached = now - history.TERM
    for since, until in sorted(windows):
        assert since <= reached
        reached = max(reached, until)
    assert (reached >= now, max(until - since for since, until in windows) < timedelta(days=3)) == (True, True)


def test_charts_weigh_slices_and_the_heat_map_follows_the_viewers_clock(app, alice):
    start = timezone.now().replace(minute=0, second=0, microsecond=0) - 5 * HOUR
    history.store(app.cluster, [ran(1, start, 2, 20 * HOUR / 60, gpus={"1g.24gb": 14})])
    hours = trends.sums(app.cluster)
    points = {each.at: each for each in trends.points(app.cluster, hours, "day")}
    assert [points[(start + each * HOUR).timestamp()].gpu_percent for each in (-1, 0, 1, 2)] == pytest.approx(
        [0, 50, 50, 0]
    )
    assert [points[(start + each * HOUR).timestamp()].wait_minutes for each in (-1, 0)] == [20, None]
    local = (start - HOUR).astimezone(ZoneInfo("Asia/Tokyo"))
    alice.cookies["zone"] = "Asia%2FTokyo"
    cell = alice.get("/cluster/trends/?period=term").context["heat"][local.weekday()][1][local.hour]
    assert (cell.runs, cell.level) == (1, 2)
    alice.cookies["zone"] = "../etc"
    assert "Hours are in UTC" in alice.get("/cluster/trends/").text


def test_with_no_accounting_history_is_what_the_portal_saw(app, monkeypatch):
    monkeypatch.setattr(connections.backend(app.cluster), "ended_between", lambda *_window: None)
    app.until(app.request("true"), "completed")
    eventually(lambda: app.tick() or PastRun.objects.exists())
    assert "has no accounting" in app.browser("alice").get("/cluster/queue/?show=history").text


def test_queries_and_writes_do_not_grow_with_the_queue(app, alice):
    def queries(action):
        with CaptureQueriesContext(connection) as made:
            action()
        return [each["sql"] for each in made]

    jobs = [replace(ran(number, timezone.now()), state=State.QUEUED, ended_at=None) for number in range(1, 301)]
    counts = []
    for some in (jobs[:2], jobs):
        snapshots.store_queue(app.cluster, some)
        alice.get("/cluster/queue/")
        counts.append(len(queries(lambda: alice.get("/cluster/queue/?sort=-job&page=2"))))
    assert counts[0] == counts[1]
    assert alice.get("/cluster/queue/?sort=-job&page=2").context["rows"][0].number == "275"
    jobs[5] = replace(jobs[5], reason="Resources")
    [insert] = [
        each
        for each in queries(lambda: snapshots.store_queue(app.cluster, jobs))
        if each.startswith('INSERT INTO "clusters')
    ]
    assert (insert.count("Resources"), insert.count("bob")) == (1, 2)  # One row: in its column, and in its status.


def test_in_the_trial_an_admin_drains_holds_and_announces(app, alice):
    admin = app.browser(app.user("chief", admin=True))

    def act(url, action, **fields):
        eventually(
            lambda: app.tick() or admin.post(url, {"action": action, "reason": "Fan"} | fields).status_code == 302
        )

    act("/cluster/nodes/gpu-1-vm/", "drain")
    job = app.until(app.request("#SBATCH -w gpu-1-vm -t 5\ntrue"), "queued")
    act("/cluster/queue/1/", "hold")
    act("/cluster/nodes/gpu-1-vm/", "resume")
    act("/cluster/queue/1/", "extend", time="10 min")
    assert app.until(job, "queued").reason == "JobHeldAdmin"
    act("/cluster/queue/1/", "release")
    assert app.until(job, "completed").time_limit_minutes == 15
    admin.post("/cluster/limits/", {"text": "Exam <week>", "days": "1"})
    assert "Exam &lt;week&gt;" in alice.get("/").text


def test_hours_that_the_history_does_not_hold_whole_are_missing_and_so_are_uncounted_gpus(app, alice):
    now = timezone.now()
    history.store(app.cluster, [ran(1, now - 60 * HOUR, 50, gpus={"1g.24gb": 7})])
    ClusterState.objects.update(history_from=now - 30 * HOUR, history_until=now - 10 * HOUR)
    for period in ("day", "week", "term"):
        found = trends.points(app.cluster, trends.sums(app.cluster), period)
        assert {round(each.gpu_percent) for each in found} == {25}
    ClusterState.objects.update(catalog={"counts_gpus": False}, catalog_at=now)
    assert {each.gpu_percent for each in trends.points(app.cluster, trends.sums(app.cluster), "day")} == {None}
    assert "does not count GPUs" in alice.get("/cluster/trends/").text


def test_a_task_is_found_by_its_own_id_and_an_action_hits_the_record_that_was_shown(app, alice, monkeypatch):
    task = replace(ran(500, timezone.now()), record_id="501", task="0")
    history.store(app.cluster, [task])
    live = replace(task, state=State.RUNNING, ended_at=None)
    part = replace(live, job_id="100", record_id="101", task="", user="")
    snapshots.store_queue(app.cluster, [live, replace(live, record_id="502", task="1"), part])
    for query, number in (("show=history&q=501", "500_0"), ("q=502", "500_1")):
        assert [row.number for row in alice.get(f"/cluster/queue/?{query}").context["rows"]] == [number]
    targets, admin = [], app.browser(app.user("chief", admin=True))
    person()
    monkeypatch.setattr(LocalRunner, "operate", lambda _self, _action, target, **_more: targets.append(target))
    monkeypatch.setattr(LocalRunner, "look", lambda *_arguments, **_options: [part])
    admin.post("/cluster/queue/101/", {"action": "cancel", "reason": "Stuck"})
    assert (targets, Notice.objects.count()) == (["101"], 0)


@pytest.mark.parametrize(("state", "action"), [("idle+powered_down", "drain"), ("idle+fail", "resume")])
def test_a_node_offers_the_action_that_fits_its_state(app, alice, state, action):
    nodes = [each | {"state": state} for each in ClusterState.objects.get().nodes]
    ClusterState.objects.update(nodes=nodes, nodes_at=timezone.now())
    assert app.browser(app.user("chief", admin=True)).get("/cluster/nodes/gpu-1-vm/").context["actions"] == [action]
