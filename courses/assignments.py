"""An assignment: a job template with locks and starter files, which a student starts in one click."""

import io
import posixpath
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

from anyascii import anyascii
from django.core.exceptions import ValidationError
from django.core.files.uploadedfile import UploadedFile
from django.db import transaction
from django.utils.text import slugify
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from accounts import people
from courses import budgets, rights
from courses.models import Assignment, Course, Member, StarterFile
from files import uploading
from files.place import Place, checked_name, find
from jobs import importing, submission
from jobs.forms import DEFAULTS, JobForm
from jobs.models import Job, JobTemplate
from schedulers.errors import Refused

MAX_FILES, MAX_BYTES = 200, 10 * 2**20
_TOO_MUCH = gettext_lazy("Starter files can be 200 files and 10 MB in all. Put data in a shared folder on the cluster.")


def read_uploads(uploads: Iterable["UploadedFile[bytes]"]) -> list[StarterFile]:
    """A zip is unpacked, without the one folder that may hold all the rest."""
    found: dict[str, StarterFile] = {}
    size = 0
    try:
        for upload in uploads:
            name, data = upload.name or "", upload.read(MAX_BYTES + 1)
            for each in _unzipped(data) if name.lower().endswith(".zip") else [StarterFile(path=name, content=data)]:
                found[checked_name(each.path[:1000], nested=True)], size = each, size + len(each.content)
                each.is_program = bytes(each.content).startswith(b"#!")
                if len(found) > MAX_FILES or size > MAX_BYTES:
                    raise ValidationError(_TOO_MUCH)
    except Refused as error:
        raise ValidationError(str(error)) from None
    except (zipfile.BadZipFile, zlib.error, RuntimeError, NotImplementedError, EOFError, ValueError, OSError):
        raise ValidationError(_("That zip cannot be read. Make it again, with no password.")) from None
    return list(found.values())


@transaction.atomic
def save(assignment: Assignment, given: dict[str, Any], typed: dict[str, list[str]] | None) -> None:
    """`given` has title, instructions, locked, is_published and starters. With no `typed` or starters, those stay."""
    course = rights.locked(assignment.course)
    template = assignment.template if assignment.pk else JobTemplate(owner=course.lead, account=course.account)
    if not assignment.pk:
        stem, taken = slugify(anyascii(given["title"]))[:40] or "task", {each.slug for each in course.assignments.all()}
        names = [stem, *(f"{stem}-{number}" for number in range(2, len(taken) + 2))]
        assignment.slug = next(name for name in names if name not in taken)
    own = {"cluster": [course.cluster], "account": [course.account], "folder": [f"~/{assignment.folder}"]}
    template.typed = (template.typed if typed is None else typed) | own | {"origin": own["folder"]}
    template.title, template.is_published = given["title"], given["is_published"]
    template.locked = sorted({*given["locked"], "place", "folder"})
    template.save()
    assignment.template, assignment.instructions = template, given["instructions"]
    assignment.save()
    if given["starters"]:
        assignment.files.all().delete()
        for each in given["starters"]:
            each.pk, each.assignment = None, assignment
        StarterFile.objects.bulk_create(given["starters"])


def copy(old: Assignment, course: Course) -> None:
    given = {"title": str(old), "instructions": old.instructions, "locked": old.template.locked, "is_published": False}
    save(Assignment(course=course), given | {"starters": list(old.files.all())}, old.template.typed)


@transaction.atomic
def delete(assignment: Assignment) -> None:
    assignment.delete()
    assignment.template.delete()


def form_of(assignment: Assignment, member: Member) -> JobForm:
    assert member.user
    typed = DEFAULTS | {"sampled": ""} | assignment.template.typed | {"key": "assignment"}
    return JobForm(member.user, importing.form_data(typed))


def hand_out(assignment: Assignment, member: Member) -> Place:
    """Copies the starter files that the student lacks. What is there already is theirs, and stays."""
    cluster = people.cluster_for(member.user, assignment.course.cluster) if member.user else None
    if not (member.user and cluster and member.grant and member.grant.is_active):
        message = _("Your account is still being set up. Try again in a moment.")
        raise Refused(message if assignment.course.is_open else _("This course has ended."))
    place = Place(member.user, cluster)
    with place.open(assignment.folder) as disk:
        folder = posixpath.join(disk.home, assignment.folder)
        uploading.make_folders(disk, folder)
        for each in assignment.files.all():
            if find(disk, path := posixpath.join(folder, each.path)) is None:
                uploading.save(disk, path, bytes(each.content), mode=0o755 if each.is_program else None)
    return place


def start(assignment: Assignment, member: Member, key: str) -> Job:
    """Raises a SchedulerError that says what is in the way."""
    if assignment.template.typed.get("gpu") != ["none"]:
        budgets.refuse_if_spent(member)
    place = hand_out(assignment, member)
    form = form_of(assignment, member)
    if "account" in form.errors:
        raise Refused(_("Your account is still being set up. Try again in a moment."))
    if form.errors:
        faults = " ".join(f"{form[name].label}: {errors[0]}" for name, errors in form.errors.items())
        raise Refused(_("This assignment does not fit the course's limits. Tell your instructor. %s") % faults)
    proposal = importing.proposal_of(form)
    return submission.request_job(
        user=place.user,
        cluster_name=place.cluster.name,
        script=proposal.script,
        key=f"{key}\0{proposal.script}",
        folder=proposal.folder,
        typed=form.typed() | {"template": [str(assignment.template_id)]},
    )


def _unzipped(data: bytes) -> Iterator[StarterFile]:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        entries = {each.filename.replace("\\", "/"): each for each in archive.infolist()}
        junk = {"__MACOSX", ".DS_Store", ".git", "__pycache__", ""}
        entries = {name: each for name, each in entries.items() if junk.isdisjoint(name.lstrip("/").split("/"))}
        if len(entries) > MAX_FILES or sum(each.file_size for each in entries.values()) > MAX_BYTES:
            raise ValidationError(_TOO_MUCH)
        tops = {name.partition("/")[0] if "/" in name else None for name in entries}
        is_wrapped = len(tops) == 1 and tops.isdisjoint({None, "..", ""})
        for name, each in entries.items():
            yield StarterFile(path=name.partition("/")[2] if is_wrapped else name, content=archive.read(each))
