"""The paths in a course's assignments, when it is copied to the next term."""

import json
from pathlib import Path

import pytest
from django.core.exceptions import ValidationError

from courses import approval, assignments, publishing
from courses.models import Assignment, Course, StarterFile
from jobs.forms import DEFAULTS
from tests.support.courses import settle
from tests.support.people import day
from tests.support.spaces import course_with_space, keep


def notebook(source, printed=""):
    book = {"nbformat": 4, "cells": [{"source": [source], "outputs": [{"text": [printed]}]}]}
    return StarterFile(path="lab.ipynb", content=json.dumps(book).encode())


def refusal(task, *starters):
    """Return why the assignment is not published with these new files, or nothing."""
    given = {"is_published": True, "instructions": task.instructions, "starters": starters}
    try:
        publishing.check(task, task.course.lead, given, None)
    except ValidationError as error:
        return " ".join(error.messages)
    return ""


@pytest.fixture
def old(app):
    return course_with_space(app)


def test_a_copy_names_its_own_folders_and_is_published_once_they_hold_what_it_needs(app, old):
    def texts(course):
        data = f"{course.space.materials}/data"
        return {
            "command": f"cat {data}/a ~/{course.account}/lab/b # {old.space.path}-2 /data/{old.account}",
            "instructions": f"Read {data}/notes.",
            "run.py": f"open(f'{data}/fold{{n}}/x') # café".encode("cp1252"),
            "lab.ipynb": notebook(f"%cd $HOME/{course.account}").content,
            "weights": b"\0" + old.space.materials.encode(),
        }

    before = texts(old)
    typed = {name: [value] for name, value in (DEFAULTS | {"command": before.pop("command")}).items()}
    given = {"title": "Lab", "instructions": before.pop("instructions"), "locked": [], "is_published": True}
    starters = [StarterFile(path=path, content=content) for path, content in before.items()]
    assignments.save(Assignment(course=old), given | {"starters": starters}, typed)
    terms = {"kind": "course", "title": "Next", "cluster": old.cluster, "gpu_hours": 9, "gpus": 1}
    new = approval.ask(old.lead, terms | {"starts_on": day(0), "ends_on": day(99)}, copy_of=old)
    approval.approve(new, app.user("chief", admin=True), {})
    settle(app)
    keep(app)
    new = Course.objects.get(pk=new.pk)
    for course in (old, new):
        task = course.assignments.get()
        stored = {"command": task.template.typed["command"][0], "instructions": task.instructions}
        assert stored | {file.path: bytes(file.content) for file in task.files.all()} == texts(course)

    data, said = Path(new.space.materials, "data"), refusal(task)
    for missing in (f"run.py: {data}/fold", f"The instructions: {data}/notes"):
        assert f"{missing} does not exist" in said
    for name in ("a", "fold1", "notes"):
        (data / name).touch()
    assert refusal(task) == ""

    # The instructor's own computer still has last term's notebook.
    stale = f"{old.space.materials}/data/a"
    assert f"lab.ipynb: {stale} is in another course's space" in refusal(task, notebook(f"open('{stale}')"))
    assert refusal(task, notebook("pass", printed=stale)) == ""


def test_the_ways_in_which_people_write_a_path_are_not_refused(old):
    data, task = Path(old.space.materials, "data"), Assignment(course=old)
    for name in ("digits", "données", "my set"):
        (data / name).mkdir()
    assignments.save(
        task, {"title": "Lab", "instructions": "", "locked": [], "is_published": False, "starters": []}, {}
    )
    sound = [
        "_{}/digits_",
        "请用{}/digits中的数据",
        "{}/données/a",
        "'{}/my set'",
        "{}/YOUR_TOPIC/a",
        "{}/<topic>",
        "{}/...",
    ]
    for form in sound:
        task.instructions = form.format(data)
        assert refusal(task) == "", form
        task.instructions = form.format(f"{data}2")
        assert f"{data}2" in refusal(task), form
