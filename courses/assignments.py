"""An assignment is a batch job or a notebook, with starter files, which a student starts in one click."""

from collections.abc import Callable
from typing import Any

from anyascii import anyascii
from django.core.exceptions import ValidationError
from django.db import transaction
from django.utils.text import slugify
from django.utils.translation import gettext as _

from accounts import audit, people
from accounts.models import User
from courses import budgets, carrying_over, corrections, handing_out, members, notebooks, rights, starters
from courses.grading import graders
from courses.handin import rules as hand_in_rules
from courses.marks import marking
from courses.models import Assignment, Course, Member
from jobs import importing, presets, submission
from jobs.choices import Choices
from jobs.forms import DEFAULTS, JobForm
from jobs.models import Job, JobTemplate
from jobs.presets import Preset
from jobs.secrets import scripts as secrets
from schedulers.errors import Refused
from workspace.files.place import Place
from workspace.sessions.forms import SessionForm
from workspace.sessions.models import Session

WAIT_SECONDS = 30  # A click waits this long for another, or for a correction, to finish with the folder.


def choices_of(course: Course) -> Choices | None:
    """Return what the job form offers the lead in the course's account, or None while their account is not ready."""
    lead = course.members.filter(user=course.lead).first()
    cluster = people.cluster_for(course.lead, course.cluster)
    if lead is None or cluster is None or not cluster.supports.login_node or members.is_setting_up(lead):
        return None
    return Choices(course.lead, {"cluster": course.cluster, "account": course.account})


def job_from(course: Course, preset: Preset) -> dict[str, list[str]]:
    """Return the job form's values. A template that needs whole cards gets them, since students cannot pick."""
    if secrets.needs_token(preset.typed):
        message = _("“%s” seems to hold a token, which students do not get. Save it as a template without the token.")
        raise ValidationError(message % preset.title)
    if not preset.wants_cards:
        return secrets.with_masked_base(preset.typed)
    if (choices := choices_of(course)) is None:
        raise ValidationError(_("The lead's account is not ready, so the course's GPUs are not known. Try again soon."))
    count = int(preset.typed["gpus"][0])
    cards = [key for key, offer in choices.offers.items() if not offer.stock.type.is_slice and offer.most >= count]
    if not cards or course.gpus < count:
        message = _(
            "“%(title)s” needs %(count)d whole cards at once, which this course cannot use. Slices cannot work "
            "together. Choose another job, or ask an admin for more GPUs."
        )
        raise ValidationError(message % {"title": preset.title, "count": count})
    return preset.typed | {"gpu": cards[:1]}


@transaction.atomic
def save(
    assignment: Assignment, given: dict[str, Any], typed: dict[str, list[str]] | None, by: User | None = None
) -> starters.Change:
    """Save `given`: title, instructions, locked, is_published, starters, and maybe remove, kind, notebook, note, slug.

    `typed` has the values of the job form or, for a notebook, of the session form. None keeps them.
    """
    course = rights.locked(assignment.course)
    template = assignment.template if assignment.pk else JobTemplate(owner=course.lead, account=course.account)
    if not assignment.pk:
        # A copy keeps its name whatever its title has become, since a learning platform's copied links go by that.
        stem = given.get("slug") or slugify(anyascii(given["title"]))[:40] or "task"
        taken = set(course.assignments.values_list("slug", flat=True))
        names = [stem, *(f"{stem}-{number}" for number in range(2, len(taken) + 2))]
        assignment.slug = next(name for name in names if name not in taken)
    own = {"cluster": [course.cluster], "account": [course.account], "folder": [f"~/{assignment.folder}"]}
    template.typed = (template.typed if typed is None else typed) | own | {"origin": own["folder"]}
    template.title, template.is_published = given["title"], given["is_published"]
    template.locked = sorted({*given["locked"], "place", "folder"})
    template.save()
    assignment.template, assignment.instructions = template, given["instructions"]
    assignment.kind = given.get("kind") or assignment.kind
    before = Assignment.objects.filter(pk=assignment.pk).first()
    assignment.revision = before.revision if before else 0
    assignment.save()
    change = starters.change(assignment, given["starters"], given.get("remove", ()))
    wanted = given.get("notebook", assignment.notebook)
    assignment.notebook = notebooks.pick(assignment, wanted) if assignment.is_notebook else ""
    assignment.save(update_fields=["notebook"])
    if before:
        has_new_text = before.instructions.split() != assignment.instructions.split()
        corrections.issue(assignment, change, given.get("note", ""), has_new_text, by)
    return change


def copy(old: Assignment, course: Course) -> None:
    """Copy it as a draft, with its rules, its grader and how it is marked, and with nothing of a student's."""
    given = {"title": str(old), "locked": old.template.locked, "is_published": False}
    given |= {"kind": old.kind, "notebook": old.notebook, "slug": old.slug}
    given["instructions"] = carrying_over.moved(old.instructions, old.course, course)
    given["starters"] = [carrying_over.moved_file(file, old.course, course) for file in old.files.all()]
    typed = carrying_over.moved_fields(secrets.with_masked_tokens(old.template.typed), old.course, course)
    save(new := Assignment(course=course), given, typed)
    hand_in_rules.copy(old, new)
    graders.copy(old, new)
    marking.copy_settings(old, new)


@transaction.atomic
def delete(assignment: Assignment, by: User) -> None:
    course = rights.locked(assignment.course)
    graders.remove(assignment, by)  # It ends the jobs that prepare it or grade a trial. A refusal below undoes that.
    hand_in_rules.delete_trials(assignment)
    audit.record("assignment.deleted", by, course.lead, f"{course}: {assignment}")
    assignment.delete()
    assignment.template.delete()


def form_of(assignment: Assignment, member: Member) -> JobForm:
    assert member.user
    if assignment.is_notebook:
        return notebooks.session_form(member.user, assignment.course, assignment.template.typed)
    typed = DEFAULTS | {"sampled": ""} | presets.typed_for(member.user, assignment.template)
    return JobForm(member.user, importing.form_data(typed), is_assigned=True)


def hand_out(assignment: Assignment, member: Member, notify: Callable[[str], object]) -> Place:
    """Copy the starter files to the person's folder. `notify` gets a sentence on each change to what was there."""
    place = _place(assignment, member)
    with handing_out.turn(assignment, member, wait_seconds=WAIT_SECONDS):
        _copy_files(assignment, member, place, notify)
    return place


def start(assignment: Assignment, member: Member, key: str, notify: Callable[[str], object]) -> Job | Session:
    """Hand out the starter files and start the job or the session, or raise a SchedulerError that says why not.

    A notebook that the member has running is not started again.
    """
    if assignment.kind == Assignment.Kind.FILES:
        raise Refused(_("This assignment has nothing to run. Fetch its files, and work on those."))
    place = _place(assignment, member)
    with handing_out.turn(assignment, member, wait_seconds=WAIT_SECONDS):
        if assignment.is_notebook and (session := notebooks.running(assignment, member)):
            return session
        if assignment.is_notebook and (reason := notebooks.why_not_offered(assignment.course)):
            raise Refused(reason)
        if assignment.template.typed.get("gpu") != ["none"]:
            budgets.refuse_if_spent(member)
        _copy_files(assignment, member, place, notify)
        form = _valid_form(assignment, member)
        if isinstance(form, SessionForm):
            return form.start(key, notebooks.opening(assignment))
    proposal = importing.proposal_of(form)
    return submission.request_job(
        user=place.user,
        cluster_name=place.cluster.name,
        script=proposal.script,
        key=f"{key}\0{proposal.script}",
        folder=proposal.folder,
        typed=form.typed() | {"template": [str(assignment.template_id)]},
        allow_unmovable=True,  # The staff wrote this script, and the student cannot mend it here.
    )


def _place(assignment: Assignment, member: Member) -> Place:
    cluster = people.cluster_for(member.user, assignment.course.cluster) if member.user else None
    if not (assignment.course.is_open and member.user and cluster and member.grant and member.grant.is_active):
        message = _("Your account is still being set up. Try again in a moment.")
        raise Refused(message if assignment.course.is_open else _("This course has ended."))
    return Place(member.user, cluster)


def _copy_files(assignment: Assignment, member: Member, place: Place, notify: Callable[[str], object]) -> None:
    try:
        with place.open(assignment.folder) as disk:
            delivery = handing_out.copy_to(disk, assignment, member)
    except handing_out.HandInWaits as error:
        notify(str(error))
        return
    corrections.finish(assignment, member, delivery)
    for sentence in delivery.sentences:
        notify(sentence)


def _valid_form(assignment: Assignment, member: Member) -> JobForm:
    form = form_of(assignment, member)
    if "account" in form.errors:
        raise Refused(_("Your account is still being set up. Try again in a moment."))
    if form.errors:
        problems = " ".join(f"{form[name].label}: {errors[0]}" for name, errors in form.errors.items())
        raise Refused(_("This assignment does not fit the course's limits. Tell your instructor. %s") % problems)
    return form
