"""The part of marks, leaderboards and questions in tests/portal/test_routes.py."""

from courses.help import questions
from courses.models import Entrant, Grader, HandInRules, Leaderboard, Marking
from tests.support.marking import seat_of

RULES = [
    ("CLASS", "courses:gradebook courses:marks courses:questions courses:question"),
    ("CLASS ADMINS", "courses:leaderboard api:get_leaderboard api:leave_leaderboard"),
    ("STAFF", "courses:mark api:change_grade api:get_marking api:reset_leaderboard_name api:pass_course_question"),
    ("OWNER", "courses:release_marks api:change_marking api:release_grades api:take_back_grades"),
    ("OWNER", "api:change_leaderboard"),
    ("STUDENT", "courses:ask_question api:ask_course_staff api:join_leaderboard"),
    ("CLASS", "api:list_course_questions api:get_course_question api:reply_to_course_question"),
    ("CLASS", "api:close_course_question"),
    ("SIGNED_IN", "api:list_grades"),
]
POSTED_BY_OWNER = ["courses:marks"]
BODIES = {"ask_course_staff": {"text": "Why?"}, "reply_to_course_question": {"text": "Why?"}}
BODIES |= {"join_leaderboard": {"name": "Comet"}}


def values(course, student=None):
    task, student = course.assignments.first(), student or course.members.get(role="student", state="active")
    HandInRules.objects.get_or_create(assignment=task)
    Grader.objects.update_or_create(assignment=task, defaults={"gives_time": True, "gives_figure": True})
    Marking.objects.create(assignment=task, full_score=10)
    Leaderboard.objects.create(assignment=task, ranks_by="highest")
    Entrant.objects.create(assignment=task, student=student.user, name="Owl")
    return {"student_id": student.pk, "question_id": questions.ask(seat_of(student), "Why does it fail?").pk}
