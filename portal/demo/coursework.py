"""This module gives the sample course its deadlines, teams, hand-ins, marks, a leaderboard, questions and a space."""

from datetime import datetime, timedelta
from pathlib import Path
from random import Random

from clusters.site import Cluster
from courses import rights, spaces
from courses.grading.results import Results, Test
from courses.handin import copies, handing_in, rules, teams
from courses.help import questions
from courses.marks import leaderboards, marking
from courses.models import Assignment, Course, Grader, GradingRun, HandInRules, Member, Submission
from courses.rights import Seat
from portal.demo import texts
from portal.demo.cast import Cast
from portal.demo.clock import ago, at
from workspace.spaces import tending
from workspace.spaces.models import Space

TEAMS = ("Owls", "Foxes", "Herons", "Otters", "Moths", "Newts")
TEAM_SIZE = 3
NOT_GRADED = "Sample result. The trial does not grade, so no grader wrote this, and its figures are made up."


def add(course: Course, cast: Cast) -> None:
    """The first lab's marks are released. The second is for teams, and being marked. The third is still open."""
    lead, random = rights.seat(cast.instructor, course.pk), Random(1)
    students = [rights.seat(user, course.pk) for user in cast.students]
    first, second, third, project = course.assignments.all()
    with at(ago(weeks=11)):
        rules.set_policy(course, lead.user, {"team_size": TEAM_SIZE})
        for task, days in ((first, -49), (second, -14), (third, 5), (project, 26)):
            due = ago(days=-days).astimezone(course.clock).replace(hour=23, minute=59, second=0)
            terms = {"due_at": due, "closes_at": due + timedelta(days=3), "late_percent": 10, "attempts": 5}
            terms |= {"points": 20, "by_team": task in (second, project), "required": ["train.py"]}
            task.rules = rules.save(task, lead.user, terms)
        for index, name in enumerate(TEAMS):
            teams.put(course, lead.user, f"Sample {name}", list(map(_member, _team(students, index))))
    _add_first_lab(lead, first, students, random)
    _add_second_lab(lead, second, students, random)
    rules.extend(third, lead.user, [_member(students[3])], _due(third.rules) + timedelta(days=2), None)
    for index, student in enumerate(students[1:6]):
        _hand_in(third, student, ago(hours=3 + 7 * index))
    with at(ago(days=16)):
        question = questions.ask(students[0], "Sample question: may our team use a larger model?", task=second)
    with at(ago(days=15, hours=20)):
        questions.reply(rights.seat(cast.assistant, course.pk), question, "Sample answer: yes, if it fits one slice.")
    with at(ago(hours=4)):
        questions.ask(students[2], "Sample question: does train.py have to save its model?", task=third)


def fill_space(cluster: Cluster, course: Course) -> None:
    spaces.keep(cluster)
    space = Space.objects.get(cluster=cluster.name, name=course.account)
    Path(space.materials, "data/sample-digits.csv").write_text(
        "# Sample data, which is made up.\n7,0,0,1,1\n1,0,1,0,1\n"
    )
    Path(space.shared, "sample-notes.md").write_text("A sample note. Everyone in the course can write here.\n")
    tending.tend(cluster)


def _add_first_lab(lead: Seat, task: Assignment, students: list[Seat], random: Random) -> None:
    due = _due(task.rules)
    Grader.objects.create(assignment=task, file_name="sample.zip", state=Grader.State.READY)
    for index, student in enumerate(students[:-2]):
        hours = 9 if index % 7 == 4 else -random.uniform(1, 90)
        _grade(_hand_in(task, student, due + timedelta(hours=hours)), random)
    with at(due + timedelta(days=5)):
        remark = {"adjustment": 1.0, "comment": "Sample comment: a point more for the clear plots."}
        marking.give(lead, task, _member(students[0]), remark)
        marking.set_released(lead, task, True)


def _add_second_lab(lead: Seat, task: Assignment, students: list[Seat], random: Random) -> None:
    due, measures = _due(task.rules), {"gives_time": True, "gives_figure": True}
    task.grader = Grader.objects.create(assignment=task, file_name="sample.zip", state=Grader.State.READY, **measures)
    with at(due - timedelta(weeks=2)):
        leaderboards.set_up(lead, task, {"ranks_by": "highest", "heading": "Sample accuracy"})
        for index, name in enumerate(TEAMS[:-2]):
            for student in _team(students, index):
                leaderboards.choose_name(student, task, f"Sample {name}")
    for index in range(len(TEAMS)):
        hours = 20 if index == len(TEAMS) - 1 else -random.uniform(1, 60)
        submission = _hand_in(task, _team(students, index)[0], due + timedelta(hours=hours))
        _grade(submission, random, figure=round(random.uniform(0.8, 0.97), 3))


def _hand_in(task: Assignment, student: Seat, moment: datetime) -> Submission:
    packed = copies.pack([copies.File("train.py", texts.PROGRAM.encode(), False)], {})
    with at(moment):
        return handing_in.hand_in_upload(task.rules, _member(student), packed, clicked_at=moment, key="sample")


def _grade(submission: Submission, random: Random, figure: float | None = None) -> None:
    tests = [
        Test(name="Sample test: it runs", score=5, max_score=5),
        Test(name="Sample test: the loss falls", score=random.choice([5, 5, 5, 0]), max_score=5),
        Test(name="Sample hidden test", score=random.randint(5, 10), max_score=10, visibility="after_published"),
    ]
    results, moment = Results(output=NOT_GRADED, tests=tests), submission.handed_in_at
    submission.runs.create(
        state=GradingRun.State.GRADED,
        grader_version=1,
        created_at=moment,
        ended_at=moment + timedelta(minutes=2),
        score=results.total,
        results=results.model_dump(mode="json"),
        figure=figure,
    )


def _team(students: list[Seat], index: int) -> list[Seat]:
    return students[index * TEAM_SIZE : (index + 1) * TEAM_SIZE]


def _member(seat: Seat) -> Member:
    assert seat.member
    return seat.member


def _due(task_rules: HandInRules) -> datetime:
    assert task_rules.due_at
    return task_rules.due_at
