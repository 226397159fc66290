"""How a job comes to keep going, and what the portal makes of its legs. No job is run here."""

import json
import subprocess
from dataclasses import replace
from datetime import timedelta

import pytest
from django.utils import timezone
from hypothesis import given
from hypothesis import strategies as st

from clusters import connections, history, site
from courses import budgets
from courses.models import Member
from jobs import importing, logs, retrying, submission
from jobs.checks.review import Proposal, apply_fix, review
from jobs.diagnosis import examining
from jobs.forms import DEFAULTS
from jobs.legs import following, planning
from jobs.models import Job, JobTemplate
from schedulers.capabilities import LOCAL
from schedulers.errors import Refused, Unavailable
from schedulers.slurm import legs, render, unrender
from schedulers.slurm.script import parse
from schedulers.types import JobStatus, State
from tests.jobs.test_examining import ended
from tests.jobs.test_timing import at, run, seen
from tests.support import eventually
from tests.support.courses import course_of, enrol
from tests.support.people import member
from workers import tasks

FORM = DEFAULTS | {"command": "echo train", "keep_going": "on"}
SCRIPT = render.render(render.Recipe("echo train", gpus=1, minutes=60, keep_going=legs.Legs(600)))
REQUEUED = "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-12-29T15:21:42 DUE TO JOB REQUEUE ***\n"


@pytest.fixture
def requeues(monkeypatch):
    """Let the trial's cluster take such jobs."""
    monkeypatch.setitem(site._CAPABILITIES, "local", replace(LOCAL, requeues=True))


def post_run(app, **fields):
    return app.api("alice").post("/api/v1/runs", {"run": json.dumps({"command": ["true"]} | fields)})


@pytest.mark.parametrize(
    ("minutes", "total", "longest", "planned"),
    [
        (60, None, 120, (60, 600)),
        (60, 90, None, (60, 90)),
        (300, None, 120, (120, 300)),
        (300, 900, 120, (120, 900)),
        (None, 900, 120, (120, 900)),
        (None, None, 120, (120, 1200)),
    ],
)
def test_the_length_of_a_leg_and_the_total(minutes, total, longest, planned):
    assert planning.plan(minutes, total, longest) == planned


@given(
    folder=st.text("a/~ #$'\"é;", max_size=12).filter(lambda path: path != "~"),
    total=st.integers(1, 525_600),
    container=st.sampled_from(["", "a.sif"]),
)
def test_a_script_reads_back_as_it_was_written(folder, total, container):
    recipe = render.Recipe("python a.py", container=container, sampled=True, keep_going=legs.Legs(total, folder))
    assert unrender.read_body(render.body(recipe)) == recipe


def test_outside_slurm_the_command_just_runs_and_a_folders_name_stays_text(tmp_path):
    recipe = render.Recipe('echo "$leg_saves_in"; (exit 3)', keep_going=legs.Legs(5, "a'; $(echo b) #"))
    (tmp_path / "job.sh").write_text(render.render(recipe))
    done = subprocess.run(["bash", "job.sh"], cwd=tmp_path, env={"PATH": "/usr/bin:/bin"}, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (3, b"a'; $(echo b) #\n", b"")


def test_the_trial_says_why_it_cannot(app, alice):
    assert "Here nothing can requeue it" in alice.get("/jobs/new/").text
    assert "needs a real Slurm cluster" in alice.post("/jobs/new/", FORM).text
    assert "needs a real Slurm cluster" in post_run(app, keep_going=True).text
    with pytest.raises(Refused, match="needs a real Slurm cluster"):
        app.request(SCRIPT)
    assert not Job.objects.exists()


def test_more_than_a_grant_allows_offers_legs(app, requeues):
    app.tick()
    browser = app.browser(ada := member(app, gpus=2, hours=2))
    assert "Tick “Keep going until done”" in browser.post("/jobs/new/", FORM | {"time": "9h", "keep_going": ""}).text
    refusal = browser.post("/sessions/new/terminal/", FORM | {"time": "9h"}).context["form"].errors["time"]
    assert refusal == ["The longest you can have here is 2 h."]  # A session has no such tick.
    assert "less than the time limit" in browser.post("/jobs/new/", FORM | {"time": "2h", "total": "1h"}).text
    assert browser.post("/jobs/check/", FORM | {"time": "9h"}).context["review"].problems == []
    [missing] = browser.post("/jobs/check/", FORM | {"command": "python absent.py"}).context["review"].problems
    assert missing.code == "missing-file"
    browser.post("/jobs/new/", FORM | {"time": "9h"})
    job = Job.objects.get()
    assert (job.keeps_going, job.time_limit_minutes, job.total_minutes) == (True, 120, 540)

    pasted = Proposal(ada, app.cluster, "#!/bin/bash\n#SBATCH -t 9:00:00 --no-requeue\necho train\n")
    [problem] = review(pasted).problems
    fixed = replace(pasted, script=apply_fix(pasted, f"other:{problem.key}"))
    request = parse(fixed.script)
    assert (request.minutes, request.total_minutes, "no-requeue" in request) == (120, 540, False)
    assert review(fixed).problems == []

    typed = importing.form_for(fixed).typed()
    assert (typed["command"], typed["keep_going"]) == (["echo train"], ["on"])
    assert browser.post("/jobs/preview/", typed).context["script"] == fixed.script
    unticked = browser.post("/jobs/preview/", typed | {"keep_going": ""}).context["script"]
    assert unticked == "#!/bin/bash\n#SBATCH --time=02:00:00\necho train\n"


def test_the_api_takes_it_and_offers_it(app, alice, requeues):
    assert "--keep-going" in post_run(app, time="30 days").text
    assert "for a job that keeps going" in post_run(app, total="2h").text
    job = post_run(app, time="30 days", keep_going=True, saves_in="~/my runs").json()
    assert (job["time_limit_minutes"], job["total_minutes"]) == (7 * 1440, 30 * 1440)
    assert legs.read(Job.objects.get().script).saves_in == "~/my runs"


def test_a_time_out_offers_it_unless_the_time_is_locked(app, alice, requeues, tmp_path):
    job = ended(app, app.request("#SBATCH -t 10\ntrue"), tmp_path, State.TIMEOUT, 600)
    assert "for up to 1 h 40 min in legs of 10 min" in alice.get(job.get_absolute_url()).text
    assert retrying.run_again(job, "legs", "first").total_minutes == 100

    typed = {"time": ["10 min"]}
    locked = JobTemplate.objects.create(owner=app.user("tess"), typed=typed, is_published=True, locked=["time"])
    job.template = str(locked.pk)
    with pytest.raises(Refused):
        retrying.run_again(job, "legs", "second")
    script = alice.post("/jobs/preview/", FORM | {"template": job.template, "total": "9h"}).context["script"]
    assert (parse(script).minutes, parse(script).total_minutes) == (10, None)


@pytest.mark.parametrize("last", ["[keep going] Leg 2 begins.\ndone\n", "the start of this leg was cut out\n"])
def test_an_earlier_leg_is_not_blamed(app, last):
    job, log = app.request("true"), f"[keep going] Leg 1 begins.\n{REQUEUED}{last}"
    failed = JobStatus("7", "7", "a", "alice", State.FAILED, exit_code=1)
    assert examining.diagnose(job, log, replace(failed, state=State.COMPLETED, exit_code=0)).cause == "none"
    assert (
        examining.diagnose(job, log + "ModuleNotFoundError: No module named 'a'\n", failed).cause
        == "python-module-missing"
    )
    stopped, said = replace(failed, exit_code=96), "[keep going] It stops, because it has had its total time.\n"
    assert examining.diagnose(job, log + said, stopped).cause == "total-reached"
    assert examining.diagnose(job, log, stopped).cause == "unknown"


def test_legs_that_the_portal_missed_are_counted_from_the_ledger(app, alice, requeues):
    job, card = app.request(SCRIPT), {"gpus": {"a100": 1}}
    Job.objects.update(created_at=at(0))
    last = run(State.COMPLETED, 90, 100, 110, **card)
    seen(job, [run(State.RUNNING, 0, 1, **card)], [last])
    earlier = [
        run(State.COMPLETED, -900, -900, -800, **card),  # Another job had its number.
        run(State.FAILED, 0, 1, 21, reason="PREEMPTED", **card),
        run(State.CANCELLED, 21, 60, 90, reason="WAS_REQUEUED", **card),
    ]
    history.store(app.cluster, earlier)
    following.recount(app.cluster)
    assert Job.objects.get().time_used == timedelta(hours=1)
    page = alice.get(job.get_absolute_url())
    assert page.context["gpu_hours_of_legs"] == pytest.approx(1)
    lines = [getattr(line, "kind", None) or line.ending for line in page.context["events"]]
    assert lines == ["created", "queued", "then preempted", "then requeued", "", "completed"]


def test_the_budget_counts_all_legs_and_stops_the_next(app, requeues):
    student = enrol(app, course := course_of(app))
    script = SCRIPT.replace("#SBATCH --requeue", f"#SBATCH --requeue -A {course.account}")
    cost = budgets.cost(Proposal(student.user, app.cluster, script).fit(parse(script)))
    assert cost.most == pytest.approx(10 * cost.per_hour)
    job = submission.request_job(user=student.user, cluster_name="trial", script=script, key="k")

    def is_stopped_when(record):
        seen(job, [record])
        following.stop_if_not_allowed(job, app.cluster)
        return Job.objects.get().cancel_asked_at is not None

    seen(job, [run(State.RUNNING, 0, 1)])
    assert not is_stopped_when(run(State.QUEUED, 31))
    assert logs.logs_of(job)["stdout"].path.endswith("slurm-7.out")
    Member.objects.filter(pk=student.pk).update(used_hours=10)
    assert not is_stopped_when(run(State.RUNNING, 31, 40))
    assert is_stopped_when(run(State.QUEUED, 70))
    job.refresh_from_db()
    seen(job, [replace(run(State.CANCELLED, 70), nodes="", ended_at=timezone.now())])
    assert (
        "before its next leg. You have used up your GPU hours"
        in app.browser(student.user).get(job.get_absolute_url()).text
    )
    assert "stdout" in logs.logs_of(job)


def test_a_sweeps_run_finishes_its_leg_when_the_budget_stops_another(app, requeues, monkeypatch):
    student = enrol(app, course := course_of(app))
    script = f"#!/bin/bash\n#SBATCH -A {course.account} -t 5 --gres=gpu:1 --array=0-1%1\nsleep 60\n"
    job = app.until(submission.request_job(user=student.user, cluster_name="trial", script=script, key="k"), "running")
    Job.objects.update(
        total_minutes=50, earlier_runs=1
    )  # The trial cannot requeue, so the second run stands for one that was.
    Member.objects.filter(pk=student.pk).update(used_hours=10)
    tries = []

    def states():
        app.tick()
        return [each.state for each in sorted(Job.objects.get().statuses, key=lambda each: each.task)]

    def fail(*_arguments, **_options):
        tries.append(1)
        raise Unavailable("scancel failed")

    with monkeypatch.context() as broken:
        broken.setattr(type(connections.backend(app.cluster)), "cancel", fail)
        eventually(lambda: states() and Job.objects.get().cancel_error)
        page = app.browser(student.user).get(job.get_absolute_url()).text
        assert "Its waiting runs could not be cancelled yet, and the portal keeps trying. scancel failed" in page
        following.stop_if_not_allowed(Job.objects.get(), app.cluster)
        app.work()
        assert len(tries) == 1  # It pauses between two tries.

        Member.objects.filter(pk=student.pk).update(used_hours=0)
        following.stop_if_not_allowed(Job.objects.get(), app.cluster)
        assert (Job.objects.get().cancel_error, Job.objects.get().cancel_note) == ("", "")
        tasks.TASKS["cancel_waiting_legs"](str(job.pk))  # It was queued before the hours were given.
        assert len(tries) == 1

    Member.objects.filter(pk=student.pk).update(used_hours=10)
    Job.objects.update(retry_at=timezone.now())
    eventually(lambda: states() == [State.RUNNING, State.CANCELLED])
    job.refresh_from_db()
    assert (job.cancel_asked_at, job.cancel_error) == (None, "")
    assert "You have used up your GPU hours" in job.cancel_note
