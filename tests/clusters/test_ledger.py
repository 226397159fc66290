"""Made-up runs, for what takes hours on a real cluster. test_ledger_on_the_lab.py has Slurm's own."""

import random
import re
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from itertools import pairwise
from types import SimpleNamespace

import pytest
from django.utils import timezone
from hypothesis import given
from hypothesis import strategies as st

from clusters import gpus, history
from clusters.ledger.prices import Prices, charge
from clusters.models import ClusterState, PastRun
from clusters.site import Cluster, Gpu
from courses import at_risk, upkeep
from courses.models import Course
from jobs import usage
from jobs.forms import DEFAULTS
from operations.installing.discovery import Discovery
from operations.installing.site_text import site_text
from schedulers.types import Catalog, JobStatus, State
from tests.support.courses import course_of, enrol, run_of
from tests.support.ledger import (
    ago,
    exported_gpu_hours,
    gpu_hours_everywhere,
    node,
    see_queue,
    whole,
    with_gpus,
    with_nodes,
)

HOUR = 3600
NODES = [
    node("mixed", {"1g.5gb": 7, "a100": 1}),
    node("capitals", {"RTX6000_MIG": 4}),
    node("shared", {"a100": 2}, shards={"a100": 16}),
    node("a30", {"1g.6gb": 4}),
]


@pytest.fixture
def student(app):
    member = enrol(app, course_of(app, gpu_hours=10**6, member_hours=10**6, zone="Asia/Kathmandu"))
    with_gpus(app, {"RTX6000_MIG": {"share": "1/4"}})
    with_nodes(*NODES)
    ClusterState.objects.update(has_accounting=True, history_until=ago(days=30))
    return member


def assert_hours(app, member, expected):
    found = gpu_hours_everywhere(app, member.course)
    assert found == dict.fromkeys(found, pytest.approx(expected, abs=1e-6))


def running(run):
    return replace(run, state=State.RUNNING, ended_at=None)


@pytest.mark.parametrize(
    ("name", "title", "share"),
    [
        ("1g.24gb", "RTX PRO 6000 Blackwell", "1/4"),
        ("nvidia_rtx_pro_6000_blackwell_2g.48gb", "", "1/2"),
        ("1g.24gb", "H100 NVL", "1/7"),
        ("1g.24gb", "RTX PRO 5000", "1/2"),
        ("1g.6gb", "", "1/4"),
        ("1g.5gb", "", "1/7"),
        ("3g.40gb", "", "3/7"),
        ("1c.3g.20gb", "", "1/7"),
        ("NVIDIA-A30-MIG-2g.12gb", "", "1/2"),
        ("a3000", "", "1"),
        ("1g.24gb", "", None),
        ("2g.99gb", "", None),
        ("RTX6000_MIG", "", None),
    ],
)
def test_a_share_comes_from_the_card_or_is_said_to_be_unknown(name, title, share):
    kind = gpus.describe(Cluster(name="c", transport="local", gpus={name: Gpu(title=title)}), name)
    assert kind.share == (share and Fraction(share))
    assert bool(kind.caveat) == (share is None)


@given(
    st.integers(0, 10**6),
    st.integers(0, 10**6),
    st.sampled_from([1, 0.25, 1 / 3]),
    st.lists(st.integers(-100, 10**6 + 100), max_size=6),
)
def test_the_parts_of_a_run_cost_exactly_what_the_whole_does(length, paused, fraction, cuts):
    start = datetime(2030, 1, 1, tzinfo=UTC)
    run = JobStatus("1", "1", "a", "b", State.COMPLETED, gpus={"x": 3}, gpu_fraction=fraction, suspended_seconds=paused)
    run = replace(run, started_at=start, ended_at=start + timedelta(seconds=length))
    edges = [None, *(start + timedelta(seconds=cut) for cut in sorted(cuts)), None]
    parts = [charge(run, since, until).gpu_seconds["x"] for since, until in pairwise(edges)]
    assert min(parts) >= 0
    assert sum(parts) == charge(run).gpu_seconds["x"] == pytest.approx(max(length - paused, 0) * 3 * fraction, abs=0.51)


# What a run has, and what an hour of it is worth.
SHAPES = [
    ({"gpus": {"a100": 2}, "nodes": "shared"}, 2),
    ({"gpus": {"": 1}, "nodes": "mixed"}, 1 / 7),
    ({"gpus": {"": 2}, "nodes": "a30"}, 1 / 2),
    ({"gpus": {"rtx6000_mig": 3}, "nodes": "capitals"}, 3 / 4),
    ({"gpus": {"1g.5gb": 2, "a100": 1}, "nodes": "mixed"}, 9 / 7),
    ({"gpus": {}, "shards": {"": 6}, "nodes": "shared"}, 3 / 4),
    ({"gpus": {"a100": 1}, "gpu_fraction": 0.25, "cpus": None}, 1 / 4),
    ({"gpus": {}}, 0),
]


@pytest.mark.parametrize("seed", range(3))
def test_every_page_has_the_same_sum_whatever_ran_and_however_it_was_read(app, student, seed):
    dice, other, now = random.Random(seed), enrol(app, student.course), ago()
    with_nodes(*NODES)
    ended, live, expected, jobs = [], [], 0, 60
    for number in range(1, jobs + 1):
        (shape, worth), member = dice.choice(SHAPES), dice.choice([student, other])
        start = now - timedelta(seconds=dice.randrange(12 * 86_400, 20 * 86_400))
        for reason in [*dice.choices(["PREEMPTED", "NODE_FAIL", "WAS_REQUEUED"], k=dice.choice([0, 0, 1, 3])), ""]:
            seconds = 4 * dice.randrange(1, 40_000)
            is_live = not reason and dice.random() < 0.2
            start, paused = now - timedelta(seconds=seconds) if is_live else start, dice.choice([0, seconds // 8 * 4])
            state = State.FAILED if reason else State.COMPLETED
            run = run_of(member, number, start, seconds, state=state, reason=reason, suspended_seconds=paused, **shape)
            (live if is_live else ended).append(run)
            expected += (seconds - paused) * worth / HOUR
            start += timedelta(seconds=seconds + 120)
    seen, unconfirmed = dice.sample(ended, 20), dice.sample(ended, 5)
    see_queue(app, [*seen, *unconfirmed, *map(running, live)], now)
    for _pass in range(2):  # Accounting's windows overlap, and go backwards as well as forwards.
        dice.shuffle(ended)
        for start in range(0, len(ended), 25):
            history.store(app.cluster, [run for run in ended[start : start + 25] if run not in unconfirmed])
            upkeep.run()
    assert_hours(app, student, expected)
    assert (whole(student.course).total.jobs, whole(student.course).total.failures) == (jobs, 0)
    assert sum(total.jobs for total in usage.recent([student.user, other.user]).values()) == jobs
    still_running = sum(Prices(app.cluster).of_run(run) for run in live)
    assert exported_gpu_hours(student.course) == pytest.approx(expected - still_running, abs=0.01)
    report = app.api(student.course.lead.username).get(f"/api/v1/reports/courses/{student.course.pk}").json()
    assert sum(line["gpu_hours"] for line in report["items"]) == pytest.approx(expected)


def test_the_form_quotes_what_the_run_is_then_charged(app):
    member = enrol(app, course_of(app))
    quoted = app.browser(member.user).post("/jobs/check/", DEFAULTS | {"command": "true", "gpus": "2", "time": "3h"})
    history.store(app.cluster, [run_of(member, 1, ago(days=1), 3 * HOUR, gpus={"1g.24gb": 2})])
    assert "up to <strong>1.5 GPU hours" in quoted.text
    assert_hours(app, member, 1.5)


def test_the_queue_gives_the_type_that_accounting_lacks(app, student):
    run = run_of(student, 1, ago(hours=8), 7 * HOUR, gpus={"a100": 1}, nodes="mixed")
    see_queue(app, [run], ago())
    history.store(app.cluster, [replace(run, gpus={"": 1})])
    assert_hours(app, student, 7)
    assert whole(student.course).caveats == []


def test_a_type_that_nobody_recorded_counts_as_the_least_and_the_pages_say_so(app, student):
    history.store(app.cluster, [run_of(student, 1, ago(hours=8), 7 * HOUR, gpus={"": 1}, nodes="mixed")])
    assert_hours(app, student, 1)
    lead, words = app.browser(student.course.lead), "whether a GPU was 1g.5gb or a100"
    assert words in lead.get(f"/courses/{student.course.pk}/report/").text
    assert words in app.browser("chief").get("/cluster/trends/").text
    assert usage.recent([student.user])[student.user.pk].is_estimate


def test_a_run_counts_once_at_each_step_from_the_queue_to_accounting(app, student):
    run = run_of(student, 1, ago(hours=4), 4 * HOUR, gpus={"a100": 1})
    for queue, past in (([running(run)], []), ([run], []), ([], []), ([running(run)], [run]), ([], [run])):
        see_queue(app, queue, run.ended_at)
        history.store(app.cluster, past)
        assert_hours(app, student, 4)
        assert whole(student.course).total.jobs == 1
        assert at_risk.needs(student.course).never_started == []


def test_a_resized_job_is_one_job_with_the_hours_of_both_sizes(app, student):
    listed = run_of(student, 1, ago(hours=5), 5 * HOUR, gpus={"a100": 1})
    before = run_of(student, 1, ago(hours=5), 2 * HOUR, gpus={"a100": 2}, state=State.CANCELLED, reason="WAS_RESIZED")
    before = replace(before, submitted_at=listed.submitted_at, started_at=listed.started_at)
    after = run_of(student, 1, before.ended_at, 3 * HOUR, gpus={"a100": 1})
    for queue, past in (([running(listed)], [before]), ([listed], []), ([listed], [after]), ([listed], [before])):
        see_queue(app, queue, listed.ended_at)
        history.store(app.cluster, past)
        assert_hours(app, student, 2 * 2 + 3)
        assert whole(student.course).total.jobs == 1


def test_a_run_that_was_stored_with_a_wrong_start_is_corrected_and_not_added(app, student):
    after_resize = run_of(student, 1, ago(hours=3), 3 * HOUR, gpus={"a100": 1})
    history.store(app.cluster, [replace(after_resize, started_at=ago(hours=5))])
    history.store(app.cluster, [after_resize])
    upkeep.run()
    assert_hours(app, student, 3)


def test_a_lost_job_keeps_the_hours_that_it_was_seen_to_run(app, student):
    run = run_of(student, 1, ago(hours=9), 6 * HOUR, gpus={"a100": 1})
    see_queue(app, [running(run)], run.started_at + timedelta(hours=2))
    see_queue(app, [], ago(hours=6))
    assert_hours(app, student, 2)
    see_queue(app, [running(run)], run.started_at + timedelta(hours=4))  # The cluster has found it again.
    assert_hours(app, student, 4)
    ClusterState.objects.update(history_until=timezone.now())
    see_queue(app, [], ago())
    assert PastRun.objects.get().number
    assert_hours(app, student, 4)
    history.store(app.cluster, [run])  # Accounting hears of it late.
    upkeep.run()
    assert_hours(app, student, 6)
    assert (whole(student.course).total.jobs, whole(student.course).total.failures) == (1, 0)


def test_a_changed_share_reprices_budgets_even_of_a_course_that_is_over(app, student):
    history.store(app.cluster, [run_of(student, 1, ago(hours=9), 8 * HOUR, gpus={"rtx6000_mig": 1})])
    assert_hours(app, student, 2)
    with_gpus(app, {"RTX6000_MIG": {"share": "1/2"}})
    assert_hours(app, student, 4)
    assert student.user.grants.get().gpu_minutes["gres/gpu:RTX6000_MIG"] == 2 * 60 * 10**6
    Course.objects.update(ends_on=ago(days=300).date())
    with_gpus(app, {"rtx6000_mig": {"share": "1/8"}})
    assert_hours(app, student, 1)


def test_reading_accounting_again_corrects_figures_and_undoes_no_erasure(app, student):
    run = run_of(student, 1, ago(hours=9), 8 * HOUR, gpus={"a100": 1}, name="thesis")
    history.store(app.cluster, [run])
    row = PastRun.objects.get()
    PastRun.objects.update(name="erased", status=row.status | {"name": "erased"})
    history.store(app.cluster, [replace(run, suspended_seconds=3 * HOUR)])
    upkeep.run()
    assert_hours(app, student, 5)
    assert "thesis" not in str(PastRun.objects.values().get())
    history.store(app.cluster, [replace(run, suspended_seconds=3 * HOUR)])
    assert ClusterState.objects.get().corrected_from is None


@pytest.mark.parametrize(("kind", "written"), [("1g.6gb", ['"1/4"']), ("1g.24gb", []), ("a100", []), ("", [])])
def test_init_writes_a_share_only_where_it_is_sure(kind, written):
    endpoint, nodes = SimpleNamespace(host="h", port=22, host_keys=[]), [node("n", {kind: 4})]
    found = Discovery(endpoint, {}, nodes, Catalog(), "", admin="ada", is_operator=False, needs_operator=False)
    unanswered = dict.fromkeys(("sudo_group", "group", "link_domain", "with_helper"), "")
    text = site_text(SimpleNamespace(poll_user="portal", domain="example.edu", **unanswered), found)
    assert re.findall(r"share = (\S+)", text) == written
