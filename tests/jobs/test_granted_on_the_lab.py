"""Where real Slurm does not hold someone to a grant, the portal does, and says that Slurm does not."""

from uuid import uuid4

import pytest

from accounts import limits
from clusters import polling
from jobs import submission
from operations.findings import find
from operations.probes.cluster import Probe
from schedulers.errors import Refused
from tests.support import eventually
from tests.support.mixed_lab import start
from tests.support.people import ask, configure, member, person


@pytest.fixture
def ada(app, lab):
    app.use(lab.site())
    configure(app, access={"require_ssh_key": False})
    app.tick()
    user = member(app, gpus=1, hours=1)
    reread(app)
    return user


def reread(app):
    turn = polling.Turn(app.cluster)
    turn.read_nodes()
    turn.read_catalog()


def send(user, options):
    script = f"#!/bin/bash\n#SBATCH {options}\ntrue\n"
    return submission.request_job(user=user, cluster_name="lab", script=script, key=uuid4().hex)


def doctor(app):
    return find("", Probe(app.cluster).grants)


def approval_page(app):
    request = ask(app, person(), gpus=1, hours=1)
    return app.browser(person(role="reviewer")).get(request.get_absolute_url()).text


def test_under_enforcement_slurm_holds_the_jobs_and_nothing_is_said(app, lab, ada):
    assert doctor(app).level == "ok"
    assert 'id="unenforced"' not in approval_page(app)
    assert send(ada, "--gres=gpu:1 --array=1-5").state == "new"  # Slurm runs them one at a time.
    for options in ("--gres=gpu:2", "-t 61", "-A course", "--exclusive"):
        with pytest.raises(Refused):
            send(ada, options)
    assert "gres/gpu=4" in lab.job(start(lab, "--exclusive"))["AllocTRES"]


def test_on_slurms_default_setting_only_the_portal_holds_to_a_grant(app, lab, ada):
    with lab.configured("/^AccountingStorageEnforce/d; s/ DefaultTime=01:00:00//"):
        eventually(lambda: "Enforce = none" in lab.run("scontrol show config"))
        reread(app)
        from_a_shell = start(lab, "--gres=gpu:4", ada.cluster_username)
        assert lab.job(from_a_shell)["JobState"] == "RUNNING"
        for options, words in (("--gres=gpu:4 -t 5", "1 at once"), ("-c 1", "--time"), ("-t 5 -A course", "cover")):
            with pytest.raises(Refused, match=words):
                send(ada, options)
        assert app.until(send(ada, "--gres=gpu:1 -t 5"), "completed").account == "normal"
        assert "AccountingStorageEnforce" in doctor(app).text
        assert "AccountingStorageEnforce" in approval_page(app)


def test_a_qos_with_limits_of_its_own_overrides_a_grant_in_slurm_alone(app, lab, ada):
    lab.run("sacctmgr -i modify qos normal set MaxWall=10:00:00 GrpTRES=gres/gpu=8 MaxTRES=gres/gpu:rtx6000=1")
    try:
        reread(app)
        start(lab, "--gres=gpu:3 -t 5:00:00", ada.cluster_username)
        for options in ("--gres=gpu:3", "-t 5:00:00", "--gres=gpu:1 --array=1-5"):
            with pytest.raises(Refused):
                send(ada, options)
        words = "The QoS normal has its own MaxWall and GrpTRES"
        assert words in doctor(app).text
        assert words in approval_page(app)
        assert "at most 1 × rtx6000" in app.browser("alice").get("/cluster/limits/").text
    finally:
        lab.run("sacctmgr -i modify qos normal set MaxWall=-1 GrpTRES=gres/gpu=-1 MaxTRES=gres/gpu:rtx6000=-1")


def test_an_account_that_someone_was_put_in_by_hand_is_named(app, ada):
    request = ask(app, person(), gpus=1)
    request.user.cluster_username = "bob"
    assert limits.gaps_of(request) == [
        "bob was put in the account normal by hand, and the portal leaves those limits alone."
    ]
    assert limits.gaps_of(ada.grants.get()) == []


@pytest.mark.parametrize("transport", ["ssh", "rest"])
def test_nothing_is_free_in_a_partition_that_is_down(app, lab, ada, transport):
    app.use(lab.site(transport))
    lab.run("scontrol update partitionname=gpu-gen state=down; scontrol update partitionname=a100 state=down")
    try:
        polling.Turn(app.cluster).read_nodes()
    finally:
        lab.run("scontrol update partitionname=gpu-gen state=up; scontrol update partitionname=a100 state=up")
    browser = app.browser(ada)
    free = {stock.type.slurm_name: stock.free for stock in browser.get("/cluster/").context["stocks"]}
    assert free == {"1g.24gb": 8, "gtx1080ti": 0, "rtx6000": 0, "a100": 4}  # Another partition has the A100s too.
    assert browser.get("/jobs/new/?gpu=a100").context["form"].choices.partition.name == "openlab-queue"
    assert browser.get("/cluster/limits/").text.count("down: jobs wait") == 2
    nodes = app.api(ada.username).get("/api/v1/clusters/lab/nodes").json()["items"]
    assert next(node["gpus_free"] for node in nodes if node["name"] == "gen-1") == 0
    script = {"script": "#!/bin/bash\n#SBATCH -p gpu-gen\ntrue\n", "cluster": "lab"}
    checked = app.api(ada.username).post("/api/v1/checks", script, content_type="application/json")
    assert "partition-down" in checked.text
