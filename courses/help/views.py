"""These views list a course's questions, ask one, and show its thread."""

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.utils.translation import gettext as _
from django.views.decorators.http import require_GET, require_http_methods

from accounts.forms.access import TextForm
from accounts.web import Request, limit_rate, page_of, query, show_validation_errors, submitted
from core.live import topics
from courses import rights
from courses.help import questions
from courses.help.forms import QuestionForm
from courses.models import Question
from courses.views.overview import course_page


@require_GET
def index(request: Request, course_id: int) -> HttpResponse:
    seat = rights.seat(request.user, course_id, "member")
    found, shows_all = questions.visible_to(seat), query(request, "show") == "all" or not seat.is_staff
    page = page_of(request, found if shows_all else questions.waiting(found).reverse())
    template = f"courses/help/{'list' if request.htmx else 'questions'}.html"
    return course_page(request, seat, template, page=page, shows_all=shows_all)


@require_http_methods(["GET", "POST"])
def ask(request: Request, course_id: int) -> HttpResponse:
    seat = rights.seat(request.user, course_id, "member")
    if seat.is_staff:
        raise PermissionDenied
    form = QuestionForm(seat, submitted(request), {"assignment": query(request, "assignment")})
    if form.is_valid():
        with show_validation_errors(request, form):
            limit_rate(request, "message")
            given = form.cleaned_data
            made = questions.ask(seat, given["text"], task=given["assignment"], job=given.get("job"))
            messages.success(request, questions.sent_words(seat.course))
            return redirect(made)
    return course_page(request, seat, "courses/help/ask.html", form=form)


@require_http_methods(["GET", "POST"])
def thread(request: Request, course_id: int, question_id: int) -> HttpResponse:
    seat = rights.seat(request.user, course_id, "member")
    question = get_object_or_404(questions.visible_to(seat), pk=question_id)
    if "close" in request.POST or "pass" in request.POST:
        with show_validation_errors(request):
            (questions.close if "close" in request.POST else questions.pass_on)(seat, question)
        return redirect(question)
    form = TextForm(_("Your reply"), submitted(request), rows=4)
    if form.is_valid():
        with show_validation_errors(request, form):
            if not seat.is_staff:
                limit_rate(request, "message")
            questions.reply(seat, question, form.cleaned_data["text"])
            return redirect(question)
    context = {
        "question": question,
        "posts": question.posts.select_related("author", "report").defer("report__script", "report__log_tail"),
        "form": form,
        "topics": [topics.DESK] * (question.state == Question.State.PASSED),  # The admins' answer is announced there.
    }
    return course_page(request, seat, f"courses/help/{'thread' if request.htmx else 'question'}.html", **context)
