"""Sends jobs that keep going to the lab, and follows them."""

import time
from uuid import uuid4

from django.utils import timezone

from jobs.curves import watching
from jobs.curves.models import Watch
from jobs.forms import DEFAULTS
from jobs.models import Job
from tests.support import eventually

# Its first leg waits for the warning, and then does as its argument says. Its second leg finishes.
# That repeats two steps. The worker is forked, as a data loader's is, and so has the handler too.
PROGRAM = """
import os, signal, sys, time
how, name = sys.argv[1], "state" + os.environ.get("SLURM_PROCID", "0") + os.environ.get("SLURM_ARRAY_TASK_ID", "")
if os.path.exists(name):
    sys.exit(print("step 2 loss 2\\nstep 3 loss 1\\nfinished"))
warned = []
print("step 1 loss 3\\nstep 2 loss 9\\nstep 3 loss 9", flush=True)
if how != "deaf":
    signal.signal(signal.SIGUSR1, lambda *_: warned.append(1))
if (worker := os.fork()) == 0:
    while not warned:
        time.sleep(0.2)
    os._exit(1)
if how == "deaf":
    open(name, "w").close()
while not warned:
    time.sleep(0.2)
time.sleep(0.5)
print("the worker lives" if os.waitpid(worker, os.WNOHANG) == (0, 0) else "the worker died")
os.kill(worker, signal.SIGKILL)
if how != "forget":
    open(name, "w").close()
sys.exit(1 if how == "crash" else 0)
"""


def new_folder(lab, program=PROGRAM):
    folder = f"/home/alice/legs-{uuid4().hex[:8]}"
    lab.run(f"mkdir {folder}; cat >{folder}/train.py", "alice", stdin=program)
    return folder


def fields_for(folder, command, **changes):
    own = {"folder": folder, "command": command, "time": "1 min", "keep_going": "on", "gpu": "none", "memory": "2 GB"}
    return DEFAULTS | own | {"sampled": ""} | changes


def submit(browser, fields):
    response = browser.post("/jobs/new/", fields | {"anyway": "1"})
    assert response.status_code == 302, response.context["form"].errors
    return Job.objects.get(pk=response.url.split("/")[-2])


def hurry(lab):
    """Start the jobs that wait out Slurm's two minutes after a requeue."""
    if waiting := [line.split()[0] for line in lab.run("squeue -hr -t PD -o '%i %r'").splitlines() if "Begin" in line]:
        time.sleep(2)  # Sooner, the node refuses the job's credential.
        lab.run("; ".join(f"scontrol update JobId={job_id} StartTime=now" for job_id in waiting))


def finish(app, lab, jobs, seconds=240):
    """Return the jobs once all have ended and been examined."""

    def have_ended():
        hurry(lab)
        time.sleep(0.5)
        app.tick()
        return all(job.refresh_from_db() or (job.is_final and not job.examine_at) for job in jobs)

    eventually(have_ended, seconds)
    return [Job.objects.get(pk=job.pk) for job in jobs]


def output(browser, job, task=""):
    return browser.get(f"/jobs/{job.pk}/log/stdout/?task={task}").text


def curves(app, job):
    """Return the series of a job that has ended, once all of its output has been read."""

    def whole():
        Watch.objects.update(due_at=timezone.now())
        watching.queue_due()
        app.work()
        return (found := app.api("alice").get(f"/api/v1/jobs/{job.pk}/curves").json())["is_complete"] and found

    return eventually(whole)["series"]


def outcome(job):
    return job.state, (job.diagnosis or {}).get("cause")
