import re
from datetime import timedelta

import pytest
from django.utils import timezone
from django.utils.html import strip_tags

from accounts.models import AuditEvent, Notice
from clusters import history, snapshots
from clusters.models import ClusterState, HourlyUse, PastRun
from jobs.amounts import format_memory
from schedulers.slurm.gres import parse_tres
from tests.support import eventually
from workers.tasks import TASKS


@pytest.fixture(params=["ssh", "rest"])
def site(request, app, lab):
    app.use(lab.site(request.param))
    yield request.param
    lab.run("sinfo -hN -t drain -o %N | sort -u | xargs -rI@ scontrol update NodeName=@ State=resume")


@pytest.fixture
def admin(app, lab):
    lab.run("sacctmgr -i modify user carol set adminlevel=admin")
    yield app.browser(app.user("carol", admin=True))
    lab.run("sacctmgr -i modify user carol set adminlevel=none")


def sbatch(lab, user, options, command="sleep 300"):
    return lab.run(f"sbatch --parsable -o /dev/null {options} --wrap '{command}'", user)


def refresh(app):
    ClusterState.objects.update(nodes_at=None, catalog_due_at=timezone.now(), poll_early=True)
    app.tick()


def rows(client, **query):
    return client.get("/cluster/queue/", query).context["rows"]


def test_the_node_page_equals_scontrol_under_a_mixed_load_with_a_drained_node(app, lab, site):
    load = [
        "--gres=gpu:3 -c 5 --mem=20G",
        "--gres=gpu:1 -w gpu-2-vm",
        "-p gpu-gen --gres=gpu:rtx6000:1",
        "-p a100 -G 4",
        "-p cpu -c 7",
    ]
    first, *_others = [sbatch(lab, "bob", f"-t 90 {options}") for options in load]
    eventually(lambda: len(lab.run("squeue -h -t running").splitlines()) == len(load))
    lab.run("scontrol update NodeName=gpu-2-vm State=drain Reason='fan <b>broken'")
    refresh(app)
    page = app.browser("alice").get("/cluster/")
    shown = {
        name: [strip_tags(cell) for cell in re.findall(r"<td>(.*?)</td>", cells)]
        for name, cells in re.findall(r'<tr id="row-(\S+)">(.*?)</tr>', page.text, re.DOTALL)
    }
    lines = lab.run("scontrol -o show node").splitlines()
    assert len(shown) == len(lines) == 5
    for node in (dict(re.findall(r"(\w+)=(\S*)", line)) for line in lines):
        has, used, expected = parse_tres(node["CfgTRES"]), parse_tres(node["AllocTRES"]), []
        for key, say in (("gres/gpu", str), ("cpu", str), ("mem", format_memory)):
            total, taken = has.get(key, 0), used.get(key, 0)
            expected += map(say, [total, taken, 0 if "DRAIN" in node["State"] else total - taken])
        state, *figures = shown[node["NodeName"]]
        assert (figures, node["State"].lower() in state) == (expected, True)
    assert shown["gpu-2-vm"][0].endswith("fan &lt;b&gt;broken")
    cards = {view.node.name: view.cards for view in page.context["drawn"]}
    assert [(each.state, each.job and each.job.number) for each in cards["gpu-1-vm"][0][1]] == [("busy", first)] * 3 + [
        ("free", None)
    ]
    assert [each.state for each in cards["gpu-2-vm"][0][1]] == ["busy", "down", "down", "down"]
    assert abs(cards["gpu-1-vm"][0][1][0].job.frees_at - timezone.now() - timedelta(minutes=90)) < timedelta(minutes=1)


def test_the_queue_folds_arrays_and_follows_privacy_and_private_data(app, lab, site):
    array, mine = sbatch(lab, "bob", "-J thesis-x -a 0-19 -p a100 -G 2"), sbatch(lab, "alice", "-J mine --hold")
    eventually(lambda: len(lab.run("squeue -h -t running").splitlines()) == 2)
    refresh(app)
    alice = app.browser("alice")
    assert [(each.number, each.state_words, each.tasks) for each in rows(alice)] == [
        (array, "Running", 2),
        (array, "Queued", 18),
        (mine, "Queued", 1),
    ]
    assert (len(rows(alice, job=array)), len(rows(alice, show="running")), len(rows(alice, show="mine"))) == (3, 1, 1)
    assert (rows(alice, q="thesis-x"), len(rows(alice, q=array)), len(rows(alice, partition="a100"))) == ([], 2, 2)
    assert not re.search("thesis-x|bob", alice.get("/cluster/queue/").text + alice.get(f"/cluster/queue/{array}/").text)
    app.use(lab.site(site, others_jobs="named"))
    assert [each.status.user for each in rows(alice, q="THESIS-X", sort="-user")] == ["bob", "bob"]
    with lab.configured("$a PrivateData=jobs"):
        eventually(lambda: refresh(app) or snapshots.catalog(app.cluster).private == ["jobs"])
        assert (
            alice.get("/cluster/queue/").context["viewer"].level,
            "thesis-x" in alice.get("/cluster/queue/").text,
        ) == ("hidden", False)


def test_history_is_right_across_a_requeue_and_overlapping_reads(app, lab, site):
    job = sbatch(lab, "bob", "--requeue -G 2", '[ -n "$SLURM_RESTART_COUNT" ] || sleep 300; sleep 1')
    eventually(lambda: lab.job(job)["JobState"] == "RUNNING")
    lab.run(f"sleep 1.5; scontrol requeue {job}")
    eventually(lambda: lab.job(job)["JobState"] == "PENDING")
    lab.run(f"sleep 3; scontrol update JobId={job} StartTime=now")  # A node refuses a job that it has only just ended.

    def runs():
        app.tick()
        return [each.state_words for each in rows(app.browser("bob"), show="history", job=job)]

    eventually(lambda: runs() == ["Completed", "Requeued"], 90)
    eventually(lambda: runs() and snapshots.state(app.cluster).history_from <= timezone.now() - history.WINDOW * 2)
    eventually(lambda: runs() and not PastRun.objects.filter(job_id=job, number=None).exists())  # Accounting has both.
    TASKS["keep_courses"]()  # It sums again what accounting has corrected.
    stored = [snapshots.STATUS.validate_python(each.status) for each in PastRun.objects.exclude(number=None)]
    seconds = sum(  # The lab's history also has other tests' jobs, and some of those were suspended.
        max((each.ended_at - each.started_at).total_seconds() - each.suspended_seconds, 0) * each.gpus.get("1g.24gb", 0)
        for each in stored
        if each.started_at
    )
    assert sum(each.gpu_hours.get("1g.24gb", 0) for each in HourlyUse.objects.all()) * 3600 == pytest.approx(
        seconds, abs=0.01
    )
    assert seconds >= 4


def test_an_admin_acts_with_slurms_rights_and_a_reason(app, lab, admin):
    app.use(lab.site())
    app.user("bob")
    job = sbatch(lab, "bob", "-t 10 --begin=now+1hour")

    def act(client, action, url=f"/cluster/queue/{job}/", **fields):
        refresh(app)
        return client.post(url, {"action": action, "reason": 'the "exam"; week'} | fields)

    assert act(app.browser("alice"), "cancel").status_code == act(admin, "hold", reason="").status_code == 422
    assert "adminlevel=admin" in act(app.browser(app.user("alice", admin=True)), "hold").text
    eventually(lambda: act(admin, "hold").status_code == 302)  # The controller learns of a new admin a moment later.
    assert lab.job(job)["Reason"] == "JobHeldAdmin"
    act(admin, "release")
    act(admin, "extend", time="2h")
    assert (lab.job(job)["Priority"] != "0", lab.job(job)["TimeLimit"]) == (True, "02:10:00")
    act(admin, "cancel")
    assert lab.job(job)["JobState"] == "CANCELLED"
    act(admin, "drain", "/cluster/nodes/cpu-1/")
    assert lab.run("sinfo -h -n cpu-1 -p cpu -o '%T %E %u'") == "drained the exam; week carol"
    act(admin, "resume", "/cluster/nodes/cpu-1/")
    assert "drain" not in lab.run("sinfo -h -n cpu-1 -o %T")
    done = AuditEvent.objects.filter(detail__endswith="week").order_by("pk").values_list("action", flat=True)
    assert list(done) == ["job.hold", "job.release", "job.extend", "job.cancel", "node.drain", "node.resume"]
    assert Notice.objects.filter(user__username="bob").count() == 4


def test_limits_and_maintenance_are_shown(app, lab, site):
    lab.run(
        "scontrol create reservation ReservationName=patch StartTime=now+8days Duration=60"
        " Users=root Flags=MAINT Nodes=cpu-1"
    )
    try:
        refresh(app)
        carol = app.browser("carol")
        assert "Maintenance of cpu-1" in carol.get("/").text
        assert "course:</span> 2 h, 1 GPU" in carol.get("/cluster/limits/").text
    finally:
        lab.run("scontrol delete ReservationName=patch")


def test_resources_prints_the_table(lab, portal):
    sbatch(lab, "bob", "-p a100 -G 3 -c 2 --mem=6G")
    eventually(lambda: lab.run("squeue -h -t running"))
    portal.env |= portal.write_site(lab.site_text())
    lines = [line.split() for line in portal.command("resources").stdout.splitlines()]
    assert ["a100-1", "mixed", "4", "3", "1", "24", "2", "22", "192", "6", "186"] in lines
