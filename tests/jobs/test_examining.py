"""Every task of a sweep is diagnosed, and a job that a budget ended is not taken to have run out of time."""

from dataclasses import replace
from datetime import timedelta

import pytest
from django.utils import timezone

from jobs import retrying, submission, summary, transitions
from jobs.diagnosis import engine, examining, log_excerpts, rules
from jobs.models import Job
from schedulers.types import JobStatus, State
from tests.jobs.test_afterwards import examined
from tests.support.courses import course_of, enrol

CRASH = "python3 -c 'import absent'"
# As Slurm 24.11 wrote it, for a job with a limit of 10 minutes that it ended after 4:53.
BUDGET = (
    "slurmstepd-a100-1: error: *** JOB 20 ON a100-1 CANCELLED AT 2026-12-29T15:21:42 DUE TO TIME LIMIT ***\n"
    "slurmstepd-a100-1: error: *** REASON: Job is at or exceeds association (acc=normal/user=bob/part=(null))"
    " group max TRES(gres/gpu) minutes of 2 with 19 ***\n"
)


def ended(app, job, folder, state, seconds, count=0):
    """Give a job that was never sent the records of one that has ended, and examine it."""
    app.tasks.clear()
    now = timezone.now()
    run = JobStatus("7", "7", "a", "alice", state, folder=str(folder), time_limit_minutes=10)
    run = replace(run, submitted_at=job.created_at, started_at=now - timedelta(seconds=seconds), ended_at=now)
    records = [replace(run, task=str(index), record_id=str(7 + index)) for index in range(count)] or [run]
    state, fields = summary.updated(job, records)
    transitions.move(job, state, **fields)
    examining.examine(job.pk)
    return Job.objects.get(pk=job.pk)


def test_a_run_that_crashed_and_exited_with_0_is_found_and_goes_again(app, anywhere):
    script = f"#SBATCH -a 0-3\ncase $SLURM_ARRAY_TASK_ID in 2) {CRASH};; 3) nonsense;; esac\necho finished"
    job = examined(app, app.request(script), "completed")
    page = anywhere.get(job.get_absolute_url()).text
    assert "Every run ended with exit code 0, but 2 of 4 printed an error." in page
    assert "No module named" in page
    assert "nonsense: command not found" in anywhere.get(job.get_absolute_url(), {"task": 3}).text
    found = app.api("alice").get(f"/api/v1/jobs/{job.pk}").json()["task_diagnoses"]
    assert [(each["task"], each["cause"]) for each in found] == [
        ("2", "python-module-missing"),
        ("3", "command-not-found"),
    ]
    assert "--array=2,3\n" in retrying.failed_tasks(job).script


def test_a_large_sweep_is_read_to_its_last_task_within_the_allowance(app, tmp_path, monkeypatch):
    fetched, excerpts = [], log_excerpts.excerpts

    def counted(*arguments, **options):
        found = excerpts(*arguments, **options)
        fetched.append(sum(len(each.data) for each in found.values()))
        return found

    monkeypatch.setattr(log_excerpts, "excerpts", counted)
    monkeypatch.setattr(examining, "BYTES_PER_JOB", 2**20)
    for index in range(119):  # The last task has no log.
        ending = "ModuleNotFoundError: No module named 'torch'\n" * (index == 118)
        (tmp_path / f"slurm-7_{index}.out").write_text("epoch 1 loss 0.5\n" * 5000 + ending)
    job = ended(app, app.request("#SBATCH -a 0-119\ntrue"), tmp_path, State.COMPLETED, 60, count=120)
    assert list(job.task_diagnoses) == ["118"]
    assert job.note == "The output of 1 of its runs could not be checked for errors."
    assert len(fetched) == 3
    assert sum(fetched) <= 2**20


def test_tasks_that_share_a_file_are_not_all_blamed_for_one_error(app, lab):
    app.use(lab.site())
    script = f"#SBATCH -a 0-2 -o all.log --open-mode=append\n[[ $SLURM_ARRAY_TASK_ID != 1 ]] || {CRASH}"
    job = examined(app, app.request(script), "failed")
    assert {index: each["cause"] for index, each in job.task_diagnoses.items()} == {"1": "python-module-missing"}


def test_staff_open_each_run_of_a_students_sweep(app):
    course = course_of(app)
    student = enrol(app, course).user
    script = (
        f"#SBATCH -A {course.account} -a 0-2\necho run$SLURM_ARRAY_TASK_ID; [[ $SLURM_ARRAY_TASK_ID != 1 ]] || {CRASH}"
    )
    request = {"cluster_name": course.cluster, "script": f"#!/bin/bash\n{script}\n", "key": "k"}
    job = examined(app, submission.request_job(user=student, **request), "failed")
    staff, address = app.browser(course.lead), f"/courses/{course.pk}/jobs/{job.pk}/"
    assert "run1" in staff.get(address).context["outputs"][0].html
    assert 'href="?task=2#output"' in staff.get(address).text
    assert "run2" in staff.get(address, {"task": 2}).context["outputs"][0].html


def test_staff_are_not_shown_another_jobs_lines_as_evidence(app, tmp_path):
    course = course_of(app)
    script = f"#!/bin/bash\n#SBATCH -o all.log --open-mode=append -A {course.account}\nfalse\n"
    job = submission.request_job(user=enrol(app, course).user, cluster_name=course.cluster, script=script, key="k")
    (tmp_path / "all.log").write_text("ModuleNotFoundError: No module named 'private_idea'\n")
    job = ended(app, job, tmp_path, State.FAILED, 5)
    Job.objects.update(account=course.account)
    assert "private_idea" in str(job.diagnosis)
    page = app.browser(course.lead).get(f"/courses/{course.pk}/jobs/{job.pk}/").text
    assert "A Python package is not installed" in page
    assert "private_idea" not in page


@pytest.mark.parametrize(
    ("options", "seconds", "log", "cause"),
    [
        ("", 293, BUDGET, "budget-used-up"),
        ("", 293, "", "budget-used-up"),
        ("--reservation=exam", 293, "", "reservation-ended"),
        ("", 600, BUDGET.splitlines()[0], "time-limit"),
    ],
)
def test_only_a_job_that_reached_its_limit_is_offered_more_time(app, alice, tmp_path, options, seconds, log, cause):
    (tmp_path / "slurm-7.out").write_text(log)
    job = ended(app, app.request(f"#SBATCH -t 10 {options}\ntrue"), tmp_path, State.TIMEOUT, seconds)
    page = alice.get(job.get_absolute_url()).text
    assert job.diagnosis["cause"] == cause
    assert ("Run again with 20 min" in page) == (cause == "time-limit")
    assert ("It reached its time limit" in page) == (cause == "time-limit")


def test_a_log_alone_shows_that_a_budget_ran_out():
    assert engine.diagnose(BUDGET, rules.load()).cause == "budget-used-up"
