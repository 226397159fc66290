"""What a waiting job's owner is told. Each reason is one that the lab's Slurm gave."""

import html
import re
from contextlib import contextmanager

from django.utils import timezone

from accounts.limits import Allowance
from clusters.models import ClusterState
from jobs import waiting
from jobs.models import Job
from tests.support import eventually
from tests.workspace.sessions.driving import started
from workspace.sessions.models import Session

GPU = "#SBATCH -p mig --mem=100 -t 5 --gres=gpu:%d"
CPU = "#SBATCH -p cpu --mem=100 -t 5"


@contextmanager
def limited(app, lab, *changes):
    """Each change is an entity and a limit, such as ("user bob", "MaxJobs=1")."""
    lab.run("; ".join(f"sacctmgr -i modify {entity} set {limit}" for entity, limit in changes))
    app.use(lab.site())
    app.tick()
    ClusterState.objects.update(catalog_due_at=timezone.now())
    try:
        yield
    finally:
        lab.run("; ".join(f"sacctmgr -i modify {e} set {re.sub('[0-9]+$', '-1', limit)}" for e, limit in changes))


def told(app, job, reason):
    def has_reason():
        app.tick()
        return Job.objects.filter(pk=job.pk, reason=reason).first()

    return waiting.why(eventually(has_reason))


def sent(app, body, user="alice"):
    return app.until(app.request(body, user), "queued", "running", "completed", "failed", "cancelled")


def test_a_notebook_that_holds_the_one_gpu_is_named_and_stopped_from_the_page_that_waits(app, lab):
    bob, api = app.browser("bob"), app.api("bob")
    with limited(app, lab, ("user bob", "GrpTRES=gres/gpu=1")):
        bob.get("/")
        app.tick()
        holder = started(app, bob, "terminal", gpu="1g.24gb")
        Session.objects.update(app="jupyter")  # JupyterLab itself would take seconds to start.
        sent(app, f"{CPU}\nsleep 300", "bob")
        for form in ("/jobs/new/", "/sessions/new/terminal/"):
            notice = re.search(r'id="would-wait".*', bob.get(form).text)[0]
            assert "Your notebook holds your one GPU. This one would wait" in notice
            assert f'href="{holder.get_absolute_url()}"' in notice
        job, too_large = (sent(app, f"{GPU % count}\ntrue", "bob") for count in (1, 2))
        second = started(app, bob, "terminal", "waiting", gpu="1g.24gb")
        words = "Your notebook holds your one GPU. This one can start when that ends."
        assert told(app, job, "AssocGrpGRES").text == told(app, second.job, "AssocGrpGRES").text == words
        assert told(app, too_large, "AssocGrpGRES") == waiting.Wait(
            "It asks for 2 GPUs, and you may use 1 GPU at once. Cancel it and ask for less."
        )
        for route in (f"jobs/{job.pk}", f"sessions/{second.pk}"):
            shown = api.get(f"/api/v1/{route}").json()
            assert shown["message"] == words
            assert [other["id"] for other in shown["waits_for"]] == [str(holder.job_id)]
        assert "notebook" not in api.get("/api/v1/jobs").text
        assert words in bob.get(job.get_absolute_url()).text

        page = bob.get(second.get_absolute_url()).text
        assert words in page
        listed = re.search(r'(?s)<ul id="in-the-way".*?</ul>', page)[0]
        assert f'href="{holder.get_absolute_url()}"' in listed
        action = re.search('action="(.*?)"', listed)[1]
        fields = {name: html.unescape(value) for name, value in re.findall(r'name="(\w+)" value="(.*?)"', listed)}
        assert [bob.post(action, fields).url for _click in range(2)] == [second.get_absolute_url()] * 2
        assert bob.post(action, {"next": "//example.org/"}).url == holder.job.get_absolute_url()
        app.until(job, "completed")


def test_a_shared_limit_is_told_from_ones_own_and_names_nobody_else(app, lab, monkeypatch):
    changes = [("account course", "GrpTRES=gres/gpu=1"), ("qos short", "MaxJobsPU=1"), ("user bob", "GrpTRES=cpu=3")]
    with limited(app, lab, *changes):
        app.until(app.request(f"{GPU % 1} -J carols-own\nsleep 300", "carol"), "running")
        app.until(app.request(f"{GPU % 1} -J elsewhere -A normal\nsleep 300"), "running")
        in_qos = app.until(app.request(f"{CPU} -J brief -q short\nsleep 300"), "running")
        cores = app.until(app.request(f"{CPU} -J cores -c 2\nsleep 300", "bob"), "running")
        grouped, second = sent(app, f"{GPU % 1} -A course\ntrue"), sent(app, f"{CPU} -q short\ntrue")
        more_cores = sent(app, f"{CPU} -c 2\ntrue", "bob")
        wait = told(app, grouped, "AssocGrpGRES")
        assert wait.text.startswith("Everyone in your group shares one limit on GPUs, and this job does not fit")
        assert not wait.others
        assert "carol" not in app.browser("alice").get(grouped.get_absolute_url()).text
        assert told(app, second, "QOSMaxJobsPerUserLimit").text.startswith(
            f"Your job “brief” (#{in_qos.remote_id}) is running, and you may run no more jobs at once."
        )
        assert told(app, more_cores, "AssocGrpCpuLimit").text.startswith(
            f"Your job “cores” (#{cores.remote_id}) holds 2 CPU cores. You may use 3 CPU cores at once, and this one"
        )
        enrolled = {"course": Allowance("course", "Deep Learning", gpus=1, is_enrolment=True)}
        monkeypatch.setattr("accounts.limits.held_by", lambda *_: enrolled)
        assert told(app, grouped, "AssocGrpGRES").text.startswith("Everyone in Deep Learning shares one limit")


def test_the_job_that_another_depends_on_is_named_as_far_as_privacy_allows(app, lab):
    app.use(lab.site(others_jobs="anonymous"))
    first, fails = sent(app, f"{CPU} -J first\nsleep 300"), sent(app, f"{CPU} -J fails -H\nfalse")
    bobs = sent(app, f"{CPU} -J private -H\ntrue", "bob")

    def after(condition, options=""):
        return sent(app, f"{CPU} -d {condition} {options}\ntrue")

    plain, namesake = after(f"afterok:{first.remote_id}"), after("singleton", "-J first")
    never = after(f"afterok:{first.remote_id}:{fails.remote_id}", "-J never")
    killed = after(f"afterok:{fails.remote_id}", "--kill-on-invalid-dep=yes")
    either = after(f"afterok:{fails.remote_id}?afterok:{first.remote_id}")
    chained, foreign = after(f"afterany:{never.remote_id}"), after(f"afterany:{bobs.remote_id}")
    lab.run(f"scontrol release {fails.remote_id}")
    app.until(fails, "failed")

    name, cause = (
        f"your job “first” (#{first.remote_id})",
        f"your job “fails” (#{fails.remote_id}) had to succeed first",
    )
    assert told(app, never, "DependencyNeverSatisfied").text.startswith(f"It will never start, because {cause}")
    app.until(killed, "cancelled")
    assert told(app, killed, "DependencyNeverSatisfied").text.startswith(f"The cluster cancelled it, because {cause}")
    for job in (plain, either):
        assert told(app, job, "Dependency").text == f"It waits for {name} to succeed, and then starts by itself."
    assert told(app, namesake, "Dependency").text.startswith(f"It waits for {name} to end, because only one job")
    assert f"“never” (#{never.remote_id}), which can never start" in told(app, chained, "Dependency").text
    page = app.browser("alice").get(never.get_absolute_url()).text
    listed = re.search(r'(?s)<ul id="in-the-way".*?</ul>', page)[0]
    assert f'href="{fails.get_absolute_url()}"' in listed
    assert "<form" not in listed

    for level, words, is_linked in (
        ("named", f"job “private” (#{bobs.remote_id})", True),
        ("anonymous", f"job #{bobs.remote_id}", True),
        ("hidden", f"job #{bobs.remote_id}", False),
    ):
        app.use(lab.site(others_jobs=level))
        (other,) = told(app, foreign, "Dependency").others
        assert (other.words, bool(other.url), other.job) == (words, is_linked, None)
