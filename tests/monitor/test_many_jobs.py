"""An admin acts on many jobs at once, and the report on each is what the cluster shows."""

from lxml import html

from accounts.models import Notice
from clusters.models import QueueEntry
from jobs import remote_calls
from jobs.models import Job
from monitor import many_jobs
from schedulers.errors import Unavailable
from tests.accounts.test_many_people import report
from tests.monitor.test_operating import audited, carol, listed, sbatch  # noqa: F401
from tests.support import eventually
from tests.support.forms import Form

PAGE = "/cluster/queue/many/"


def test_on_slurm_each_job_is_changed_once_and_its_owner_gets_one_notice(app, lab, carol):  # noqa: F811
    owner = app.browser("bob")
    running, ended = sbatch(lab, "-t 10"), sbatch(lab, "-t 10 --begin=now+1hour")
    waiting, array = sbatch(lab, "-t 10 --begin=now+1hour"), sbatch(lab, "-a 0-2%1 -t 10")
    others = lab.run("sbatch --parsable -o /dev/null -t 10 --begin=now+1hour --wrap true", "alice")
    listed(app, running, "running")
    eventually(lambda: app.tick() or QueueEntry.objects.filter(job_id=array).count() == 2)
    listed(app, others, "queued")
    browser = app.browser(carol)
    picked = html.fromstring(browser.get(f"{PAGE}?user=bob").text).xpath("//input[@name='picked']/@value")
    assert len(picked) == 5
    lab.run(f"scancel {ended}")

    def act(button, **typed):
        said = report(Form(browser, PAGE, button).send(picked=picked, reason="Exam week", **typed))
        return {result: {name.split()[0]: words for name, words in rows.items()} for result, rows in said.items()}

    said = act("Hold")
    assert set(said["done"]) == {waiting, array}
    assert "it had already started" in said["unchanged"][running]
    assert "it had already ended" in said["unchanged"][ended]
    assert lab.run(f"squeue -h -j {waiting} -o %r") == "JobHeldAdmin"
    assert audited() == ["job.hold"] * 2
    assert Notice.objects.get().subject == "An admin has changed 2 jobs of yours"

    assert set(act("Extend", time="30m")["done"]) == {running, waiting, array}
    assert lab.run("squeue -h -r -u bob -o %l").split() == ["40:00"] * 5
    assert list(act("Cancel the jobs")["done"])[-1] == running
    eventually(lambda: lab.run("squeue -h -o %i") == others)
    stopped = eventually(lambda: app.tick() or Job.with_shell.filter(remote_id=running, state="cancelled").first())
    assert "An admin cancelled it: Exam week" in owner.get(stopped.get_absolute_url()).text
    assert [event.kind for event in stopped.events.filter(actor=carol)] == ["extended", "cancel_asked"]


def test_jobs_that_were_not_tried_are_named_and_one_click_goes_on_with_them(app, monkeypatch):
    jobs = [app.until(app.request("sleep 600"), "running") for _ in range(3)]
    browser = app.browser(app.user("boss", admin=True))
    assert "Tick at least one" in Form(browser, PAGE, "Cancel the jobs").send(reason="Why").text

    def down(*_arguments, **_options):
        raise Unavailable("The cluster is not answering.")

    with monkeypatch.context() as patch:
        patch.setattr(remote_calls, "look", down)
        page = Form(browser, PAGE, "Cancel the jobs").send(picked=[999, *(job.remote_id for job in jobs)], reason="Why")
    assert list(report(page)["unchanged"].values()) == ["It had left the queue.", "The cluster is not answering."]
    assert len(report(page)["untried"]) == 2
    assert audited() == []

    with monkeypatch.context() as patch:
        patch.setattr(many_jobs, "TIME_LIMIT_SECONDS", 0)
        rest = Form(browser, PAGE, "Go on with the rest", page)
        page = rest.send()
    assert {result: len(rows) for result, rows in report(page).items()} == {"done": 1, "untried": 2}
    assert rest.send().status_code == 302
    assert list(report(Form(browser, PAGE, "Go on with the rest", page).send())) == ["done"]
    assert audited() == ["job.cancel"] * 3
    for job in jobs:
        assert app.until(job, "cancelled").cancel_note == "An admin cancelled it: Why"
