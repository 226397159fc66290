"""scripts/test -s tests/speed/long_runs.py

Jobs that keep going, at their whole length, with the scripts just as the form writes them. It takes about 12 minutes,
nearly all of it waiting: Slurm's shortest limit is a minute.
"""

import os
import subprocess
import time
from contextlib import contextmanager

import pytest
from django.utils import timezone

from accounts.models import Notice
from clusters.models import PastRun
from jobs import presets
from jobs.curves import watching
from jobs.curves.models import Watch
from jobs.legs import following
from jobs.models import Job
from tests.e2e.test_cluster import torch_in_lab  # noqa: F401
from tests.support import eventually, need
from tests.support.legs import curves, fields_for, finish, hurry, new_folder, outcome, output, submit
from tests.support.slurm_settings import shown

LIGHTNING = "lightning==2.6.6"
PREEMPTION = (
    r"s|^GresTypes.*|&\nPreemptType=preempt/partition_prio\nPreemptMode=REQUEUE\nMaxBatchRequeue=1|;"
    "$ a PartitionName=urgent Nodes=gen-1 PriorityTier=9"
)
SAME_WEIGHTS = """
import sys, torch
one, other = (torch.load(path) for path in sys.argv[1:])
print(one["step"], other["step"], all(torch.equal(one["net"][name], other["net"][name]) for name in one["net"]))
"""
WITH_LIGHTNING = """
import os, time, lightning, torch

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 1)

    def training_step(self, batch, index):
        time.sleep(0 if "SLURM_RESTART_COUNT" in os.environ else 2)
        print("step", self.global_step)
        return self.layer(batch).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)

trainer = lightning.Trainer(max_steps=80, enable_progress_bar=False, enable_checkpointing=False)
trainer.fit(Model(), torch.utils.data.DataLoader(torch.randn(400, 2), num_workers=1))
print("finished at", trainer.global_step)
"""
WITH_TORCHRUN = """
import os, signal, sys, time, torch
name, warned = "state" + os.environ["RANK"], []
if os.path.exists(name):
    sys.exit(print(f"{name} finished\\n", end=""))
signal.signal(signal.SIGUSR1, lambda *_: warned.append(1))
for _batch in torch.utils.data.DataLoader(range(10**4), num_workers=1):
    time.sleep(0.2)
    if warned:
        time.sleep(2)  # A worker that had died would be reported by now.
        sys.exit(open(name, "w").close())
"""
# It saves at each step unless it forgets to, and loads that only if it resumes. Then it finishes in its fourth leg.
# So it does if each leg trains with another seed.
WITH_A_LOSS = """
import os, random, signal, sys, time
how = sys.argv[1]
signal.signal(signal.SIGUSR1, lambda *_: sys.exit())
leg = int(os.environ.get("SLURM_RESTART_COUNT", 0))
random.seed(leg if how == "seeds" else 0)
first = int(open(how).read() or 1) if how == "resume" and os.path.exists(how) else 1
if how in ("resume", "seeds") and leg == 3:
    sys.exit(print("finished"))
for step in range(first, 10**5):
    print(f"step {step}/100000 loss {2 / step**0.5 + random.random() / 50:.4f}")
    if how != "forget":
        print(step, file=open(how, "w"))
    time.sleep(0.2 * 3**leg if leg < 2 else 0.2)  # The second leg gets less far, however early the warning comes.
"""
IN_BASH = """
if [[ -f state ]]; then echo finished; exit; fi
python3 -c 'import _signal, time
_signal.signal(10, lambda *_: (open("state", "w").close(), __import__("sys").exit()))
time.sleep(100)'
echo "went on too early"
"""


@pytest.fixture
def alice(app, lab):
    """On the shipped budget of status calls."""
    app.use(lab.site(status_calls_per_minute=12))
    browser = app.browser("alice")
    app.tick()
    return browser


@pytest.fixture
def with_torch(torch_in_lab):  # noqa: F811
    return {"environment_kind": "venv", "environment": torch_in_lab}


@pytest.fixture
def lightning_in_lab(lab, tmp_path):
    """Install Lightning into a venv of its own that sees the tests' torch, and copy what it added into the lab."""
    need("a package index")
    if not (lab.root / "opt/lightning").exists():
        install = f"""set -e; "$1/bin/python" -m venv "$2"; cd "$2"/lib/python*/site-packages
            echo "$1"/lib/python*/site-packages >torch.pth
            "$2/bin/pip" install --quiet {LIGHTNING}; rm torch.pth; cp -aT . "$3" """
        places = [os.environ["TEST_TORCH_VENV"], tmp_path / "venv", lab.root / "opt/lightning"]
        subprocess.run(["bash", "-c", install, "-", *places], check=True, umask=0o022)
    return "/opt/lightning"


def log_has(lab, folder, words):
    return lab.run(f"grep -sF '{words}' {folder}/*.out || true", "alice")


def test_the_pytorch_template_ends_with_the_same_weights_after_time_limits_and_preemption(app, lab, alice, with_torch):
    command, folder = presets.shipped()["pytorch"].typed["command"][0], new_folder(lab)
    # At this pace it would need 200 seconds. It is quick in its fifth leg, so that the test ends.
    pause = '    print("trained"); time.sleep(int(os.environ.get("SLURM_RESTART_COUNT", 0)) < 4)\n'
    slow = command.replace("    step += 1\n", f"    step += 1\n{pause}")
    on_a_card = with_torch | {"gpu": "rtx6000", "gpus": "1"}
    with lab.configured(PREEMPTION):
        eventually(lambda: shown(lab, "PreemptMode") == "REQUEUE")
        unbroken = submit(alice, fields_for(new_folder(lab), command, keep_going="", time="5 min", **with_torch))
        job = submit(alice, fields_for(folder, slow, total="30 min", partition="gpu-gen", **on_a_card))
        number = app.until(job, "running").remote_id
        lab.run(f"scontrol update JobId={number} TimeLimit=3")  # On a busy machine, torch is slow to start.
        eventually(lambda: log_has(lab, folder, "trained"), 120)
        lab.run("sbatch -p urgent --exclusive -t 1 -o /dev/null --wrap 'sleep 3'", "bob")
        app.until(job, "queued")
        lab.run(f"scontrol update JobId={number} TimeLimit=1")
        eventually(lambda: app.tick() or "waits for its next leg" in alice.get(job.get_absolute_url()).text)
        assert "Leg 1 begins" in output(alice, job)
        # The portal is down for the next two legs. Slurm starts the first of them in its own time.
        eventually(lambda: time.sleep(3) or log_has(lab, folder, "Leg 2 is over"), 300)
        eventually(lambda: hurry(lab) or time.sleep(2) or log_has(lab, folder, "Leg 3 is over"), 120)
        job, unbroken = finish(app, lab, [job, unbroken], 600)

    log = output(alice, job)
    assert outcome(job) == ("completed", None), log
    files = " ".join(f"{run.statuses[0].folder}/checkpoints/{run.remote_id}.pt" for run in (job, unbroken))
    assert lab.run(f". /opt/torch/bin/activate; python3 - {files} 2>/dev/null", "alice", SAME_WEIGHTS) == "200 200 True"
    curve = curves(app, job)
    assert curve == curves(app, unbroken)
    assert [step for step, _loss in curve["loss"]] == [50, 100, 150, 200]
    accounted = [int(seconds) for seconds in lab.run(f"sacct -nDX -j {job.remote_id} -o ElapsedRaw").split()]

    def is_counted():
        app.tick()
        used = Job.objects.get(pk=job.pk).time_used.total_seconds()
        return used == sum(accounted) and not PastRun.objects.filter(job_id=job.remote_id, number=None)

    eventually(is_counted, 180)
    legs = following.legs_of(job)
    print(log, *legs, sep="\n")
    assert [leg.ending for leg in legs] == ["then preempted", *["then requeued"] * (len(legs) - 2), ""]
    assert len(legs) == log.count("] Leg") - log.count("is over") >= 5
    assert sum(leg.gpu_hours for leg in legs) == pytest.approx(sum(accounted) / 3600)
    assert Job.with_shell.count() == 2


def test_lightning_requeues_itself(app, lab, alice, with_torch, lightning_in_lab):
    command = f"export PYTHONPATH=$PYTHONPATH:{lightning_in_lab}\nsrun python3 train.py"
    fields = fields_for(new_folder(lab, WITH_LIGHTNING), command, time="2 min", **with_torch)
    [job] = finish(app, lab, [submit(alice, fields)], 400)
    log = output(alice, job)
    print(log)
    assert outcome(job) == ("completed", None)
    assert "finished at 80" in log
    assert log.count("step 0\n") == 1
    assert log.count("Handling auto-requeue signal") == int(lab.job(job.remote_id)["Restarts"]) > 0


def test_the_warning_passes_launchers_and_spares_what_has_no_handler(app, lab, alice, with_torch, docker_archive):
    image = f"{new_folder(lab)}/small.sif"
    lab.run(f"module load apptainer 2>/dev/null; apptainer build {image} docker-archive:/tmp/small.tar", "alice")
    torchrun = "python3 -m torch.distributed.run --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint localhost:0"
    elsewhere, nested = new_folder(lab), new_folder(lab)
    lab.run(f"cat >{nested}/run.sh", "alice", stdin=f"trap 'echo tidied' EXIT\n{IN_BASH}")
    sent = {
        "torchrun": fields_for(new_folder(lab, WITH_TORCHRUN), f"{torchrun} train.py", **with_torch),
        "container": fields_for(new_folder(lab), IN_BASH, container=image),
        "script": fields_for(nested, "bash run.sh"),
        "nodes": fields_for(new_folder(lab), "srun python3 train.py save", nodes="2", partition="mig"),
        "sweep": fields_for(new_folder(lab), "python3 train.py $how", grid="how = save, save"),
        "deaf": fields_for(new_folder(lab), "python3 train.py deaf"),
        "elsewhere": fields_for(new_folder(lab), f"cd {elsewhere}; python3 train.py save"),
    }
    jobs = dict(zip(sent, finish(app, lab, [submit(alice, fields) for fields in sent.values()]), strict=True))
    logs = {name: output(alice, job) for name, job in jobs.items()} | {"task": output(alice, jobs["sweep"], "1")}
    print(*(f"--- {name}\n{log}" for name, log in logs.items()), sep="\n")
    assert {name: outcome(job) for name, job in jobs.items()} == dict.fromkeys(sent, ("completed", None))
    for name, log in logs.items():
        assert "finished" in log.partition("Leg 2 begins")[2], name
        assert "too early" not in log, name
        assert "worker died" not in log, name
    assert logs["torchrun"].count("finished") == logs["nodes"].count("finished") == 2
    assert "User defined signal" not in logs["deaf"]


def test_in_one_folder_only_the_runs_that_begin_anew_are_stopped(app, lab, alice):
    folder = new_folder(lab, WITH_A_LOSS)
    # Whenever they are queued, a file here is new to each leg.
    beside = submit(alice, fields_for(folder, "while sleep 1; do date >other; done", keep_going="", time="10 min"))
    sweep = submit(alice, fields_for(folder, "srun python3 train.py $how", grid="how = resume, forget, seeds"))
    anew = submit(alice, fields_for(folder, "python3 train.py anew"))

    def have_ended():
        hurry(lab)
        time.sleep(1)
        Watch.objects.update(due_at=timezone.now())  # These legs are far shorter than the pause between two readings.
        watching.queue_due()
        app.tick()
        return not Job.objects.live().filter(pk__in=[sweep.pk, anew.pk]).exists()

    eventually(have_ended, 420)
    alice.post(f"/jobs/{beside.pk}/cancel/")
    app.until(beside, "cancelled")
    sweep, anew = Job.objects.get(pk=sweep.pk), Job.objects.get(pk=anew.pk)
    logs = [output(alice, sweep, "0"), output(alice, sweep, "1"), output(alice, anew)]
    print([log.count(" begins.") for log in logs])
    assert {run.task: run.state for run in sweep.statuses} == {"0": "completed", "1": "cancelled", "2": "completed"}
    assert "finished" in logs[0]
    # A leg counts as proof only if it is read often, which a busy machine may miss in legs of a few seconds.
    # So the stop can come after the third leg here, and never before it.
    assert all("Leg 3 begins" in log for log in logs)
    assert anew.state == "cancelled"
    assert "The portal stopped it. Three legs in a row" in alice.get(anew.get_absolute_url()).text
    assert Notice.objects.filter(subject__endswith="each leg began anew").count() == 2


@contextmanager
def forbidding_requeue(lab):
    (lab.root / "etc/slurm/job_submit.lua").write_text("""
        function slurm_job_submit(job) if job.name == "forbidden" then job.requeue = 0 end return slurm.SUCCESS end
        function slurm_job_modify() return slurm.SUCCESS end""")
    with lab.configured(r"s/^MailProg.*/&\nJobSubmitPlugins=lua\nJobRequeue=0/"):
        eventually(lambda: shown(lab, "JobSubmitPlugins") == "lua")
        yield


def test_it_outlives_its_node_and_stops_at_its_total_a_cancel_or_a_ban(app, lab, alice):
    endless = "rm -f state0; python3 train.py save"
    slow_to_leave = """python3 -c 'import signal, time
signal.signal(10, lambda *_: print("saving", open("state", "w").close()))
time.sleep(100)'"""
    on_a_failing_node, to_cancel = new_folder(lab), new_folder(lab)
    with forbidding_requeue(lab):
        sent = [
            fields_for(new_folder(lab), endless, total="2 min"),
            fields_for(new_folder(lab), endless, name="forbidden"),
            fields_for(to_cancel, slow_to_leave),
            fields_for(on_a_failing_node, "((SLURM_RESTART_COUNT)) || sleep 100", partition="mig", time="5 min"),
        ]
        jobs = [submit(alice, fields) for fields in sent]
        eventually(lambda: app.tick() or log_has(lab, on_a_failing_node, "Leg 1 begins"))
        cancelled, moved = (Job.objects.get(pk=job.pk).remote_id for job in jobs[2:])
        node = lab.job(moved)["NodeList"]
        lab.run(f"scontrol update NodeName={node} State=DOWN Reason=test")
        try:
            eventually(lambda: app.tick() or log_has(lab, to_cancel, "saving"))
            lab.run(f"scancel {cancelled}", "alice")
            jobs = finish(app, lab, jobs)
        finally:
            lab.run(f"scontrol update NodeName={node} State=RESUME || true")
    print(*(output(alice, job) for job in jobs), sep="\n---\n")
    assert list(map(outcome, jobs)) == [
        ("failed", "total-reached"),
        ("failed", "requeue-refused"),
        ("cancelled", None),
        ("completed", None),
    ]
    assert sum(map(int, lab.run(f"sacct -nDX -j {jobs[0].remote_id} -o ElapsedRaw").split())) <= 120
    assert "will not requeue it" in output(alice, jobs[1])
    assert lab.job(cancelled)["Restarts"] == "0"
    assert "Leg 2 begins" in output(alice, jobs[3])
