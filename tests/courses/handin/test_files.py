"""Which files go, from a folder and from an upload."""

import os
import zipfile
from io import BytesIO
from types import SimpleNamespace

import pytest
from django.core.exceptions import ValidationError
from django.core.files.uploadedfile import SimpleUploadedFile
from hypothesis import given, settings
from hypothesis import strategies as st

from courses.handin import copies
from gpu_portal_client import handed_files as handed
from tests.support.hand_ins import unzipped, zipped


def rules(wanted=(), required=(), starters=()):
    files = SimpleNamespace(values_list=lambda *_names, **_options: starters)
    return SimpleNamespace(wanted=wanted, required=required, assignment=SimpleNamespace(files=files))


def uploaded(files, **given):
    return copies.from_uploads([SimpleUploadedFile(*file) for file in files.items()], rules(**given))


def test_a_folder_loses_its_litter_links_and_checkpoints(tmp_path):
    names = ["train.py", "src/model.py", "src/__pycache__/m.pyc", ".env", "lab-12.out", "env/pyvenv.cfg", "best.pt"]
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("x")
    os.truncate(tmp_path / "best.pt", 2**31)
    (tmp_path / "data").symlink_to(tmp_path / "src")
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / os.fsdecode(b"caf\xe9")).touch()
    choice = handed.choose_in(str(tmp_path), [], ["train.py", "report.pdf"])
    assert list(choice.files) == ["src/model.py", "train.py"]
    assert choice.missing == ["report.pdf"]
    assert handed.notes(choice.left_out) == {
        "best.pt": handed.TOO_LARGE,
        "caf?": handed.ODD_NAME,
        **dict.fromkeys(["data", "pipe"], handed.LINK),
        **dict.fromkeys([".env", "lab-12.out"], handed.HIDDEN),
        **dict.fromkeys(["env/", "src/__pycache__/"], handed.TOOL_FOLDER),
    }


@pytest.mark.parametrize(
    ("wanted", "required", "chosen"),
    [
        (["*.py"], [], ["a.py", "src/b.py"]),
        (["src/"], ["r.pdf"], ["r.pdf", "src/b.py"]),
        (["*"], [], ["a.py", "job-7.out", "r.pdf", "src/b.py"]),
        ([".env"], [], [".env"]),
    ],
)
def test_the_rules_name_the_files(wanted, required, chosen):
    sizes = dict.fromkeys(["a.py", "src/b.py", "r.pdf", ".env", "job-7.out"], 1)
    assert list(handed.choose(sizes, wanted, required).files) == chosen


def test_a_data_set_does_not_crowd_out_the_work():
    sizes = {f"data/{number}.png": 10 for number in range(900)} | {"src/deep/model.py": 5000, "w.pt": 9 * 2**20}
    choice = handed.choose(sizes | {"other.pt": 8 * 2**20}, [], ["w.pt"])
    assert {"src/deep/model.py", "w.pt"} < set(choice.files)
    assert choice.left_out["other.pt"] == handed.TOO_LARGE
    assert "other.pt" in handed.notes(choice.left_out)


@settings(max_examples=60)
@given(st.dictionaries(st.text("ab./\\\n\udc80é", max_size=6), st.integers(0, 6 * 2**20), max_size=8))
def test_whatever_is_chosen_can_be_unpacked_below_one_folder(sizes):
    files = handed.choose(sizes, [], []).files
    assert sum(files.values()) <= handed.MAX_BYTES
    assert handed.choose(files, [], []).files == files
    for path in files:
        assert os.path.normpath(f"/top/{path}") == f"/top/{path}"
        assert not any(other.startswith(f"{path}/") for other in files)


def test_a_zip_from_a_mac_or_from_windows_reads_like_the_folder():
    work = {"run.sh": b"#!/bin/sh\n", "src/café.py": b"1\r\n"}
    mac = zipped({"Lab/run.sh": work["run.sh"], "Lab/src/cafe\u0301.py": b"1\r\n", "__MACOSX/Lab/._run.sh": b"x"})
    with zipfile.ZipFile(windows := BytesIO(), "w") as archive:
        for path, content in work.items():
            (entry := zipfile.ZipInfo(path.replace("/", "\\"))).create_system = 0
            archive.writestr(entry, content)
    assert unzipped(uploaded({"Lab.ZIP": mac}).archive) == work
    assert [file["is_program"] for file in uploaded({"a.zip": windows.getvalue()}).files] == [True, False]
    assert unzipped(uploaded({"a.zip": zipped({"src/a.py": "1"})}, required=["src/a.py"]).archive) == {"src/a.py": b"1"}
    assert unzipped(uploaded({"a.py": b"1"}, starters=["src/a.py"]).archive) == {"src/a.py": b"1"}
    assert list(unzipped(uploaded({"model.zip": mac}, required=["model.zip"]).archive)) == ["model.zip"]


def test_a_zip_that_is_no_hand_in_is_refused_with_the_cause():
    with pytest.raises(ValidationError, match=r"requires.*big\.bin.*does not fit into 10 MB"):
        uploaded({"a.zip": zipped({"big.bin": bytes(11 * 2**20), "a.py": "1"})}, required=["big.bin"])
    with pytest.raises(ValidationError, match="no file to hand in"):
        uploaded({"a.zip": zipped({"../a.py": "1", "/etc/b": "2"})})


@settings(max_examples=100)
@given(st.integers(0, 250), st.binary(min_size=1, max_size=4))
def test_a_damaged_zip_is_taken_or_refused_plainly(place, damage):
    whole = zipped({"a.py": "print(1)" * 9, "b/c.py": "2"})
    try:
        packed = copies.from_zip(whole[:place] + damage + whole[place + len(damage) :], rules())
    except ValidationError:
        return
    assert set(unzipped(packed.archive).values()) <= {b"print(1)" * 9, b"2", b""}
