import re
from collections import Counter
from datetime import timedelta

import pytest
from django.core import mail
from django.core.exceptions import ImproperlyConfigured
from django.test import Client
from django.utils import timezone

from accounts.models import AccessRequest, AuditEvent, Role, User
from clusters import snapshots
from clusters.models import ClusterState, PastRun
from clusters.site import PersonalCluster, Site
from courses import at_risk
from courses.marks import released, sheet
from courses.models import Course, GradingRun
from jobs import cancelling
from jobs.models import Job
from monitor import trends
from monitor.benchmarks import comparing
from portal.demo import filling, sample_users
from schedulers.types import State
from workers.tasks import SCHEDULE, TASKS

MARK = "The people, jobs and figures are made up"


def held(app):
    jobs = Job.objects.order_by("pk").values_list("state", "reason", "started_at", "ended_at", "diagnosis")
    runs = PastRun.objects.filter(name__startswith="sample-")
    return list(jobs), runs.count(), User.objects.count(), snapshots.inventory(app.cluster).nodes


def test_a_term_of_samples_that_the_portal_keeps_and_works_beside(app):
    assert MARK not in Client().get("/accounts/login/").text
    earlier = app.until(app.request("echo real"), "completed")
    app.work()
    mail.outbox.clear()
    filling.fill("trial")

    samples = Job.objects.exclude(pk=earlier.pk)
    assert MARK in Client().get("/accounts/login/").text
    assert all(each.name.endswith(" Sample") for each in User.objects.exclude(username__in=["trial", "alice"]))
    assert all(each.name.startswith("sample-") for each in samples)
    assert {each.role for each in User.objects.all()} == set(Role)
    assert {each.state for each in AccessRequest.objects.all()} == set(AccessRequest.State)
    assert {each.state for each in samples} == set(State)
    causes = {each.diagnosis["cause"] for each in samples if each.diagnosis}
    assert causes == {
        "gpu-out-of-memory",
        "host-out-of-memory",
        "python-module-missing",
        "file-not-found",
        "time-limit",
    }
    assert max(Counter(PastRun.objects.values_list("record_id", flat=True)).values()) == 1
    assert AuditEvent.objects.filter(at__lt=timezone.now() - timedelta(days=100)).exists()
    assert sum(each.gpu_percent > 10 for each in trends.points(app.cluster, trends.sums(app.cluster), "term")) > 100
    assert {node for node, _why in comparing.flags(app.cluster, ["fp32"])} == {"gpu-7-vm"}
    needs = at_risk.needs(Course.objects.get(state="approved"))
    assert all([needs.never_started, needs.failing, needs.idle, needs.causes])
    course = Course.objects.get(state="approved")
    first, second, *_later = sheet.marked_tasks(course)
    assert (len(released.marks_of(first)), released.marks_of(second)) == (20, [])
    assert {line.penalty for line in sheet.of_class(second)} == {0, 0.1}
    assert all(run.results["output"].startswith("Sample result") for run in GradingRun.objects.all())
    assert [item.name for item in course.space.items] == ["sample-digits.csv"]

    samples.filter(state=State.NEW).delete()  # It would really be sent.
    before = held(app)
    filling.fill("trial")
    ClusterState.objects.update(calls={}, history_read_at=None, history_reread_at=None)
    for name in SCHEDULE:
        TASKS[name]()
        app.work()
    assert held(app) == before
    assert mail.outbox == []

    whole_card = app.until(app.request("#SBATCH --gres=gpu:4\necho real"), "completed")
    assert int(whole_card.remote_id) > max(int(each.remote_id or 0) for each in samples.exclude(pk=whole_card.pk))
    student = Job.objects.filter(owner__username=sample_users.STUDENT)
    waiting = student.get(state="queued")
    cancelling.ask_to_cancel(student.filter(state="running"))
    app.until(waiting, "running", "completed")
    assert student.get(name="sample-transformer").state == "cancelled"

    for role, link in re.findall(r"(\w+) +http://[^/]+(\S+)", filling.invitation()):
        browser = Client()
        browser.get(link)
        assert browser.get("/").context["user"].role == role


def test_a_real_cluster_gets_no_samples(app):
    app.use(Site(clusters=[PersonalCluster(name="real", poll_user="me", target="me@login.example.edu")]))
    with pytest.raises(ImproperlyConfigured, match="trial alone"):
        filling.fill("me")
    assert not User.objects.exists()
