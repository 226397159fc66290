"""A job's life once it has been asked for."""

import re
import sys
from dataclasses import replace
from datetime import timedelta
from uuid import uuid4

import pytest
from django.utils import timezone

from clusters import connections, snapshots
from clusters.models import ClusterState
from core import leases
from core.models import Lease
from jobs import cancelling, grant_limits, lookups, submission, sweep, tracking
from jobs.models import Job
from schedulers.errors import Unavailable
from schedulers.types import JobSpec
from tests.support import eventually

WHOLE_NODE = "#SBATCH -w gpu-1-vm --gres=gpu:4\nsleep 60"


def states():
    return list(Job.objects.order_by("created_at").values_list("state", flat=True))


def test_the_job_page_tells_the_story(app):
    alice = app.browser("alice")
    failed = app.until(app.request("exit 7"), "failed")
    running, waiting = app.until(app.request(WHOLE_NODE), "running"), app.until(app.request(WHOLE_NODE), "queued")
    page = alice.get(running.get_absolute_url()).text
    assert all(words in page for words in ("gpu-1-vm", "4 × 24 GB slice", "Time left", "59 min", "sleep 60"))
    assert "It is next in line" in alice.get(waiting.get_absolute_url()).text
    assert "exit code 7" in alice.get(failed.get_absolute_url()).text
    assert [event.kind for event in failed.events.all()] == ["created", "queued", "started", "failed"]


def test_cancel_my_waiting_jobs_then_all_mine(app):
    alice = app.browser("alice")
    running = app.until(app.request(WHOLE_NODE), "running")
    app.until(app.request("sleep 60", "bob"), "running")
    waiting = app.until(app.request(WHOLE_NODE), "queued")
    app.request("true")
    alice.post("/jobs/cancel/", {"which": "waiting"})
    app.until(waiting, "cancelled")
    assert states() == ["running", "running", "cancelled", "cancelled"]
    alice.post("/jobs/cancel/", {"which": "all"})
    app.until(running, "cancelled")
    assert states() == ["cancelled", "running", "cancelled", "cancelled"]


def test_a_cancel_that_comes_while_the_job_is_being_sent_is_not_lost(app, monkeypatch):
    alice, job, backend = app.browser("alice"), app.request("sleep 60"), connections.backend(app.cluster)
    real = backend.submit
    monkeypatch.setattr(backend, "submit", lambda *a, **k: alice.post(f"/jobs/{job.pk}/cancel/") and real(*a, **k))
    assert app.until(job, "cancelled").remote_id


def test_cancelling_the_waiting_jobs_spares_one_that_has_started_since_the_last_poll(app, anywhere):
    job = app.request("sleep 60")
    submission.submit(job.pk)
    job.refresh_from_db()
    backend = connections.backend(app.cluster)
    eventually(lambda: [each for each in backend.queue() if (each.job_id, each.state) == (job.remote_id, "running")])
    anywhere.post("/jobs/cancel/", {"which": "waiting"})
    cancelling.cancel(job.pk)
    assert app.until(job, "running", "cancelled").cancel_asked_at is None
    assert "Not cancelled, since it had started" in anywhere.get(job.get_absolute_url()).text
    assert [each.state for each in backend.queue() if each.job_id == job.remote_id] == ["running"]


def test_run_again_makes_one_copy(app):
    job, alice = app.until(app.request("echo hi"), "completed"), app.browser("alice")
    assert len({alice.post(f"/jobs/{job.pk}/again/", {"_once": "k"}).url for _click in range(2)}) == 1
    assert list(Job.objects.values_list("script", flat=True)) == [job.script] * 2


def test_nobody_else_can_see_or_touch_a_job(app):
    job = app.until(app.request("echo secret; sleep 60"), "running")
    reads = ["", "script/", "log/stdout/", "log/stdout/earlier/", "log/stdout/download/"]
    reads = [f"/jobs/{job.pk}/{each}" for each in reads] + [f"/jobs/{each}/?from={job.pk}" for each in ("new", "paste")]
    assert {app.browser("alice").get(url).status_code for url in reads} == {200}
    for other in (app.browser("bob"), app.browser(app.user("boss", admin=True))):
        assert {other.get(url).status_code for url in reads} == {404}
        assert {other.post(f"/jobs/{job.pk}/{action}/").status_code for action in ("cancel", "again")} == {404}
        assert str(job.pk) not in other.get("/jobs/").text + other.get("/").text
    assert Job.objects.get().cancel_asked_at is None


def test_mail_follows_the_scripts_mail_types(app, mailoutbox):
    app.until(
        app.request("#SBATCH -J good --mail-type=BEGIN,END --mail-user=stranger@example.org\nsleep 2"), "completed"
    )
    app.until(app.request("#SBATCH -J bad --mail-type=FAIL\nexit 2"), "failed")
    app.until(app.request("#SBATCH -J quiet --mail-type=FAIL\ntrue"), "completed")
    assert [mail.subject.partition("] ")[2] for mail in mailoutbox] == [
        "good: Started",
        "good: Completed",
        "bad: Failed",
    ]
    assert {mail.to[0] for mail in mailoutbox} == {"alice@example.edu"}
    assert "exit code 2" in mailoutbox[-1].body


def test_the_sweep_sends_what_the_broker_lost(app):
    job = app.request("true")
    app.tasks.clear()
    Job.objects.update(retry_at=timezone.now())
    sweep.sweep()
    sweep.sweep()
    assert app.tasks == [("submit_job", (str(job.pk),))]


def test_a_claim_that_never_reached_the_cluster_is_sent_again_but_only_after_the_wait(app):
    job = app.request("true")
    Job.objects.update(state="submitting", claimed_at=timezone.now())
    app.tick()
    assert states() == ["submitting"]
    Job.objects.update(claimed_at=timezone.now() - tracking.SUBMIT_TIMEOUT)
    assert app.until(job, "completed").remote_id == "1"


def test_a_job_that_did_arrive_twice_runs_once(app):
    job = app.until(app.request("sleep 60"), "running")
    backend = connections.backend(app.cluster)
    twin = backend.submit(JobSpec(job.script), as_user="alice", marker=job.marker)
    eventually(lambda: app.tick() or backend.history([twin])[0].state == "cancelled")
    assert states() == ["running"]


def test_an_old_job_with_the_same_id_lends_a_new_one_nothing(app, monkeypatch):
    job, backend = app.until(app.request("sleep 60"), "running"), connections.backend(app.cluster)
    [real] = backend.queue()
    old = replace(real, state="failed", comment="", submitted_at=real.submitted_at - timedelta(days=90))
    monkeypatch.setattr(backend, "queue", list)
    monkeypatch.setattr(
        backend, "history", lambda ids: [old, replace(real, state="failed", comment="gpu-portal:other")]
    )
    eventually(lambda: app.tick() or Job.objects.get().missing_since)
    assert states() == ["running"]

    Job.objects.update(missing_since=timezone.now() - tracking.MISSING)
    job = app.until(job, "unknown")
    assert "cannot tell how it ended" in app.browser("alice").get(job.get_absolute_url()).text


def test_a_job_that_left_the_queue_while_accounting_was_down_gets_its_true_end_later(app, monkeypatch):
    job, backend = app.until(app.request("sleep 1; exit 3"), "running"), connections.backend(app.cluster)
    asked = []

    def down(ids):
        asked.append(ids)
        raise Unavailable("slurmdbd is down")

    monkeypatch.setattr(backend, "queue", list)
    with monkeypatch.context() as outage:
        outage.setattr(backend, "history", down)
        eventually(lambda: app.tick() or asked)
        assert (asked[0], states()) == ([job.remote_id], ["running"])
        last_seen = Job.objects.get().ended_at
        Job.objects.update(missing_since=timezone.now() - tracking.MISSING)
        assert app.until(job, "unknown").ended_at == last_seen
    assert app.until(job, "failed").exit_code == 3


def test_a_job_that_accounting_lists_as_running_for_good_is_still_settled(app, monkeypatch):
    job = app.until(app.request("sleep 60"), "running")
    monkeypatch.setattr(connections.backend(app.cluster), "queue", list)
    eventually(lambda: app.tick() or Job.objects.get().retry_at > job.retry_at)
    Job.objects.filter(missing_since__isnull=False).update(missing_since=timezone.now() - tracking.MISSING)
    assert app.until(job, "unknown").statuses[0].state == "unknown"


def test_the_job_of_a_worker_that_died_is_sent_again_at_once_and_that_of_a_slow_one_never(app):
    job, long_ago = app.request("true"), timezone.now() - timedelta(days=1)
    app.tasks.clear()
    Job.objects.update(state="submitting", claimed_at=long_ago)
    with leases.hold(submission.lease_of(job)):
        app.tick()
    assert Job.objects.values_list("state", "missing_since").get() == ("submitting", None)
    Job.objects.update(claimed_at=timezone.now())
    abandon(job)
    assert app.until(job, "completed").remote_id == "1"


def abandon(job):
    Lease.objects.create(name=submission.lease_of(job), token=uuid4(), renewed_at=timezone.now() - leases.LIFETIME)


def poll_twice(app):
    for _poll in range(2):
        ClusterState.objects.update(calls={})
        app.tick()


@pytest.mark.parametrize("transport", ["ssh", "rest"])
def test_a_job_that_a_dead_worker_had_handed_over_is_given_time_to_arrive(app, lab, monkeypatch, transport):
    app.use(lab.site(transport))
    app.tick()
    job, note = app.request("true"), submission._note_handover
    with monkeypatch.context() as killed, pytest.raises(SystemExit):  # noqa: PT012
        killed.setattr(submission, "_note_handover", lambda job: note(job) or sys.exit())
        app.work()
    abandon(job)
    poll_twice(app)
    assert states() == ["submitting"]
    Job.objects.update(handed_over_at=timezone.now() - tracking.HANDOVER_TIMEOUT)
    assert [app.until(job, "completed").remote_id] == lab.ids_with(job.marker)


def test_a_worker_that_stalled_does_not_send_a_job_that_another_has_taken_over(app, lab, monkeypatch):
    app.use(lab.site())
    app.tick()
    job = app.request("true")
    monkeypatch.setattr(grant_limits, "require_room", lambda *_: Job.objects.update(claimed_at=timezone.now()))
    app.work()
    assert (states(), lab.ids_with(job.marker)) == (["submitting"], [])


def test_a_job_that_a_short_min_job_age_took_from_the_queue_is_not_sent_again(app, lab):
    app.use(lab.site())
    with lab.configured("$a MinJobAge=2"):
        eventually(lambda: app.tick() or snapshots.catalog(app.cluster).queue_memory_seconds == 2)
        job = app.request("true")
        submission.submit(job.pk)
        first = Job.objects.get().remote_id
        Job.objects.update(state="submitting", remote_id="", handed_over_at=timezone.now() - tracking.HANDOVER_TIMEOUT)
        abandon(job)
        eventually(lambda: not lab.ids_with(job.marker), 90)
        assert app.until(job, "completed").remote_id == first


@pytest.mark.parametrize("has_arrived", [True, False])
def test_doubts_older_than_the_queues_memory_are_settled_together(app, monkeypatch, has_arrived):
    jobs, backend, calls = [app.request("true") for _each in range(3)], connections.backend(app.cluster), []
    if has_arrived:
        app.until(jobs[-1], "completed")
        monkeypatch.setattr(backend, "queue", list)
    app.tasks.clear()
    forgotten = {"remote_id": "", "records": [], "claimed_at": timezone.now() - timedelta(seconds=290)}
    Job.objects.update(state="submitting", **forgotten)
    by_marker = lookups._by_marker
    monkeypatch.setattr(lookups, "_by_marker", lambda turn, found: calls.append(len(found)) or by_marker(turn, found))
    assert sorted(app.until(job, "completed").remote_id for job in jobs) == ["1", "2", "3"]
    assert calls[0] == 3


def test_an_array_with_tasks_that_ended_unseen_waits_for_accounting(app, monkeypatch):
    job, backend = app.request("#SBATCH -a 1-3\nexit $((SLURM_ARRAY_TASK_ID == 1))"), connections.backend(app.cluster)
    queue = backend.queue
    submission.submit(job.pk)
    eventually(lambda: all(each.state.is_final for each in queue()))
    monkeypatch.setattr(backend, "queue", lambda: queue()[1:])
    assert app.until(job, "completed", "failed").task_counts == {"failed": 1, "completed": 2}


@pytest.mark.parametrize("transport", ["ssh", "rest"])
def test_an_array_is_one_job_with_a_log_per_task(app, lab, transport):
    app.use(lab.site(transport))
    job = app.until(
        app.request("#SBATCH -a 1-3\necho task $SLURM_ARRAY_TASK_ID; exit $((SLURM_ARRAY_TASK_ID == 2))"), "failed"
    )
    assert [(each.task, each.state) for each in job.statuses] == [
        ("1", "completed"),
        ("2", "failed"),
        ("3", "completed"),
    ]
    assert "task 3\n" in app.browser("alice").get(f"/jobs/{job.pk}/log/stdout/?task=3").text


@pytest.mark.parametrize("transport", ["ssh", "rest"])
def test_a_requeue_shows_once_on_the_timeline(app, lab, transport):
    app.use(lab.site(transport))
    job = app.until(app.request("trap '' TERM; echo slow to stop; sleep 60"), "running")
    eventually(lambda: "slow to stop" in app.browser("alice").get(f"/jobs/{job.pk}/log/stdout/").text)
    lab.run(f"scontrol requeue {job.remote_id}")
    assert [event.kind for event in app.until(job, "queued").events.all()] == [
        "created",
        "queued",
        "started",
        "requeued",
    ]


def test_a_1_gb_log_opens_at_its_tail_and_pages_back(app, lab):
    app.use(lab.site())
    job = app.until(
        app.request("#SBATCH -o big.log --open-mode=append\ntruncate -s 1G big.log; seq 100001 130000"), "completed"
    )
    alice = app.browser("alice")
    tail = alice.get(f"/jobs/{job.pk}/log/stdout/").text
    before = alice.get(re.search(r'hx-get="([^"]*earlier[^"]*)"', tail)[1].replace("&amp;", "&")).text
    lab.run("rm big.log", "alice")
    assert len(tail) < 70_000
    assert "1.0\xa0GB more" in tail
    lines = [int(line) for line in re.findall(r"(1\d{5})\n", before + tail)]
    assert lines == list(range(lines[0], 130_001))
    assert len(lines) > 18_000
