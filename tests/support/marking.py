"""Short ways to a class with graded hand-ins, with no cluster behind it."""

from datetime import timedelta
from itertools import count

from django.utils import timezone

from core import live
from core.live import topics
from courses import assignments, rights
from courses.help import questions
from courses.marks import leaderboards, marking
from courses.models import Assignment, Course, Grader, HandInRules, Member, Submission
from tests.support.people import day, person, surname

_MINUTES = count()


def plain_course(**terms):
    fields = {"kind": "course", "title": "ML 101", "cluster": "trial", "state": "approved", "gpu_hours": 9, "gpus": 1}
    fields |= {"starts_on": day(-30), "ends_on": day(60), "account": surname()}
    course = Course.objects.create(lead=person("Tess Teacher"), **fields | terms)
    join(course, role="instructor", user=course.lead)
    return course


def join(course, name="", role="student", user=None):
    user = user or person(name)
    return Member.objects.create(course=course, user=user, name=user.name, email=user.email, role=role, state="active")


def seat_of(who):
    """Give a member's seat, or the lead's in a course."""
    return rights.seat(who.lead, who.pk) if isinstance(who, Course) else rights.seat(who.user, who.course_id)


def task_of(course, title="Lab", *, grader=True, **rules):
    given = {"title": title, "instructions": "", "locked": [], "is_published": True, "starters": []}
    assignments.save(task := Assignment(course=course), given, {})
    HandInRules.objects.create(assignment=task, **rules)
    if grader:
        Grader.objects.create(assignment=task, gives_time=True, gives_figure=True)
    return task


def hand_in(task, *authors, team=None, at=None, row=None, **run):
    """Each is later than the one before. `row` has more of its columns. Any other keyword makes a graded run."""
    row = {"is_trial": authors[0].is_staff} | (row or {})
    at = at or timezone.now() - timedelta(days=20) + timedelta(minutes=next(_MINUTES))
    times = {"handed_in_at": at, "frozen_at": at}
    made = Submission.objects.create(assignment=task, sender=authors[0], team=team, **times | row)
    made.authors.set(authors)
    if run:
        made.runs.create(**{"state": "graded", "grader_version": 1} | run)
    live.announce(topics.hand_ins(task.course_id))
    return made


def leave_traces(member, word):
    """Give them a released mark, a name on a leaderboard and an answered question, each with `word` in it."""
    task, lead = task_of(member.course), seat_of(member.course)
    marking.give(lead, task, member, {"by_hand": 5.0, "comment": f"Well done, {word}"})
    marking.set_up(lead, task, {"full_score": 100.0})
    marking.set_released(lead, task, True)
    leaderboards.set_up(lead, task, {"ranks_by": "highest"})
    leaderboards.choose_name(seat_of(member), Assignment.objects.get(pk=task.pk), f"The {word}")
    questions.reply(lead, questions.ask(seat_of(member), f"A question from {word}"), f"An answer to {word}")
    task.grader.delete()  # Nothing is to be graded.
