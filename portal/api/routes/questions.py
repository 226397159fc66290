"""These routes carry students' questions to a course's staff, and the answers back."""

from datetime import datetime
from uuid import UUID

from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from ninja import Field, Schema

from accounts.forms.access import TextForm
from accounts.web import Request, limit_rate
from courses import rights
from courses.help import questions
from courses.help.forms import QuestionForm
from courses.models import Question, QuestionPost
from courses.rights import Seat
from portal.api.common import Id, Named, TextIn, area, cleaned, paged

router = area("courses")
THREAD = "/{course_id}/questions/{question_id}"


class CourseQuestionIn(TextIn):
    assignment_id: Id | None = None
    job_id: UUID | None = Field(None, description="One of your jobs that is charged to the course.")


class CourseQuestionOut(Schema):
    id: int
    asker: Named
    subject: str
    state: Named = Field(description="waiting, answered, passed or closed.")
    assignment_id: int | None
    job_id: UUID | None
    created_at: datetime
    changed_at: datetime


class ThreadPostOut(Schema):
    author: Named
    kind: Named = Field(description="said, passed or closed.")
    text: str
    answer: str = Field(description="The admins' answer, where the question was passed to them.")
    at: datetime

    @staticmethod
    def resolve_answer(post: QuestionPost) -> str:
        return post.report.answer if post.report else ""


class ThreadOut(CourseQuestionOut):
    posts: list[ThreadPostOut]

    @staticmethod
    def resolve_posts(question: Question) -> QuerySet[QuestionPost]:
        return question.posts.select_related("author", "report")


@router.get("/{course_id}/questions", response=list[CourseQuestionOut])
@paged
def list_course_questions(request: Request, course_id: Id) -> QuerySet[Question]:
    """Those that you have asked or, for its staff, everyone's."""
    return questions.visible_to(rights.seat(request.user, course_id, "member"))


@router.post("/{course_id}/questions", response={201: ThreadOut})
def ask_course_staff(request: Request, course_id: Id, body: CourseQuestionIn) -> Question:
    """For its students."""
    seat = rights.seat(request.user, course_id, "member")
    form = QuestionForm(seat, {"text": body.text, "assignment": body.assignment_id, "job": body.job_id}, {})
    given = cleaned(form, {"assignment": "assignment_id", "job": "job_id"})
    limit_rate(request, "message")
    return questions.ask(seat, given["text"], task=given["assignment"], job=given.get("job"))


@router.get(THREAD, response=ThreadOut)
def get_course_question(request: Request, course_id: Id, question_id: Id) -> Question:
    return _thread(request, course_id, question_id)[1]


@router.post(THREAD + "/replies", response=ThreadOut)
def reply_to_course_question(request: Request, course_id: Id, question_id: Id, body: TextIn) -> Question:
    seat, question = _thread(request, course_id, question_id)
    if not seat.is_staff:
        limit_rate(request, "message")
    questions.reply(seat, question, cleaned(TextForm("text", dict(body)))["text"])
    return get_course_question(request, course_id, question_id)


@router.post(THREAD + "/close", response=ThreadOut)
def close_course_question(request: Request, course_id: Id, question_id: Id) -> Question:
    questions.close(*_thread(request, course_id, question_id))
    return get_course_question(request, course_id, question_id)


@router.post(THREAD + "/pass", response=ThreadOut)
def pass_course_question(request: Request, course_id: Id, question_id: Id) -> Question:
    """For its staff: make a problem report of it, for the admins."""
    questions.pass_on(*_thread(request, course_id, question_id))
    return get_course_question(request, course_id, question_id)


def _thread(request: Request, course_id: int, question_id: int) -> tuple[Seat, Question]:
    seat = rights.seat(request.user, course_id, "member")
    return seat, get_object_or_404(questions.visible_to(seat), pk=question_id)
