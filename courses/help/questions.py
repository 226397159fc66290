"""Carry a student's question to the course's staff, the answers back, and a fault of the cluster on to the admins."""

from collections.abc import Collection
from datetime import datetime
from typing import Any

from django.core.exceptions import PermissionDenied, ValidationError
from django.db import transaction
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils.text import Truncator
from django.utils.translation import gettext as _

from accounts import audit, people, problems
from accounts.models import User
from accounts.notices import notify, notify_many
from core import live
from core.live import topics
from courses import members, rights, student_jobs
from courses.models import Assignment, Course, Member, Question, QuestionPost
from courses.rights import Seat
from jobs import attachments
from jobs.models import Job, JobQuerySet
from jobs.secrets import hiding
from jobs.shell import opening

State, Kind = Question.State, QuestionPost.Kind
MAX_POSTS = 100


def seats_for(user: User, jobs: Collection[Job]) -> dict[Job, Seat]:
    """Return the user's seat for each of their jobs about which a question goes to a course's staff.

    The admins keep the rest: those of staff, of a project, of a course that is over, and of a handed-over account,
    whose staff may not read them.
    """
    enrolled = user.memberships.filter(
        Exists(_staff(OuterRef("course"))),
        state=Member.State.ACTIVE,
        role=Member.Role.STUDENT,
        course__kind=Course.Kind.COURSE,
        course__handed_over_at=None,
    )
    seats = {
        (member.course.cluster, member.course.account): Seat(user, member.course, member)
        for member in enrolled.select_related("course")
        if member.course.is_open
    }
    return {job: seats[job.cluster, job.account] for job in jobs if (job.cluster, job.account) in seats}


def attachable_jobs(seat: Seat) -> JobQuerySet:
    """Return the asker's jobs that the course's staff may read."""
    own = student_jobs.charged_jobs(seat.course).visible_to(seat.user)
    return own.none() if seat.course.handed_over_at else own


def visible_to(seat: Seat) -> QuerySet[Question]:
    found = seat.course.questions.select_related("asker", "assignment__template")
    return found if seat.is_staff else found.filter(asker=seat.user)


def waiting(questions: QuerySet[Question]) -> QuerySet[Question]:
    """Return those that staff have yet to answer. One from a student who has been dropped waits for nobody."""
    enrolled = Member.objects.filter(course=OuterRef("course"), user=OuterRef("asker"), state=Member.State.ACTIVE)
    return questions.filter(Exists(enrolled), state=State.WAITING, course__closed_at=None)


def waiting_for(user: User) -> list[Question]:
    """Return what waits in the open courses on whose staff the user is, the longest wait first."""
    posts = user.memberships.filter(state=Member.State.ACTIVE).exclude(role=Member.Role.STUDENT)
    courses = [member.course for member in posts.select_related("course") if member.course.is_open]
    return list(waiting(Question.objects.filter(course__in=courses)).select_related("course", "asker").reverse())


def over_before(moment: datetime) -> QuerySet[Question]:
    is_over = Q(state__in=(State.CLOSED, State.PASSED)) | Q(course__ends_on__lt=moment.date())
    return Question.objects.filter(is_over, changed_at__lt=moment)


def sent_words(course: Course) -> str:
    return _("Your question is with the staff of %s. You will be told when they answer.") % course


def ask(seat: Seat, text: str, *, task: Assignment | None = None, job: Job | None = None) -> Question:
    """Ask the staff. Asking the same twice gives the question that is waiting."""
    if seat.member is None or seat.is_staff:
        raise PermissionDenied
    return _ask(seat, hiding.masked_message(seat.user, text), task, job)  # Masking may wait for the cluster.


@transaction.atomic
def _ask(seat: Seat, text: str, task: Assignment | None, job: Job | None) -> Question:
    course = _open_course(seat.course)
    if job and not attachable_jobs(seat).filter(pk=job.pk).exists():
        raise ValidationError(_("The staff cannot read that job. Report it to the admins, from its page."))
    same = course.questions.filter(asker=seat.user, job=job, state=State.WAITING, posts__text=text)
    task = task or (_task_of(course, job) if job else None)
    if duplicate := same.filter(assignment=task).first():
        return duplicate
    subject = Truncator(" ".join(text.split())).chars(80)[:80]
    question = course.questions.create(asker=seat.user, assignment=task, job=job, subject=subject)
    _add(question, seat.user, State.WAITING, text=text)
    _tell_staff(question, _("%(name)s asks about %(course)s"), text)
    return question


def reply(seat: Seat, question: Question, text: str) -> None:
    """Add to the thread. The student's reply makes it wait for staff again, even if it had been closed."""
    _reply(seat, question, hiding.masked_message(seat.user, text))


@transaction.atomic
def _reply(seat: Seat, question: Question, text: str) -> None:
    _open_course(seat.course)
    question = _current(seat, question)
    _refuse_if_gone(question)
    if question.posts.count() >= MAX_POSTS:
        raise ValidationError(_("This thread is full. A new question can take it further."))
    if seat.user == question.asker:
        _add(question, seat.user, State.WAITING, text=text)
        _tell_staff(question, _("%(name)s adds to a question about %(course)s"), text)
    else:
        _add(question, seat.user, State.ANSWERED, text=text)
        notify(question.asker, _("An answer to your question: %s") % question, text, path=question.get_absolute_url())


@transaction.atomic
def close(seat: Seat, question: Question) -> None:
    rights.locked(seat.course)
    question = _current(seat, question)
    if not question.is_open:
        return
    _add(question, seat.user, State.CLOSED, kind=Kind.CLOSED)
    audit.record("question.closed", seat.user, question.asker, f"In {seat.course}: {question}")
    if seat.user != question.asker and _is_enrolled(question):
        subject, body = _("The staff have closed your question: %s") % question, _("A reply opens it again.")
        notify(question.asker, subject, body, path=question.get_absolute_url(), mail=False)


def pass_on(seat: Seat, question: Question) -> None:
    """Make a problem report of the thread and its job, in the student's name, so that the admins' answer is theirs."""
    if not seat.is_staff:
        raise PermissionDenied
    job = question.job
    is_readable = job is not None and people.may_act_as(job.owner, job.cluster, job.login)
    attached = attachments.of_job(opening.opened(job)) if job and is_readable else {}  # This waits for the cluster.
    with transaction.atomic():
        rights.locked(seat.course)
        question = _current(seat, question)
        if not question.is_open:
            raise ValidationError(_("It has been closed or passed on already."))
        _refuse_if_gone(question)
        lead = _("The staff of %s pass this question on. They and the student will read your answer.") % seat.course
        said = [
            f"{_('Student') if post.author_id == question.asker_id else _('Staff')}: {post.text}"
            for post in question.posts.filter(kind=Kind.SAID)
        ]
        report = problems.report(question.asker, "\n\n".join([*said, lead]), **attached)
        _add(question, seat.user, State.PASSED, kind=Kind.PASSED, report=report)
        audit.record("report.passed_on", seat.user, question.asker, f"From {seat.course}: {question}")
        subject, body = _("Your question is with the admins: %s") % question, _("You will be told when they answer.")
        notify(question.asker, subject, body, path=question.get_absolute_url())


def _open_course(course: Course) -> Course:
    try:
        return members.open_course(course)
    except ValidationError:
        raise ValidationError(_("This course has ended. To reach the admins, report a problem under Help.")) from None


def _current(seat: Seat, question: Question) -> Question:
    found = visible_to(seat).filter(pk=question.pk).first()
    if found is None:
        raise PermissionDenied
    return found


def _is_enrolled(question: Question) -> bool:
    return question.course.members.filter(user=question.asker, state=Member.State.ACTIVE).exists()


def _refuse_if_gone(question: Question) -> None:
    if not _is_enrolled(question):
        raise ValidationError(_("The student is no longer in the course, and cannot read this thread."))


def _add(question: Question, author: User, state: str, **post: Any) -> None:
    question.state, question.changed_at = state, question.posts.create(author=author, **post).at
    question.save(update_fields=["state", "changed_at"])
    live.announce(*map(topics.person, [question.asker_id, *_staff(question.course).values_list("user", flat=True)]))


def _staff(course: Course | OuterRef) -> QuerySet[Member]:
    found = Member.objects.filter(course=course, state=Member.State.ACTIVE, user__is_active=True)
    return found.exclude(role=Member.Role.STUDENT)


def _tell_staff(question: Question, subject: str, text: str) -> None:
    """Tell those who have answered in this thread or, until someone has, all the staff."""
    staff = User.objects.filter(pk__in=_staff(question.course).values("user"))
    told = list(staff.filter(pk__in=question.posts.values("author"))) or staff
    subject %= {"name": question.asker, "course": question.course}
    notify_many(told, subject, text, path=question.get_absolute_url())


def _task_of(course: Course, job: Job) -> Assignment | None:
    """Return the assignment in whose folder the job ran."""
    folder = f"/{job.statuses[0].folder if job.statuses else job.folder}/"
    tasks = course.assignments.open_to_students()
    return next((task for task in tasks if f"/{task.folder}/" in folder), None)
