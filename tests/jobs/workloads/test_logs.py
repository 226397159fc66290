"""The portal's copies of Ray and Kubernetes logs."""

import threading
import time
from datetime import timedelta

import pytest
from asgiref.sync import async_to_sync
from django.utils import timezone

from core import dispatch
from jobs import logs
from jobs.models import Job
from jobs.workloads import log_copying, log_store, upkeep
from jobs.workloads.models import LogBlock, LogCopy
from jobs.workloads.publishing import publish
from schedulers.errors import Refused, Unavailable
from schedulers.kubernetes.logs import RESTARTED, ROTATED
from schedulers.ray import dashboard
from schedulers.ray.dashboard import Dashboard
from tests.jobs.workloads.test_grants import run, until
from tests.support import eventually
from tests.support.people import configure
from workers.embedded import EmbeddedWorker

POD = "{apiVersion: v1, kind: Pod, spec: {restartPolicy: OnFailure, containers: [{name: c, image: x}]}}"


def copy_now(app):
    LogCopy.objects.update(tried_at=timezone.now() - timedelta(minutes=1))
    log_copying.copy_due(app.cluster.name)
    app.work()


def downloaded(app, job):
    async def body(response):
        return b"".join([piece async for piece in response])

    return async_to_sync(body)(app.api("alice").get(f"/api/v1/jobs/{job.pk}/log"))


def test_a_crashing_pods_log_outlives_its_restarts_its_rotation_and_the_pod(app, kubernetes):
    app.use_clusters(kubernetes.site_text())
    [job] = publish(user=app.user("alice"), clusters=[app.cluster], source=POD, key="k")
    number, kubelet = app.until(job, "queued").remote_id, kubernetes.kubelet
    kubelet.start(number, b"one\ntw")
    copy_now(app)
    kubelet.write(number, b"o\n")
    copy_now(app)
    kubelet.rotate(number)
    kubelet.write(number, b"three\n")
    copy_now(app)
    kubelet.write(number, b"last words\n")
    kubelet.restart(number, b"ModuleNotFoundError: No module named 'torch'\n")
    copy_now(app)
    kubelet.crash_loop(number, restarts=6)
    eventually(lambda: not kubernetes.get("/api/v1/pods")["items"])

    job = until(app, job, state="failed", examine_at=None)
    error = b"ModuleNotFoundError: No module named 'torch'\n"
    assert downloaded(app, job) == b"one\ntwo\n" + ROTATED + b"three\nlast words\n" + RESTARTED + error
    assert "No module named" in app.browser("alice").get(f"/jobs/{job.pk}/log/stdout/").text
    assert "torch" in job.diagnosis["evidence"][0]


def test_a_job_that_is_tried_again_has_one_log_and_one_time_limit(app, kubernetes):
    app.use_clusters(kubernetes.site_text())
    pod = "{restartPolicy: OnFailure, activeDeadlineSeconds: 60, containers: [{name: c, image: x}]}"
    source = "{apiVersion: batch/v1, kind: Job, spec: {backoffLimit: 1, template: {spec: %s}}}" % pod  # noqa: UP031
    [job] = publish(user=app.user("alice"), clusters=[app.cluster], source=source, key="k")
    number = app.until(job, "queued").remote_id
    assert kubernetes.kubelet.pod(number)["spec"]["restartPolicy"] == "Never"  # So its pod stays after the crash.
    kubernetes.kubelet.start(number, b"first\n", seconds_ago=56)
    kubernetes.kubelet.finish(number, 1)
    job = app.until(job, "timeout")
    assert downloaded(app, job) == b"first\n"


def test_a_ray_log_outlives_rays_record_of_the_job(app, ray):
    app.use_clusters(ray.site_text())
    job = app.until(run(app, app.user("alice"), command=["sh", "-c", "seq 3; sleep 600"]), "running")
    eventually(lambda: copy_now(app) or any(bytes(each.data).endswith(b"\n3\n") for each in LogBlock.objects.all()))
    ray.clear()
    ray.direct.delete(f"/api/jobs/gpu-portal-{job.remote_id}").raise_for_status()  # As a restart would.
    copy_now(app)
    assert downloaded(app, job).endswith(b"\n1\n2\n3\n")


def test_a_slow_ray_log_is_downloaded_once_and_holds_up_no_other(app, ray, monkeypatch):
    app.use_clusters(ray.site_text())
    long = run(app, app.user("alice"), command=["sh", "-c", "yes | head -c 40000000; echo The end"])
    short = run(app, app.user("bob"), command=["echo", "Done"])
    short, long = (until(app, job, state="completed", examine_at=None) for job in (short, long))
    LogCopy.objects.all().delete()
    Job.objects.filter(pk=long.pk).update(ended_at=timezone.now())  # So it comes first.
    download, downloads, go_on = Dashboard.log, [], threading.Event()

    def stalling(self, job):
        pieces = download(self, job)
        if job["submission_id"].endswith(long.remote_id):
            downloads.append(job)
            yield next(pieces)
            go_on.wait(120)
            monkeypatch.setattr(log_copying, "STORE_EVERY_SECONDS", 0.2)
        yield from pieces

    monkeypatch.setattr(Dashboard, "log", stalling)
    monkeypatch.setattr(log_copying, "STORE_EVERY_SECONDS", 0)
    worker = EmbeddedWorker()
    dispatch.run_in_process = worker.send
    try:
        dispatch.enqueue("copy_logs_of", app.cluster.name)
        eventually(LogCopy.objects.filter(job=short, is_complete=True).exists)
        eventually(LogCopy.objects.filter(job=long, size__gt=0, is_complete=False).exists)
        dispatch.enqueue("copy_logs_of", app.cluster.name)
        time.sleep(1)  # For the second task to find the log taken.
        go_on.set()
        eventually(LogCopy.objects.filter(job=long, is_complete=True).exists)
    finally:
        go_on.set()
        worker.lanes.close(30)
    assert len(downloads) == 1
    assert downloaded(app, long).endswith(b"y\n" * 7_000_000 + b"The end\n")

    # Ray cuts a download off after the time that the portal gives it, and that must not pass for the log's end.
    monkeypatch.setattr(dashboard, "_LONGEST_DOWNLOAD_SECONDS", 1)
    pieces = download(Dashboard(ray.endpoint), downloads[0])
    next(pieces)
    time.sleep(2)
    with pytest.raises(Unavailable):
        list(pieces)


@pytest.fixture
def small(monkeypatch):
    for name, size in {"BLOCK_BYTES": 10, "HEAD_BYTES": 20, "TAIL_BYTES": 30, "MAX_BYTES_EACH": 120}.items():
        monkeypatch.setattr(log_store, name, size)


def stored(app, *pieces):
    fields = {"cluster": "gone", "login": "alice", "state": "failed", "remote_id": "1", "kind": "ray"}
    job = Job.objects.create(owner=app.user("alice"), request_key=str(Job.objects.count()), **fields)
    copy = LogCopy.objects.create(job=job, place={"taken": 1}, is_complete=True, tried_at=timezone.now())
    for piece in pieces:
        (addition := log_store.Addition(copy.size)).add(piece)
        addition.store(copy)
        copy.size = addition.size
    copy.save()
    return logs.logs_of(job)["stdout"]


@pytest.mark.parametrize("step", [1, 7, 10, 64, 205])
def test_a_long_log_keeps_its_beginning_and_its_end(app, small, step):
    text = bytes(range(205))
    log = stored(app, *(text[start : start + step] for start in range(0, 205, step)))
    notice = b"\n[GPU Portal: 150 bytes are left out here. It keeps the beginning and the end of a long log.]\n"
    assert downloaded(app, log.job) == text[:20] + notice + text[170:]
    assert sum(len(each.data) for each in LogBlock.objects.all()) == 55
    followed = log.read(0, 12, follow=True)
    assert (followed.data, followed.start, followed.size) == (text[-12:], 193, 205)
    assert log.read(5, 9).data == text[5:14]
    assert log.read(205, 9).data == b""
    earlier = log.read(160, 15)  # The page's "Show earlier" goes on from its start.
    assert (earlier.data, earlier.start) == (notice + text[170:175], 20)


def test_copies_go_with_age_for_room_and_with_their_owner(app, small):
    oldest, old, erased, new = (stored(app, bytes(40)) for _ in range(4))
    log_store.enforce_user_quota(new.job.owner_id)
    assert set(LogCopy.objects.filter(is_dropped=True).values_list("job", flat=True)) == {oldest.job.pk}
    LogCopy.objects.filter(job=old.job).update(tried_at=timezone.now() - timedelta(days=91))
    configure(app, retention={"logs_days": 0})
    upkeep.run()
    assert old.read(0, 99).data == bytes(40)

    configure(app, retention={"logs_days": 90})
    Job.objects.filter(pk=erased.job.pk).update(login="")  # What erasure leaves of a job that must stay.
    upkeep.run()
    with pytest.raises(Refused, match="deleted its copy"):
        old.read(0, 99)
    assert set(LogBlock.objects.values_list("copy", flat=True)) == {new.job.pk}
    new.job.delete()
    assert not LogBlock.objects.exists()
