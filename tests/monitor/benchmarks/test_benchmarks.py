"""The logs here are made up, in the tools' formats."""

import json
from datetime import timedelta

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.utils import timezone
from hypothesis import given
from hypothesis import strategies as st

from clusters.models import ClusterState
from clusters.site import Site
from jobs.models import Job
from monitor.benchmarks import comparing, parsing, running
from monitor.benchmarks.models import Run, Schedule
from monitor.benchmarks.templatetags.speeds import measured_speeds
from tests.support import eventually

NBODY = """> Compute 8.0 CUDA device: [NVIDIA A100]
262144 bodies, total time for 10 iterations: 1145.3 ms
= 600.025 billion interactions per second
= 12000.500 single-precision GFLOP/s at 20 flops per interaction
"""
DCGM = (
    "CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: 40\nMax Memory bandwidth: 320064000000 bytes (320.06 GiB)\n"
    + "".join(
        f"TensorEngineActive: generated ???, dcgm 0.000 ({each} gflops)\n"
        for each in (9000.1, 26137.8, 26300.0, 26420.4)
    )
)
MEMTEST = """Running 5 iterations of tests over 1024 MB of GPU memory on card 0: GeForce GTX 1080 Ti
\tEstimated bandwidth 300000.00 MB/s
Final error count after 5 iterations over 1024 MiB of GPU memory: 3 errors
"""
PLAN = {"action": "start", "gpu": "1g.24gb", "every_days": "0", "_once": "k"}


@pytest.fixture
def admin(app):
    gpus = {"1g.24gb": {"title": "Card", "share": "1/4", "peak": {"fp16": 400}}, "card": {"title": "Card"}}
    app.use(Site(clusters=[{"name": "trial", "transport": "local", "status_calls_per_minute": 600, "gpus": gpus}]))
    client = app.browser(app.user("chief", admin=True))
    app.tick()
    return client


def measured(app, value, node="n1", gpu_type="1g.24gb", on_gpu=True, correct=True):
    lines = [{"device": "X", "on_gpu": on_gpu, "driver": "1", "versions": {}}]
    lines += [{"metric": "fp16", "values": [value - 1, value, value + 1], "correct": correct}]
    run = Run(cluster="trial", gpu_type=gpu_type, node=node, job=app.request("true"))
    running.store(run, parsing.read("".join(f"BENCH {json.dumps(line)}\n" for line in lines)))


def test_the_tools_logs():
    assert (parsing.read(NBODY).device, parsing.read(NBODY).values) == ("NVIDIA A100", {"cuda_nbody": [12000.5]})
    assert parsing.read(DCGM).values == {"dcgm_tensor": pytest.approx([26.1378, 26.3, 26.4204])}
    memtest = parsing.read(MEMTEST)
    assert (memtest.device, memtest.values["memtest_errors"], memtest.correct) == (
        "GeForce GTX 1080 Ti",
        [3],
        {"memtest_errors": False},
    )


@given(
    st.lists(
        st.sampled_from(
            [*'{}[]",:\n', "BENCH {", '"metric": "fp32"', '"values": [', "1e999", "NaN", '"device"', *NBODY.split(" ")]
        )
    )
)
def test_any_log_gives_finite_figures_or_none(parts):
    assert all(0 <= each < 1e15 for values in parsing.read("".join(parts)).values.values() for each in values)


def test_an_uploaded_log_is_labelled_and_kept_out_of_the_picker(admin):
    fields = {"action": "upload", "upload-gpu": "1g.24gb", "upload-day": timezone.localdate()}
    assert (
        "No result is in it" in admin.post("/benchmarks/", fields | {"upload-log": SimpleUploadedFile("a", b"hi")}).text
    )
    admin.post(
        "/benchmarks/", fields | {"upload-log": SimpleUploadedFile("a", DCGM.replace("\n", "\r\n").encode("utf-16"))}
    )
    [group] = admin.get("/benchmarks/").context["groups"]
    assert (group.label, group.value, round(group.of_peak, 1)) == ("24 GB slice (uploaded)", 26.3, 6.6)
    assert "Measured:" not in admin.get("/jobs/new/").text


def test_a_slice_is_set_against_its_card_and_the_picker_shows_only_a_gpus_correct_speed(app, admin):
    measured(app, 3, on_gpu=False)
    measured(app, 999, correct=False)
    assert "Measured:" not in admin.get("/jobs/new/").text
    measured(app, 60)
    measured(app, 300, gpu_type="card")
    found = [(each.label, each.value, each.of_card, each.of_peak) for each in comparing.groups(app.cluster, "fp16")]
    assert found == [
        ("Card", 300, None, None),
        ("24 GB slice", 60, 20, 15),
        ("CPU only, on 24 GB slice nodes", 3, None, None),
    ]
    assert "Measured: 60 TFLOPS in FP16" in admin.get("/jobs/new/").text
    measured(app, 50)
    measured(app, 70, correct=False)
    assert measured_speeds(app.cluster) == {"1g.24gb": 50, "card": 300}


def test_a_node_is_flagged_behind_its_peers_or_its_past_or_when_wrong(app, admin):
    for node, values in {"a": (100, 98), "b": (100,), "c": (70,), "d": (130, 130, 101), "e": (102,)}.items():
        for value in values:
            measured(app, value, node)
    measured(app, 100, "e", correct=False)
    assert [(node, words.partition("FP16 ")[2]) for node, words in comparing.flags(app.cluster, ["fp16"])] == [
        ("c", "is 30 % below its peers."),
        ("d", "is 22 % below its own past."),
        ("e", "gave a wrong result."),
    ]


def test_a_tool_runs_on_every_node_and_again_on_its_schedule(app, admin, tmp_path):
    admin.get("/files/")
    stand_in = tmp_path / "trial/home/chief/.local/bin/nbody"  # The real one needs a GPU.
    stand_in.write_text(f"#!/bin/sh\necho '{NBODY}'\n")
    stand_in.chmod(0o700)
    for _click in range(2):
        admin.post("/benchmarks/", PLAN | {"suite": "nbody", "node": "*", "every_days": "7"})
    eventually(lambda: app.tick() or running.collect() or not Run.objects.filter(is_read=False).exists())
    [group] = comparing.groups(app.cluster, "cuda_nbody")
    assert (len(group.by_node), group.value, group.latest[0].repeats, Job.objects.count()) == (7, 12000.5, 3, 7)
    Schedule.objects.update(due_at=timezone.now() - timedelta(days=30))
    for _twice in range(2):
        running.start_due()
    assert Job.objects.count() == 14


def test_a_run_on_the_cpu_clears_no_flag_and_slices_of_one_size_are_told_apart(app, admin):
    measured(app, 100, gpu_type="3g.20gb")
    measured(app, 140, gpu_type="4g.20gb")
    assert len(admin.get("/benchmarks/").context["charts"][1]["series"]) == 2
    measured(app, 100, gpu_type="3g.20gb", correct=False)
    measured(app, 3, gpu_type="3g.20gb", on_gpu=False)
    assert [words[-13:] for _node, words in comparing.flags(app.cluster, [])] == ["found no GPU.", "wrong result."]


def test_private_nodes_are_not_named(app, admin):
    measured(app, 100, node="secret-1")
    ClusterState.objects.update(catalog={"private": ["nodes"]}, catalog_at=timezone.now())
    bob = app.browser("bob")
    assert ["secret-1" in each.get("/benchmarks/").text for each in (admin, bob)] == [True, False]
    assert bob.get(f"/benchmarks/{Run.objects.get().pk}/").status_code == 404
