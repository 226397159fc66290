"""Each real back end on the shipped budget of status calls, while someone submits a job every six seconds.

The test moves the portal's clock, a second for each tick, and stops it while it waits for the cluster. So minutes pass
quickly, and the times that are asserted do not depend on the machine. tests/speed/bench_class.py uses the real clock.
"""

import re
from contextlib import nullcontext
from datetime import timedelta
from uuid import uuid4

import pytest
from django.utils import timezone

from clusters import connections, polling, snapshots
from clusters.models import PastRun
from clusters.site import Cluster
from jobs import submission
from jobs.models import Job
from tests.support import eventually

STATUS_CALLS = ("queue", "nodes", "catalog", "history", "ended_between", "usage", "find")
SCRIPTS = {
    "batch": ("#!/bin/bash\n#SBATCH --array=1-50%2 -c 1 --mem=100M\nsleep 600\n", "#!/bin/bash\ntrue\n"),
    "ray": ("entrypoint: sleep 600\n", "entrypoint: 'true'\n"),
    "kubernetes": (
        "apiVersion: v1\nkind: Pod\nmetadata: {name: soak}\nspec: {containers: [{name: main, image: busybox}]}\n",
    )
    * 2,
}


class Soak:
    def __init__(self, app, monkeypatch, kind, start=lambda job: None):
        self.app, self.start, self.seconds, self.step, self.calls = app, start, 0, 0, []
        self.watched, self.steady = SCRIPTS.get(kind, SCRIPTS["batch"])
        self.backend = connections.backend(app.cluster)
        self.queue, began = self.backend.queue, timezone.now()
        monkeypatch.setattr(timezone, "now", lambda: began + timedelta(seconds=self.seconds + self.step))
        for name in STATUS_CALLS:
            monkeypatch.setattr(self.backend, name, self._counted(getattr(self.backend, name)))

    def _counted(self, call):
        return lambda *given, **named: self.calls.append(self.seconds) or call(*given, **named)

    def request(self, script, user="alice"):
        user, name = self.app.user(user), self.app.cluster.name
        return submission.request_job(user=user, cluster_name=name, script=script, key=uuid4().hex)

    def tick(self):
        self.seconds += 1
        if self.seconds % (6 if self.app.cluster.supports.accounting else 60) == 0:
            self.request(self.steady, "bob")
        elif self.seconds % 6 == 0:  # What a submit asks of the poller. A job on Ray costs seconds of processor time.
            polling.poll_soon(self.app.cluster.name)
        self.app.tick()
        state = snapshots.state(self.app.cluster)
        assert timedelta() <= timezone.now() - state.queue_at < timedelta(seconds=15)
        assert timedelta() <= timezone.now() - state.nodes_at < timedelta(seconds=30)

    def within(self, seconds, check):
        deadline = self.seconds + seconds
        while not (result := check()):
            assert self.seconds < deadline, f"still not so after {seconds} s"
            self.tick()
        return result

    def reaches(self, job, seconds, *states):
        return self.within(seconds, lambda: Job.objects.filter(pk=job.pk, state__in=states).first())

    def on_the_cluster(self, job, check):
        eventually(lambda: check({each.state for each in self.queue() if each.job_id == job.remote_id}))

    def end(self, job):
        self.backend.cancel(job.remote_id, as_user=job.login)
        self.on_the_cluster(job, lambda states: all(each.is_final for each in states))

    def run(self):
        job = self.reaches(self.request(self.watched), 1, "queued", "running")
        self.start(job)
        self.on_the_cluster(job, lambda states: "running" in states)
        self.reaches(job, 15, "running")
        self.end(job)
        self.reaches(job, 15, "cancelled")

        lost, doubtful = self.request(self.steady), self.request(self.steady)
        self.app.tasks.clear()
        Job.objects.filter(pk=doubtful.pk).update(state="submitting", claimed_at=timezone.now())
        Job.objects.filter(pk=lost.pk).update(state="running", claimed_at=timezone.now(), remote_id="9999999")
        began = self.seconds
        self.reaches(lost, 180, "unknown")
        self.within(180 - (self.seconds - began), lambda: Job.objects.get(pk=doubtful.pk).remote_id)
        return job

    def has_recent_history(self):
        until = snapshots.state(self.app.cluster).history_until
        return until and timedelta() <= timezone.now() - until < timedelta(minutes=4)


@pytest.mark.parametrize("kind", ["trial", "ssh", "rest", "ray", "kubernetes"])
def test_states_stay_true_under_steady_submitting_an_accounting_outage_and_a_clock_step(
    request, app, monkeypatch, kind
):
    outage, options = nullcontext(), {}
    if kind in ("ssh", "rest"):
        lab = request.getfixturevalue("lab")
        app.use(lab.site(kind, status_calls_per_minute=Cluster.model_fields["status_calls_per_minute"].default))
        outage = lab.without_accounting()
    elif kind != "trial":
        cluster = request.getfixturevalue(kind)
        app.use_clusters(re.sub("status_calls_per_minute.*", "", cluster.site_text()))
        options = {"start": lambda job: cluster.kubelet.start(job.remote_id)} if kind == "kubernetes" else {}
    budget = app.cluster.status_calls_per_minute
    assert budget == (180 if kind == "trial" else 12)
    soak = Soak(app, monkeypatch, kind, **options)

    first = soak.run()
    assert soak.has_recent_history()
    assert PastRun.objects.filter(job_id=first.remote_id).exists()
    before_the_step = list(soak.calls)
    assert min(later - call for call, later in zip(soak.calls, soak.calls[budget:], strict=False)) >= 60

    soak.step = -600
    with outage:
        second = soak.run()
        assert bool(snapshots.state(app.cluster).accounting_error) == (kind in ("ssh", "rest"))
    calls = soak.calls[len(before_the_step) :]
    assert min(later - call for call, later in zip(calls, calls[budget:], strict=False)) >= 60
    soak.within(240, lambda: soak.has_recent_history() and not snapshots.state(app.cluster).accounting_error)
    assert PastRun.objects.filter(job_id=second.remote_id).exists()
