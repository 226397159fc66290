"""On Slurm's default AccountingStorageEnforce, the account that is shown and checked is the one that is charged."""

from uuid import uuid4

import pytest
from allauth.account.models import EmailAddress
from django.utils import timezone

from accounts import applying, limits
from accounts.models import Grant
from accounts.provisioning import reconciling, schedule_provisioning
from clusters import polling, snapshots
from clusters.models import ClusterState
from jobs import retrying, submission
from jobs.forms import DEFAULTS
from jobs.models import Job
from schedulers.errors import Refused
from tests.support import eventually
from tests.support.courses import course_of, enrol, settle
from tests.support.people import configure, member, surname


@pytest.fixture(scope="module", autouse=True)
def _unenforced(running_lab):
    with running_lab.configured("/^AccountingStorageEnforce/d"):
        eventually(lambda: "Enforce = none" in running_lab.run("scontrol show config"))
        yield


@pytest.fixture
def course(app, lab, request):
    app.use(lab.site(getattr(request, "param", "ssh")))
    configure(app, access={"require_ssh_key": False})
    return course_of(app)


def reread(app):
    polling.Turn(app.cluster).read_catalog()


def send(user, options, body="true", name="a"):
    script = f"#!/bin/bash\n#SBATCH -J {name} -t 5 {options}\n{body}\n"
    return submission.request_job(user=user, cluster_name="lab", script=script, key=uuid4().hex)


def charged(app, lab, job):
    return lab.job(app.until(job, "queued", "running", "completed").remote_id)["Account"]


def from_the_form(app, user, account):
    fields = DEFAULTS | {"command": "true", "account": account, "key": uuid4().hex, "anyway": "1"}
    assert app.browser(user).post("/jobs/new/", fields).status_code == 302
    return user.jobs.latest("created_at")


@pytest.mark.parametrize("course", ["ssh", "rest"], indirect=True)
def test_a_student_with_a_thesis_is_checked_against_the_account_that_is_charged(app, lab, course):
    place = enrol(app, course)
    student = place.user
    reread(app)
    first = send(student, "--gres=gpu:1")
    assert charged(app, lab, first) == course.account
    assert charged(app, lab, retrying.run_again(app.until(first, "completed"), "", "k")) == course.account

    member(app, student, gpus=4)
    reread(app)
    with pytest.raises(Refused, match=f"you may use 2 at once.*charged to {course.account}.*name: normal"):
        send(student, "-p a100 --gres=gpu:4")
    thesis = from_the_form(app, student, "normal")
    assert charged(app, lab, thesis) == "normal"
    by_hand = lab.run("sbatch --parsable", student.cluster_username, stdin=thesis.script)
    assert lab.job(by_hand)["Account"] == "normal"

    accepted = send(student, "-c 1")
    lab.run(f"sacctmgr -i modify user {student.cluster_username} set defaultaccount=normal")
    assert charged(app, lab, accepted) == course.account

    course.members.filter(pk=place.pk).update(used_hours=10)
    with pytest.raises(Refused, match="used up your GPU hours"):
        send(student, f"--gres=gpu:1 -A {course.account}")


def test_while_accounting_is_down_no_job_goes_to_another_account(app, lab, course):
    student = enrol(app, course).user
    reread(app)
    with lab.without_accounting():
        member(app, student, gpus=4)
        reread(app)
        assert lab.job(lab.sbatch(student.cluster_username, "-A normal").split()[-1])["Account"] == course.account
        assert limits.of(student, app.cluster).accounts == [course.account]
        with pytest.raises(Refused, match=f"would charge the job to {course.account}"):
            send(student, "-A normal")

        ClusterState.objects.update(catalog={}, catalog_at=timezone.now())  # As if accounting had never answered.
        reread(app)
        assert snapshots.catalog(app.cluster).partitions
        with pytest.raises(Refused, match="names no account"):
            send(student, "-c 1")
        thesis = send(student, "-A normal")
        app.work()
        assert "still being set up" in Job.objects.get(pk=thesis.pk).note
    schedule_provisioning(student)
    app.work()
    reread(app)
    Job.objects.update(retry_at=thesis.created_at)
    assert charged(app, lab, thesis) == "normal"


def test_standing_access_is_not_charged_to_a_course(app, lab, course):
    login = surname()
    lab.run(f"useradd -m -s /bin/bash -p '*' {login}")
    teacher = app.user(login)
    applying.accept_policy(teacher)
    EmailAddress.objects.update_or_create(user=teacher, email=teacher.email, defaults={"verified": True})
    enrol(app, course, "instructor", user=teacher)
    reread(app)
    assert charged(app, lab, from_the_form(app, teacher, "")) == "normal"
    assert lab.job(lab.sbatch(login).split()[-1])["Account"] == "normal"
    assert charged(app, lab, from_the_form(app, teacher, course.account)) == course.account

    eventually(lambda: not lab.run(f"squeue -h -u {login}"))
    lab.run(f"sacctmgr -i modify user {login} set defaultaccount={course.account}")
    eventually(lambda: "Deleting" in lab.run(f"sacctmgr -i delete user {login} account=normal || true"))
    reread(app)  # This is how release 0.1.0 left such a person.
    assert limits.of(teacher, app.cluster).accounts == [course.account]
    reconciling.reconcile(app.cluster)
    settle(app)
    reread(app)
    assert limits.of(teacher, app.cluster).accounts == ["normal", course.account]


class Owner:
    """Someone who may use two GPUs at once, which only the portal sees to."""

    def __init__(self, app):
        self.app, self.user = app, member(app, gpus=2)
        reread(app)

    def sends(self, options, body="sleep 300", name="a"):
        job = send(self.user, options, body, name)
        self.app.work()
        return Job.objects.get(pk=job.pk)

    def sees(self, job, **fields):
        eventually(lambda: self.app.tick() or Job.objects.filter(pk=job.pk, **fields).exists())


def test_jobs_that_cannot_start_now_keep_no_gpus(app, course):
    ada = Owner(app)
    failing = ada.sends("-c 1", "exit 1")
    never = ada.sends(f"--gres=gpu:2 -d afterok:{failing.remote_id}")
    behind_it = ada.sends(f"--gres=gpu:2 -d afterany:{never.remote_id}")
    ada.sees(never, reason="DependencyNeverSatisfied")
    held = ada.sends("--gres=gpu:1 --hold", name="on-hold")
    later = ada.sends("--gres=gpu:1 --begin=now+1hour")
    ada.sees(later, reason="BeginTime")
    assert [job.state for job in (behind_it, held)] == ["queued", "queued"]
    assert f"“on-hold” (#{held.remote_id})" in ada.sends("--gres=gpu:2 --begin=now+1hour").note
    assert ada.sends("--gres=gpu:2").remote_id


def test_a_sweeps_last_task_and_a_chain_each_count_once(app, course):
    ada = Owner(app)
    sweep = ada.sends("--gres=gpu:1 --array=0-2%2", "[ $SLURM_ARRAY_TASK_ID != 2 ] || sleep 300", name="tail")
    ada.sees(sweep, task_counts={"completed": 2, "running": 1})
    second = ada.sends(f"--gres=gpu:1 -d afterok:{sweep.remote_id}")
    beside = ada.sends("--gres=gpu:1")
    assert second.remote_id
    assert beside.remote_id
    too_many = ada.sends("--gres=gpu:1")
    assert (
        f"It waits for your job “tail” (#{sweep.remote_id})"
        in app.browser(ada.user).get(too_many.get_absolute_url()).text
    )
    assert not ada.sends(f"--gres=gpu:2 -d afterok:{second.remote_id}").remote_id
    assert ada.sends(f"--gres=gpu:2 -d afterok:{second.remote_id},afterany:{beside.remote_id}").remote_id


def test_a_sweep_from_an_assignment_or_a_template_fits_the_grant(app, course):
    student = enrol(app, course).user
    reread(app)
    fields = {"title": "Sweep", "source": "sweep", "locked": "command", "is_published": "on"}
    url = app.browser(course.lead).post(f"/courses/{course.pk}/assignments/new/", fields).url
    browser = app.browser(student)
    assert browser.post(url).status_code == 302
    assert "--array=0-5%2\n" in app.until(student.jobs.get(), "queued", "running", "completed").script
    for template in ("sweep", course.assignments.get().template_id):
        assert "--array=0-5%2\n" in browser.get(f"/jobs/new/?template={template}").context["script"]

    Grant.objects.filter(user=student).update(gpus=1)
    form = browser.get("/jobs/new/?template=ray").context["form"]
    assert "2 GPUs in all, 1 on each of 2 nodes, and the most that you can have here is 1." in (
        browser.post("/jobs/check/", form.typed()).text
    )
