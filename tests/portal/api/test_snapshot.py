"""After adding to the API: TEST_REFRESH=1 scripts/test tests/portal/api/test_snapshot.py"""

import json
import os
import re

import pytest
from django.test import Client

from tests.portal.api import promises
from tests.support import DATA

SNAPSHOT = DATA / "openapi.json"


def test_the_api_keeps_all_that_it_has_offered():
    present = Client().get("/api/v1/openapi.json").json()
    assert promises.broken(json.loads(SNAPSHOT.read_text()), present) == {}
    if os.environ.get("TEST_REFRESH"):  # One line for each operation and each schema.
        SNAPSHOT.write_text(re.sub(r"\n {4,}|\n {3}(?=[]}])", "", json.dumps(present, indent=1)) + "\n")
    assert promises.parts(json.loads(SNAPSHOT.read_text())) == promises.parts(present), __doc__


JOB_IN, JOB_OUT, LIST = "components schemas JobIn", "components schemas JobOut", "paths /api/v1/jobs get"
QUERY = {"in": "query", "name": "new", "schema": {"type": "string"}}


@pytest.mark.parametrize(
    ("where", "change", "fault"),
    [
        ("paths /api/v1/jobs", lambda it: it.pop("post"), "removed"),
        (f"{LIST} parameters", lambda it: it.pop(), "removed"),
        (f"{JOB_OUT} properties", lambda it: it.pop("state"), "removed"),
        (f"{JOB_OUT} properties name", lambda it: it.update(type="integer"), "retyped"),
        (f"{JOB_OUT} properties name", lambda it: it.update(anyOf=[{"type": "string"}, {"type": "null"}]), "retyped"),
        (f"{JOB_OUT} required", lambda it: it.remove("name"), "no longer always there"),
        (f"{JOB_IN} required", lambda it: it.append("folder"), "newly required"),
        (JOB_IN, lambda it: (it["properties"].update(new={}), it["required"].append("new")), "newly required"),
        (f"{LIST} parameters", lambda it: it.append(QUERY | {"required": True}), "newly required"),
        (f"{JOB_IN} properties folder", lambda it: it.update(maxLength=5), "narrowed"),
        ("components schemas State enum", lambda it: it.remove("timeout"), "narrowed"),
        (LIST, lambda it: it.update({"x-scope": "jobs:write"}), "retyped"),
        (f"{LIST} parameters", lambda it: it.append(QUERY | {"required": False}), None),
        (JOB_OUT, lambda it: (it["properties"].update(new={}), it["required"].append("new")), None),
        ("paths", lambda it: it.update({"/api/v1/new": it["/api/v1/jobs"]}), None),
    ],
)
def test_a_break_is_told_from_an_addition(where, change, fault):
    old, new = (json.loads(SNAPSHOT.read_text()) for _each in range(2))
    part = new
    for key in where.split():
        part = part[key]
    change(part)
    assert set(promises.broken(old, new).values()) == {fault} - {None}
