"""TEST_DATABASE=postgresql scripts/test -s tests/speed/bench_marks.py

The pages of marks for 1,000 made-up students, with 10 assignments that each has handed in three times.
Late days have a price, everyone has grace days, and one student in fifty has an extension.
"""

import random
import statistics
import time
from datetime import timedelta

import pytest
from django.db import connection
from django.utils import timezone

from accounts.models import User
from core import live
from core.live import topics
from courses.marks import marking, released, sheet
from courses.models import Entrant, Extension, GradingRun, HandInPolicy, Leaderboard, Member, Submission
from tests.support.marking import plain_course, seat_of, task_of

pytestmark = pytest.mark.filterwarnings("ignore:StreamingHttpResponse must consume")


def fill(course):
    pick, now, links = random.Random(1), timezone.now(), Submission.authors.through
    users = User.objects.bulk_create(User(username=f"s{n}", email=f"s{n}@example.edu") for n in range(1000))
    students = Member.objects.bulk_create(
        Member(course=course, user=user, name=user.username, email=user.email, state="active") for user in users
    )
    HandInPolicy.objects.create(course=course, grace_days=2)
    for number in range(10):
        due_at = now - timedelta(weeks=10 - number)
        task = task_of(course, f"Lab {number}", due_at=due_at, late_percent=10)
        Extension.objects.bulk_create(
            Extension(assignment=task, member=each, due_at=due_at + timedelta(2)) for each in pick.sample(students, 20)
        )
        moments = (due_at + timedelta(days=pick.uniform(-18, 2)) for _each in students * 3)  # One in ten is late.
        made = Submission.objects.bulk_create(
            Submission(assignment=task, sender=each, handed_in_at=at, frozen_at=at)
            for each, at in zip(students * 3, moments, strict=True)
        )
        links.objects.bulk_create(links(submission=each, member=each.sender) for each in made)
        GradingRun.objects.bulk_create(
            GradingRun(submission=each, state="graded", score=pick.randrange(101), figure=pick.random())
            for each in made
        )
    Leaderboard.objects.create(assignment=task, ranks_by="highest")
    Entrant.objects.bulk_create(Entrant(assignment=task, student=user, name=f"N{user.pk}") for user in users)
    with connection.cursor() as cursor:
        cursor.execute("ANALYZE")
    return task, users[0]


def test_a_class_of_a_thousand(app):
    task, student = fill(course := plain_course())
    lead, learner, book = app.browser(course.lead), app.browser(student), f"/courses/{course.pk}/gradebook/"
    base = f"/courses/{course.pk}/assignments/{task.pk}/"

    def announce():
        live.announce(topics.grading(course.pk))

    def fetch(browser, url):
        response = browser.get(url)
        assert response.status_code == 200
        return b"".join(response)

    def timed(name, act, rounds=5):
        spans = []
        for _round in range(rounds):
            began, used = time.perf_counter(), time.process_time()
            act()
            spans.append((time.perf_counter() - began, time.process_time() - used))
        took, cpu = map(statistics.median, zip(*spans, strict=True))
        print(f"        {name}: median {took * 1000:.0f} ms of {rounds}, {cpu * 1000:.0f} ms of Python's CPU time")
        return took

    print(f"\n        {Submission.objects.count():,} hand-ins, on {connection.vendor}")
    timed("the release", lambda: marking.set_released(seat_of(course), task, True), 1)
    timed("marks_of", lambda: released.marks_of(task))
    timed("the gradebook as CSV", lambda: fetch(lead, f"{book}?format=csv"), 1)
    pages = [
        timed("an assignment's marks", lambda: fetch(lead, f"{base}marks/")),
        timed("the gradebook", lambda: fetch(lead, book)),
        timed("a student's own marks", lambda: fetch(learner, book)),
        timed("the leaderboard, first after a change", lambda: announce() or fetch(learner, f"{base}leaderboard/")),
        timed("the leaderboard, for everyone after", lambda: fetch(learner, f"{base}leaderboard/")),
    ]
    assert len(released.marks_of(task)) == 1000
    assert any(line.penalty for line in sheet.of_class(task))
    assert max(pages) < 1
