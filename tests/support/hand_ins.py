"""Short ways to an assignment with rules, and to hand-ins of it."""

import io
import zipfile
from datetime import timedelta
from uuid import uuid4

from django.utils import timezone

from courses import assignments
from courses.handin import copies, handing_in
from courses.models import Assignment, HandInPolicy, HandInRules, Submission


def hours(count):
    return timezone.now() + timedelta(hours=count)


def rules_in(course, title="Lab", **rules):
    task = Assignment(course=course)
    given = {"title": title, "instructions": "Secret steps", "locked": [], "is_published": True, "starters": []}
    assignments.save(task, given, {"command": ["true"]})
    return HandInRules.objects.create(assignment=task, **rules)


def upload(rules, member, at=None, files=None):
    """By default with a file that no other hand-in has."""
    files = files or {"a.py": uuid4().hex}
    packed = copies.pack([copies.File(path, text.encode(), False) for path, text in files.items()], {})
    return handing_in.hand_in_upload(rules, member, packed, clicked_at=at or timezone.now(), key=uuid4().hex)


def write(app, member, task, files):
    """Put files into the member's folder on the trial's cluster, and return it."""
    member.user.refresh_from_db()
    folder = app.settings.DATA_DIR / "trial/home" / member.user.cluster_username / task.folder
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for path, content in files.items():
            archive.writestr(path, content)
    return buffer.getvalue()


def unzipped(archive):
    with zipfile.ZipFile(io.BytesIO(archive)) as opened:
        return {name: opened.read(name) for name in opened.namelist()}


def of_everything(course, student=None):
    """Give the course's first assignment and student one of each thing, for the tests of all routes and forms."""
    task = course.assignments.first()
    student = student or course.members.filter(role="student", state="active").first() or course.members.first()
    rules = HandInRules.objects.update_or_create(assignment=task, defaults={"attempts": 50})[0]
    HandInPolicy.objects.create(course=course, team_size=4)
    (team := course.teams.create(name="First")).members.add(student)
    submission = upload(rules, student, hours(-1))
    Submission.objects.filter(pk=submission.pk).update(changed_at=hours(-0.5), changed=["a.py"])
    extension = task.extensions.create(member=student, extra_attempts=1)
    return {"submission_id": submission.pk, "team_id": team.pk, "extension_id": extension.pk}
