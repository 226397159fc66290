import pytest
from django.core.exceptions import ValidationError
from hypothesis import given
from hypothesis import strategies as st

from clusters import connections
from jobs import grids
from jobs.fields import editor_data
from jobs.forms import DEFAULTS
from jobs.models import Job
from schedulers.slurm import render, unrender
from schedulers.slurm.script import normalise
from tests.support import DATA

FOREIGN = """#!/bin/bash
# My experiment
#SBATCH -J old -t 90 ## an hour and a half
#SBATCH --mem-per-cpu=2G --hint=nomultithread
#SBATCH --gpus-per-node=1
#SBATCH --gres=lscratch:10

# Set up
python a.py
"""


def to_form(client, text):
    return client.post("/jobs/new/", {"from_editor": "1"} | editor_data("script", text))


def as_sent(response):
    """What a browser would send back, with its CRLF."""
    return {
        name: [each.replace("\n", "\r\n") for each in values]
        for name, values in response.context["form"].typed().items()
    }


def to_editor(client, fields):
    response = client.post("/jobs/paste/", fields | {"from_form": "1"})
    assert response.status_code == 200, response.context["form"].errors
    return response.context["form"]["script"].value()


@pytest.mark.parametrize(
    "path", [*sorted(DATA.glob("sbatch/*.sh")), *sorted(DATA.glob("sites/*"))], ids=lambda path: path.name
)
def test_any_script_comes_back_from_the_form_unchanged(alice, path):
    text = path.read_bytes().decode()
    assert to_editor(alice, as_sent(to_form(alice, text))) == normalise(text)


def test_a_change_in_the_form_touches_only_its_own_place(alice):
    shown = to_form(alice, FOREIGN)
    fields = as_sent(shown)
    assert (fields["name"], fields["time"], fields["gpus"], fields["memory"]) == (["old"], ["01:30:00"], ["1"], [""])
    assert "--hint=nomultithread" in shown.context["kept"]
    changes = {"time": "3h", "memory": "16 GB", "gpus": "2", "modules": "cuda", "command": "# Set up\npython b.py"}
    assert to_editor(alice, fields | changes) == (
        FOREIGN.replace("-t 90", "--time=03:00:00")
        .replace("--mem-per-cpu=2G ", "")
        .replace("node=1", "node=2")
        .replace(":10\n\n", ":10\n#SBATCH --mem=16G\n\nmodule load cuda || exit\n\n")
        .replace("a.py", "b.py")
    )


def test_the_command_of_an_imported_script_cannot_add_a_directive(alice):
    text = to_editor(alice, as_sent(to_form(alice, FOREIGN)) | {"command": "#SBATCH --hold\ntrue"})
    assert text.endswith(f"\n{render.PREAMBLE}\n\n#SBATCH --hold\ntrue\n")


def test_the_forms_own_script_fills_the_same_fields_again(alice):
    fields = {"command": "echo 'a b'\n\nls", "modules": "a b/1", "environment": "~/my env", "environment_kind": "venv"}
    fields |= {
        "container": "~/my x.sif",
        "grid": 'lr = 0.1, 0.2\nnet = "a b", c',
        "at_once": "2",
        "after": "7",
        "gpus": "3",
    }
    again = to_form(alice, to_editor(alice, DEFAULTS | fields)).context
    assert ({name: again["form"][name].value() for name in fields}, again["kept"]) == (fields, [])


line = st.text("ab '\"$~/\\%;()é", min_size=1, max_size=6).filter(lambda text: text.strip("/") == text)


@given(st.text("ab '\"\n#$", min_size=1), line, line | st.just(""), st.lists(line, min_size=1, max_size=3))
def test_a_body_reads_back_as_the_recipe_that_wrote_it(command, conda, container, values):
    recipe = render.Recipe(
        f"x{command}x", conda=conda, container=container, grid=(("a", tuple(values)), ("b", ("1", "2")))
    )
    assert unrender.read_body(render.body(recipe)) == recipe


@pytest.mark.parametrize(
    "text", ["a = 1, 2, 3", "a: 1 2 3", "\n--a=[1,2,3]\r\n", "a = 1..3 ", "a=1;2;3", "# x\na\t=\t1\t2\t3"]
)
def test_a_grid_as_people_type_it(text):
    assert grids.parse(text, 10) == (("a", ("1", "2", "3")),)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a", "Line 1: write"),
        ("a=1\nPATH=2", "Line 2: the name PATH"),
        ("a=1..999999999", "10 runs"),
        ("a=0,1, 0,2", "decimals"),
    ],
)
def test_a_grid_that_cannot_be_used_says_why(text, words):
    with pytest.raises(ValidationError, match=words):
        grids.parse(text, 10)


@given(st.lists(st.text('a1 ,;"[]$', min_size=1).map(str.strip).filter(bool), min_size=1, max_size=4))
def test_a_grid_survives_being_written(values):
    assert grids.parse(grids.write((("a", tuple(values)),)), 10) == (("a", tuple(values)),)


def test_a_job_with_a_problem_is_held_back_until_it_is_mended_or_insisted_on(alice):
    fields = DEFAULTS | {"command": "python absent.py –epochs 3", "_once": "k"}
    held = alice.post("/jobs/new/", fields)
    assert ("Not submitted yet" in held.text, Job.objects.exists()) == (True, False)
    fixed = alice.post("/jobs/new/", fields | {"fix": held.context["review"].problems[0].key})
    assert fixed.context["form"]["command"].value() == "python absent.py --epochs 3"
    checked = alice.post("/jobs/check/", as_sent(fixed))
    assert "absent.py does not exist" in checked.text
    assert (
        "Not submitted yet" in alice.post("/jobs/new/", as_sent(fixed) | {"_checked": checked.context["receipt"]}).text
    )
    alice.post("/jobs/new/", as_sent(fixed) | {"anyway": "1"})
    assert Job.objects.values_list("script", "needs_checks").get() == (fixed.context["script"], False)


def test_submit_does_not_wait_for_the_login_node_and_the_worker_then_finds_the_problem(app, alice, monkeypatch):
    with monkeypatch.context() as stuck:
        stuck.setattr(connections.shell(app.cluster), "run", None)
        address = alice.post("/jobs/new/", DEFAULTS | {"command": "python absent.py"}).url
    app.work()
    form = alice.get(address, follow=True)
    assert "absent.py does not exist" in form.text
    assert "Submit anyway" in form.text
    assert form.context["form"]["command"].value() == "python absent.py"
    assert connections.backend(app.cluster).queue() == []


def test_a_script_that_is_pasted_keeps_the_folder_that_a_link_named(alice):
    form = alice.get("/jobs/new/?folder=~/project")
    editor = alice.post("/jobs/paste/", as_sent(form) | {"from_form": "1"}).context["form"]
    assert (editor["script"].value(), editor["folder"].value().removeprefix("~/")) == ("", "project")
    back = alice.post("/jobs/new/", {"from_editor": "1", "script": "", "folder": "~/project"}, follow=True)
    assert back.context["form"]["folder"].value().endswith("project")


@pytest.mark.parametrize(
    ("needed", "gres"),
    [
        ("10", "gpu:gtx1080ti:1"),
        ("12", "mig\n#SBATCH --account=normal\n#SBATCH --gres=gpu:1"),
        ("25", "a100\n"),
        ("81", None),
    ],
)
def test_gpu_memory_picks_the_smallest_that_fits(app, lab, needed, gres):
    app.use(lab.site())
    alice = app.browser("alice")
    app.tick()
    shown = alice.post(
        "/jobs/preview/", DEFAULTS | {"gpu": "none", "partition": "cpu", "gpu_memory": needed, "pick": "1"}
    )
    assert gres in shown.context["script"] if gres else "No GPU that is open to you" in shown.text


@pytest.mark.parametrize(
    ("option", "change", "expected"),
    [
        ("-N 2-4", {"tasks": "8"}, "-N 2-4\n#SBATCH --ntasks=8"),
        ("-n 8", {"nodes": "1"}, "-n 8\n#SBATCH --nodes=1"),
        ("-a 1-100%5", {"at_once": "2"}, "--array=1-100%2"),
        ("-d singleton", {"after": "7"}, "--dependency=afterok:7,singleton"),
        ("--mail-user=a --mail-type=END,ARRAY_TASKS", {"mail": ["FAIL"]}, "--mail-user=a --mail-type=FAIL,ARRAY_TASKS"),
    ],
)
def test_a_change_keeps_what_the_form_cannot_show_of_an_option(alice, option, change, expected):
    fields = as_sent(to_form(alice, f"#!/bin/bash\n#SBATCH {option}\nls\n"))
    assert to_editor(alice, fields | change) == f"#!/bin/bash\n#SBATCH {expected}\nls\n"


def test_shell_lines_are_not_written_into_another_language(alice):
    fields = as_sent(to_form(alice, "#!/usr/bin/env python3\nprint(1)\n"))
    assert "needs a bash script" in alice.post("/jobs/new/", fields | {"modules": "cuda"}).text


def test_a_command_in_a_container_is_checked_too(alice):
    fields = DEFAULTS | {"container": "a.sif", "command": "python /code/a.py\npython /opt/b.py –fast"}
    found = alice.post("/jobs/check/", fields).context["review"].problems
    assert [(each.code, each.subject) for each in found] == [
        ("missing-file", "/code/a.py"),
        ("pasted-dash", ""),
        ("missing-file", "a.sif"),
    ]


def test_a_flood_of_directives_is_refused(alice):
    assert "more than 32 KB" in to_form(alice, "#!/bin/sh\n" + "#SBATCH -H\n" * 9000).text
