"""Jobs that the portal holds until there is room."""

from django.utils import timezone

from jobs import cancelling
from jobs.models import Job
from jobs.workloads import upkeep, waiting_line
from schedulers.kubernetes.wording import QUOTA_FULL
from tests.jobs.workloads.test_grants import quota, run, until
from tests.support import eventually
from tests.support.people import member


def states(jobs):
    return [Job.objects.get(pk=each.pk).state for each in jobs]


def test_held_jobs_go_in_order_as_soon_as_there_is_room_and_hold_up_nobody_else(app, kubernetes):
    app.use_clusters(kubernetes.site_text())
    ada, other = member(app, gpus=2), member(app, gpus=1)
    jobs = [run(app, ada, gpus=count, gpu_type="1g.5gb") for count in (1, 2, 1, 1)]
    app.tasks.reverse()  # Workers take them in any order.
    app.work()
    assert states(jobs) == ["queued", "new", "new", "new"]  # The third would fit, but may not overtake.
    assert "earlier jobs leave room in the GPUs" in app.browser(ada).get(jobs[2].get_absolute_url()).text
    app.until(run(app, other), "queued")
    app.until(run(app, ada, gpus=0), "queued")

    for ending, expected in [(0, ["queued", "new", "new"]), (1, ["completed", "queued", "queued"])]:
        kubernetes.kubelet.finish(Job.objects.get(pk=jobs[ending].pk).remote_id)
        waiting_line.release()
        app.until(jobs[ending], "completed")
        waiting_line.release()
        app.tick()
        assert states(jobs[1:]) == expected


def test_a_quota_that_keeps_a_sent_job_back_is_written_again_when_the_grant_grows(app, kubernetes, monkeypatch):
    app.use_clusters(kubernetes.site_text())
    monkeypatch.setattr(waiting_line, "require_turn", lambda *_: None)  # As if both had been sent under a larger grant.
    ada = member(app, gpus=1)
    kubernetes.kubelet.pod(app.until(run(app, ada), "queued").remote_id)
    until(app, run(app, ada), reason=QUOTA_FULL)
    ada.grants.update(gpus=2)
    upkeep.run()
    assert quota(kubernetes, f"portal-user-{ada.cluster_username}")["requests.nvidia.com/gpu"] == "2"


def test_cores_and_memory_have_limits_by_default(app, kubernetes):
    app.use_clusters(kubernetes.site_text())
    alice = app.user("alice")
    first = app.until(run(app, alice, gpus=0, cpus=10), "queued")
    hard = quota(kubernetes, "portal-user-alice")
    assert (hard["limits.cpu"], hard["limits.memory"]) == ("16", "64Gi")
    second = until(app, run(app, alice, gpus=0, cpus=10), note__contains="quota of cores and memory")
    cancelling.ask_to_cancel(Job.objects.filter(pk=first.pk))
    app.until(first, "cancelled")
    waiting_line.release()
    assert Job.objects.get(pk=second.pk).retry_at <= timezone.now()


def test_a_job_waits_in_the_portal_for_a_full_ray_and_one_cancelled_there_never_reaches_it(app, ray):
    app.use_clusters(ray.site_text())
    app.tick()
    first = app.until(run(app, app.user("alice"), gpus=0.75), "running")
    eventually(lambda: app.tick() or "0.75" in app.browser("bob").get("/cluster/").text)
    cancelled, later = (run(app, app.user("bob"), gpus=0.5) for _ in range(2))
    app.work()
    later.refresh_from_db()
    assert (later.state, later.started_at, later.gpu_fraction) == ("new", None, 0.5)
    assert later.note == "It waits until earlier jobs leave room on the cluster."
    cancelling.ask_to_cancel(Job.objects.filter(pk__in=[first.pk, cancelled.pk]))
    app.until(first, "cancelled")
    waiting_line.release()
    assert app.until(later, "running").started_at > Job.objects.get(pk=first.pk).ended_at
    assert not ray.backend().find(cancelled.marker, as_user="bob", since=cancelled.created_at)
