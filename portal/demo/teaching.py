"""This module makes the sample course: its roster, assignments and lab hour, and what waits for its instructor."""

from datetime import time

from django.db.models import F

from accounts.provisioning import running
from clusters.site import Cluster
from courses import approval, assignments, budgets, enrolling, lab_hours, ledger, members, on_cluster, rights
from courses.models import Assignment, Course, DailyUse, Ledger, Member, StarterFile
from courses.roster import Roster
from courses.roster.people import Student
from portal.demo import cast as people
from portal.demo import texts
from portal.demo.cast import Cast
from portal.demo.clock import ago, at, day
from schedulers.local.layout import GPU_TYPE, PARTITION

WEEKS = 12
ASSIGNMENTS = ("Lab 1: Digits", "Lab 2: Images", "Lab 3: Translation", "Final project")  # The last is a draft.


def open_course(cluster: Cluster, cast: Cast) -> Course:
    terms = {"starts_on": day(-7 * WEEKS), "ends_on": day(30), "gpu_hours": 600, "member_hours": 40, "gpus": 2}
    with at(ago(weeks=WEEKS + 1)):
        course = approval.ask(cast.instructor, _course_fields(cluster, "Deep Learning") | terms)
        approval.approve(course, cast.admin, {"lab_nodes": 2, "lab_hours": 4})
        course.refresh_from_db()
    with at(ago(weeks=WEEKS, days=2)):
        listed = [(user.email, user.name) for user in cast.students]
        listed += [(people.email(name), f"{name} Sample") for name in ("Abe", "Lin")]  # They have yet to accept.
        students = [Student(*student, section=f"00{index % 2 + 1}") for index, student in enumerate(listed)]
        enrolling.apply(course, cast.instructor, Roster(students), set())
        course.members.filter(email__in=[address for address, _name in listed[-2:]]).update(invite_at=None)
        members.add(course, cast.instructor, cast.assistant.email, Member.Role.ASSISTANT)
        members.send_invitations()
        on_cluster.update(course)
        members.update_grants(course)
        running.run_due()
        lab = {"weekday": 2, "starts": time(14), "minutes": 120, "partition": PARTITION.name, "nodes": 2}
        lab_hours.add(course, cast.instructor, **lab)
        for title in ASSIGNMENTS:
            _add_assignment(course, title)
    return course


def count_use(cluster: Cluster, course: Course, cast: Cast) -> None:
    ledger.catch_up(cluster)
    for index, user in enumerate([*cast.students, cast.instructor]):
        days = DailyUse.objects.filter(course=course, login=user.cluster_username)
        days.update(cpu_measured=F("cpu_seconds"), cpu_worked=(0.3 + index * 7 % 11 / 20) * F("cpu_seconds"))
    Ledger.objects.filter(cluster=cluster.name).update(measured_to=F("summed_to"))
    budgets.recount(course)
    members.update_grants(course)
    busiest = course.members.filter(role=Member.Role.STUDENT).latest("used_hours")
    assert busiest.user
    budgets.ask_top_up(rights.seat(busiest.user, course.pk), 10, "Sample reason: my last sweep took most of it.")
    members.set_link(course, is_on=True, needs_approval=True)
    members.join(people.person("Cy"), course)
    terms = {"starts_on": day(35), "ends_on": day(140), "gpu_hours": 400, "member_hours": 10, "gpus": 1}
    approval.ask(cast.instructor, _course_fields(cluster, "Computer Vision") | terms | {"term": "next term"})
    running.run_due()


def _course_fields(cluster: Cluster, title: str) -> dict[str, object]:
    purpose = "A sample course. Its instructor says here what the class will run."
    names = {"title": f"Sample {title}", "term": "this term", "purpose": purpose}
    return {"kind": "course", "cluster": cluster.name, **names}


def _add_assignment(course: Course, title: str) -> None:
    given = {
        "title": title,
        "instructions": "A sample assignment. Start it, read its output, then change train.py and start it again.",
        "locked": ["gpu", "time"],
        "is_published": title != ASSIGNMENTS[-1],
        "starters": [StarterFile(path="train.py", content=texts.PROGRAM.encode())],
    }
    form = {"name": "sample-lab", "command": texts.COMMAND, "gpu": GPU_TYPE, "gpus": "1", "time": "2h"}
    assignments.save(Assignment(course=course), given, {name: [value] for name, value in form.items()})
