"""Starter files that release 0.1.0 handed out, and exports whose hours are estimates."""

import csv
import io

from asgiref.sync import async_to_sync
from django.core.files.uploadedfile import SimpleUploadedFile
from openpyxl import load_workbook

from clusters import history
from courses import upkeep
from courses.models import HandOut
from tests.support.courses import course_of, enrol, run_of
from tests.support.ledger import ago, node, with_nodes


def test_a_correction_reaches_a_student_of_whose_copy_there_is_no_note(app, lab):
    app.use(lab.site())
    course = course_of(app)
    student, lead = enrol(app, course).user, app.browser(course.lead)

    def save(url, **contents):
        uploads = [SimpleUploadedFile(name, text.encode()) for name, text in contents.items()]
        return lead.post(url, {"title": "Lab", "source": "gpu-check", "is_published": "on", "starters": uploads}).url

    def in_folder(command):
        return lab.run(f"cd {course.account}/lab; {command}", student.cluster_username)

    url = save(f"/courses/{course.pk}/assignments/new/", a="1", b="1", c="1", d="1")
    app.browser(student).post(url, {"files": "1"})
    HandOut.objects.all().delete()
    in_folder("printf mine >b; printf 0 >c")  # Its c is from before a correction that 0.1.0 did not pass on.
    for version in "23":
        save(f"{url}edit/", a=version, b=version)
    app.browser(student).post(url, {"files": "1"})
    assert in_folder("grep . *").split() == ["a:3", "b:mine", "b.new:3", "c:0", "c.new:1", "d:1"]
    in_folder("rm *.new")
    app.browser(student).post(url, {"files": "1"})
    assert in_folder("ls").split() == ["a", "b", "c", "d"]


def test_each_export_says_which_hours_are_estimates(app):
    course = course_of(app)
    with_nodes(node("n1", {"2g.99gb": 7, "a100": 1}))
    guessed, known = enrol(app, course), enrol(app, course)
    runs = [
        run_of(guessed, 1, ago(hours=5), 3600, gpus={"2g.99gb": 1}),
        run_of(known, 2, ago(hours=5), 3600, gpus={"a100": 1}),
    ]
    history.store(app.cluster, runs)
    upkeep.run()

    @async_to_sync
    async def content(response):
        return b"".join([piece async for piece in response.streaming_content])

    def download(kind):
        return content(app.browser(course.lead).get(f"/courses/{course.pk}/report/?format={kind}"))

    tables = [list(csv.reader(download(kind).decode("utf-8-sig").splitlines())) for kind in ("csv", "jobs")]
    tables.append(list(load_workbook(io.BytesIO(download("xlsx"))).active.values))
    for headings, *rows in tables:
        assert headings[-1] == "GPU hours are an estimate"
        said = {row[headings.index("Username")]: row[-1] for row in rows}
        assert said == {guessed.user.cluster_username: "yes", known.user.cluster_username: "no"}
