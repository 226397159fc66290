import threading

from tests.support import eventually
from workers import tasks
from workers.lanes import Lanes


def test_a_cluster_that_hangs_holds_up_only_its_own_lane(monkeypatch):
    answers, started = threading.Event(), []

    def refresh(cluster, user):
        started.append((cluster, user))
        if cluster == "dead":
            answers.wait()

    monkeypatch.setitem(tasks.TASKS, "refresh_login", refresh)
    lanes = Lanes(4)
    for user in "abcdddd":
        lanes.send("refresh_login", ("dead", user))
    lanes.send("refresh_login", ("sound", "a"))
    eventually(lambda: len(started) == 3)
    assert sorted(started) == [("dead", "a"), ("dead", "b"), ("sound", "a")]
    answers.set()
    eventually(lambda: len(started) >= 5)
    lanes.close(10)
    assert sorted(started[3:]) == [("dead", "c"), ("dead", "d")]


def test_a_task_that_fails_leaves_its_lane_working(monkeypatch):
    done = []
    monkeypatch.setitem(tasks.TASKS, "poll_cluster", lambda name: done.append(name) or 1 / 0)
    lanes = Lanes(1)
    for count in (1, 2):
        lanes.send("poll_cluster", ("lab",))
        assert eventually(lambda count=count: len(done) == count)


def test_a_jobs_tasks_go_to_its_clusters_lane(app):
    job = str(app.request("true").pk)
    assert [tasks.cluster_of(name, (job,)) for name in ("submit_job", "cancel_job", "examine_job")] == ["trial"] * 3
