"""The API takes an assignment's own job and its grader, as the example course's loader needs."""

import base64

from courses.grading import terms
from courses.models import Assignment
from tests.portal.api.calling import Caller
from tests.support.courses import course_of
from tests.support.grading import FULL_MARKS, zipped


def test_an_assignment_takes_a_job_and_a_grader(app, monkeypatch):
    course = course_of(app)
    lead, route = Caller(course.lead), f"courses/{course.pk}/assignments"
    job = {"command": "python3 train.py", "gpus": 0, "time": "15m"}
    assert "job.cpus" in lead.refusal(f"POST {route}", {"title": "Lab", "job": job | {"cpus": 9999}})
    assert "in place of source" in lead.refusal(f"POST {route}", {"title": "Lab", "job": job, "source": "pytorch"})
    route += f"/{lead(f'POST {route}', {'title': 'Lab', 'job': job})['id']}"
    lead(f"PATCH {route}", {"title": "Lab 1"})
    typed = Assignment.objects.get().template.typed
    assert (typed["command"], typed["gpu"], typed["time"]) == (["python3 train.py"], ["none"], ["15m"])

    grader = {"archive": base64.b64encode(zipped({"run_autograder": FULL_MARKS})).decode(), "time": "3m"}
    assert "The trial has no automatic grading" in lead.refusal(f"PATCH {route}/grader", grader)
    monkeypatch.setattr(terms, "why_not", lambda _course: "")  # Nothing is sent here.
    lead(f"GET {route}/grader", status=404)
    assert "archive:" in lead.refusal(f"PATCH {route}/grader", {})
    assert "choose one of these" in lead.refusal(f"PATCH {route}/grader", grader | {"gpu": "none such"})
    first = lead(f"PATCH {route}/grader", grader)
    assert (first["minutes"], first["state"], first["gpu"]) == (3, "waiting", next(iter(terms.places(course)))[1])
    second = lead(f"PATCH {route}/grader", {"gpu": "none", "memory": "1 GB"})
    assert second == first | {"gpu": "none", "memory_mib": 1024, "version": 2}
    assert lead(f"PATCH {route}/grader", {}) == second == lead(f"GET {route}/grader")
