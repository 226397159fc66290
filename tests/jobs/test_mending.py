"""Fix all, placeholders, and what is typed as a command but is none."""

import json
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jobs.checks import mending, offline, placeholders
from jobs.forms import DEFAULTS
from schedulers.errors import Refused
from schedulers.slurm import script
from tests.support import DATA
from tests.support.pasted import answer_fields, as_copied

TOP = "#!/bin/bash\n"
TOKEN = "hf_" + "aB3dE6gH9j" * 4


def mend(text):
    return mending.mend(text, offline.check).script


def questions(text):
    return [question for problem in offline.check(text) for question in problem.questions]


def fill(text, *values):
    asked = questions(text)
    return placeholders.fill(text, asked, {one.key: value for one, value in zip(asked, values, strict=True)})


def bash(text):
    return subprocess.run(["bash"], input=text, capture_output=True, text=True, env={"HOME": "/home/a b"}).stdout


def test_many_faults_are_mended_at_once():
    pasted = (
        "\ufeff#SBATCH –time = 2h\u00a0## limit\r\n\u00a0\r\n  #SBATCH -partition=a\r\n"
        "#SBATCH --output=logs\\%j.out\r\nconda activate x\r\npython code\\train.py –name “a b”\r\n#SBATCH -c 2\r\n"
    )
    request = script.parse(mend(pasted))
    asked = {name: request.text(name) for name in request.directives}
    assert asked == {"time": "02:00:00", "partition": "a", "output": "logs/%j.out", "cpus-per-task": "2"}
    assert mend(pasted).endswith('hook)"\nconda activate x\npython code/train.py --name "a b"\n')


def test_an_empty_file_is_not_made_to_look_sound():
    assert mend("") == ""


def test_a_no_break_space_that_sbatch_takes_into_a_name_is_noticed():
    assert mend(TOP + "#SBATCH -o a.out\u00a0## log\n") == TOP + "#SBATCH -o a.out ## log\n"
    assert offline.check(TOP + '#SBATCH -J "a\u00a0b" # c\u00a0d\n') == []


@pytest.mark.parametrize(
    "text",
    [
        "#SBATCH --time=24:00\n",
        "#SBATCH --mem=16\n",
        "#SBATCH --mem=1.5\n",
        "# SBATCH --mem=8G\n",
        "#SBATCH -c 2\nls\n#SBATCH -c 8\n",
        "#SBATCH -c 2\n  #SBATCH -c 8\n",
        "ls\n#SBATCH --nodes=many\n",
        "#SBATCH --mem=1G\n#SBATCH --mem-per-cpu=1G\n",
        "#SBATCH -A your_account\n",
        "source activate <env>\nls\n",
        "python a.py --device cuda\n",
        "python a.py --then \\\npython b.py\n",
        "echo ‘it’s’\n",
        "import torch\nx = 1\n",
        "NOTE = then rm a\n",
        f"export HF_TOKEN={TOKEN}\n",
    ],
)
def test_what_takes_a_decision_or_would_do_harm_is_left_alone(text):
    assert offline.check(TOP + text)
    assert mend(TOP + text) == TOP + text


LINES = ["#!/bin/bash", "#!bin/bash", "", "\u00a0", "ls", "conda activate x", "x = 1", "  --n 1", "python a.py \\"]
LINES += ["import os", "srun --pty bash", "echo “a”", "echo ‘it’s’", "python a\\b.py –n 1", "bash a.py"]
LINES += ["cd <folder>", "if true; then", "fi", "ls \\ "]
OPTIONS = [
    "-c 2",
    "–c 4",
    "--time = 2h",
    "-t x",
    "-mem=1G",
    "--mem-per-cpu=1G",
    "-J “a b”",
    "-o $USER\\a.log",
    "--gpu=1",
]
directive_lines = st.tuples(
    st.sampled_from(["#SBATCH ", "#SBATCH\u00a0", " #SBATCH ", "#sbatch ", "# SBATCH "]),
    st.sampled_from([*OPTIONS, "--mail-user=(your address here)"]),
    st.sampled_from(["", "\u00a0 ## a", " '"]),
).map("".join)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.lists(directive_lines | st.sampled_from(LINES), min_size=1, max_size=7), st.sampled_from(["\n", "\r\n"]))
def test_mending_is_idempotent_and_adds_no_error(lines, end):
    def errors(text):
        """A placeholder that comes to light is asked for, so its line does not count."""
        found = [problem for problem in offline.check(text) if problem.severity == "error"]
        asked = {problem.line for problem in found if problem.questions}
        return sum(problem.line not in asked or problem.code == "no-shebang" for problem in found)

    text = end.join(lines) + end
    mended = mend(text)
    assert mend(mended) == mended
    assert errors(mended) <= errors(text)


@pytest.mark.parametrize(
    ("text", "values", "filled"),
    [
        ("#SBATCH --mail-user=(an address goes here) ## me", ["a@b.edu"], "#SBATCH --mail-user=a@b.edu ## me"),
        ("#SBATCH --mail-user=<userid>@example.edu -c 2", ["a@b.edu"], "#SBATCH --mail-user=a@b.edu -c 2"),
        ("#SBATCH -A <account> -p <partition>", ["a", ""], "#SBATCH -A a -p <partition>"),
        ("apptainer run SIF_IMAGE_NAME.sif", ["my x.sif"], "apptainer run 'my x.sif'"),
        ("python your_script.py --in /path/to/data", ["a.py", "$HOME/my data"], "python a.py --in ~/'my data'"),
        ("cp ~/path/to/a ./path/to/b ${TMPDIR}/path/to/c", ["a", "/b", "c"], "cp a /b ${TMPDIR}/c"),
        ("srun <your command>", ["python a.py --n 'x y'"], "srun python a.py --n 'x y'"),
    ],
)
def test_each_placeholder_takes_its_own_answer(text, values, filled):
    assert fill(f"{TOP}{text}\n", *values) == f"{TOP}{filled}\n"


@pytest.mark.parametrize("value", ["a b", 'it\'s "so" \\ `echo x` #1; $ } * é', "~/my data"])
def test_an_answer_is_read_back_as_it_was_typed(value):
    for place in ("{}", '"{}"', "'{}'", '"${{B:-{}}}"', '"$(printf %s {})"'):
        filled = fill(f'{TOP}a={place.format("/path/to/data")}\nprintf %s "$a"\n', value)
        assert bash(filled) == value.replace("~", "/home/a b"), filled
    for place in ("{}", '"{}"', "'{}'"):
        assert script.parse(fill(f"{TOP}#SBATCH -J {place.format('<name>')}\n", value)).text("job-name") == value


@pytest.mark.parametrize("value", ["a\n#SBATCH -c 9", "a\0", "$SCRATCH/a", "a" * 501])
def test_an_answer_that_cannot_go_in_as_text_is_refused(value):
    with pytest.raises(Refused, match="<env>"):
        fill(TOP + "source activate <env>\n", value)


@pytest.mark.parametrize("value", ["my data", "it's"])
def test_an_answer_on_a_continued_line_stays_one_word(value):
    assert bash(fill(TOP + "printf '[%s]' \\\n  a \\\n  /path/to/data\n", value)) == f"[a][{value}]"


@pytest.mark.parametrize("quote", ["'", '"'])
def test_an_answer_after_a_quoted_text_of_several_lines_stays_text(quote):
    text = f"{TOP}printf '[%s]' {quote}a\nb\n{quote} /path/to/data\n"
    assert bash(fill(text, "c; echo d")) == "[a\nb\n][c; echo d]"


def test_an_answer_cannot_close_the_backticks_around_it():
    text = TOP + 'a=`printf %s /path/to/data`\nprintf %s "$a"\n'
    assert bash(fill(text, "my data")) == "my data"
    with pytest.raises(Refused, match="backticks"):
        fill(text, "a`echo b`")
    with pytest.raises(Refused, match="backticks"):
        fill(TOP + 'echo "`ls "/path/to/data"`"\n', 'a"; echo "b')


@pytest.mark.parametrize(
    "text", ['sh -c "cd /path/to/a"', "cat <<END\npython /path/to/a\nEND", "echo 'a\ncd /path/to/a", "a=$'/path/to/a'"]
)
def test_no_answer_is_asked_for_where_its_quoting_is_in_doubt(text):
    assert questions(f"{TOP}{text}\n") == []


def test_an_answer_does_not_land_in_a_line_that_was_edited_since():
    [old], edited = questions(TOP + "cd <folder>\n"), TOP + "rm <folder>\n"
    assert placeholders.fill(edited, questions(edited), {old.key: "a"}) == edited


@pytest.mark.parametrize(
    ("typed", "output"),
    [
        ("print(6 * 7)", "42\n"),
        ("echo a\nn = 2\nimport math\nfor i in range(n):\n\u00a0\u00a0print('$HOME', i)", "a\n$HOME 0\n$HOME 1\n"),
        ('python3\nfrom math import pi\n# It\'s round.\nprint(f"{pi:.1f}")', "3.1\n"),
    ],
)
def test_python_typed_as_a_command_is_run_as_python(typed, output):
    [problem] = offline.check(f"{TOP}{typed}\n")
    assert problem.code == "python-as-command"
    assert offline.check(problem.fix.edit()) == []
    assert bash(problem.fix.edit()) == output


def test_python_that_cannot_be_run_as_it_is_gets_advice_and_python_in_its_place_gets_none():
    [problem] = offline.check(TOP + "import torch\nprint(1\n")
    assert (problem.code, problem.fix) == ("python-as-command", None)
    for text in ('python -c "\nimport os\nprint(1)"', "print() { echo a; }\nprint", "import -window root a.png"):
        assert offline.check(f"{TOP}{text}\n") == []


def test_python_in_the_job_form_keeps_the_forms_other_fields(alice):
    form = DEFAULTS | {"command": "import os\r\nprint(os.name)", "modules": "cuda", "container": "/opt/a.sif"}
    found = alice.post("/jobs/check/", form).context["review"].problems
    [key] = [problem.key for problem in found if problem.code == "python-as-command"]
    given = alice.post("/jobs/new/", form | {"fix": key}).context["form"].cleaned_data
    assert given["command"] == "python3 - <<'PYTHON'\nimport os\nprint(os.name)\nPYTHON"
    assert (given["modules"], given["container"]) == (("cuda",), "/opt/a.sif")


def test_the_job_form_is_mended_and_a_bad_answer_loses_nothing(alice):
    form = DEFAULTS | {"command": "echo –n <word>"}
    [name] = answer_fields(alice.post("/jobs/check/", form))
    refused = alice.post("/jobs/new/", form | {"mend": "all", name: "$WORD"})
    assert "goes in as plain text" in refused.text
    assert answer_fields(refused) == {name: "$WORD"}
    mended = alice.post("/jobs/new/", form | {"mend": "all", name: "a b"}).context
    assert mended["form"].cleaned_data["command"] == "echo -n 'a b'"
    undone = alice.post("/jobs/new/", form | {"command": "echo", "undo": mended["mended"]["before"]})
    assert undone.context["form"].cleaned_data["command"] == form["command"]
    assert "nothing was undone" in alice.post("/jobs/new/", form | {"undo": "["}).text


def test_the_api_gives_the_mended_script_and_stores_no_token(app, alice):
    def check(**body):
        return app.api("alice").post("/api/v1/checks", {"cluster": app.cluster.name, **body}, "application/json")

    text = f"#SBATCH --mail-user=(an address goes here)\necho {TOKEN}\n"
    assert check(script=text).json()["script"] is None
    first = check(script=text, fix=True).json()
    [question] = first["problems"][0]["questions"]
    assert (first["script"], question["choices"]) == (TOP + text, ["alice@example.edu"])
    second = check(script=first["script"], fix=True, answers={question["key"]: "a@example.edu"}).json()
    assert second["script"] == f"{TOP}#SBATCH --mail-user=a@example.edu\necho {TOKEN}\n"
    assert [problem["code"] for problem in second["problems"]] == ["token"]
    assert check(script=first["script"], fix=True, answers={question["key"]: "a\nb"}).status_code == 422


def test_the_command_prints_the_mended_script_and_what_remains(tmp_path):
    def run(*flags):
        command = [sys.executable, "-m", "portal", "check", tmp_path / "job.sh", *flags]
        return subprocess.run(command, capture_output=True, text=True)

    clean = (DATA / "sites/c.sh").read_text() + f"cd <folder>\necho {TOKEN}\n"
    saved = as_copied(clean).replace("\n", "\r\n").encode("utf-16")
    (tmp_path / "job.sh").write_bytes(saved)
    done = run("--fix")
    assert (done.returncode, done.stdout.split()) == (0, (TOP + clean).split())
    assert done.stdout.isascii()
    assert [line.split()[-1] for line in done.stderr.splitlines()] == ["[placeholder]", "[token]"]
    assert TOKEN not in done.stderr
    assert json.loads(run("--fix", "--json").stdout)["script"] == done.stdout
    assert (tmp_path / "job.sh").read_bytes() == saved
