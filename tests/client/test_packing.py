import io
import os
import subprocess
import tempfile
import zipfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpu_portal_client import packing
from gpu_portal_client.errors import Failure
from tests.client.laptop import Laptop

FILES = [
    "a.py",
    "a.log",
    "data/x.csv",
    "data/keep.txt",
    "data/raw/a.log",
    "src/data",
    "src/a.log",
    "src/b c/#d",
    "out/x",
]
PATTERNS = r"""*.log !a.log !*.log data data/ /data data/* data/** !data/ !data/keep.txt !keep.txt **/raw * !*/ !*.py
    /a.* src/*.log raw/ #a.py \#d [a-c].* ?ut src/**/#d ! \ [ /"""
LINES = st.lists(st.sampled_from([*PATTERNS.split(), "b c", "a.py "]), max_size=4).map("\n".join)


def git(folder, *arguments):
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    return subprocess.run(["git", *arguments], cwd=folder, env=env, check=True, capture_output=True, text=True).stdout


def files_of(folder):
    return sorted(name for name in packing.listing(folder) if not name.endswith("/"))


@settings(max_examples=int(os.environ.get("TEST_ROUNDS", 60)))
@given(
    st.fixed_dictionaries(
        dict.fromkeys((".gitignore", "src/.gitignore", "data/.gitignore", ".git/info/exclude"), LINES)
    )
)
def test_it_sends_what_git_would_add(ignores):
    with tempfile.TemporaryDirectory() as home:
        laptop = Laptop(Path(home))
        git(laptop.folder, "init", "-q", "--template=")
        laptop.write(dict.fromkeys(FILES, "") | ignores)
        expected = git(laptop.folder, "ls-files", "-z", "--others", "--exclude-standard").split("\0")[:-1]
        assert files_of(laptop.folder) == sorted(expected), ignores
        if inner := [each.removeprefix("src/") for each in expected if each.startswith("src/")]:
            assert files_of(laptop.folder / "src") == sorted(inner)


def test_environments_and_links_to_elsewhere_stay_behind(tmp_path, capsys):
    laptop = Laptop(tmp_path)
    laptop.write({"run": "x", "env/pyvenv.cfg": "", "big": "", "secret": "", "../outside": "", "__pycache__/a": ""})
    laptop.write({".gitignore": "big\r\nsecret\r\n".encode("utf-16"), ".gpuportalignore": "\ufeff!big\n.*"})
    (laptop.folder / "run").chmod(0o755)
    os.utime(laptop.folder / "run", (0, 0))
    for name, target in (("near", "run"), ("far", "../outside"), ("loop", "loop"), ("up", "..")):
        (laptop.folder / name).symlink_to(target)
    os.mkfifo(laptop.folder / "pipe")
    archive = zipfile.ZipFile(io.BytesIO(packing.pack(laptop.folder, packing.listing(laptop.folder))))
    assert {each: archive.read(each) for each in archive.namelist()} == {"big": b"", "near": b"x", "run": b"x"}
    assert archive.getinfo("run").external_attr >> 16 == 0o100755
    assert [line.split()[2] for line in capsys.readouterr().err.splitlines()] == [
        "env:",
        "far:",
        "loop:",
        "pipe:",
        "up:",
    ]


def test_empty_folders_are_sent_unless_they_are_ignored(tmp_path):
    laptop = Laptop(tmp_path)
    laptop.write({"a.py": "", "logs/old.log": "", ".gitignore": "*.log\ncache/"})
    for name in ("results/plots", "cache"):
        (laptop.folder / name).mkdir(parents=True)
    archive = zipfile.ZipFile(io.BytesIO(packing.pack(laptop.folder, packing.listing(laptop.folder))))
    assert archive.namelist() == [".gitignore", "a.py", "logs/", "results/plots/"]


def test_a_folder_that_is_too_large_has_its_largest_parts_named(tmp_path):
    laptop = Laptop(tmp_path)
    laptop.write({"a.py": "", "data/one": os.urandom(6 * 2**20), "data/two": os.urandom(6 * 2**20)})
    with pytest.raises(Failure, match=r"11 MB even when zipped. The largest parts: data/ \(12.0 MB\)"):
        packing.pack(laptop.folder, packing.listing(laptop.folder))
    os.truncate(laptop.folder / "a.py", 2**30)
    with pytest.raises(Failure, match=r"90 MB. The largest parts: a.py \(1024.0 MB\)"):
        packing.pack(laptop.folder, packing.listing(laptop.folder))
