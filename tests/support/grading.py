"""Short ways to a grader and to hand-ins for it."""

import io
import zipfile

from django.utils import timezone

from courses import assignments
from courses.grading import graders, packing, working
from courses.models import Assignment, FrozenCopy, Grader, GraderZip, GradingRun, Submission
from tests.support import eventually

FULL_MARKS = """#!/bin/bash\necho '{"score": 10}' >/autograder/results/results.json\n"""


def zipped(files):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def task_of(course, title="Lab"):
    given = {"title": title, "instructions": "", "locked": [], "is_published": True, "starters": []}
    assignments.save(task := Assignment(course=course), given, {})
    return task


def hand_in(task, member, files=None, **fields):
    times = {"handed_in_at": timezone.now(), "frozen_at": timezone.now()}
    submission = Submission.objects.create(assignment=task, sender=member, **times | fields)
    submission.authors.add(member)
    FrozenCopy.objects.create(submission=submission, archive=zipped(files or {"answer": "42"}))
    return submission


def give_grader(task, files, **settings):
    """`files` is the zip, or what goes into it."""
    packed = packing.read("grader.zip", files if isinstance(files, bytes) else zipped(files))
    task.course.refresh_from_db()
    return graders.save(task, task.course.lead, {"partition": "mig", "gpu_type": "1g.24gb"} | settings, packed)


def until(app, check, seconds=90):
    """Work as the worker does, but with no pause before the second and third tries."""

    def step():
        for model in (Grader, GradingRun):
            model.objects.filter(faults__in=(1, 2), state="waiting").update(retry_at=timezone.now())
        working.sweep()
        app.tick()
        return check()

    try:
        return eventually(step, seconds)
    except AssertionError as error:
        found = [list(model.objects.values("state", "fault")) for model in (Grader, GradingRun)]
        raise AssertionError(f"{error}: {found}") from None


def result(app, submission):
    until(app, lambda: (run := submission.runs.last()) and run.state not in GradingRun.OPEN)
    return submission.runs.last()


def route_values(course, student):
    task = course.assignments.first()
    GraderZip.objects.create(grader=Grader.objects.get_or_create(assignment=task)[0], archive=zipped({}))
    # Another route deletes the first assignment, which it could not with a hand-in.
    return {"hand_in_id": hand_in(task_of(course, "Graded"), course.members.get(user=student)).pk}
