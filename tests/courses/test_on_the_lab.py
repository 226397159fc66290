import io
import os
import time
import zipfile
from datetime import date, timedelta

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.utils import timezone

from accounts.models import User
from accounts.provisioning import helper_client, reconciling
from clusters import snapshots
from clusters.models import ClusterState
from courses import approval, lab_hours, reporting
from courses.models import Course, Member
from jobs import presets
from jobs.forms import DEFAULTS
from jobs.models import Job
from schedulers.errors import Refused
from tests.support import eventually
from tests.support.courses import course_of, enrol, settle


@pytest.fixture(autouse=True)
def _on_the_lab(app, lab):
    app.use(lab.site())


def until_known(app, student):
    def is_known():
        settle(app)
        return any(each.user == student.user.cluster_username for each in snapshots.catalog(app.cluster).associations)

    eventually(is_known)


def test_totals_agree_with_sacct(app, lab):
    course = course_of(app, gpus=4)
    login = enrol(app, course).user.cluster_username

    def sbatch(options):
        return lab.run(f"sbatch --parsable {options}", login)

    sbatch("--gres=gpu:1 -c 2 --wrap 'srun sleep 2; srun timeout 2 yes >/dev/null; true'")
    sbatch("-p a100 --gres=gpu:1 --array=0-1 --wrap 'sleep 3; exit $SLURM_ARRAY_TASK_ID'")
    requeued = sbatch("--gres=gpu:1 --wrap 'sleep $((SLURM_RESTART_COUNT ? 2 : 60))'")
    eventually(lambda: lab.job(requeued)["RunTime"] >= "00:00:02")
    lab.run(f"scontrol requeue {requeued}")
    eventually(lambda: lab.job(requeued)["JobState"] == "PENDING")
    lab.run(f"sleep 2; scontrol update job {requeued} StartTime=now")  # Sooner, the node refuses its credential.
    eventually(lambda: not lab.run(f"squeue -h -u {login}"))
    sbatch("-p a100 --gres=gpu:2 --wrap 'sleep 300'")

    def agree():
        time.sleep(1)
        settle(app)
        rows = lab.run(
            f"sacct -a -X -D -nP -S now-1hour -A {course.account} -o ElapsedRaw,CPUTimeRaw,AllocTRES"
        ).splitlines()
        gpu = cpu = 0
        for seconds, cpu_seconds, tres in (row.split("|") for row in rows):
            held = dict(each.split("=") for each in tres.split(",") if each)
            gpu += int(seconds) * (int(held.get("gres/gpu:a100", 0)) + int(held.get("gres/gpu:1g.24gb", 0)) / 4)
            cpu += int(cpu_seconds)
        total = reporting.Span([course], date.min, date.max).total
        # Only the job that runs can differ: by a second, on its two cards.
        is_close = abs(total.gpu_hours * 3600 - gpu) < 2.001 and abs(total.cpu_hours * 3600 - cpu) < 1.001
        return len(rows) == 6 and is_close and total.efficiency and (total.jobs, total.failures) == (5, 1) and total

    assert 0 < eventually(agree).efficiency < 50


def test_totals_agree_with_sreport_across_midnight(app, lab):
    """sreport counts whole hours that are over, so accounting's own rows are moved into the past."""
    course = course_of(app)
    login = enrol(app, course).user.cluster_username
    ids = [lab.run(f"sbatch --parsable --gres=gpu:2 -c 3 {each} --wrap 'srun true'", login) for each in ("", "-p a100")]
    # The name too, because 22.05 records a stand-in for a short job first.
    recorded = f"sacct -aXnP -j {','.join(ids)} -o JobName,State"
    eventually(lambda: lab.run(recorded).split() == ["wrap|COMPLETED"] * 2)
    midnight = int(time.time()) // 86_400 * 86_400 - 86_400
    moves = [
        f"update lab_job_table set time_submit={start}, time_eligible={start}, time_start={start}, time_end={end} "
        f"where id_job={number};"
        for number, start, end in ((ids[0], midnight - 5000, midnight + 777), (ids[1], midnight + 100, midnight + 4321))
    ]
    moves.append("delete from lab_event_table where node_name != '';")  # Other tests drain nodes.
    moves.append(f"update ignore lab_event_table set time_start={midnight - 10**5};")
    lab.run("mariadb slurm_acct_db", stdin="".join(moves))
    today = timezone.localdate()
    lab.run(f"sacctmgr -i rollup {today - timedelta(days=2)} {today}")
    ClusterState.objects.update(history_from=None)
    eventually(lambda: settle(app) or reporting.Span([course], date.min, date.max).total.gpu_hours > 3)
    for day in (today - timedelta(days=2), today - timedelta(days=1)):
        report = "sreport -nP -t seconds -T cpu,gres/gpu:a100,gres/gpu:1g.24gb cluster AccountUtilizationByUser"
        report += f" accounts={course.account}"
        rows = lab.run(f"{report} start={day} end={day + timedelta(days=1)} format=Login,TresName,Used").splitlines()
        used = {name: int(seconds) for user, name, seconds in (row.split("|") for row in rows) if user == login}
        total = reporting.Span([course], day, day).total
        wanted = (used["gres/gpu:a100"] + used["gres/gpu:1g.24gb"] / 4, used["cpu"])
        assert (total.gpu_hours * 3600, total.cpu_hours * 3600) == pytest.approx(wanted, abs=1)


def test_slurm_has_the_limits_and_a_lab_hour_that_jobs_use_unasked(app, lab):
    course = course_of(app, all_gpus=3, lab_nodes=1, lab_hours=1)
    login = enrol(app, course).user.cluster_username

    def limits(user):
        rows = lab.run(f"sacctmgr -nP show assoc account={course.account} format=User,GrpTRES,GrpTRESMins").splitlines()
        return next(row.split("|")[1:] for row in rows if row.startswith(f"{user}|"))

    assert (limits("")[0], limits(login)[0]) == ("gres/gpu=3", "gres/gpu=2")
    assert {"gres/gpu=2400", "gres/gpu:1g.24gb=2400", "gres/gpu:a100=600"} <= set(limits(login)[1].split(","))
    assert "gres/gpu:a100=6000" in limits("")[1]
    lab.run(f"sacctmgr -i modify user {login} set GrpTRESMins=gres/gpu:a100=9")
    assert "GrpTRESMins" in reconciling.reconcile(app.cluster)[0].text
    approval.change(course, course.lead, {"member_hours": None, "all_gpus": None})
    settle(app)
    assert (limits("")[0], limits(login)[1]) == ("", "")
    with pytest.raises(Refused, match="not the portal's"):
        helper_client.call(
            app.cluster, "set-group", name="normal", owner=course.mark.hex, parent="root", gpus=0, budget={}
        )

    now = timezone.now()
    lab_hours.add(course, course.lead, weekday=now.weekday(), starts=now.time(), minutes=30, partition="a100", nodes=1)
    try:
        settle(app)
        assert (Course.objects.get().fault, lab.run("scontrol -o show res").count(course.account + ".lab")) == ("", 3)
        options = "--parsable -p a100 --gres=gpu:1 -t 60 --wrap 'sleep 30'"
        outsider, student = (lab.run(f"sbatch {options}", user) for user in ("bob", login))
        eventually(lambda: lab.job(student)["JobState"] == "RUNNING")
        assert (lab.job(student)["Reservation"].startswith(course.account), lab.job(outsider)["JobState"]) == (
            True,
            "PENDING",
        )
    finally:
        lab.clear()
        course.labs.all().delete()
        settle(app)
    assert "No reservations" in lab.run("scontrol show res")


def test_an_assignment_and_what_the_staff_can_read(app, lab):
    course = course_of(app)
    assistant, student = enrol(app, course, "assistant"), enrol(app, course)
    until_known(app, student)
    login, client, staff = student.user.cluster_username, app.browser(student.user), app.browser(assistant.user)
    typed = {
        name: [value] for name, value in (DEFAULTS | {"command": "./bin/run", "stdout": "out", "time": "5 min"}).items()
    }
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("lab/bin/run", "#!/bin/sh\ncat answer")
        archive.writestr("lab/answer", "blank")
    fields = {
        "title": "Lab 1",
        "source": presets.save(course.lead, "Mine", typed).pk,
        "locked": "time",
        "is_published": "on",
    }
    zipped = SimpleUploadedFile("lab.zip", file.getvalue())
    url = app.browser(course.lead).post(f"/courses/{course.pk}/assignments/new/", fields | {"starters": zipped}).url
    form = client.post(url, {"form": "1"}, follow=True).context["form"]
    assert {"time", "account", "folder"} <= set(form.locked)
    assert app.browser("bob").get(f"/jobs/new/?template={form.preset.key}").status_code == 404
    lab.run(f"echo '<mine>' >{course.account}/lab-1/answer", login)
    for _click in range(2):
        client.post(url, {"_once": "one"})
    job = app.until(Job.objects.get(), "completed")
    page = f"/courses/{course.pk}/jobs/{job.pk}/"
    assert all(words in staff.get(page).text for words in ("&lt;mine&gt;", "./bin/run"))
    assert [each.get(page).status_code for each in (client, app.browser("chief"))] == [403, 403]

    lab.run(f"sacctmgr -i add user {login} account=normal; sleep 0.5")
    User.objects.filter(cluster_username=login).update(standing_access=True)
    other = app.until(app.request("#SBATCH -A normal\necho private", login), "completed")
    assert staff.get(f"/courses/{course.pk}/jobs/{other.pk}/").status_code == 404
    os.utime(lab.root / f"home/{login}/{course.account}/lab-1/out", (time.time() + 60,) * 2)
    assert "what another job wrote" in staff.get(page).text
    appending = app.until(app.request("#SBATCH -o shared --open-mode=append\ntrue", login), "completed")
    assert "what another job wrote" in staff.get(f"/courses/{course.pk}/jobs/{appending.pk}/").text
    lab.run("sbatch --wrap 'echo by hand'", login)
    runs = eventually(lambda: settle(app) or list(staff.get(f"/courses/{course.pk}/jobs/?from=shell").context["page"]))
    assert ["by hand" in staff.get(f"/courses/{course.pk}/runs/{each.pk}/").text for each in runs] == [True]
    assert Member.objects.get(pk=student.pk).used_hours < 0.01
