"""Notebook assignments, and corrections that reach students who are at work."""

import base64
from datetime import timedelta

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.utils import timezone

from clusters.models import ClusterState
from courses import assignments, corrections, live_sessions, members
from courses.models import Assignment, HandInRules, HandOut, Submission
from jobs.models import Job
from tests.courses.test_changes import zipped
from tests.portal.api.calling import Caller
from tests.support.courses import course_of, enrol
from tests.support.notebooks import notebook
from tests.workspace.sessions.driving import configure
from workspace.sessions.models import Session

FIELDS = {"title": "Lab", "kind": "notebook", "is_published": "on", "gpus": "2", "time": "90 min"}


class Class:
    def __init__(self, app, homes):
        self.app, self.homes, self.course = app, homes, course_of(app)
        self.lead, self.url = app.browser(self.course.lead), f"/courses/{self.course.pk}/assignments/new/"

    def save(self, files=None, **fields):
        uploads = [SimpleUploadedFile(name, content) for name, content in (files or {}).items()]
        task = self.course.assignments.first()
        url = f"{task.get_absolute_url()}edit/" if task else self.url
        return self.lead.post(url, FIELDS | {"starters": uploads} | fields, follow=True)

    @property
    def task(self):
        return self.course.assignments.get()

    def student(self):
        """Return a student who has fetched the files, and their folder."""
        student = enrol(self.app, self.course)
        assignments.hand_out(self.task, student, print)
        return student, self.homes / student.user.cluster_username / self.task.folder

    def deliver(self):
        HandOut.objects.update(retry_at=timezone.now())
        corrections.sweep()
        self.app.work()


@pytest.fixture
def room(app, tmp_path):
    return Class(app, tmp_path / "trial/home")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def news(student):
    return list(student.user.notices.filter(subject__contains="correction").order_by("pk"))


def test_a_notebook_that_cannot_work_is_refused_with_the_cause(app, room, tmp_path):
    one = {"a.ipynb": notebook("1")}
    (tmp_path / "bare/bin").mkdir(parents=True)
    (tmp_path / "bare/bin/activate").write_text('python3() { command python3 -S "$@"; }')
    for files, fields, words in [
        ({"a.py": b""}, {}, "No starter file is a notebook"),
        (one | {"b.ipynb": notebook("2")}, {}, "as one of these starter files: a.ipynb, b.ipynb"),
        ({"a.ipynb": b"<html>"}, {}, "a.ipynb cannot be read as a notebook"),
        (one, {"gpus": "3"}, "errorlist"),
        (one, {"time": "soon"}, "Write a time such as"),
        (one, {"environment_kind": "venv", "environment": tmp_path / "bare"}, "pip install ipykernel"),
        (one, {"environment_kind": "conda", "environment": tmp_path / "bare"}, "choose Python venv"),
        (one, {"environment_kind": "venv", "environment": tmp_path / "bare/bin"}, "choose Conda"),
        (one, {"kind": "job"}, "Choose the job"),
    ]:
        answer = room.save(files, **fields)
        assert (answer.status_code, words in answer.text) == (422, True), words
    configure(app, jupyterhub_url="https://hub.example.edu")
    assert "does not start JupyterLab" in room.save(one).text
    assert not Assignment.objects.exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_notebook_that_windows_has_saved_is_stored_as_jupyter_reads_it(room, encoding):
    text = notebook("x").decode().replace('"x"', '"é = 1"')
    room.save({"a.ipynb": text.encode(encoding)})
    assert bytes(room.task.files.get().content) == text.encode()


def test_a_click_starts_one_session_as_the_staff_chose_it(app, room, tmp_path):
    (shared := tmp_path / "envs/ml").joinpath("conda-meta").mkdir(parents=True)
    room.save({"a b.ipynb": notebook("1")}, environment=shared, is_published="")
    room.save(environment=shared)
    student, task = enrol(app, room.course), room.task
    client, url = app.browser(student.user), task.get_absolute_url()
    assert task.template.typed["environment"] == [str(shared)]
    assert client.get(f"/jobs/new/?template={task.template_id}").status_code == 404
    shown = client.get(url).context["script"]

    first, second = (client.post(url, {"_once": key}).url for key in "12")
    session = Session.objects.get()
    assert first == second == session.opening_url
    assert (session.title, session.notebook, session.job.script) == ("Lab", "a b.ipynb", shown)
    for option in (f"--account={room.course.account}", "--gres=gpu:2", "--time=01:30:00", f"{task.folder}\n"):
        assert option in shown
    assert "Open the notebook" in client.get(url).text
    assert task.folder not in client.get("/sessions/new/jupyter/").text

    client.post(f"{session.get_absolute_url()}stop/")
    assert f'href="{url}"' in client.get(first).text
    now = timezone.now()
    live_sessions.shorten(room.course, room.course.lead, starts_at=now, ends_at=now + timedelta(hours=1), minutes=20)
    assert client.post(url, {"_once": "1"}).url != first
    assert Session.objects.live().get().job.time_limit_minutes == 20


def test_the_api_has_each_kind_and_a_copy_keeps_it(app, room, tmp_path):
    (image := tmp_path / "ml.sif").touch()
    route, lead = f"courses/{room.course.pk}/assignments", Caller(room.course.lead)
    student = Caller(enrol(app, room.course).user)
    files = base64.b64encode(zipped({"a.ipynb": notebook("1"), "b.ipynb": notebook("2")}).read()).decode()
    chosen = {"path": "b.ipynb", "gpus": 0, "container": str(image)}
    task = lead(f"POST {route}", {"title": "Lab", "kind": "notebook", "notebook": chosen, "starters": files})
    changed = lead(f"PATCH {route}/{task['id']}", {"notebook": {"time": "1h"}})
    assert changed["notebook"] == task["notebook"] | chosen | {"time": "1h"}
    assert lead(f"PATCH {route}/{task['id']}", {"notebook": {"gpus": 2}})["notebook"]["gpus"] == 2
    assert "notebook.cpus" in lead.refusal(f"PATCH {route}/{task['id']}", {"notebook": {"cpus": 9999}})
    first, second = (student(f"POST {route}/{task['id']}/start") for _click in range(2))
    assert first["id"] == second["id"] == student(f"GET sessions/{first['session_id']}")["job_id"]
    lead(f"PATCH {route}/{task['id']}", {"note": "Skip part 3."})
    progress = lead(f"GET {route}/{task['id']}/corrections")
    assert (progress["corrections"][0]["note"], progress["started"], progress["delivered"]) == ("Skip part 3.", 1, 0)

    assignments.copy(room.task, following := course_of(app, room.course.lead, term="Autumn"))
    copy = following.assignments.get()
    assert (copy.kind, copy.notebook, copy.revision) == ("notebook", "b.ipynb", 0)

    essay = lead(f"POST {route}", {"title": "Essay", "kind": "files"})
    assert "nothing to run" in student.refusal(f"POST {route}/{essay['id']}/start")
    student(f"POST {route}/{essay['id']}/files")
    assert [path.name for path in room.homes.glob("*/*/essay")] == ["essay"]
    assert "Choose the job" in lead.refusal(f"PATCH {route}/{essay['id']}", {"kind": "job"})
    with_token = {"title": "Leak", "job": {"command": f"HF_TOKEN=hf_{'aBcDeFgHiJ' * 4} python3 train.py"}}
    assert "every student could read" in lead.refusal(f"POST {route}", with_token)
    in_image = {"container": f"docker://me:hf_{'aBcDeFgHiJ' * 4}@example.edu/a"}
    assert "job.container: This seems" in lead.refusal(
        f"POST {route}", with_token | {"job": in_image | {"command": "true"}}
    )
    assert "every student could read" in lead.refusal(f"PATCH {route}/{task['id']}", {"notebook": in_image})


def test_a_correction_replaces_only_what_is_untouched_and_cannot_be_open(app, room):
    old, new, newer = (notebook(code) for code in "123")
    room.save({"a.ipynb": old, "b.py": b"1", "c.txt": b"1"})
    (away, untouched), (editing, edited), (present, opened) = (room.student() for _each in range(3))
    dropped, left = room.student()
    members.drop(room.course, room.course.lead, room.course.members.filter(pk=dropped.pk))
    (edited / "a.ipynb").write_bytes(b"mine")
    (edited / "b.py").write_bytes(b"mine")
    (edited / "c.txt").unlink()
    Session.objects.create(owner=present.user, cluster="trial", protocol="terminal")

    room.save({"a.ipynb": old})
    assert room.task.revision == 0
    assert "reached 0 of the 3" in room.save({"a.ipynb": new, "b.py": b"2"}, note="Cell *two* was wrong.").text
    room.deliver()
    assert contents(untouched) == {"a.ipynb": new, "b.py": b"2", "c.txt": b"1"}
    assert contents(edited) == {"a.ipynb": b"mine", "a-corrected.ipynb": new, "b.py": b"mine", "b.py.new": b"2"}
    assert contents(opened) == {"a.ipynb": old, "a-corrected.ipynb": new, "b.py": b"2", "c.txt": b"1"}
    assert (contents(left)["b.py"], news(dropped)) == (b"1", [])
    assert "reached 3 of the 3" in room.lead.get(room.task.get_absolute_url()).text
    page = app.browser(away.user).get(room.task.get_absolute_url()).text
    assert ("<em>two</em>" in page, "of the 3" in page, "The new one is beside it" in page) == (True, False, True)

    room.deliver()
    [notice] = news(editing)
    for words in ("Cell *two* was wrong.", "Replaced: a.ipynb, b.py.", "the new one is a-corrected.ipynb"):
        assert words in notice.body
    (edited / "a-corrected.ipynb").write_bytes(b"mine too")
    room.save({"a.ipynb": newer})
    room.deliver()
    assert [contents(edited)[f"a{mark}.ipynb"] for mark in ("", "-corrected", "-corrected-2")] == [
        b"mine",
        b"mine too",
        newer,
    ]


def test_a_correction_waits_until_the_assignment_opens_and_the_staff_are_told_so(room):
    room.save({"a.ipynb": notebook("1")})
    student, folder = room.student()
    HandInRules.objects.create(assignment=room.task, opens_at=timezone.now() + timedelta(days=1))
    assert "when students can open the assignment" in room.save({"a.ipynb": notebook("2")}).text
    room.deliver()
    assert (contents(folder), news(student)) == ({"a.ipynb": notebook("1")}, [])
    HandInRules.objects.update(opens_at=timezone.now())
    room.deliver()
    assert (contents(folder), len(news(student))) == ({"a.ipynb": notebook("2")}, 1)


def test_the_staffs_folder_is_not_made_afresh_under_their_open_notebook(room):
    room.save({"a.ipynb": notebook("1")})
    url = room.task.get_absolute_url()
    session_url = room.lead.post(url).url.partition("?")[0]
    [folder] = room.homes.glob(f"*/{room.task.folder}")
    room.save({"a.ipynb": notebook("2")})
    assert "and you start afresh" in room.lead.post(url, {"files": "1"}, follow=True).text
    assert contents(folder) == {"a.ipynb": notebook("1")}
    room.lead.post(f"{session_url}stop/")
    room.lead.post(url)
    assert contents(folder) == {"a.ipynb": notebook("2")}


def test_a_correction_waits_for_the_cluster_a_hand_in_or_a_folder_and_holds_up_nobody(app, room):
    room.save({"b.py": b"1"}, kind="job", source="gpu-check")
    (handing_in, waiting), (blocked, broken), (early, plain) = (room.student() for _each in range(3))
    assignments.start(room.task, early, "key", print)
    Job.objects.update(account=room.course.account, state="completed")
    early.hand_outs.all().delete()  # Release 0.1.0 kept no note of it.
    submission = Submission.objects.create(assignment=room.task, sender=handing_in, handed_in_at=timezone.now())
    broken.rename(broken.with_name("moved"))
    broken.touch()
    room.save({"b.py": b"2"}, kind="job")

    ClusterState.objects.update(error="It is down.")
    room.deliver()
    assert corrections.progress(room.task).delivered == 0
    ClusterState.objects.update(error="")
    room.deliver()
    assignments.hand_out(room.task, handing_in, print)
    assert (contents(waiting), contents(plain)) == ({"b.py": b"1"}, {"b.py": b"2"})
    page = room.lead.get(room.task.get_absolute_url()).text
    for words in ("reached 1 of the 3", "A hand-in has yet to be collected", "cannot be written to"):
        assert words in page

    Submission.objects.filter(pk=submission.pk).update(frozen_at=timezone.now())
    broken.unlink()
    room.deliver()
    assert contents(waiting) == contents(broken) == {"b.py": b"2"}
    assert [len(news(each)) for each in (handing_in, blocked, early)] == [1, 1, 1]
