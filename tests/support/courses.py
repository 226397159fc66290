"""Short ways to an approved course with people in it."""

from dataclasses import replace
from datetime import timedelta

from courses import approval, members, upkeep
from courses.models import Course, Member
from schedulers.types import JobStatus, State
from tests.support import eventually
from tests.support.people import day, person, surname


def settle(app):
    upkeep.run()
    app.tick()


def course_of(app, lead=None, **terms):
    app.tick()
    fields = {"kind": "course", "title": "ML 101", "term": "Spring", "cluster": app.cluster.name}
    fields |= {"starts_on": day(-30), "ends_on": day(60), "gpu_hours": 100, "member_hours": 10, "gpus": 2}
    course = approval.ask(lead or person(f"Tess {surname()}"), fields | terms)
    approval.approve(course, app.user("chief", admin=True), {})
    eventually(lambda: settle(app) or Course.objects.get(pk=course.pk).is_ready)
    return Course.objects.get(pk=course.pk)


def enrol(app, course, role="student", section="", user=None):
    user = user or person(f"Sam {surname()}")
    members.add(course, course.lead, user.email, role, section)
    settle(app)
    return Member.objects.get(course=course, user=user)


def run_of(member, number, start, seconds, **fields):
    run = JobStatus(str(number), str(number), "a", member.user.cluster_username, State.COMPLETED, cpus=2)
    times = {"submitted_at": start, "started_at": start, "ended_at": start + timedelta(seconds=seconds)}
    return replace(run, **{"account": member.course.account, "gpus": {"1g.24gb": 1}} | times | fields)
