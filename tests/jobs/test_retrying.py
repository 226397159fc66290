"""A job that is sent again can start, and keeps to its locks."""

import pytest

from jobs import importing, retrying, submission
from jobs.forms import DEFAULTS
from jobs.models import Job, JobTemplate
from schedulers.types import State
from tests.jobs.test_afterwards import examined, followed
from tests.jobs.test_examining import ended
from tests.support import eventually
from tests.support.people import member


def from_template(app, client, locked, **fields):
    typed = {name: [value] for name, value in (DEFAULTS | {"command": "true", "time": "10m"} | fields).items()}
    chief = app.user("chief", admin=True)
    template = JobTemplate.objects.create(owner=chief, title="Task", typed=typed, is_published=True, locked=locked)
    return followed(client.post("/jobs/new/", typed | {"template": template.pk, "anyway": "1"}))


@pytest.mark.parametrize(
    ("state", "locked", "is_offered"),
    [
        (State.TIMEOUT, ["time"], False),
        (State.TIMEOUT, ["size", "gpu"], True),
        (State.OUT_OF_MEMORY, ["size"], False),
        (State.OUT_OF_MEMORY, ["time"], True),
    ],
)
def test_no_retry_changes_what_is_locked(app, alice, tmp_path, state, locked, is_offered):
    job = ended(app, from_template(app, alice, locked), tmp_path, state, 600)
    page = alice.get(job.get_absolute_url()).text
    assert ('id="retry"' in page) == is_offered
    assert ('id="locked"' in page) != is_offered
    alice.post(f"/jobs/{job.pk}/again/", {"how": "corrected"})
    assert Job.objects.count() == 1 + is_offered


def test_a_lock_holds_for_the_retry_of_a_retry(app, alice, tmp_path):
    job = ended(app, from_template(app, alice, ["time"]), tmp_path, State.OUT_OF_MEMORY, 600)
    job = followed(alice.post(f"/jobs/{job.pk}/again/", {"how": "corrected"}))
    job = ended(app, job, tmp_path, State.TIMEOUT, 600)
    assert job.diagnosis["cause"] == "time-limit"
    assert retrying.corrected(job) is None


def test_a_job_whose_dependency_failed_starts_when_it_is_run_again(app, anywhere):
    first = app.until(app.request("sleep 2; false"), "running")
    second = followed(anywhere.post("/jobs/new/", DEFAULTS | {"command": "true", "after": first.remote_id}))
    app.until(first, "failed")
    eventually(lambda: app.tick() or Job.objects.filter(pk=second.pk, reason="DependencyNeverSatisfied"))
    anywhere.post(f"/jobs/{second.pk}/cancel/")
    app.until(second, "cancelled")
    assert "--dependency" not in anywhere.get(f"/jobs/new/?from={second.pk}").context["script"]
    again = followed(anywhere.post(f"/jobs/{second.pk}/again/"))
    assert f"does not wait for job {first.remote_id}" in anywhere.get(again.get_absolute_url()).text
    app.until(again, "completed")


@pytest.mark.parametrize(
    ("asked", "kept"),
    [
        ("afterok:5", "afterok:5"),
        ("afterok:5:6,afterany:6_1,singleton", "afterok:5,singleton"),
        ("after:6+10?afterok:5?after:5+10", "afterok:5?after:5+10"),
    ],
)
def test_a_wait_for_a_job_that_has_not_ended_is_kept(app, asked, kept):
    Job.objects.filter(pk=app.request("true").pk).update(remote_id="5", state="running")
    assert f"--dependency={kept}\n" in retrying.unchanged(app.request(f"#SBATCH --dependency={asked}\ntrue")).replace(
        '"', ""
    )


def test_a_copy_of_a_sweeps_failed_runs_says_how_many_it_starts(app, alice):
    fields = DEFAULTS | {"command": "((seed % 3))", "grid": "seed = 1..6", "gpu": "none", "anyway": "1"}
    job = examined(app, followed(alice.post("/jobs/new/", fields)), "failed")
    again = followed(alice.post(f"/jobs/{job.pk}/again/", {"how": "failed"}))
    assert importing.runs_of(job.script) == 6
    form = alice.post("/jobs/new/", {"from_editor": "1", "script": again.script, "cluster": "trial"})
    assert ">2 runs<" in form.text


def test_more_time_is_offered_only_up_to_the_grant(app, tmp_path):
    app.tick()
    ada = member(app, hours=1)
    script = "#!/bin/bash\n#SBATCH -t 40\ntrue\n"
    job = submission.request_job(user=ada, cluster_name="trial", script=script, key="k")
    ended(app, job, tmp_path, State.TIMEOUT, 2400)
    Job.objects.update(time_limit_minutes=40)
    assert retrying.corrected(Job.objects.get()).label == "Run again with 1 h"
