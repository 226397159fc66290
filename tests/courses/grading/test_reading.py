"""Graders' zips, their results and the nodes' devices, which need no database."""

import io
import json
import zipfile
from contextlib import suppress

import pytest
from django.core.exceptions import ValidationError
from hypothesis import given
from hypothesis import strategies as st

from courses.grading import outcomes, packing, results
from courses.grading.node import gpus, sandbox
from courses.models import Grader
from jobs.models import Job
from tests.support.grading import FULL_MARKS, zipped

JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(st.characters(), max_size=4),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from([*results.Results.model_fields, *results.Test.model_fields]), inner, max_size=4
        )
    ),
    max_leaves=8,
)
GRADED = {"main": {"status": 0, "seconds": 1, "output": "", "result": '{"score": 3}'}}


@pytest.mark.parametrize(
    "files",
    [
        {"run_autograder": FULL_MARKS.replace("\n", "\r\n").encode("utf-8-sig")},
        {"run_autograder": FULL_MARKS.encode("utf-16")},
        {"run_autograder": FULL_MARKS.replace("\n", "\r")},
        {"mine/": "", "mine/run_autograder": FULL_MARKS, "__MACOSX/mine/._run_autograder": "junk"},
        {"mine\\run_autograder": f"\n{FULL_MARKS}"},
    ],
)
def test_a_grader_as_people_save_it_reads_like_a_clean_one(files):
    archive = zipfile.ZipFile(io.BytesIO(packing.read("a.zip", zipped(files)).archive))
    assert {name: archive.read(name).decode() for name in archive.namelist()} == {"run_autograder": FULL_MARKS}


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"run_autograder": "echo"}, "must start with a line"),
        ({"../escape": ""}, "cannot be a name"),
        ({"run_autograder/inside": ""}, "both a file and a folder"),
        ({"leaderboard/run": FULL_MARKS}, "one of leaderboard/score and"),
        ({"large": bytes(1001)}, "100 MB"),
    ],
)
def test_a_grader_that_cannot_work_is_refused_with_the_cause(files, words, monkeypatch):
    monkeypatch.setattr(packing, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(ValidationError, match=words):
        packing.read("a.zip", zipped({"run_autograder": FULL_MARKS} | files))


@given(st.integers(0, 200), st.binary(min_size=1, max_size=4))
def test_a_damaged_zip_is_refused_or_still_has_its_program(place, noise):
    data = zipped({"run_autograder": FULL_MARKS})
    with suppress(ValidationError):
        packed = packing.read("a.zip", data[:place] + noise + data[place + len(noise) :])
        assert zipfile.ZipFile(io.BytesIO(packed.archive)).read("run_autograder").startswith(b"#!")


@given(JSON, JSON)
def test_any_results_are_refused_or_can_be_stored(value, extra):
    for document in (value, {"score": 1, "extra_data": extra, "output": extra}):
        with suppress(results.Unreadable):
            stored = results.read(json.dumps(document)).model_dump(mode="json")
            assert b"\\u0000" not in json.dumps(stored, allow_nan=False, ensure_ascii=False).encode()
            assert results.Results.model_validate(stored).total is not None


@pytest.mark.parametrize(
    ("text", "total"),
    [
        ('{"score": "2.5", "tests": [{"score": 1}]}', 2.5),
        ('{"tests": [{"score": 0.1, "number": 1.1}, {"score": 0.2}, {"status": "passed", "output": null}]}', 0.3),
        ('{"score": 0, "tests": null, "output": "\\u0000 \\ud800 \\ud83d\\ude00 \\\\u0000"}', 0),
    ],
)
def test_the_score_is_the_one_at_the_top_or_else_the_sum(text, total):
    assert results.read(text).total == total


def test_a_loss_that_is_not_a_number_can_be_stored():
    read = results.read('{"score": 1, "extra_data": [NaN], "tests": [{"extra_data": {"a": 1e999}, "tags": [NaN]}]}')
    assert json.loads(json.dumps(read.model_dump(mode="json"), allow_nan=False))["score"] == 1


@pytest.mark.parametrize(
    "text", ["", "[]", '{"tests": []}', '{"score": NaN}', "[" * 10**5, " " * 2**20 + '{"score": 1}'], ids=len
)
def test_results_with_no_usable_score_are_refused(text):
    with pytest.raises(results.Unreadable):
        results.read(text)


@pytest.mark.parametrize(
    "fields",
    [
        {"state": "failed", "reason": "NODE_FAIL"},
        {"state": "failed", "reason": "PREEMPTED"},
        {"state": "failed", "note": "Slurm refused it."},
        {"state": "timeout"},
        {"state": "cancelled"},
        {"state": "unknown"},
    ],
)
def test_a_job_that_the_cluster_ended_gives_no_result_even_if_it_left_one(fields):
    with pytest.raises(outcomes.ClusterFault, match=list(fields.values())[-1]):
        outcomes.of_run(Job(**fields), GRADED, "", Grader())


def test_a_kill_by_the_memory_cgroup_is_a_result():
    job, killed = (
        Job(state="out_of_memory", memory_mib=1024),
        {"main": GRADED["main"] | {"status": 137, "result": None}},
    )
    for report in (None, killed):
        assert "out of memory. It may use 1 GB" in outcomes.of_run(job, report, "", Grader())["reason"]
    assert outcomes.of_run(job, GRADED, "", Grader())["score"] == 3


def test_only_the_allocated_card_is_passed_where_slurm_leaves_all_open(tmp_path, monkeypatch):
    """The lab has no device files, so these are stand-ins."""
    for name in ("nvidia0", "nvidia1", "nvidiactl", "nvidia-uvm"):
        (tmp_path / name).touch()
    monkeypatch.setattr(gpus, "_output", lambda *_command: "GPU UUID   : GPU-ab12\n    Minor Number   : 1\n")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    devices, variables = gpus.devices(str(tmp_path))
    assert devices == [str(tmp_path / name) for name in ("nvidia-uvm", "nvidiactl", "nvidia1")]
    assert variables["CUDA_VISIBLE_DEVICES"] == "GPU-ab12"
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    assert gpus.devices(str(tmp_path))[0] == []


def test_homes_and_sockets_among_a_sites_programs_are_left_out(tmp_path):
    for name in ("cuda/bin", "homes/ada", "munge/socket", "munge/lib"):
        (tmp_path / name).mkdir(parents=True)
    words = sandbox._show(str(tmp_path), "/opt", {"/opt/homes", "/opt/munge/socket"})
    assert {word for word in words if word.startswith("/opt/")} == {"/opt/cuda", "/opt/munge", "/opt/munge/lib"}
    assert words[words.index("/opt/munge") - 1] == "--dir"
