from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from clusters.timetable import Calls, Kind, Timetable

ACCOUNTING = [Kind.CATALOG, Kind.LOOKUP, Kind.HISTORY, Kind.USAGE, Kind.COURSE_USAGE, Kind.PAST_USAGE]


def run(budget, rng, *, impatience, clock=lambda second: second, seconds=900):
    """Every kind wants a call at each tick of about a second. Returns when each kind's calls were made."""
    calls, made, second = Calls(), {kind: [] for kind in Kind}, 0
    while second < seconds:
        second += rng.uniform(0.5, 1)
        table = Timetable(budget, calls, 1e9 + clock(second))
        for kind in [Kind.QUEUE, Kind.NODES, *table.by_urgency(ACCOUNTING)]:
            if table.take(kind, early=kind in (Kind.QUEUE, Kind.CATALOG) and rng.random() < impatience):
                made[kind].append(second)
        calls = table.calls
    return made


def longest_gap(moments):
    return max(later - earlier for earlier, later in pairwise(moments))


@settings(max_examples=40)
@given(st.integers(4, 40), st.randoms(use_true_random=True), st.sampled_from([0, 0.1, 1]))
def test_no_minute_holds_more_calls_than_the_budget_and_every_kind_gets_some(budget, rng, impatience):
    made = run(budget, rng, impatience=impatience)
    moments = sorted(moment for each in made.values() for moment in each)
    assert min(later - earlier for earlier, later in zip(moments, moments[budget:], strict=False)) >= 60 - 1e-3
    assert min(map(len, made.values())) >= 2


@settings(max_examples=40)
@given(st.randoms(use_true_random=True), st.sampled_from([0, 0.1, 1]), st.sampled_from([0, -600, -11, 600]))
def test_on_the_default_budget_each_kind_is_on_time_whatever_the_others_and_the_clock_do(rng, impatience, step):
    made = run(12, rng, impatience=impatience, clock=lambda second: second + step * (second > 300))
    late = abs(step) if abs(step) < 60 else 0  # A step back that is shorter than a pause cannot be told from time.
    assert longest_gap(made[Kind.QUEUE]) <= 13 + late
    assert longest_gap(made[Kind.NODES]) <= 21 + late
    assert longest_gap(made[Kind.LOOKUP]) <= 185
    assert longest_gap(made[Kind.HISTORY]) <= 245
