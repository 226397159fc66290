"""Real connections to the lab, cut at the worst moment."""

import threading

import pytest
from django.utils import timezone

from jobs import submission
from jobs.models import Job
from tests.support import eventually
from tests.support.relay import Relay


@pytest.fixture(params=["ssh", "rest"])
def relay(request, app, lab):
    is_ssh = request.param == "ssh"
    relay = Relay(lab.ssh_port if is_ssh else lab.rest_port)
    through = {"port": relay.port} if is_ssh else {"url": f"http://127.0.0.1:{relay.port}"}
    app.use(lab.site(request.param, **{request.param: through}))
    yield relay
    relay.cut()


def test_an_answer_that_is_lost_makes_one_job_which_is_found_again(app, lab, relay):
    app.until(app.request("true"), "completed")
    job = app.request("#SBATCH -J " + "x" * 20 + "\nsleep 60 #" + "padding " * 500)
    # Only the submission is this large. From then on nothing comes back, and the line is cut once Slurm has the job.
    relay.on_request = lambda data: len(data) > 4000 and setattr(relay, "hold_answers", True)
    cutter = threading.Thread(target=lambda: eventually(lambda: lab.ids_with(job.marker)) and relay.cut())
    cutter.start()
    app.work()
    cutter.join()
    assert Job.objects.get(pk=job.pk).state == "submitting"
    relay.on_request = lambda data: None
    relay.open()
    assert [app.until(job, "running").remote_id] == lab.ids_with(job.marker)


def test_with_the_cluster_down_pages_say_so_and_jobs_wait(app, lab, relay):
    alice, running = app.browser("alice"), app.until(app.request("sleep 100"), "running")
    relay.cut()
    waiting = app.request("true")
    alice.post(f"/jobs/{running.pk}/cancel/")
    eventually(lambda: app.tick() or "is not answering" in alice.get("/").text.partition('id="overview"')[2])
    for url in ("/", "/jobs/", "/jobs/new/", running.get_absolute_url(), waiting.get_absolute_url()):
        assert "What you see is from" in alice.get(url).text
    assert alice.get(f"/jobs/{running.pk}/log/stdout/").status_code == 200
    assert dict(Job.objects.values_list("pk", "state")) == {running.pk: "running", waiting.pk: "new"}

    relay.open()
    Job.objects.update(retry_at=timezone.now())
    assert [app.until(waiting, "completed").remote_id] == lab.ids_with(waiting.marker)
    app.until(running, "cancelled")
    assert "What you see is from" not in alice.get("/").text


@pytest.mark.parametrize("transport", ["ssh", "rest"])
def test_a_job_sent_while_slurmctld_is_stopped_goes_out_when_it_is_back(app, lab, transport):
    app.use(lab.site(transport))
    app.tick()
    lab.run("pid=$(cat /lab/state/ctld/pid); kill $pid; while kill -0 $pid; do sleep 0.1; done")
    try:
        job = app.request("true")
        app.tasks.pop()
        submission.submit(job.pk)
        assert Job.objects.get().state == "new"
    finally:
        lab.run("runuser -u slurm -- /usr/sbin/slurmctld")
    assert [app.until(job, "completed", seconds=60).remote_id] == lab.ids_with(job.marker)
