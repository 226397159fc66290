"""No page asks the database more often because it has more rows to show."""

import re
from collections import Counter
from datetime import time

from django.db import connection

from accounts import applying, keys, problems, reviewing, tokens
from accounts.models import AccessRequest, Drift, User
from courses import approval, assignments, budgets, members, rights
from courses.models import Course, LabHour, Member
from jobs import presets
from jobs.models import JobTemplate
from monitor.models import Announcement
from portal.demo import cast, filling, gauges, sample_users, term
from portal.demo.clock import ago, day
from portal.demo.work import Work
from tests.support.courses import settle
from tests.support.crawling import crawl, through
from tests.support.people import ask, person
from workspace.sessions import catalog, sessions

ON_SQLITE_ONLY = True  # A second crawl would show nothing new.
ROLES = (sample_users.STUDENT, sample_users.INSTRUCTOR, sample_users.ADMIN)
MOST_ALIKE = 20  # A list whose page is full cannot grow. One query for each of its rows shows as more than this.


def counted(fetch, counts):
    def count(url):
        made = counts[url] = Counter()

        def note(execute, sql, *more):
            made[re.sub(r"(%s, )+|(LIMIT|OFFSET) \d+", "", sql)] += 1
            return execute(sql, *more)

        with connection.execute_wrapper(note):
            return fetch(url)

    return count


def add_one_of_everything(app, number, key):
    student, instructor, admin = everyone = [User.objects.get(username=name) for name in ROLES]
    course, work, title = Course.objects.get(title="Sample Deep Learning"), Work(app.cluster), f"More {number}"
    terms = {"kind": "course", "cluster": "trial", "starts_on": day(-1), "ends_on": day(9), "gpu_hours": 9, "gpus": 1}
    approval.ask(instructor, terms | {"title": f"Asked {number}"})
    another = approval.ask(instructor, terms | {"title": title, "member_hours": 1})
    approval.approve(another, admin, {})
    newcomer, classmate = person(), cast.person(f"More{number}")
    for each in (course, another):
        members.add(each, instructor, classmate.email, "student", title)
        members.add(each, instructor, student.email, "student")
    members.join(newcomer, course)
    settle(app)
    for each in (course, another):
        budgets.ask_top_up(rights.seat(classmate, each.pk), 1, "")
    assignments.copy(course.assignments.first(), course)
    JobTemplate.objects.filter(account=course.account).update(is_published=True)
    LabHour.objects.create(course=course, weekday=number, starts=time(9), minutes=10, partition="mig", nodes=1)
    keys.add(student, key.public)
    for user in (newcomer, student):
        ask(app, user, title=title)
    reviewing.vote(ask(app, student, title=f"Given {number}"), admin, approves=True, version=1)
    for request in AccessRequest.objects.filter(title__startswith="Thesis"):
        reviewing.ask_question(request, admin, title)
    Drift.objects.create(account=classmate.accounts.get(), text=title)
    Announcement.objects.create(cluster="trial", text=title, ends_at=ago(days=-1))
    for user in (*everyone, classmate):
        applying.accept_policy(user)
        problems.report(user, title)
        presets.save(user, title, {})
        tokens.issue_token(user)
        for ending in ("module", "running"):
            plan = term.Plan(user, title, ago(hours=1), 5, ending, 0, course.account, node="gpu-1-vm")
            job = work.add_portal_job(plan)
            sessions.close(sessions.adopt(job, catalog.offered(app.cluster)["terminal"]))
    gauges.store_benchmark(app.cluster, work.add_portal_job(gauges.benchmark_plans(admin)[0]))
    gauges.note_idle(app.cluster, work, job)
    work.start_live()
    filling.poll_now(app.cluster)
    settle(app)
    assert Member.objects.get(user=classmate, course=another).grant


def test_query_counts_do_not_grow_with_rows(app, monkeypatch, new_key):
    monkeypatch.setattr(term, "DAYS", 6)
    filling.fill("trial")
    add_one_of_everything(app, 0, new_key())
    fetches = {name: through(app.browser(User.objects.get(username=name))) for name in ROLES}
    before, after = ({name: {} for name in ROLES} for _ in range(2))
    pages = [(name, page) for name in ROLES for page in crawl(counted(fetches[name], before[name]), ["/"])]
    for number in (1, 2):
        add_one_of_everything(app, number, new_key())
    faults = []
    for name, page in {(name, page.route): (name, page) for name, page in reversed(pages)}.values():
        counted(fetches[name], after[name])(page.url)
        for sql, count in after[name][page.url].items():
            if count > MOST_ALIKE or (count >= 3 and count >= before[name][page.url][sql] + 2):
                faults.append(f"{page.url} for {name}: {before[name][page.url][sql]}, then {count} of {sql[-200:]}")
    assert not faults, "\n".join(faults)
    assert len(pages) > 100
