"""All runs of a sweep use the code as it was sent, in the user's own folder, and a job knows its commit."""

import os
import subprocess
from pathlib import Path

import pytest

from gpu_portal_client import git
from jobs.forms import DEFAULTS
from jobs.models import Job
from schedulers import same_code
from schedulers.local.shell import LocalShell
from schedulers.slurm import render
from tests.support import eventually

TRAIN = """import pathlib, sys
from lib import model
here = pathlib.Path(__file__).parent
(here / "results").mkdir(exist_ok=True)
said = ["train-old", model.NAME, open(here / "conf/a.yaml").read(), (here / "data/x.csv").read_text()]
(here / "results" / sys.argv[1]).write_text(" ".join(said))
"""
PROJECT = {
    "train.py": TRAIN,
    "lib/__init__.py": "",
    "lib/model.py": "NAME = 'model-old'",
    "conf/a.yaml": "yaml-old",
    "data/x.csv": "data-old",
    "run.sh": '#!/bin/bash\ncd "$(dirname "${BASH_SOURCE[0]}")"\npython3 train.py "$1-old"',
    "env.sh": "export A=old",
    "env/pyvenv.cfg": "",
    "env/tool.py": "",
}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def edit(folder):
    for name in PROJECT:
        (folder / name).write_text((folder / name).read_text().replace("old", "new"))


@pytest.fixture
def sweep(tmp_path):
    """Copy the code for a command. The answer runs it, as a run of the sweep would."""
    shell = LocalShell(tmp_path)

    def take(command, folder="p"):
        text = render.body(render.Recipe(command, same_code=True))
        copy = same_code.take(shell, f"#!/bin/bash\n{text}", folder, as_user="ada", name="a", in_use=[])
        return lambda: shell.run(f"export SWEEP_CODE={copy.folder}; cd ./{folder}\n{text}", as_user="ada")

    take.project = write(Path(shell.environment("ada")["HOME"], "p"), PROJECT)
    return take


@pytest.mark.parametrize(
    ("command", "folder"),
    [
        ("python3 -u train.py 1-old", "p"),
        ("python3 -m train 1-old", "p"),
        ("PYTHONPATH=. python3 train.py 1-old", "p"),
        ('cd "$HOME/p" && python3 train.py 1-old', ""),
        ("python3 ~/p/train.py 1-old", ""),
        ("bash p/run.sh 1", ""),
    ],
)
def test_edited_code_is_read_as_it_was_and_data_as_it_is(sweep, command, folder):
    run = sweep(command, folder)
    edit(sweep.project)
    result = run()
    assert (sweep.project / "results/1-old").read_text() == "train-old model-old yaml-old data-new"
    assert result.stderr.count("train.py has changed since the sweep was submitted") == 1


def test_only_code_is_copied_and_a_deleted_module_is_still_found(sweep):
    run = sweep("python3 train.py 1")
    copied = {path.name for path in (sweep.project.parent / ".gpu-portal/code/a/files").rglob("*") if path.is_file()}
    assert copied == {"train.py", "__init__.py", "model.py", "a.yaml", "run.sh", "env.sh"}
    (sweep.project / "lib").rename(sweep.project / "moved")
    assert run().status == 0


def test_what_the_runs_write_themselves_is_not_held_back(sweep):
    program = "import os; open('t', 'w').write('2'); os.replace('t', 'conf/a.yaml'); print(open('conf/a.yaml').read())"
    run = sweep(f'sed -i s/old/1/ lib/model.py; python3 -c "from lib import model; print(model.NAME); {program}"')
    assert run().text.split() == ["model-1", "2"]


def test_a_run_that_cannot_have_the_same_code_stops(sweep):
    run = sweep("source env.sh; echo $A")
    (sweep.project / "run.sh").write_text("unrelated")
    assert run().text == "old\n"
    edit(sweep.project)
    result = run()
    assert (result.status, result.text) == (1, "")
    assert "env.sh has changed since the sweep was submitted" in result.stderr


def commit(folder):
    for words in ("init -q", "add .", "-c user.name=a -c user.email=a@example.edu commit -qm first"):
        subprocess.run(["git", *words.split()], cwd=folder, check=True)
    return subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=folder, text=True).strip()


def test_a_job_records_its_commit_and_whether_it_was_clean(app, alice, tmp_path):
    project = write(tmp_path / "trial/home/alice/p", PROJECT)
    head = commit(project)

    def recorded(command):
        job = app.request(f"exit; {command}")
        app.work()
        answer = app.api("alice").get(f"/api/v1/jobs/{job.pk}").json()
        assert (head[:10] in alice.get(job.get_absolute_url()).text) == bool(answer["git_commit"])
        return answer["git_commit"], answer["git_is_clean"]

    (project / "slurm-1.out").touch()
    assert recorded("python3 other.py") == ("", None)
    assert recorded("cd p; python3 train.py") == (head, True)
    assert git.version_of(project) == {"git_commit": head, "git_is_clean": True}
    (project / "new.py").touch()
    assert recorded("python3 p/train.py") == (head, False)
    assert git.version_of(project)["git_is_clean"] is False


def test_a_sweep_from_the_form_is_not_changed_by_an_edit(app, anywhere, request, tmp_path):
    is_trial = app.cluster.transport == "local"
    home = tmp_path / "trial/home/alice" if is_trial else request.getfixturevalue("lab").home("alice")
    project = write(home / f"p-{os.urandom(4).hex()}", PROJECT)
    project.chmod(0o777)
    command = "until [[ -e go ]]; do sleep 0.1; done; srun python3 train.py $seed"
    fields = DEFAULTS | {"command": command, "grid": "seed = 1-2", "folder": f"~/{project.name}", "gpu": "none"}
    assert anywhere.post("/jobs/new/", fields | {"memory": "1 GB", "cpus": "1", "sampled": ""}).status_code == 302
    eventually(lambda: app.tick() or Job.objects.get().remote_id)
    edit(project)
    (project / "go").touch()
    app.until(Job.objects.get(), "completed", "failed")
    results = {path.name: path.read_text() for path in project.glob("results/*")}
    assert results == dict.fromkeys("12", "train-old model-old yaml-old data-new")
