"""Bring a person's folder up to date with an assignment's starter files. Their own work is never overwritten."""

import itertools
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from django.utils import timezone
from django.utils.translation import gettext as _

from core import leases, live
from core.live import topics
from courses import notebooks, starters
from courses.models import Assignment, HandOut, Member, StarterFile, Submission
from schedulers.errors import Unavailable
from schedulers.shell.disk import Disk
from workspace.files import reading, uploading
from workspace.files.place import find
from workspace.sessions.models import Session


class HandInWaits(Unavailable):
    """A file that changed now would count as changed after the click, and so spoil the hand-in."""


@dataclass(frozen=True)
class Delivery:
    revision: int
    digests: dict[str, str]
    sentences: list[str]  # Each tells the person of one change to what was in their folder.


@contextmanager
def turn(assignment: Assignment, member: Member, *, wait_seconds: float) -> Iterator[None]:
    """Keep a worker and a click, or two clicks, from working on one folder at once."""
    with leases.hold(f"hand out {assignment.pk} to {member.pk}", wait_seconds=wait_seconds) as is_ours:
        if not is_ours:
            raise Unavailable(_("The starter files are being copied to your folder. Try again in a moment."))
        yield


def refuse_if_handing_in(assignment: Assignment, member: Member) -> None:
    if Submission.objects.filter(assignment=assignment, sender=member, frozen_at=None, failed_at=None).exists():
        raise HandInWaits(_("A hand-in has yet to be collected from the folder. The new files come after that."))


def copy_to(disk: Disk, assignment: Assignment, member: Member, *, only_changes: bool = False) -> Delivery:
    """Copy what is missing or was corrected. With `only_changes`, a file that they have deleted stays deleted."""
    # The revision is read before the files, so that a correction in between is delivered again and not missed.
    revision = Assignment.objects.values_list("revision", flat=True).get(pk=assignment.pk)
    folder, files = posixpath.join(disk.home, assignment.folder), list(assignment.files.all())
    delivery = Delivery(revision, {file.path: starters.digest(bytes(file.content)) for file in files}, [])
    earlier = assignment.hand_outs.filter(member=member).first()
    handed: dict[str, str] = earlier.digests if earlier else {}
    # Staff run an assignment to learn whether it works for a student, who has nothing but the present files.
    if member.is_staff and handed != delivery.digests and find(disk, folder) and any(disk.entries(folder)):
        refuse_if_handing_in(assignment, member)
        if notebooks.running(assignment, member):
            kept = _("The starter files have changed. Stop this assignment's session, and you start afresh.")
            return Delivery(earlier.revision if earlier else 0, handed, [kept])
        suffix = f".before-{timezone.now():%Y%m%d-%H%M%S}"
        disk.replace(folder, folder + suffix)
        message = _("The starter files have changed, so you start afresh. Your earlier folder is now ~/%s.")
        delivery.sentences.append(message % (assignment.folder + suffix))
    if not only_changes:
        uploading.make_folders(disk, folder)
    for file in files:
        path, given = posixpath.join(folder, file.path), handed.get(file.path)
        is_changed = given != delivery.digests[file.path]  # Release 0.1.0 did not note what it gave.
        if not is_changed and (only_changes or find(disk, path)):
            continue
        refuse_if_handing_in(assignment, member)
        if file.path.endswith("/"):
            uploading.make_folders(disk, path.removesuffix("/"))
        elif find(disk, path) is None:
            _save(disk, path, file)
        elif _digest_at(disk, path) != delivery.digests[file.path]:
            delivery.sentences.append(_correct(disk, path, file, given or file.first_digest, member))
    return delivery


def record(assignment: Assignment, member: Member, delivery: Delivery) -> None:
    state = {"digests": delivery.digests, "revision": delivery.revision, "trouble": ""}
    HandOut.objects.update_or_create(assignment=assignment, member=member, defaults=state)
    if delivery.revision:
        live.announce(topics.corrections(assignment.course_id))


def _correct(disk: Disk, path: str, file: StarterFile, original: str, member: Member) -> str:
    """Put the new file beside theirs, and move it over theirs only if that is then still as it was handed out."""
    new = starters.digest(bytes(file.content))
    beside = next(name for name in _names_beside(path) if not find(disk, name) or _digest_at(disk, name) == new)
    if not find(disk, beside):
        _save(disk, beside, file)
    names = {"path": file.path, "new": posixpath.join(posixpath.dirname(file.path), posixpath.basename(beside))}
    may_be_open = _may_have_files_open(member)
    if not (path.endswith(".ipynb") and may_be_open) and _is_untouched(disk, path, original):
        disk.replace(beside, path)
        advice = _(" If it is open in an editor, load it again from the disk.") if may_be_open else ""
        return _("Your instructor has changed %(path)s, and you now have the new one.") % names + advice
    if not original:
        return _("Your %(path)s differs from your instructor's. Yours stays, and theirs is %(new)s.") % names
    message = _(
        "Your instructor has changed %(path)s. Your copy stays, and the new one is %(new)s. "
        "Carry the changes over into yours."
    )
    return message % names


def _names_beside(path: str) -> Iterator[str]:
    """Yield names for a corrected file. A notebook keeps its ending, without which JupyterLab would not open it."""
    for number in itertools.count(1):
        mark = f"-{number}" if number > 1 else ""
        yield f"{path.removesuffix('.ipynb')}-corrected{mark}.ipynb" if path.endswith(".ipynb") else f"{path}.new{mark}"


def _may_have_files_open(member: Member) -> bool:
    """Say whether a notebook may have changes that are only in a browser, which will save them over the file."""
    cluster = member.course.config
    sessions = Session.objects.live().filter(owner=member.user, cluster=member.course.cluster)
    return bool(cluster and cluster.interactive.jupyterhub_url) or sessions.exists()


def _is_untouched(disk: Disk, path: str, original: str) -> bool:
    theirs = find(disk, path)
    return bool(original and theirs and theirs.mode & 0o200 and _digest_at(disk, path) == original)


def _digest_at(disk: Disk, path: str) -> str:
    found = find(disk, path)
    is_comparable = found and found.is_file and found.size <= starters.MAX_BYTES
    return starters.digest(reading.read_head(disk, path, starters.MAX_BYTES)) if is_comparable else ""


def _save(disk: Disk, path: str, file: StarterFile) -> None:
    """Write a new file. If one of that name has appeared meanwhile, it stays, and this raises Refused."""
    uploading.save(disk, path, bytes(file.content), 0o755 if file.is_program else None, replace=False)
