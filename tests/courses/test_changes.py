"""A change to a course does what was meant, and no more."""

import base64
import io
import zipfile

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from accounts import people
from courses import budgets, lab_hours, members, rights
from courses.models import Course, Member
from tests.portal.api.calling import Caller
from tests.support import eventually
from tests.support.courses import course_of, enrol, settle
from tests.support.people import person


def test_closing_ends_access_at_once_and_can_be_undone(app):
    course = course_of(app, lab_nodes=1, lab_hours=2)
    student, invited, url = enrol(app, course), person(), f"/courses/{course.pk}/terms/"
    course.members.create(email=invited.email)
    course.labs.create(weekday=0, starts="9:00", minutes=60, partition="gpu", nodes=1)
    budgets.ask_top_up(rights.seat(student.user, course.pk), 2, "")
    assert app.browser(course.lead).post(url, {"close": "1"}).status_code == 403

    for action, is_open in (("close", False), ("reopen", True)):
        app.browser("chief").post(url, {action: "1"})
        settle(app)
        course.refresh_from_db()
        assert course.is_open == is_open
        assert bool(people.clusters_for(student.user)) == is_open
        assert bool(lab_hours.reservations(course)) == is_open
        assert members.invitations(invited).exists() == is_open
        assert not course.top_ups.exists()


def test_a_new_section_keeps_the_role(app):
    course = course_of(app)
    assistant, lead = enrol(app, course, "assistant"), app.browser(course.lead)
    url = f"/courses/{course.pk}/people/"
    untouched = lead.get(url).context["form"].fields["role"].choices[0][0]
    for email in (assistant.email, course.lead.email, "new@example.edu"):
        lead.post(url, {"add": "1", "email": email, "role": untouched, "section": "B"})
    assert dict(course.members.filter(section="B").values_list("email", "role")) == {
        assistant.email: "assistant",
        course.lead.email: "instructor",
        "new@example.edu": "student",
    }
    lead.post(url, {"drop": assistant.pk})
    lead.post(url, {"add": "1", "email": assistant.email, "role": untouched})
    assert Member.objects.get(pk=assistant.pk).role == "student"


def test_a_request_for_hours_ends_with_the_students_own_budget(app):
    course = course_of(app)
    dropped, promoted, staying = students = [enrol(app, course) for _each in range(3)]
    for student in students:
        budgets.ask_top_up(rights.seat(student.user, course.pk), 2, "")
    members.drop(course, course.lead, course.members.filter(pk=dropped.pk))
    members.add(course, course.lead, promoted.email, "assistant")
    assert [each.member for each in course.top_ups.all()] == [staying]


def zipped(files):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return SimpleUploadedFile("lab.zip", file.getvalue())


class Lab:
    """An assignment with two files and an empty folder."""

    def __init__(self, app, homes):
        self.app, self.homes, self.course = app, homes, course_of(app)
        self.lead = app.browser(self.course.lead)
        first = zipped({"lab/": "", "lab/a.py": "a1", "lab/src/": "", "lab/src/b.py": "b1", "lab/out/": ""})
        fields = {"title": "Lab", "source": "gpu-check", "is_published": "on", "starters": first}
        self.url = self.lead.post(f"/courses/{self.course.pk}/assignments/new/", fields).url

    def edit(self, **fields):
        return self.lead.post(f"{self.url}edit/", {"title": "Lab", "is_published": "on", **fields}, follow=True).text

    def starters(self):
        return {each.path: bytes(each.content) for each in self.course.assignments.get().files.all()}

    def open_as(self, user):
        user.refresh_from_db()
        page = self.app.browser(user).post(self.url, {"files": "1"}, follow=True).text
        return self.homes / people.login_name(user, self.app.cluster) / self.course.account / "lab", page


@pytest.fixture
def assignment(app, tmp_path):
    return Lab(app, tmp_path / "trial/home")


def test_a_corrected_starter_file_replaces_only_itself(assignment):
    assert "Replaced: a.py. Kept: out/, src/b.py." in assignment.edit(starters=SimpleUploadedFile("a.py", b"a2"))
    assignment.edit(starters=zipped({"src/b.py": "b2"}))
    assert assignment.starters() == {"a.py": b"a2", "out/": b"", "src/b.py": b"b2"}
    assert "both a file and a folder" in assignment.edit(starters=SimpleUploadedFile("src", b"x"), remove="a.py")
    assert "200 files and 10 MB" in assignment.edit(starters=SimpleUploadedFile("big", bytes(10 * 2**20)))
    assert "200 files and 10 MB" in assignment.edit(starters=zipped({f".git/{each}": "" for each in range(10_001)}))
    assignment.edit(remove="out/")
    assert assignment.starters() == {"a.py": b"a2", "src/b.py": b"b2"}


def test_a_student_gets_corrections_and_keeps_their_own_work(app, assignment):
    student = enrol(app, assignment.course).user
    folder, _page = assignment.open_as(student)
    assert (folder / "out").is_dir()
    (folder / "src/b.py").write_text("mine")
    assignment.edit(starters=zipped({"a.py": "a2", "src/b.py": "b2"}))
    assert "the new one is src/b.py.new" in assignment.open_as(student)[1]
    assert [(folder / name).read_text() for name in ("a.py", "src/b.py", "src/b.py.new")] == ["a2", "mine", "b2"]
    assert "Your instructor has changed" not in assignment.open_as(student)[1]


def test_staff_try_out_only_what_a_student_would_get(assignment):
    folder, _page = assignment.open_as(assignment.course.lead)
    (folder / "a.py").write_text("solved")
    assignment.open_as(assignment.course.lead)
    assert (folder / "a.py").read_text() == "solved"
    assignment.edit(remove="src/b.py")
    assert "Your earlier folder is now" in assignment.open_as(assignment.course.lead)[1]
    assert sorted(each.name for each in folder.iterdir()) == ["a.py", "out"]
    assert (folder / "a.py").read_text() == "a1"
    assert (next(folder.parent.glob("lab.before-*")) / "a.py").read_text() == "solved"


def new_torchrun(app, course):
    fields = {"title": "DDP", "source": "torchrun", "locked": "gpu", "is_published": "on"}
    return app.browser(course.lead).post(f"/courses/{course.pk}/assignments/new/", fields, follow=True)


def test_torchrun_is_no_assignment_where_there_are_only_slices(app):
    assert "needs 2 whole cards" in new_torchrun(app, course_of(app)).text
    assert not Course.objects.get().assignments.exists()


def test_torchrun_as_an_assignment_gets_whole_cards(app, lab):
    app.use(lab.site())
    course = course_of(app)
    eventually(lambda: settle(app) or not members.is_setting_up(course.members.get()))
    job_form = new_torchrun(app, course).context["job_form"]
    assert not job_form.errors
    assert not job_form.choices.offer.stock.type.is_slice
    assert job_form.choices.count == 2


def test_the_api_follows_the_same_rules(app, assignment):
    course, lead = f"courses/{assignment.course.pk}", Caller(assignment.course.lead)
    assistant = enrol(app, assignment.course, "assistant")
    lead(f"POST {course}/members", {"email": assistant.email, "section": "B"})
    assert Member.objects.get(pk=assistant.pk).role == "assistant"
    change = {"starters": base64.b64encode(zipped({"c.py": "c"}).read()).decode(), "remove": ["out/"]}
    task = lead(f"PATCH {course}/assignments/{assignment.course.assignments.get().pk}", change)
    assert task["starters"] == ["a.py", "c.py", "src/b.py"]
    assert Caller(app.user("chief"))(f"PATCH {course}/terms", {"is_closed": True})["closed_at"]


def test_an_id_too_large_for_the_database_is_not_found(app):
    course, huge = course_of(app), 10**30
    lead = app.browser(course.lead)
    for path in (f"assignments/{huge}/", f"assignments/{huge}/edit/", f"runs/{huge}/"):
        assert lead.get(f"/courses/{course.pk}/{path}").status_code == 404
    assert lead.get(f"/courses/{huge}/").status_code == 404
    assert lead.post(f"/courses/accept/{huge}/").status_code == 404
