"""Grants, courses and budgets on clusters that know nothing of them."""

from uuid import uuid4

import pytest
from django.core.exceptions import ValidationError

from accounts import grants
from accounts.models import AuditEvent, User
from courses.models import Course, DailyUse
from jobs import cancelling
from jobs.models import Job
from jobs.workloads import upkeep, waiting_line
from jobs.workloads.launching import launch
from tests.support import eventually
from tests.support.courses import course_of, enrol, settle
from tests.support.people import member, person


def run(app, user, **asked):
    return launch(user=user, cluster=app.cluster, key=uuid4().hex, **{"gpus": 1, "command": ["sleep", "600"]} | asked)


def until(app, job, **fields):
    return eventually(lambda: app.tick() or Job.objects.filter(pk=job.pk, **fields).first(), 60)


def quota(kubernetes, namespace):
    return kubernetes.get(f"/api/v1/namespaces/{namespace}/resourcequotas/gpu-portal")["spec"]["hard"]


def test_a_grant_is_the_quota_of_a_namespace(app, kubernetes):
    app.use_clusters(kubernetes.site_text(more="cpus_per_person = 4"))
    with pytest.raises(ValidationError, match="no access"):
        run(app, person())
    ada = member(app, gpus=1, hours=2)
    namespace = f"portal-user-{ada.cluster_username}"
    for asked, words in [
        ({"gpus": 2}, "you may use 1 at once"),
        ({"minutes": 121}, "at most 2 h"),
        ({"cpus": 5}, f"the quota of {namespace} is 4"),
        ({"account": "ml-101"}, "not in the course ml-101"),
    ]:
        with pytest.raises(ValidationError, match=words):
            run(app, ada, **asked)
    first = app.until(run(app, ada), "queued")
    pod = kubernetes.kubelet.pod(first.remote_id)
    assert (pod["metadata"]["namespace"], pod["spec"]["activeDeadlineSeconds"]) == (namespace, 7200)
    second = until(app, run(app, ada), state="new", note__contains="leave room in the GPUs")

    grant = ada.grants.get()
    grants.change(grant, grant.terms | {"gpus": 2}, by=app.user("chief", admin=True))
    waiting_line.release()
    app.until(second, "queued")
    assert quota(kubernetes, namespace)["requests.nvidia.com/gpu"] == "2"

    kubernetes.kubelet.start(first.remote_id)
    app.until(first, "running")
    grants.end(grant, by=None)
    upkeep.run()
    assert "ended while it waited" in app.until(second, "cancelled").cancel_note
    assert Job.objects.get(pk=first.pk).cancel_asked_at is None
    User.objects.filter(pk=ada.pk).update(is_active=False)
    upkeep.run()
    app.until(first, "cancelled")


def test_a_course_has_a_namespace_and_a_budget(app, kubernetes):
    app.use_clusters(kubernetes.site_text())
    course = course_of(app, member_hours=1, gpus=1, all_gpus=3)
    student = enrol(app, course)
    browser, lead = app.browser(student.user), app.browser(course.lead)
    assert "being set up" not in browser.get(course.get_absolute_url()).text
    job = app.until(run(app, student.user), "queued")
    namespace = kubernetes.kubelet.pod(job.remote_id)["metadata"]["namespace"]
    assert (namespace.startswith("portal-course-"), job.account) == (True, course.account)
    assert quota(kubernetes, namespace)["requests.nvidia.com/gpu"] == "3"
    held = until(app, run(app, student.user), state="new", note__contains="leave room in the GPUs")
    cancelling.ask_to_cancel(Job.objects.filter(pk=held.pk))

    kubernetes.kubelet.start(job.remote_id, b"ModuleNotFoundError: No module named 'torch'\n", seconds_ago=5400)
    kubernetes.kubelet.finish(job.remote_id, 1)
    assert "torch" in until(app, job, state="failed", examine_at=None).diagnosis["evidence"][0]
    assert "No module named" in lead.get(f"/courses/{course.pk}/jobs/{job.pk}/").text
    browser.post(f"/workloads/{job.pk}/delete/")  # It does not take the hours with it.
    assert not kubernetes.get(f"/apis/batch/v1/namespaces/{namespace}/jobs")["items"]
    assert "No module named" in lead.get(f"/courses/{course.pk}/jobs/{job.pk}/").text
    settle(app)
    assert Course.objects.get().used_hours == pytest.approx(1.5, abs=0.02)
    with pytest.raises(ValidationError, match="used up your GPU hours"):
        run(app, student.user)
    assert run(app, student.user, gpus=0).state == "new"
    assert lead.get(f"/courses/{course.pk}/report/").status_code == 200


def test_on_ray_the_portal_counts_fractions_and_holds_jobs_back(app, ray):
    app.use_clusters(ray.site_text())
    course = course_of(app, gpus=1)
    student = enrol(app, course).user
    first = app.until(run(app, student, gpus=0.75), "running")
    assert (first.account, first.time_limit_minutes) == (course.account, 168 * 60)
    assert "75% of 1 × T4" in app.browser(student).get(first.get_absolute_url()).text
    second = until(app, run(app, student, gpus=0.5), state="new", note__contains="leave room in the GPUs")

    entry = f"/cluster/queue/{first.remote_id}/"
    assert app.browser("bob").post(entry, {"action": "cancel"}).status_code == 422
    app.browser(app.user("chief", admin=True)).post(entry, {"action": "cancel", "reason": "Maintenance"})
    first = app.until(first, "cancelled")
    assert AuditEvent.objects.filter(action="job.cancel", subject=student).exists()
    waiting_line.release()
    until(app, second, state__in=["queued", "running"])
    settle(app)
    charged = sum(DailyUse.objects.values_list("gpu_seconds", flat=True))
    assert charged == pytest.approx(0.75 * (first.ended_at - first.started_at).total_seconds(), abs=0.5)
