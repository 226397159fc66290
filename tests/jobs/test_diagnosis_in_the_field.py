"""The smallest form of each kind of log that public repositories show, and errors in the middle of long ones."""

import re

import pytest

from jobs.diagnosis import engine, examining, log_excerpts, middle, rules
from jobs.models import Job
from schedulers import capabilities
from schedulers.types import State
from tests.jobs.test_diagnosis import BOOK, WORK, cause
from tests.jobs.test_examining import ended

SHELL = "/var/spool/slurmd/job7/slurm_script: line 9: "
NO_CONDA = "CondaError: Run 'conda init' before 'conda activate'\n"
STOPPED = "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-01T10:00:00 DUE TO {} ***\n"
LONG = WORK * 400


def raised(error, path="/home/ada/a.py", function="<module>"):
    return f'Traceback (most recent call last):\n  File "{path}", line 4, in {function}\n    main()\n{error}\n'


OUT_OF_MEMORY = raised("torch.OutOfMemoryError: CUDA out of memory.")


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        ("OSError: [Errno 122] Disk quota exceeded\n" + "wandb: epoch 3\nwandb: loss 0.8\n" * 30, "disk-full"),
        (OUT_OF_MEMORY + WORK, "gpu-out-of-memory"),
        (OUT_OF_MEMORY + WORK + raised("FileNotFoundError: last.pt"), "gpu-out-of-memory"),
        (f"{SHELL}41 Segmentation fault ./a\n{WORK}", "segfault"),
        (f"{SHELL}41 Killed ./a\nmv: cannot stat 'b': No such file or directory\n", "host-out-of-memory"),
        (NO_CONDA + raised("KeyError: 1"), "python-error"),
        (NO_CONDA + raised("ImportError: cannot import name 'a' from 'b'"), "conda-not-initialised"),
        (f"{SHELL}v/bin/activate: No such file or directory\n" + raised("ModuleNotFoundError: a"), "file-not-found"),
        (raised("Unfinished: no rows"), "python-error"),
        ("ERROR: No matching distribution found for tqdm==99\n", "install-failed"),
        (raised("HFValidationError: Repo id must be in the form 'name': './weights/a/b'."), "file-not-found"),
        (raised("OSError: You are trying to access a gated repo."), "sign-in-needed"),
        (f"{SHELL}syntax error: unexpected end of file\n", "shell-syntax"),
        (f"{SHELL}--rate: command not found\n", "shell-syntax"),
        (f"{SHELL}SEED: unbound variable\n", "shell-unbound-variable"),
        ("./a: error while loading shared libraries: libb.so.2: No such file or directory\n", "shared-library-missing"),
        (
            f"rm: cannot remove 'a': No such file or directory\n{SHELL}41 Illegal instruction ./a\n",
            "illegal-instruction",
        ),
        ("a.py: error: unrecognized arguments: --rat 1\n", "bad-arguments"),
        ("Usage: a.py [OPTIONS]\nError: No such option: --rat\n", "bad-arguments"),
        ("srun: error: Unable to create step for job 7: More processors requested than permitted\n", "step-refused"),
        (
            f"a.c:1:10: fatal error: b.h: No such file or directory\n{SHELL}./a: No such file or directory\n",
            "compile-error",
        ),
        ("Reading the grid\nERROR: the grid is empty\n", "program-error"),
        ("CondaValueError: prefix already exists: /envs/a\n", "install-failed"),
        ("terminate called after throwing an instance of 'std::out_of_range'\n", "program-error"),
        (
            "srun: error: n1: task 3: Exited with exit code 1\nerror: *** STEP 7.0 ON n1 CANCELLED AT 10:00 ***\n",
            "unknown",
        ),
        ("=" * 900 + STOPPED.format("TIME LIMIT"), "time-limit"),
        (OUT_OF_MEMORY + WORK + STOPPED.format("TIME LIMIT"), "time-limit"),
    ],
)
def test_a_failure_is_named_with_its_lines(log, expected):
    found = engine.diagnose(log, BOOK)
    assert found.cause == expected
    assert found.evidence


@pytest.mark.parametrize(
    "log",
    [
        raised("ValueError: a bad row", function="load") + WORK,
        OUT_OF_MEMORY + "Retrying with a smaller batch size\n" + WORK,
        raised("ModuleNotFoundError: No module named 'apex'", path="<string>") + WORK,
        raised("AttributeError: split", path="/env/site-packages/quantise/native.py") + "The answer is 4.\n",
        f"{SHELL}module: command not found\n 40%|████      | 4/10 [00:04<00:06, 1.00it/s]\n",
        "ERROR: no display\n" + "The answer is 4.\n" * 5,
        "No GPU found, using the CPU.\n",
        "srun: error: ioctl(TIOCGWINSZ): Inappropriate ioctl for device\n",
        OUT_OF_MEMORY + STOPPED.format("JOB REQUEUE") + WORK,
    ],
)
def test_a_healthy_job_is_not_blamed(log):
    assert cause(log) == "none"


@pytest.mark.parametrize("state", [State.COMPLETED, State.FAILED])
def test_an_error_in_the_middle_of_a_long_log_is_found(app, tmp_path, state):
    bars = "\r".join(["Test Error: 0.1 mean_squared_error: 2"] * 20_000)
    (tmp_path / "slurm-7.out").write_text(LONG + bars + "\n" + OUT_OF_MEMORY + LONG)
    found = ended(app, app.request("true"), tmp_path, state, 60).diagnosis
    assert found["cause"] == "gpu-out-of-memory"
    assert found["evidence"][0] == '  File "/home/ada/a.py", line 4, in <module>'


def excerpt(data, asked):
    def read(offset, length):
        asked.append(length)
        return data[offset : offset + length]

    return engine.excerpt(len(data), read)


def test_a_flood_of_handled_errors_neither_fills_the_excerpt_nor_hides_the_crash():
    flood = (raised("ValueError: a bad row", function="load") + "epoch 1 loss 0.5\n") * 20_000
    found = excerpt((LONG + flood + OUT_OF_MEMORY + LONG).encode(), [])
    assert len(found) <= log_excerpts.MOST_BYTES
    assert cause(found.decode()) == "gpu-out-of-memory"


def test_the_search_stops_at_its_limit(monkeypatch):
    monkeypatch.setattr(middle, "SEARCHED_BYTES", 2**20)
    asked = []
    excerpt(LONG.encode() * 20, asked)
    assert sum(asked) == engine.HEAD_BYTES + 2**20 + engine.TAIL_BYTES


@pytest.mark.parametrize("kind", ["ray", "kubernetes"])
def test_advice_names_nothing_that_only_slurm_has(kind):
    slurms_own = ("budget-used-up", "reservation-ended")
    advice = {name: text.advice for name, text in rules.load(kind=kind).causes.items() if name not in slurms_own}
    foreign = r"--(?:mem|time|gres|nv)\b|#SBATCH|Software page|under Files|module avail|[Ll]oad the .*module|scontrol"
    assert [name for name, text in advice.items() if re.search(foreign, text)] == []


def test_a_job_gets_the_advice_of_its_back_end(app, monkeypatch):
    job = app.request("true")
    assert "--mem" in examining.diagnose(job, "MemoryError\n").advice
    monkeypatch.setattr(Job, "supports", capabilities.RAY)
    assert "Jobs on Ray" in examining.diagnose(job, "MemoryError\n").advice
