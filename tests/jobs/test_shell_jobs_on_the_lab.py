"""Jobs that are sent with plain sbatch, on real Slurm."""

from datetime import timedelta

from django.core import mail

from accounts.models import Notice
from clusters import connections
from clusters.models import PastRun
from jobs.models import Job, ShellCursor
from jobs.webhooks import sending
from jobs.webhooks.models import Delivery
from schedulers.slurm import origin, script
from tests.support import eventually
from tests.support.courses import course_of, enrol
from tests.support.people import configure

CRASH = "#!/bin/bash\n#SBATCH -o unused.log -t 5\n[[ $SLURM_ARRAY_TASK_ID != 2 ]] || python3 -c 'import absent'\n"
SLEEP = "#!/bin/bash\n#SBATCH --mail-type=ALL -t 5\necho awake\nsleep 300\n"


def sbatch(lab, user, options, text):
    command = f"mkdir -p by-hand && cd by-hand && cat >job.sh && sbatch --parsable -p cpu {options} job.sh"
    return lab.run(command, user, stdin=text)


def listed(app, number, state):
    return eventually(lambda: app.tick() or Job.with_shell.filter(remote_id=number, state=state).first())


def test_a_job_from_a_shell_is_followed_read_copied_and_cancelled(app, lab):
    app.use(lab.site())
    configure(app, api={"webhook_hosts": ["hooks.invalid"]})
    browser, api, stranger = app.browser("bob"), app.api("bob"), app.browser("carol")
    sending.add(app.user("bob"), "https://hooks.invalid/")  # Nothing is sent, since that task is not run.
    array = sbatch(lab, "bob", "-a 1-3 -c 2 -o 'task %a.log'", CRASH)
    numbers = [sbatch(lab, "bob", options, SLEEP) for options in ("-J up --mem=99M", "--hold")]
    crashed, running, held = map(listed, [app] * 3, [array, *numbers], ["failed", "running", "queued"])

    assert not Job.with_shell.filter(origin__isnull=False).exists()
    assert not Job.with_shell.exclude(script="", examine_at=None, diagnosis__isnull=True).exists()
    page = browser.get("/jobs/").text
    assert all(str(job.pk) in page for job in (crashed, running, held))
    assert [job["from_shell"] for job in api.get(f"/api/v1/jobs?search={array}").json()["items"]] == [True]
    assert api.get("/api/v1/jobs?from_shell=false").json()["count"] == 0
    assert running.get_absolute_url() in browser.get(f"/cluster/queue/{running.remote_id}/").text
    assert f"up #{running.remote_id}" in browser.get("/jobs/new/").text
    assert stranger.get(crashed.get_absolute_url()).status_code == 404

    detail = api.get(f"/api/v1/jobs/{crashed.pk}").json()
    assert detail["script"] == CRASH
    assert (detail["diagnosis"]["cause"], detail["diagnosis"]["task"]) == ("python-module-missing", "2")
    assert "No module named" in browser.get(f"/jobs/{crashed.pk}/log/stdout/?task=2").text
    assert eventually(lambda: "awake" in browser.get(f"/jobs/{running.pk}/log/stdout/").text)

    form = browser.get(f"/jobs/paste/?from={crashed.pk}").context["form"]
    assert form.is_valid()
    copy = script.parse(form.cleaned_data["script"])
    asked = {name: copy.text(name) for name in ("array", "cpus-per-task", "partition", "output")}
    assert asked == {
        "array": "1-3",
        "cpus-per-task": "2",
        "partition": "cpu",
        "output": f"{crashed.folder}/task %a.log",
    }
    assert form.cleaned_data["folder"] == "/home/bob/by-hand"

    wrapped = listed(app, lab.run("sbatch --parsable --wrap 'echo -t 4' -J 'a b' -p cpu -c 2", "bob"), "completed")
    form = browser.get(f"/jobs/paste/?from={wrapped.pk}").context["form"]
    assert form.is_valid()
    copy = script.parse(form.cleaned_data["script"])
    assert [copy.text(name) for name in ("job-name", "partition", "cpus-per-task", "time")] == [
        "a b",
        "cpu",
        "2",
        "01:00:00",
    ]

    assert api.post("/api/v1/jobs/cancel", {"which": "all"}, "application/json").json() == {"count": 0}
    browser.post("/jobs/cancel/", {"which": "all"})
    assert not Job.with_shell.exclude(cancel_asked_at=None).exists()
    body = {"which": "waiting", "with_shell": True}
    assert api.post("/api/v1/jobs/cancel", body, "application/json").json() == {"count": 1}
    listed(app, held.remote_id, "cancelled")
    assert lab.job(running.remote_id)["JobState"] == "RUNNING"
    browser.post(f"/jobs/{running.pk}/cancel/")
    ended = listed(app, running.remote_id, "cancelled")
    assert [event.kind for event in ended.events.all()] == ["created", "started", "cancel_asked", "cancelled"]
    assert (Delivery.objects.count(), Notice.objects.count(), mail.outbox) == (0, 0, [])
    assert Job.with_shell.filter(remote_id__in=[array, *numbers]).count() == 3


def test_a_job_that_only_accounting_knows_is_shown_to_its_owner_and_the_courses_staff(app, lab):
    app.use(lab.site())
    configure(app, access={"require_ssh_key": False})
    course = course_of(app)
    student = enrol(app, course).user
    login, shell = student.cluster_username, connections.shell(app.cluster)
    with lab.configured("s/^AccountingStoreFlags=.*/AccountingStoreFlags=job_script\\nMinJobAge=2\\nPrivateData=jobs/"):
        number = sbatch(lab, login, f"-A {course.account} -a 2 -o own.log", CRASH)
        private = sbatch(lab, "bob", "", CRASH)
        eventually(lambda: not lab.run(f"squeue -h -t all -o %F | grep -x -e {number} -e {private} || true"), 120)
        owner, staff = app.browser(student), app.browser(course.lead)
        job = listed(app, number, "failed")

        assert list(staff.get(f"/courses/{course.pk}/jobs/").context["page"]) == [job]
        page = staff.get(f"/courses/{course.pk}/jobs/{job.pk}/")
        assert page.context["job"].script == CRASH
        assert page.context["diagnosis"]["cause"] == "python-module-missing"
        assert "sbatch --parsable" not in page.text
        assert "sbatch --parsable" in owner.get(job.get_absolute_url()).text
        if lab.release >= "24.05":
            assert page.context["job"].origin["output"].endswith("by-hand/own.log")
        assert "No module named" in page.context["outputs"][0].html

        times = {"started_at": job.started_at, "ended_at": job.ended_at + timedelta(seconds=1)}
        Job.with_shell.create(owner=student, cluster="lab", account="thesis", from_shell=True, **times)
        assert "may hold what another job wrote" in staff.get(f"/courses/{course.pk}/jobs/{job.pk}/").text

        noticed = job.ended_at + timedelta(hours=8)  # The portal was down when it ended.
        lost = {"state": "running", "missing_since": noticed, "ended_at": noticed, "origin": None, "script": ""}
        Job.with_shell.filter(pk=job.pk).update(**lost)
        assert owner.get(job.get_absolute_url()).context["job"].script == CRASH

        nothing = ("", origin.Origin())
        assert origin.read(shell, number, as_user=login, alive_at=job.ended_at - timedelta(days=30)) == nothing
        assert origin.read(shell, private, as_user=login, alive_at=job.ended_at) == nothing


def test_a_job_is_asked_about_until_slurm_has_said_all_and_can_then_run_again(app, lab):
    app.use(lab.site())
    browser, send = app.browser("alice"), "SBATCH_ACCOUNT=course sbatch --parsable -p cpu --comment 'a note' -c 2"
    lab.run("mkdir -p by-hand; cat >by-hand/fit", "alice", stdin="#!/bin/bash\n#SBATCH -t 5 -A normal\ntrue\n")
    numbers = [lab.run(f"cd by-hand; {send} fit {arguments}", "alice") for arguments in ("", "0.01")]
    job, with_arguments = (listed(app, number, "completed") for number in numbers)
    parts = "#!/bin/bash\n#SBATCH -p cpu --hold\n#SBATCH hetjob\n#SBATCH -p cpu\ntrue\n"
    lab.run(f"scancel {listed(app, het := lab.run('sbatch --parsable', 'alice', stdin=parts), 'queued').remote_id}")

    with lab.profile("alice", "scontrol() { return 1; }; export -f scontrol", ".profile"):
        assert "Reload the page to try again" in browser.get(job.get_absolute_url()).text
    page = browser.get(job.get_absolute_url())
    assert "#SBATCH -t 5 -A normal" in page.context["job"].script
    assert "none of the variables" in page.text

    browser.post(f"/jobs/{job.pk}/again/")
    again = lab.job(app.until(Job.objects.get(), "completed").remote_id)
    assert [again[name] for name in ("Account", "CPUs/Task", "WorkDir")] == ["course", "2", "/home/alice/by-hand"]
    assert "Run again" not in browser.get(with_arguments.get_absolute_url()).text
    assert browser.post(f"/jobs/{with_arguments.pk}/again/").status_code == 302
    assert Job.objects.count() == 1

    second = int(het) + 1
    eventually(lambda: app.tick() or PastRun.objects.filter(record_id=second, number__isnull=False).exists())
    eventually(
        lambda: (
            app.tick()
            or ShellCursor.objects.get(login="alice").run_number >= PastRun.objects.get(record_id=second).number
        )
    )
    assert [job.state for job in Job.with_shell.filter(remote_id__in=[het, second])] == ["cancelled"]
