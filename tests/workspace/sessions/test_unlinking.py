"""Once a link is undone, nothing goes on under that name, even if the person has a new account at once."""

import pytest
from django.utils import timezone

from accounts import administering, keys, people
from accounts.models import User
from clusters import connections
from jobs import submission
from jobs.diagnosis import examining
from jobs.models import Job
from schedulers.errors import SchedulerError
from tests.accounts.conftest import use  # noqa: F401
from tests.accounts.test_provisioning import existing
from tests.support import eventually
from tests.support.people import member, person
from tests.workspace.sessions.driving import configure, looked, started
from workspace.sessions import agent_client, sessions, watching


@pytest.fixture
def linked(app, lab, use):  # noqa: F811
    use("helper", link_domain="example.edu")
    configure(app, login_shell=True)
    user = member(app, person(email=f"{existing(lab)}@example.edu"))
    app.browser(user).get("/")
    app.tick()
    return user


def answers(app, target):
    try:
        return target.status(connections.shell(app.cluster), []).is_up
    except SchedulerError:
        return False


def test_its_sessions_end_at_once_and_get_no_later_key(app, lab, linked, new_key):
    name, session = linked.cluster_username, started(app, app.browser(linked), "ssh")
    shell = looked(app, sessions.open_shell(linked, app.cluster))
    targets = [agent_client.target_of(each) for each in (session, shell)]
    assert all(answers(app, target) for target in targets)

    administering.unlink_account(linked, by=person(role="admin"))
    user = User.objects.get(pk=linked.pk)
    assert people.login_name(user, app.cluster) == ""
    assert people.with_login(name) is None
    app.work()
    user.refresh_from_db()
    assert user.cluster_username not in ("", name)
    assert people.clusters_for(user) == [app.cluster]
    keys.add(user, new_key().public)

    watching.sweep()
    app.tasks[:] = [task for task in app.tasks if task[0] == "look_at_session"]
    while app.tasks and app.tasks[0][0] == "look_at_session":  # The agents must stop even if scancel does not work.
        watching.look(*app.tasks.pop(0)[1])
    eventually(lambda: not any(answers(app, target) for target in targets), 10)
    assert "no longer yours" in Job.objects.get(pk=session.job_id).cancel_note
    assert sessions.open_shell(user, app.cluster).login == user.cluster_username
    sessions.stop(user.sessions.live().get(job=None))


def test_its_jobs_are_cancelled_and_their_logs_are_not_read(app, lab, linked):
    def request(user, key, body):
        return submission.request_job(user=user, cluster_name="lab", script=f"#!/bin/bash\n{body}\n", key=key)

    name = linked.cluster_username
    job = app.until(request(linked, "old", "#SBATCH -A normal -o old.out\nsleep 600"), "running")
    owners = lab.run("sbatch --parsable --wrap 'sleep 600'", name)
    administering.unlink_account(linked, by=person(role="admin"))
    app.work()
    lab.run("echo \"ModuleNotFoundError: No module named 'private'\" >>old.out", name)
    later = request(User.objects.get(pk=linked.pk), "new", "sleep 600")

    assert "no longer yours" in app.until(job, "cancelled", seconds=20).cancel_note
    assert app.until(later, "running").cancel_asked_at is None
    assert lab.job(owners)["JobState"] in ("PENDING", "RUNNING")
    Job.objects.filter(pk=job.pk).update(state="failed", examine_at=timezone.now())  # As if it had failed just then.
    examining.examine(str(job.pk))
    job.refresh_from_db()
    assert job.examine_at is None
    assert "private" not in str(job.diagnosis)
    assert "private" not in app.browser(linked).get(job.get_absolute_url()).text
