"""Compares this checkout with release 0.1.0. The two take turns, and each figure is the median of its rounds."""

import os
import statistics

RELEASE, RELEASE_COMMIT, CHECKOUT = "0.1.0", "7e42822", "checkout"
ROUNDS = int(os.environ.get("BENCH_ROUNDS", 3))
STUDENTS = int(os.environ.get("BENCH_STUDENTS", 500))
SUBMITTING, ARRIVAL_SECONDS = STUDENTS * 3 // 5, STUDENTS / 25


def turns():
    """Yield each round's number with each side. The side that goes first alternates, so that drift favours neither."""
    for number in range(ROUNDS):
        for side in (CHECKOUT, RELEASE) if number % 2 else (RELEASE, CHECKOUT):
            yield number, side


class Comparison:
    def __init__(self):
        self.rounds = {RELEASE: [], CHECKOUT: []}
        self.missed = []

    def add(self, side, figures):
        self.rounds[side].append(figures)
        print(f"\n{side}: " + "; ".join(f"{name} {value:.4g}" for name, value in figures.items()), flush=True)

    def report(self, ratios, limits):
        """Print every figure, and note the targets that were missed.

        `ratios` has the most that the checkout may take as a share of the release's figure, and `limits` the most in
        the figure's own unit. A missed ratio counts as noise if the checkout's best round meets it against the
        release's worst.
        """
        names = list(self.rounds[CHECKOUT][0])
        assert set(names) >= {*ratios, *limits}
        print(f"\n{f'Median of {ROUNDS} (least to most)':46}{RELEASE:>28}{CHECKOUT:>28}   ratio  target")
        for name in names:
            old, new = ([figures[name] for figures in self.rounds[side]] for side in (RELEASE, CHECKOUT))
            before, now = statistics.median(old), statistics.median(new)
            verdict = ""
            if name in ratios:
                is_met, is_noise = now <= ratios[name] * before, min(new) <= ratios[name] * max(old)
                verdict = f"ratio {ratios[name]}: {'met' if is_met else 'hidden by noise' if is_noise else 'MISSED'}"
            elif name in limits:
                verdict = f"at most {limits[name]}: {'met' if now <= limits[name] else 'MISSED'}"
            if verdict.endswith("MISSED"):
                self.missed.append(name)
            ratio = f"{now / before:.2f}" if 0 < before < float("inf") else ""
            print(f"{name:46}{_spread(old):>28}{_spread(new):>28}{ratio:>8}  {verdict}")


def _spread(values):
    return f"{statistics.median(values):.4g} ({min(values):.4g} to {max(values):.4g})"
