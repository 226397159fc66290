import io
import stat
import tarfile
import zipfile
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from schedulers.errors import Refused
from schedulers.kubernetes.code import tarball
from schedulers.ray import code
from schedulers.ray.request import KEYS, RayRequest, parse, render

TEXT = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), max_size=20)
LINE = st.text(st.characters(exclude_categories=["Cs", "Cc"]), max_size=20)


@given(
    st.builds(
        RayRequest,
        entrypoint=TEXT.map("x".__add__),
        name=LINE,
        account=LINE,
        working_dir=st.sampled_from(["", code.uri_of(code.digest(b""))]),
        pip=st.lists(st.sampled_from(["numpy", "ray[tune]>=2,<3", "a; python_version > '3'"]), max_size=2),
        env=st.dictionaries(st.sampled_from(["A", "no", "_1"]), TEXT),
        cpus=st.sampled_from([0, 0.5, 8]),
        gpus=st.sampled_from([0.0001, 0.25, 1, 4]),
        gpu_type=LINE,
        memory_mib=st.none() | st.integers(1, 10**6),
        used_by=st.sampled_from(["entrypoint", "tasks"]),
        time_limit_seconds=st.none() | st.integers(1, 10**7),
    )
)
def test_a_request_comes_back_from_its_document(request_):
    assert parse(render(request_)) == request_


@given(st.dictionaries(st.sampled_from(KEYS), st.sampled_from(["", "x", "1.5", "-1", "[a]", "[[a]]", "{a: [b]}", "٣"])))
def test_any_document_is_read_or_refused(values):
    with suppress(Refused):
        lines = ({"entrypoint": "x"} | values).items()
        assert parse("".join(f"{key}: {value}\n" for key, value in lines)).entrypoint


def test_a_document_written_by_hand():
    request = parse("entrypoint: true\nmemory: 2 GiB\ntime_limit: 1:30:00\ngpus: .5\nenv: {SEED: 007, FAST: no}")
    assert request == RayRequest(
        "true", memory_mib=2048, time_limit_seconds=5400, gpus=0.5, env={"SEED": "007", "FAST": "no"}
    )


@pytest.mark.parametrize(
    ("lines", "field", "words"),
    [
        ("metadata: {user: bob}", "script", "cannot set 'metadata'"),
        ("runtime_env: {conda: x}", "script", "cannot set 'runtime_env'"),
        ("gpu: 1", "script", "Did you mean gpus"),
        ("---\nentrypoint: y", "script", "2 documents"),
        ("working_dir: /etc", "working_dir", "uploaded"),
        ("working_dir: s3://bucket/code.zip", "working_dir", "uploaded"),
        ("pip: requirements.txt", "pip", "list"),
        ("pip: [-r other.txt]", "pip", "options"),
        ('pip: ["a\\n--pre"]', "pip", "options"),
        ("env: {RAY_JOB_STOP_WAIT_TIME_S: 999}", "env", "belongs to Ray"),
        ("env: {A B: c}", "env", "letters"),
        ("gpus: 1.5", "gpus", "whole number"),
        ("gpus: 0,5", "gpus", "0.25"),
        ("gpu_type: T4", "gpus", "how many"),
        ("memory: 16", "memory", "16G"),
        ("time_limit: 1:30", "time", "hours or minutes"),
        ("used_by: both", "used_by", "entrypoint or tasks"),
    ],
)
def test_a_refusal_names_the_key_and_the_fix(lines, field, words):
    with pytest.raises(Refused, match=words) as refusal:
        parse(f"entrypoint: x\n{lines}")
    assert refusal.value.field == field


def zipped(*entries):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in entries:
            archive.writestr(name, content)
    return buffer.getvalue()


def test_a_zipped_folder_is_packed_like_its_files():
    files = {"train.py": b"1", "lib/é.py": b"2", "results/": b""}
    from_a_desktop = zipped(
        *(("p/", ""), ("p/lib/", ""), ("p/results/", ""), ("p\\lib\\é.py", "2")),
        *(("p/train.py", "1"), ("__MACOSX/p/._train.py", "")),
    )
    assert code.add_uploads(b"", [("p.zip", from_a_desktop)]) == code.pack(files)
    assert {name: each.content for name, each in code.read(code.pack(files)).items()} == files


def test_programs_and_empty_folders_reach_kubernetes():
    program = zipfile.ZipInfo("solver")
    program.external_attr = 0o100755 << 16
    archive = code.add_uploads(
        b"", [("p.zip", zipped((program, "ELF"), ("go.sh", "#!/bin/sh"), ("a", ""), ("out/", "")))]
    )
    with tarfile.open(fileobj=io.BytesIO(tarball(archive))) as tar:
        found = {each.name: (each.mode, each.isdir()) for each in tar}
    assert found == {"solver": (0o755, False), "go.sh": (0o755, False), "a": (0o644, False), "out": (0o755, True)}


def test_a_zip_of_too_many_entries_is_refused_unparsed(monkeypatch):
    folders = zipped(*((f"{number}/", "") for number in range(2 * code.MAX_FILES + 1)))
    monkeypatch.delattr(zipfile, "ZipFile")
    with pytest.raises(Refused, match="limited to 10000 files"):
        code.read(folders)


def test_code_that_is_unsafe_or_too_large_is_refused(monkeypatch):
    monkeypatch.setattr(code, "MAX_BYTES", 2**20)
    link = zipfile.ZipInfo("link")
    link.external_attr = stat.S_IFLNK << 16
    for archive, words in [
        (zipped(("../a", "")), "not inside"),
        (zipped(("/a", "")), "not inside"),
        (zipped((link, "a")), "is a link"),
        (zipped(("a", bytes(2**20 + 1))), "limited to"),
        (zipped(), "no files"),
        (zipped(("a/" * 41 + "b", "")), "40 folders deep"),
        (zipped(("a", "1"), ("./a", "2")), "same name"),
        (b"print(1)", "not a zip"),
    ]:
        with pytest.raises(Refused, match=words):
            code.read(archive)
    with pytest.raises(Refused, match="same name"):
        code.pack({"a": b"", "a/b": b""})


@given(st.lists(st.tuples(st.integers(0, 10**3), st.integers(0, 255)), max_size=4))
def test_a_damaged_zip_is_read_or_refused(damage):
    archive = bytearray(code.pack({"a.py": b"print(1)\n" * 9}))
    for place, byte in damage:
        archive[place % len(archive)] = byte
    with suppress(Refused):
        assert [each.content for each in code.read(bytes(archive)).values()] == [b"print(1)\n" * 9]
