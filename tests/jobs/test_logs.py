"""A job's page shows its own output and files, or says why it cannot."""

import os
import time
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest
from django.utils import timezone

from jobs import submission, written
from jobs.forms import DEFAULTS
from jobs.models import Job
from schedulers.errors import Unavailable
from schedulers.local.shell import LocalShell
from tests.jobs.test_afterwards import examined, followed


def output(client, job, task=""):
    return client.get(f"/jobs/{job.pk}/log/stdout/?task={task}").text


def test_a_later_jobs_output_is_not_shown_as_an_earlier_ones(app, alice):
    first = examined(app, app.request("#SBATCH -o train.log\necho first"), "completed")
    assert "first" in output(alice, first)
    second = examined(app, app.request("#SBATCH -o train.log\necho second"), "completed")
    assert "no longer holds this job" in output(alice, first)
    assert "second" in output(alice, second)
    for answer in (
        alice.get(f"/jobs/{first.pk}/log/stdout/download/"),
        app.api("alice").get(f"/api/v1/jobs/{first.pk}/log"),
    ):
        assert b"no longer holds this job" in answer.content
    later = time.time() + 600  # By a job that the portal knows nothing of.
    os.utime(Path(second.statuses[0].folder, "train.log"), (later, later))
    assert "no longer holds this job" in output(alice, second)


def test_a_file_with_the_jobs_number_stays_its_own(app, alice):
    job = examined(app, app.request("echo mine"), "completed")
    later = time.time() + 600
    os.utime(Path(job.statuses[0].folder, f"slurm-{job.remote_id}.out"), (later, later))
    assert "mine" in output(alice, job)


def test_a_job_is_not_blamed_for_the_error_of_a_later_one(app, alice):
    first = examined(app, app.request("#SBATCH -o train.log\necho fine"), "completed")
    examined(app, app.request("#SBATCH -o train.log\npython3 -c 'import absent'"), "failed")
    Job.objects.filter(pk=first.pk).update(examine_at=first.ended_at)  # As after an outage of the login node.
    app.tasks.append(("examine_job", [str(first.pk)]))
    first = examined(app, first, "completed")
    assert first.diagnosis is None
    assert "could not be checked for errors" in alice.get(first.get_absolute_url()).text


def test_a_file_that_jobs_append_to_says_so(app, alice):
    job = examined(app, app.request("#SBATCH -o all.log --open-mode=append\necho one"), "completed")
    assert "some of these lines may be theirs" in output(alice, job)


@pytest.mark.parametrize("transport", ["ssh", "rest"])
def test_the_log_is_found_in_a_folder_whose_name_looks_like_a_pattern(app, lab, transport):
    app.use(lab.site(transport))
    alice, jobs = app.browser("alice"), []
    alice.get("/")
    app.tick()
    for folder in ("top 10%users", r"a\=0"):
        lab.run(f"mkdir -p '{folder}'", "alice")
        fields = DEFAULTS | {"command": "echo found it", "folder": f"~/{folder}", "gpu": "none", "anyway": "1"}
        if "%" in folder:  # The form takes no backslash.
            jobs.append(followed(alice.post("/jobs/new/", fields)))
        for options in ("", "#SBATCH -e errors-%j", "#SBATCH -o out-%j"):
            request = {"script": f"#!/bin/sh\n{options}\necho found it\n", "key": folder + options, "folder": folder}
            jobs.append(submission.request_job(user=app.user("alice"), cluster_name=app.cluster.name, **request))
    for job in [app.until(each, "completed") for each in jobs]:
        assert "found it" in output(alice, job)
        if "-o " not in job.script:  # Slurm takes the folder for a part of a name that is given, and so goes astray.
            assert lab.run(f"cat '{job.statuses[0].folder}/slurm-{job.remote_id}.out'") == "found it"


def test_a_job_of_a_unix_account_that_is_no_longer_its_owners_is_not_read(app, alice):
    job = examined(app, app.request("echo private"), "completed")
    Job.objects.update(login="bob")
    assert "no longer yours" in output(alice, job)
    assert app.api("alice").get(f"/api/v1/jobs/{job.pk}/files").status_code == 422


def test_other_jobs_files_are_left_out_or_marked(app, alice):
    def after(name):
        return f"until [[ -e {name} ]]; do sleep 0.1; done"

    job = app.until(app.request(f"mkdir -p sub; sleep 0.1; date >alone; {after('sub/theirs')}; date >mine"), "running")
    other = app.request(f"#SBATCH -D sub -o other.log\necho text; date >theirs; {after('../mine')}")
    job = examined(app, job, "completed")
    app.until(other, "completed")
    found = {each.name: each.is_in_doubt for each in written.find(job).files}
    found.pop(f"slurm-{job.remote_id}.out", None)
    assert found == {"alone": False, "mine": False, "sub/theirs": True}


def test_what_other_jobs_wrote_during_an_earlier_leg_is_left_out_or_marked(app, alice, monkeypatch):
    first_leg = SimpleNamespace(at=timezone.now())
    other = examined(app, app.request("#SBATCH -o other.log\nsleep 0.1; echo text; date >theirs"), "completed")
    job = examined(app, app.request("#SBATCH -o /dev/null\ntrue"), "completed")
    job.started_at = job.ended_at = other.ended_at + timedelta(minutes=2)  # Slurm holds a requeued job that long.
    monkeypatch.setattr(written.following, "legs_of", lambda *_: [first_leg])
    assert {each.name: each.is_in_doubt for each in written.find(job).files} == {"theirs": True}


def test_a_long_list_of_files_says_how_long_and_an_outage_is_not_an_empty_one(app, alice, monkeypatch):
    job = examined(app, app.request("#SBATCH -o /dev/null\nsleep 0.1; touch part-{1..55}"), "completed")
    address = f"/files/written-by/{job.pk}/"
    assert "and 15 more" in alice.get(address).text
    listed = app.api("alice").get(f"/api/v1/jobs/{job.pk}/files")
    assert (listed.json()["count"], listed["X-Partial"]) == (55, "false")
    monkeypatch.setattr(written, "MAX_FILES", 50)
    assert "there may be others" in alice.get(address).text

    def down(*_arguments, **_options):
        raise Unavailable("The login node is not answering.")

    monkeypatch.setattr(LocalShell, "run", down)
    page = alice.get(address).text
    assert "could not look for its files. The login node is not answering." in page
    assert "No file" not in page
