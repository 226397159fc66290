"""Environments are picked with their kind, changed, built again and deleted."""

import json
import subprocess
import sys
import zipfile

import pytest

from jobs.forms import DEFAULTS
from jobs.models import Job
from tests.support.forms import Form
from workspace.sessions.models import Session


@pytest.fixture
def venv(alice, tmp_path):
    path = tmp_path / "trial/home/alice/venvs/one"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", path], check=True)
    return path


def page_of(path):
    return f"/software/environment/change/?path={path}"


def ended(app, response):
    assert response.status_code == 302, response.text
    return app.until(Job.objects.get(pk=response.url.split("/")[2]), "completed", "failed").state


def test_a_venv_that_is_taken_for_conda_is_caught_and_mended(app, alice, venv):
    assert f'value="{venv}" data-kind="venv"' in alice.get("/software/suggestions/").text
    fields = DEFAULTS | {"command": "[[ $VIRTUAL_ENV == */one ]]", "environment": str(venv)}
    problems = {each.code: each for each in alice.post("/jobs/check/", fields).context["review"].problems}
    mended = alice.post("/jobs/new/", fields | {"fix": problems["venv-as-conda"].key}).context["form"]
    assert mended.recipe().venv == str(venv)
    assert ended(app, alice.post("/jobs/new/", mended.typed())) == "completed"
    assert "does not exist" in alice.post("/jobs/check/", fields | {"environment": "~/gone"}).text
    app.api("alice").post("/api/v1/sessions", {"app": "terminal", "environment": str(venv)}, "application/json")
    assert f"source {venv}/bin/activate" in Session.objects.get().job.script


def test_deleting_removes_only_an_environment_and_says_what_uses_it(app, alice, venv):
    kernels = venv.parent.parent / ".local/share/jupyter/kernels"
    for name in ("one", "one2"):
        (kernels / name).mkdir(parents=True)
        (kernels / name / "kernel.json").write_text(f'{{"argv": ["{venv.parent}/{name}/bin/python"]}}')
    first, second = (Form(alice, page_of(venv), "Delete") for _copy in range(2))
    (venv / "thesis.tex").touch()
    assert "no part of an environment: thesis.tex" in first.send().text
    (venv / "thesis.tex").unlink()
    assert alice.post(page_of(venv.parent), {"delete": "1"}).url.startswith("/software/?")
    app.request("#SBATCH -J other\nsource ~/venvs/one2/bin/activate")
    app.request("#SBATCH -J training\nsource ~/venvs/one/bin/activate")
    refused = second.send()
    assert "in use by: training." in refused.text
    assert venv.exists()
    assert Form(alice, page_of(venv), "Delete", refused).send().status_code == 302
    assert [list(venv.parent.iterdir()), [path.name for path in kernels.iterdir()]] == [[], ["one2"]]
    assert alice.get("/software/").context["has"].environments == []


def test_packages_are_changed_and_a_failed_rebuild_loses_nothing(app, alice, venv, tmp_path):
    for name in ("left", "right"):
        with zipfile.ZipFile(tmp_path / f"{name}-1-py3-none-any.whl", "w") as wheel:
            wheel.writestr(f"{name}.py", "")
            wheel.writestr(f"{name}-1.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
            wheel.writestr(f"{name}-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
            wheel.writestr(f"{name}-1.dist-info/RECORD", "")

    def installed():
        return {package.name for package in alice.get(page_of(venv)).context["contents"].packages} & {"left", "right"}

    left, right = sorted(tmp_path.glob("*.whl"))
    [packages] = venv.glob("lib/python*/site-packages")
    with zipfile.ZipFile(left) as wheel:
        wheel.extractall(packages)
    (packages / "left-1.dist-info/direct_url.json").write_text(json.dumps({"url": left.as_uri(), "archive_info": {}}))
    (tmp_path / "python").touch(0o700)
    (tmp_path / "python").write_text('#!/bin/sh\n[ "$1" = -c ]')  # It starts, but cannot make a venv.
    (venv / "bin/python").unlink()
    (venv / "bin/python").symlink_to(tmp_path / "python")
    assert ended(app, alice.post(page_of(venv), {"rebuild": "1"})) == "failed"
    assert (installed(), list(venv.parent.iterdir())) == ({"left"}, [venv])
    (tmp_path / "python").unlink()
    assert ended(app, alice.post(page_of(venv), {"rebuild": "1"})) == "completed"
    subprocess.run([venv / "bin/python", "-c", "import left"], check=True)
    assert "Name a package" in alice.post(page_of(venv), {"add": ""}).text
    assert ended(app, alice.post(page_of(venv), {"add": str(right), "remove": "left"})) == "completed"
    assert (installed(), list(venv.parent.iterdir())) == ({"right"}, [venv])
