"""Whom a Ray endpoint serves."""

import pytest
from django.core.exceptions import ValidationError

from accounts.models import Notice, User
from jobs.models import Job
from tests.jobs.workloads.test_grants import run, until
from tests.support.courses import course_of, enrol

FORM = "/workloads/new/?cluster=ray"


def test_an_endpoint_for_one_person_takes_nobody_elses_jobs(app, ray):
    link = 'dashboard_url = "https://ray.example.edu"\ndashboard_roles = ["student"]'
    app.use_clusters(ray.site_text(serves='person = "alice"', more=link))
    alice, bob = app.browser("alice"), app.browser("bob")
    assert 'id="sharing"' not in alice.get(FORM).text
    assert 'id="dashboard"' in alice.get("/cluster/").text
    app.until(run(app, app.user("alice"), gpus=0), "queued", "running")
    assert not Notice.objects.exists()

    assert "kept for one person" in bob.get(FORM).text
    assert 'id="dashboard"' not in bob.get("/cluster/").text
    assert "torch task" not in bob.get("/jobs/templates/").text
    assert "kept for one person" in bob.post("/workloads/publish/", {"script": "entrypoint: x", "clusters": "ray"}).text
    body = {"cluster": "ray", "script": "entrypoint: x"}
    assert "kept for one person" in app.api("bob").post("/api/v1/jobs", body, "application/json").text
    assert Job.objects.count() == 1


def test_an_endpoint_for_a_project_takes_only_jobs_that_are_charged_to_it(app, ray):
    app.use_clusters(ray.site_text())
    project = course_of(app, kind="project")
    alice = enrol(app, project).user
    User.objects.filter(pk=alice.pk).update(standing_access=True)
    alice.refresh_from_db()
    app.use_clusters(ray.site_text(serves=f'project = "{project.account}"'))
    page = app.browser(alice).get(FORM)
    assert list(page.context["form"].accounts) == [project.account]
    assert "Every member of the project" in page.text
    assert run(app, alice, gpus=0).account == project.account  # Though her own access is her default elsewhere.
    with pytest.raises(ValidationError, match=f"only jobs that are charged to {project.account}"):
        run(app, app.user("bob"))


def test_the_users_of_a_shared_endpoint_are_told_once_however_they_send_a_job(app, ray):
    app.use_clusters(ray.site_text())
    for address in (FORM, "/workloads/publish/"):
        assert "can read your jobs" in app.browser("alice").get(address).text
    for _job in range(2):
        app.until(run(app, app.user("alice"), gpus=0, command=["true"]), "queued", "running", "completed")
    assert "can stop your jobs" in Notice.objects.get(user=app.user("alice")).body


def test_a_site_file_that_does_not_say_serves_nobody_and_loses_no_job(app, ray):
    app.use_clusters(ray.site_text())
    earlier = run(app, app.user("alice"), gpus=0, command=["true"])
    app.use_clusters(ray.site_text(serves=""))
    with pytest.raises(ValidationError, match="until an admin sets person, project or shared"):
        run(app, app.user("alice"))
    until(app, earlier, state="new", note__contains="until an admin sets")
