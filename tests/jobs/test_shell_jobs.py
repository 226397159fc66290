"""What the poller makes of records that a lab cannot give in good time: last month's, reused ids, thousands of jobs."""

from dataclasses import replace
from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from accounts.models import Adoption, User
from clusters import history
from clusters.models import ClusterState, PastRun
from jobs import retrying, summary, sweep
from jobs.models import Job
from jobs.shell import listing, options, rows
from schedulers.slurm import script
from schedulers.types import JobStatus, State
from tests.support.ledger import ago, see_queue


@pytest.fixture
def alice(app, monkeypatch):
    """Her browser. The trial's cluster stands in for Slurm's, since listing makes no call."""
    monkeypatch.setattr(type(app.cluster), "supports", replace(app.cluster.supports, direct_use=True))
    return app.browser("alice")


def record(number, state, began, **fields):
    times = {
        "submitted_at": began,
        "started_at": began,
        "ended_at": began + timedelta(hours=1) if state.is_final else None,
    }
    return replace(JobStatus(str(number), str(number), "fit", "alice", state), **times | fields)


def poll(app, *queue):
    see_queue(app, queue, ago(seconds=0))
    listing.update(app.cluster, list(queue), summary.places(list(queue)))


def shown(number):
    return [(job.state, job.task_counts) for job in Job.with_shell.filter(remote_id=number)]


def test_an_id_that_comes_round_is_a_new_job_and_a_requeue_is_not(app, alice):
    start = ago(days=30)
    runs = [record(8, State.CANCELLED, start + timedelta(hours=hour), reason="WAS_REQUEUED") for hour in range(3)]
    tasks = [
        record(9, state, start, record_id=str(90 + n), task=str(n))
        for n, state in enumerate([State.COMPLETED, State.FAILED])
    ]
    history.store(
        app.cluster, [record(7, State.FAILED, start), record(8, State.COMPLETED, start + timedelta(hours=3)), tasks[0]]
    )
    poll(app)
    history.store(app.cluster, [*runs, tasks[1], record(7, State.TIMEOUT, ago(days=9), user="bob")])
    again = record(7, State.RUNNING, ago(hours=2))
    poll(app, again)
    assert shown(7) == [("running", {}), ("failed", {})]
    assert shown(8) == [("completed", {})]
    assert shown(9) == [("failed", {"completed": 1, "failed": 1})]
    assert Job.with_shell.get(remote_id=8).created_at == start

    history.store(
        app.cluster, [record(7, State.CANCELLED, again.submitted_at, ended_at=ago(minutes=1), reason="WAS_REQUEUED")]
    )
    poll(app, record(7, State.QUEUED, ago(minutes=1)))
    assert shown(7) == [("queued", {}), ("failed", {})]
    assert PastRun.objects.count() == 9

    assert not Job.with_shell.filter(login="bob").exists()
    app.browser("bob")
    poll(app)
    assert [job.state for job in Job.with_shell.visible_to(app.user("bob"))] == ["timeout"]


def test_a_job_that_vanishes_waits_for_accounting(app, alice):
    began = ago(hours=2)
    poll(app, record(1, State.RUNNING, began))
    poll(app)
    assert "finding out how it ended" in app.api("alice").get("/api/v1/jobs").json()["items"][0]["message"]
    Job.with_shell.update(missing_since=ago(seconds=1) - rows.LOST_AFTER)
    poll(app)
    assert shown(1) == [("unknown", {})]
    history.store(app.cluster, [record(1, State.OUT_OF_MEMORY, began)])
    poll(app)
    job = Job.with_shell.get()
    assert (job.state, job.note, job.ended_at) == ("out_of_memory", "", began + timedelta(hours=1))


def test_its_page_says_why_there_is_no_script(app, alice):
    poll(app, record(1, State.RUNNING, ago(hours=1)))
    address = Job.with_shell.get().get_absolute_url()
    ClusterState.objects.update(error="It is down.")
    assert "Reload the page to try again. The cluster is not answering." in alice.get(address).text
    assert app.api("alice").get(f"/api/v1{address}log").status_code == 503
    for is_batch, words in ((True, "Slurm no longer has this script"), (False, "srun or salloc")):
        Job.with_shell.update(origin={"is_batch": is_batch})
        page = alice.get(address)
        assert words in page.text
        assert "Edit a copy" not in page.text
        assert len(page.context["logs"]) == is_batch
    assert alice.get(f"{address}script/").status_code == 404


def test_the_portals_own_job_is_not_listed_twice_where_accounting_lacks_its_marker(app, alice):
    own = app.request("#SBATCH -J fit")
    Job.objects.update(remote_id="5", state=State.COMPLETED, claimed_at=ago(days=20), ended_at=ago(days=19))
    history.store(app.cluster, [record(5, State.COMPLETED, ago(days=20, seconds=-2))])
    poll(app, record(6, State.RUNNING, ago(hours=1), comment=own.marker))
    assert list(Job.with_shell.all()) == [own]
    poll(app, record(5, State.RUNNING, ago(hours=1)))
    assert Job.with_shell.get(from_shell=True).state == "running"


def test_unlinking_an_account_removes_its_jobs_and_stops_none(app, alice):
    poll(app, running := record(1, State.RUNNING, ago(hours=1), gpus={"1g.24gb": 4}))
    assert (Job.with_shell.count(), app.user("alice").jobs.count()) == (1, 0)
    User.objects.update(unlinked_username="alice")
    sweep.sweep()
    assert (Job.with_shell.get().cancel_asked_at, app.tasks) == (None, [])
    poll(app, running)
    assert not Job.with_shell.exists()


def test_a_long_queue_costs_no_more_queries_and_holds_up_nobody(app, alice, monkeypatch):
    def queries(action):
        with CaptureQueriesContext(connection) as found:
            action()
        return [query["sql"] for query in found]

    monkeypatch.setattr(listing, "BATCH", 40)
    app.browser("bob")
    alice.get("/jobs/")
    began, counts = ago(hours=1), []
    for length in (2, 100):
        queue = [record(n, State.QUEUED, began, priority=n) for n in range(length + 1, 1, -1)]
        queue.append(record(1, State.QUEUED, began, user="bob", reason=f"Behind{length}"))
        poll(app, *queue)
        assert Job.with_shell.get(login="bob").reason == f"Behind{length}"
        poll(app, *queue)
        poll(app, *queue)
        counts.append(len(queries(lambda: alice.get("/jobs/"))))
    assert counts[0] == counts[1]
    assert Job.with_shell.filter(login="alice").count() == 100
    later = [replace(job, priority=7, started_at=ago(hours=-1)) for job in queue]
    asked = queries(lambda: listing.update(app.cluster, later, {}))
    assert len(asked) < 15
    assert all(query.startswith("SELECT") for query in asked)


def sent_by(line, text="#!/bin/sh\n#SBATCH -t 5 -D sub\nls\n", **fields):
    origin = {"submit_line": line, "script_path": "/home/alice/train"}
    return Job(name="my fit", script=text, origin=origin, from_shell=True, **fields)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("sbatch -t 9 --gres gpu:2 -D sub --wait job.sh --mem 1", {"time": "9", "gres": "gpu:2"}),
        ("sbatch --container-image=a.sqsh --container-writable job.sh", {"time": "5", "container-image": "a.sqsh"}),
        ("sbatch -J my fit -A ml --gres=gpu:1 job.sh", {"time": "5", "account": "ml", "gres": "gpu:1"}),
        ("sbatch --wrap=ls -n 3", {"time": "5"}),
        ("sbatch --comment a long note -c 2 job.sh", {"time": "5", "comment": "a long note", "cpus-per-task": "2"}),
        ("sbatch -D my data --export=A=b c -c2 ./train -n 4", {"time": "5", "export": "A=b c", "cpus-per-task": "2"}),
        ("sbatch --comment note other -c 2 data", {"time": "5", "comment": "note"}),
        ("sbatch -t soon -d afterok:1 job.sh $(reboot)\nreboot", {"time": "5"}),
        ("", {"time": "5"}),
    ],
)
def test_a_copy_carries_the_options_of_the_command_line(app, line, expected):
    copy = retrying.unchanged(sent_by(line, time_limit_minutes=5))
    assert {name: option.value for name, option in script.parse(copy).directives.items()} == expected | {
        "job-name": "my fit"
    }
    assert [line for line in copy.splitlines() if not line.startswith("#")] == ["ls"]


@pytest.mark.parametrize(("line", "account"), [("", "lab"), ("sbatch job.sh", "lab"), ("sbatch -A ml job.sh", "ml")])
def test_a_copy_asks_for_what_the_job_got_by_a_variable(app, line, account):
    job = sent_by(line, "#!/bin/sh\n#SBATCH -t 5 -A other\n", account="lab", partition="cpu", time_limit_minutes=30)
    copy = script.parse(retrying.unchanged(job))
    assert (copy.text("account"), copy.text("partition"), copy.minutes) == (account, "cpu", 30)


@pytest.mark.parametrize(
    ("line", "gpus", "is_offered"),
    [
        ("sbatch job.sh", {}, True),
        ("sbatch --parsable -Hc2 --comment a b --gres gpu:1 job.sh", {"a100": 1}, True),
        ("sbatch job.sh", {"a100": 1}, False),
        ("sbatch job.sh 0.01", {}, False),
        ("sbatch -c 2 job.sh -n 4", {}, False),
        ("sbatch --comment note other data", {}, False),
        ("sbatch --site-option value job.sh", {}, False),
        ("", {}, False),
    ],
)
def test_it_can_run_again_only_where_the_whole_command_line_can_be_repeated(line, gpus, is_offered):
    assert options.can_run_again(sent_by(line, gpus=gpus)) is is_offered


def test_a_heterogeneous_job_that_is_cancelled_as_it_waits_stays_one_job(app, alice):
    began = ago(hours=2)
    waiting = [record(1, State.QUEUED, began, record_id=number, started_at=None) for number in "12"]
    poll(app, *waiting)
    for number in (2, 1, 3):  # Accounting has each component under its own id. The third is another job.
        history.store(app.cluster, [record(number, State.CANCELLED, began, started_at=None)])
        poll(app)
    assert sorted(Job.with_shell.values_list("remote_id", "state")) == [("1", "cancelled"), ("3", "cancelled")]


def test_no_page_says_that_there_are_no_jobs_while_history_is_still_read(app, alice):
    def says_none():
        home, listed = ("No jobs yet" in alice.get(path).text for path in ("/", "/jobs/"))
        assert home == listed
        return home

    poll(app)
    assert not says_none()
    ClusterState.objects.update(history_from=ago(days=121))
    assert says_none()
    Adoption.objects.create(cluster=app.cluster.name, read_at=ago(seconds=0))
    assert not says_none()
    ClusterState.objects.update(history_from=history.earliest())
    assert says_none()
    history.store(app.cluster, [record(1, State.COMPLETED, ago(days=30))])
    assert "still reading" in alice.get("/").text
