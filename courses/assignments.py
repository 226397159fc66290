"""An assignment is a job template with locks and starter files, which a student starts in one click."""

from collections.abc import Callable
from typing import Any

from anyascii import anyascii
from django.core.exceptions import ValidationError
from django.db import transaction
from django.utils.text import slugify
from django.utils.translation import gettext as _

from accounts import people
from courses import budgets, members, rights, starters
from courses.handin import rules as hand_in_rules
from courses.models import Assignment, Course, Member
from jobs import importing, submission
from jobs.choices import Choices
from jobs.forms import DEFAULTS, JobForm
from jobs.models import Job, JobTemplate
from jobs.presets import Preset
from schedulers.errors import Refused
from workspace.files.place import Place


def job_from(course: Course, preset: Preset) -> dict[str, list[str]]:
    """Return the job form's values. A template that needs whole cards gets them, since students cannot pick."""
    if not preset.wants_cards:
        return preset.typed
    lead = course.members.filter(user=course.lead).first()
    if lead is None or members.is_setting_up(lead) or not people.cluster_for(course.lead, course.cluster):
        raise ValidationError(_("The lead's account is not ready, so the course's GPUs are not known. Try again soon."))
    count = int(preset.typed["gpus"][0])
    offers = Choices(course.lead, {"cluster": course.cluster, "account": course.account}).offers
    cards = [key for key, offer in offers.items() if not offer.stock.type.is_slice and offer.most >= count]
    if not cards or course.gpus < count:
        message = _(
            "“%(title)s” needs %(count)d whole cards at once, which this course cannot use. Slices cannot work "
            "together. Choose another job, or ask an admin for more GPUs."
        )
        raise ValidationError(message % {"title": preset.title, "count": count})
    return preset.typed | {"gpu": cards[:1]}


@transaction.atomic
def save(assignment: Assignment, given: dict[str, Any], typed: dict[str, list[str]] | None) -> starters.Change:
    """Save `given`: title, instructions, locked, is_published, starters and maybe remove. None keeps the typed job."""
    course = rights.locked(assignment.course)
    template = assignment.template if assignment.pk else JobTemplate(owner=course.lead, account=course.account)
    if not assignment.pk:
        stem = slugify(anyascii(given["title"]))[:40] or "task"
        taken = set(course.assignments.values_list("slug", flat=True))
        names = [stem, *(f"{stem}-{number}" for number in range(2, len(taken) + 2))]
        assignment.slug = next(name for name in names if name not in taken)
    own = {"cluster": [course.cluster], "account": [course.account], "folder": [f"~/{assignment.folder}"]}
    template.typed = (template.typed if typed is None else typed) | own | {"origin": own["folder"]}
    template.title, template.is_published = given["title"], given["is_published"]
    template.locked = sorted({*given["locked"], "place", "folder"})
    template.save()
    assignment.template, assignment.instructions = template, given["instructions"]
    assignment.save()
    return starters.change(assignment, given["starters"], given.get("remove", ()))


def copy(old: Assignment, course: Course) -> None:
    given = {"title": str(old), "instructions": old.instructions, "locked": old.template.locked, "is_published": False}
    save(Assignment(course=course), given | {"starters": list(old.files.all())}, old.template.typed)


@transaction.atomic
def delete(assignment: Assignment) -> None:
    hand_in_rules.delete_trials(assignment)
    assignment.delete()
    assignment.template.delete()


def form_of(assignment: Assignment, member: Member) -> JobForm:
    assert member.user
    typed = DEFAULTS | {"sampled": ""} | assignment.template.typed
    return JobForm(member.user, importing.form_data(typed), is_assigned=True)


def hand_out(assignment: Assignment, member: Member, notify: Callable[[str], object]) -> Place:
    """Copy the starter files to the person's folder. `notify` gets a sentence on each change to what was there."""
    cluster = people.cluster_for(member.user, assignment.course.cluster) if member.user else None
    if not (assignment.course.is_open and member.user and cluster and member.grant and member.grant.is_active):
        message = _("Your account is still being set up. Try again in a moment.")
        raise Refused(message if assignment.course.is_open else _("This course has ended."))
    place = Place(member.user, cluster)
    with place.open(assignment.folder) as disk:
        starters.copy_to(disk, assignment, member, notify)
    return place


def start(assignment: Assignment, member: Member, key: str, notify: Callable[[str], object]) -> Job:
    """Hand out the starter files and request the job, or raise a SchedulerError that says what is in the way."""
    if assignment.template.typed.get("gpu") != ["none"]:
        budgets.refuse_if_spent(member)
    place = hand_out(assignment, member, notify)
    form = form_of(assignment, member)
    if "account" in form.errors:
        raise Refused(_("Your account is still being set up. Try again in a moment."))
    if form.errors:
        problems = " ".join(f"{form[name].label}: {errors[0]}" for name, errors in form.errors.items())
        raise Refused(_("This assignment does not fit the course's limits. Tell your instructor. %s") % problems)
    proposal = importing.proposal_of(form)
    return submission.request_job(
        user=place.user,
        cluster_name=place.cluster.name,
        script=proposal.script,
        key=f"{key}\0{proposal.script}",
        folder=proposal.folder,
        typed=form.typed() | {"template": [str(assignment.template_id)]},
    )
