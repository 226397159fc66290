import threading

from django.utils import timezone

from core import dispatch
from jobs import sweep
from jobs.models import Job
from tests.support import eventually
from workers import tasks
from workers.embedded import EmbeddedWorker


def test_neither_a_cluster_nor_a_person_that_hangs_holds_up_another(monkeypatch):
    answers, started = threading.Event(), []

    def run(cluster, person, number):
        started.append((cluster, person, number))
        if cluster == "dead" or person.startswith("stuck"):
            answers.wait()

    monkeypatch.setitem(tasks.TASKS, "refresh_login", run)
    worker, stuck = EmbeddedWorker(), [("sound", f"stuck-{each}", "0") for each in range(5)]
    behind = [("sound", "stuck-0", str(number)) for number in range(1, 12)]
    for call in [("dead", "ada", "0"), *stuck, *behind, *behind, ("sound", "ada", "0")]:
        worker.send(dispatch.Task("refresh_login", call, *call[:2]))
    eventually(lambda: ("sound", "ada", "0") in started)
    assert sorted(started) == [("dead", "ada", "0"), ("sound", "ada", "0"), *stuck]
    answers.set()
    eventually(lambda: behind[-1] in started)
    worker.lanes.close(10)
    assert started[7:] == behind


def test_a_task_that_fails_leaves_its_lane_working(monkeypatch):
    done = []
    monkeypatch.setitem(tasks.TASKS, "poll_cluster", lambda name: done.append(name) or 1 / 0)
    worker = EmbeddedWorker()
    for count in (1, 2):
        worker.send(dispatch.Task("poll_cluster", ("lab",), "lab"))
        assert eventually(lambda count=count: len(done) == count)


def test_a_jobs_tasks_go_to_the_lane_of_its_cluster_and_its_owner(app):
    sent = []
    dispatch.run_in_process = sent.append
    app.request("true")
    Job.objects.update(retry_at=timezone.now())
    sweep.sweep()
    assert [(task.name, task.cluster, task.person) for task in sent if "job" in task.name] == [
        ("submit_job", "trial", "alice")
    ] * 2
