import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobs import reasons
from jobs.diagnosis import engine, rules
from tests.support import DATA, ROOT

BOOK = rules.load()
SETS = {path.stem: json.loads(path.read_text()) for path in DATA.glob("logs/*.json")}
WORK = "".join(f"epoch {number} loss 0.5\n" for number in range(60))


def cause(log, **options):
    return engine.diagnose(log, BOOK, **options).cause


@pytest.mark.parametrize("name", sorted(SETS))
@pytest.mark.parametrize(
    "saved", [str, lambda log: log.replace("\n", "\r\n"), lambda log: WORK + log], ids=["plain", "crlf", "late"]
)
def test_every_log_gets_its_cause_and_the_lines_that_show_it(name, saved):
    for case in SETS[name]:
        found = engine.diagnose(saved(case["log"]), BOOK)
        assert (case["id"], found.cause, bool(found.evidence)) == (case["id"], case["cause"], case["cause"] != "none")


def test_an_error_that_the_job_worked_on_past_is_not_blamed():
    survived = "job.sh: line 3: nvtop: command not found\nRuntimeError: CUDA out of memory.\n" + WORK
    assert (cause(survived), cause(survived, failed=True)) == ("none", "unknown")
    assert cause(survived, failed=True, verdict="time-limit") == "time-limit"


def test_a_crash_that_hung_the_job_comes_before_its_time_limit():
    assert cause(WORK + "[rank1]: RuntimeError: CUDA out of memory.\n", verdict="time-limit") == "gpu-out-of-memory"


def test_a_scripts_last_echo_does_not_hide_a_traceback():
    log = 'Traceback (most recent call last):\n  File "a.py", line 2, in f\n    x[1]\nKeyError: 1\nTraining complete!\n'
    assert engine.diagnose(log, BOOK).evidence == ['  File "a.py", line 2, in f', "    x[1]", "KeyError: 1"]


def test_every_rule_names_causes_that_exist():
    assert {name for rule in BOOK.rules for name in (rule.cause, *rule.explains)} <= set(BOOK.causes)


@given(
    st.lists(st.sampled_from([line for case in SETS["samples"] for line in case["log"].splitlines()]) | st.text()),
    st.booleans(),
)
def test_any_log_gets_an_answer(lines, failed):
    found = engine.diagnose("\n".join(lines), BOOK, failed=failed)
    assert found.advice
    assert not (failed and found.cause == "none")


def test_the_command_reads_both_ends_of_a_long_log_and_takes_a_sites_rules(tmp_path):
    with open(tmp_path / "log", "wb") as log:
        log.write(b"Lmod has detected the following error: x\n")
        log.seek(2**22)
        log.write(b"\nModuleNotFoundError: No module named 'torch'\n")
    (tmp_path / "other").write_text(
        "FlexNet: all seats are taken\nsrun: error: n1: task 0: Exited with exit code 1\n", "utf-16"
    )
    rule = '[[diagnosis]]\ncause = "no-licence"\npatterns = ["FlexNet: "]\nadvice = "Add --licenses."\n'
    (tmp_path / "site.toml").write_text((ROOT / "examples/site-a.toml").read_text() + rule)

    def run(name):
        command = [sys.executable, "-m", "portal", "diagnose", tmp_path / name, "--json"]
        return json.loads(subprocess.check_output(command, env={"PORTAL_SITE": tmp_path / "site.toml"}))

    assert run("log")["cause"] == "module-not-found"
    assert run("other") == {
        "cause": "no-licence",
        "evidence": "FlexNet: all seats are taken",
        "advice": "Add --licenses.",
    }


def test_every_reason_of_slurms_has_plain_words():
    names = (DATA / "reasons.txt").read_text().split()
    assert [name for name in names if not reasons.explain(name)] == []
    assert "(GPUs), so it will not start" in reasons.explain("AssocMaxGRESPerJob")
    assert "(memory). It starts when some have ended" in reasons.explain("QOSMaxMemoryPerUser")
    assert reasons.explain("SomethingNew") == ""
