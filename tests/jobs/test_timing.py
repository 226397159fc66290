"""The time that a job has used, across pauses, requeues and the tasks of an array."""

import re
import time
from dataclasses import replace
from datetime import timedelta
from importlib import import_module

import pytest
from django.apps import apps
from django.utils import timezone

from jobs import summary, transitions
from jobs.models import Job
from schedulers.types import JobStatus, State
from tests.support import eventually

START = timezone.now().replace(microsecond=0) - timedelta(days=1)


def at(minutes):
    return START + timedelta(minutes=minutes)


def run(state, submitted, started=None, ended=None, **fields):
    times = {"submitted_at": submitted, "started_at": started, "ended_at": ended}
    times = {name: at(value) for name, value in times.items() if value is not None}
    return replace(JobStatus("7", "7", "a", "alice", state, nodes="n1", time_limit_minutes=60), **times, **fields)


def seen(job, *polls):
    """Return the job as lists load it, after polls that each gave these records."""
    for records in polls:
        state, fields = summary.updated(job, records)
        assert transitions.move(job, state, **fields)
    return Job.objects.for_lists().get(pk=job.pk)


FIRST, LAST = run(State.RUNNING, 0, 1), run(State.COMPLETED, 31, 40, 45)


@pytest.mark.parametrize(
    "polls",
    [
        pytest.param([[FIRST], [run(State.QUEUED, 31)], [run(State.RUNNING, 31, 40)], [LAST]], id="every step"),
        pytest.param([[FIRST], [LAST]], id="the wait was missed"),
        pytest.param([[FIRST], [run(State.RUNNING, 0, 29)], [run(State.RUNNING, 0, 30)], [LAST]], id="slow to stop"),
        pytest.param([[run(State.QUEUED, 0, 1), LAST]], id="only from accounting"),
        pytest.param([[FIRST], [run(State.FAILED, 0, 1, 31, reason="PREEMPTED"), LAST]], id="seen, then accounted"),
    ],
)
def test_the_runs_before_a_requeue_count_once(app, polls):
    job = seen(app.request("true"), *polls)
    assert job.time_used == timedelta(minutes=35)
    assert job.run_time == timedelta(minutes=5)


def test_a_sweep_is_timed_by_its_longest_run(app, alice):
    tasks = [
        run(State.COMPLETED, 0, start, end, task=str(index), record_id=str(7 + index))
        for index, (start, end) in enumerate([(0, 40), (40, 90), (90, 130)])
    ]
    job = seen(app.request("#SBATCH -a 0-2%1\ntrue"), tasks)
    assert job.time_used == timedelta(minutes=50)
    page = alice.get(job.get_absolute_url()).text
    assert re.findall(r"<dt>(Longest run|Limit for each run)</dt><dd.*?>(.*?)<", page) == [
        ("Longest run", "50 min"),
        ("Limit for each run", "1 h"),
    ]
    Job.objects.update(uncounted_seconds=0, clock_stopped_at=None)  # As release 0.1.0 stored it.
    import_module("jobs.migrations.0003_stored_times").fill(apps, None)
    assert Job.objects.get().time_used == timedelta(minutes=50)


def test_the_clock_of_a_job_that_its_cluster_lost_stops_when_it_was_last_seen(app, alice):
    job = app.request("true")
    seen(job, [FIRST])
    transitions.move(job, State.RUNNING, missing_since=at(12), ended_at=at(11))
    assert job.time_used == timedelta(minutes=10)
    assert "finding out how it ended" in alice.get(job.get_absolute_url()).text
    assert seen(job, [run(State.UNKNOWN, 0, 1, 11)]).time_used == timedelta(minutes=10)
    assert seen(job, [run(State.COMPLETED, 0, 1, 12)]).time_used == timedelta(minutes=11)
    assert list(job.events.values_list("kind", flat=True))[-2:] == ["unknown", "completed"]


def test_a_part_of_a_gpu_is_not_shown_as_a_card(app, alice):
    seen(app.request("true"), [replace(FIRST, gpus={"a100": 1}, gpu_fraction=0.25)])
    assert "25% of 1 × a100" in alice.get("/jobs/").text


def test_slurm_suspends_resumes_and_requeues_a_job(app, lab):
    app.use(lab.site())
    alice, job = app.browser("alice"), app.until(app.request("#SBATCH --requeue -t 10\nsleep 300"), "running")

    def once(**fields):
        return eventually(lambda: app.tick() or Job.objects.filter(pk=job.pk, **fields).first())

    lab.run(f"sleep 3; scontrol suspend {job.remote_id}")
    ran = once(is_suspended=True).time_used.total_seconds()
    time.sleep(4)
    assert Job.objects.get().time_used.total_seconds() == ran
    queue = alice.get("/cluster/queue/")
    assert queue.context["rows"][0].time_used.total_seconds() == pytest.approx(ran, abs=2)
    for page in (queue, alice.get("/jobs/"), alice.get(job.get_absolute_url())):
        assert 'class="badge warning">Suspended<' in page.text
    lab.run(f"scontrol resume {job.remote_id}")
    once(is_suspended=False)
    lab.run(f"scontrol requeue {job.remote_id}")
    used = once(state="queued").time_used.total_seconds()
    query = f"sacct -XDnP -j {job.remote_id} -o ElapsedRaw,State"
    accounted = eventually(lambda: re.search(r"(\d+)\|REQUEUED", lab.run(query)))
    assert used == pytest.approx(int(accounted[1]), abs=3)
