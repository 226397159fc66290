"""The portal on real Slurm with less accounting than the lab has, or with more of it kept private."""

from datetime import timedelta
from uuid import uuid4

import pytest
from django.utils import timezone

from accounts import limits
from accounts.models import Adoption
from accounts.provisioning import reconciling
from clusters import connections, history, polling, snapshots
from clusters.ledger import runs
from clusters.ledger.prices import Prices
from clusters.models import ClusterState, PastRun
from courses.models import Course
from jobs import submission, tracking
from jobs.checks.review import Proposal, apply_fix, review
from jobs.forms import DEFAULTS
from jobs.models import Job
from operations import health
from operations.adopting import past_usage
from operations.findings import find
from operations.probes.cluster import Probe
from tests.support import eventually
from tests.support.courses import course_of, enrol
from tests.support.people import ask, configure, member, person
from tests.support.slurm_settings import accounting_with, advised, shown, slurmdbd_with, slurmrestd_alone


def use(app, lab, transport="ssh"):
    app.use(lab.site(transport))
    configure(app, access={"require_ssh_key": False})
    reread(app)


def reread(app):
    turn = polling.Turn(app.cluster)
    turn.read_nodes()
    turn.read_catalog()


def doctor(app, check):
    return find("", getattr(Probe(app.cluster), check))


def send(user, options, body):
    script = f"#!/bin/bash\n#SBATCH -t 5 {options}\n{body}\n"
    return submission.request_job(user=user, cluster_name="lab", script=script, key=uuid4().hex)


def cards_charged(app, job):
    """Return how many whole cards the job paid for, for each second that it ran."""
    [run] = [runs.Entry.of(row).run for row in PastRun.objects.filter(job_id=job.remote_id)]
    return Prices(app.cluster).of_run(run) * 3600 / (run.ended_at - run.started_at).total_seconds()


def approval_page(app, user):
    return app.browser(person(role="reviewer")).get(ask(app, user).get_absolute_url()).text


def test_with_no_accounting_a_course_runs_jobs_that_end_truly_and_cost_their_gpus(app, lab):
    with accounting_with(lab, "/^AccountingStor/d; s/ Default=YES//"):
        eventually(lambda: "slurmdbd" not in shown(lab, "AccountingStorageType"))
        use(app, lab)
        course = course_of(app)
        student = enrol(app, course).user
        assert not student.accounts.get().failures
        assert "no accounting" in Course.objects.get().fault

        pasted = Proposal(student, app.cluster, "#!/bin/bash\n#SBATCH -t 5 --gres=gpu:rtx6000:1\ntrue\n")
        [problem] = [problem for problem in review(pasted).problems if problem.code == "no-partition"]
        assert "--partition=gpu-gen" in apply_fix(pasted, problem.key)
        fields = DEFAULTS | {"command": "true", "key": uuid4().hex, "anyway": "1"}
        assert app.browser(student).post("/jobs/new/", fields).status_code == 302
        app.until(student.jobs.get(), "completed")

        job = app.until(send(student, "-p mig -n 2 --gpus-per-task=1", "sleep 2; exit 3"), "failed")
        assert (job.exit_code, job.account) == (3, course.account)
        assert cards_charged(app, job) == pytest.approx(2 / 4)

        assert "AccountingStorageType=accounting_storage/slurmdbd" in advised(doctor(app, "accounting"))
        assert "no accounting" in doctor(app, "grants").text
        assert "Slurm has no accounting" in approval_page(app, person())
        assert doctor(app, "ended_jobs").level == "ok"
        assert "no default partition" in find("", Probe(app.cluster, user="bob").shared_home).fix

        with slurmrestd_alone(lab) as url:
            app.use(lab.site("rest", rest={"url": url}))
            reread(app)
            assert snapshots.catalog(app.cluster).needs_partition
            job = app.until(send(student, "-p mig -n 2 --gpus-per-task=1", "sleep 2"), "completed")
            assert cards_charged(app, job) == pytest.approx(2 / 4)
            assert "no accounting" in doctor(app, "grants").text


def test_where_slurm_counts_no_gpus_people_get_access_and_the_doctors_lines_mend_it(app, lab):
    with accounting_with(
        lab, "s|^AccountingStorageTRES.*|AccountingStorageTRES=license/x\\nLicenses=x|; /Enforce=assoc/d"
    ):
        eventually(lambda: "gres" not in shown(lab, "AccountingStorageTRES"))
        use(app, lab, "rest")
        ada = member(app, gpus=2, hours=1)
        reread(app)
        limits_of = f"sacctmgr -nP show associations user={ada.cluster_username} format=MaxWall,GrpTRES"
        assert lab.run(limits_of) == "01:00:00|"
        job = app.until(send(ada, "-p gpu-gen --gres=gpu:rtx6000:2", "sleep 2"), "completed")
        eventually(lambda: app.tick() or PastRun.objects.get(job_id=job.remote_id).number)  # Now it is accounting's.
        assert cards_charged(app, job) == pytest.approx(2)
        for transport, options in (("ssh", "--gres=gpu:1"), ("rest", "")):
            use(app, lab, transport)
            whole = app.until(send(app.user("alice"), f"-p a100 --exclusive {options}", "sleep 1"), "completed")
            eventually(lambda whole=whole: app.tick() or PastRun.objects.get(job_id=whole.remote_id).number)
            assert cards_charged(app, whole) == pytest.approx(4)

        lines = advised(doctor(app, "grants"))
        assert advised(doctor(app, "accounting")) == lines[1:]
        assert lines[1].startswith("AccountingStorageTRES=license/x,gres/gpu,gres/gpu:1g.24gb,")
        with accounting_with(lab, f"/^AccountingStorageTRES/c {lines[0]}\\n{lines[1]}"):
            eventually(lambda: "gres" in shown(lab, "AccountingStorageTRES"))
            assert [doctor(app, check).level for check in ("accounting", "grants")] == ["ok", "ok"]
            reconciling.reconcile(app.cluster)
            app.work()
            assert lab.run(limits_of) == "01:00:00|gres/gpu=2"


def test_the_doctors_command_takes_an_overriding_limit_off_a_qos(app, lab):
    app.use(lab.site())
    lab.run("sacctmgr -i modify qos normal set MaxWall=10:00:00 GrpTRES=gres/gpu=8")
    try:
        [command] = advised(doctor(app, "grants"))
        lab.run(command)
        assert doctor(app, "grants").level == "ok"
    finally:
        lab.run("sacctmgr -i modify qos normal set MaxWall=-1 GrpTRES=gres/gpu=-1 || true")


def test_what_slurmdbd_alone_keeps_private_loses_no_job_and_is_shown_to_nobody_else(app, lab):
    with slurmdbd_with(lab, PrivateData="jobs,users"), lab.configured("$a MinJobAge=2"):
        eventually(lambda: shown(lab, "MinJobAge") == "2 sec")
        use(app, lab)
        alice = app.user("alice")
        assert not limits.of(alice, app.cluster).lacks_account
        app.tick()
        assert "slurmdbd.conf" in find("", lambda: health.polling(app.cluster)).text
        assert advised(doctor(app, "ended_jobs")) == ["MinJobAge=300"]

        # Both come and go between two readings of the queue, and the answer to one was lost.
        seen, lost = (send(alice, "-J private-run --gres=gpu:2", f"sleep 2; exit {code}") for code in (3, 0))
        for job in (seen, lost):
            submission.submit(job.pk)
        from_a_shell = lab.run("sbatch --parsable -o /dev/null --wrap true", "carol")
        first_id = Job.objects.get(pk=lost.pk).remote_id
        long_ago = timezone.now() - tracking.SUBMIT_TIMEOUT
        Job.objects.filter(pk=lost.pk).update(state="submitting", remote_id="", claimed_at=long_ago)
        eventually(lambda: not lab.ids_with(seen.marker) and not lab.ids_with(lost.marker), 100)
        assert app.until(lost, "completed").remote_id == first_id
        assert cards_charged(app, app.until(seen, "failed")) == pytest.approx(2 / 4)
        assert "keeps past jobs from the portal" in app.browser(alice).get("/cluster/queue/?show=history").text

        ClusterState.objects.update(history_from=timezone.now() - history.TERM)  # As when the past has been read.
        assert not PastRun.objects.filter(job_id=from_a_shell).exists()
        finding = doctor(app, "accounting")
        assert (finding.level, finding.text.count("in slurmdbd.conf")) == ("FAIL", 2)
        try:
            lab.run(*advised(finding))
            assert doctor(app, "accounting").level == "ok"
            for transport in ("rest", "ssh"):
                app.use(lab.site(transport, others_jobs="named"))
                reread(app)
                catalog = snapshots.catalog(app.cluster)
                assert (catalog.hidden_from_poller, catalog.is_history_private) == ([], True)
                assert "alice" in catalog.by_user
            assert snapshots.state(app.cluster).recheck_until
            eventually(lambda: app.tick() or PastRun.objects.filter(job_id=from_a_shell).exists())
        finally:
            lab.run("sacctmgr -i delete user portal")
        bob, run = app.browser("bob"), PastRun.objects.get(job_id=first_id)
        assert "private-run" in app.browser(alice).get("/cluster/queue/?show=history").text
        assert "private-run" not in bob.get("/cluster/queue/?show=history").text
        assert bob.get(f"/cluster/history/{run.pk}/").status_code == 404
        assert app.browser(alice).get(f"/cluster/history/{run.pk}/").status_code == 200
        assert bob.get("/cluster/queue/").context["viewer"].level == "named"  # Slurm shows the queue to everyone.


def test_history_is_read_in_pieces_under_max_query_time_range(app, lab, monkeypatch):
    marker = f"test-{uuid4().hex}"
    job_id = lab.run(f"sbatch --parsable -o /dev/null --comment={marker} --wrap true", "bob")
    backends, now = [connections.backend(lab.site(name).clusters[0]) for name in ("ssh", "rest")], timezone.now()
    span = (now - timedelta(days=2), now + timedelta(minutes=10))
    eventually(lambda: job_id in [run.job_id for run in backends[0].ended_between(*span)])
    whole = [{run.record_id for run in backend.ended_between(*span)} for backend in backends]
    with slurmdbd_with(lab, MaxQueryTimeRange="13:00:00"):
        assert "Too wide" in lab.run("sacct -S now-2days 2>&1 || true", "portal")
        assert [{run.record_id for run in backend.ended_between(*span)} for backend in backends] == whole
        for backend in backends:
            assert backend.find("never-sent", as_user="carol", since=now - timedelta(days=1)) == []
        app.use(lab.site())
        slurm, calls, queries = connections.backend(app.cluster), [], []
        for name, noted in (("ended_between", calls), ("_ended", queries)):
            real = getattr(slurm, name)
            monkeypatch.setattr(slurm, name, lambda *span, real=real, noted=noted: noted.append(span) or real(*span))
        eventually(lambda: app.tick() or len(calls) >= 3)
        Adoption.objects.create(cluster="lab", read_at=now)
        past_usage.import_next(polling.Turn(app.cluster))
        assert len(queries) == len(calls) > 3
        assert PastRun.objects.filter(job_id=job_id).exclude(number=None).exists()
        assert "MaxQueryTimeRange" in doctor(app, "accounting").text
