"""Fuzzes the parsers: python -m tests.fuzz [--seconds 300] [--seed 1] [PARSER ...]

Half of the time goes to damaged samples, and half to a search for work that grows faster than its input. The same seed
gives the same inputs in the same order. It exits 1 if it finds anything; keep that in test_findings.py.
"""

import argparse
import os
import sys
import time
import traceback
from collections import Counter
from random import Random

import django
from hypothesis import HealthCheck, given, seed, settings

os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
django.setup()

from tests.fuzz import inputs  # noqa: E402
from tests.fuzz.targets import TARGETS  # noqa: E402


def fuzz(target, number, seconds):
    counts, found, random, end = Counter(), {}, Random(number), time.process_time() + seconds

    def note(error, shown):
        place = traceback.extract_tb(error.__traceback__)[-1]
        key = f"{type(error).__name__} at {os.path.relpath(place.filename)}:{place.lineno}"
        found[key] = min(found.get(key, shown), shown, key=len)

    @settings(max_examples=200, deadline=None, database=None, suppress_health_check=list(HealthCheck))
    @given(inputs.damaged(target))
    def damage(data):
        counts["damaged"] += 1
        try:
            target.check(data)
        except Exception as error:
            note(error, repr(data))

    while time.process_time() < end - seconds / 2:
        seed(f"{number}/{counts['damaged']}")(damage)()
    while time.process_time() < end:
        before, piece, after = inputs.swelling(target, random)
        counts["swollen"] += 1
        shown = f"{before[-60:]!r} + {piece[:40]!r} * N + {after[:30]!r}"
        try:
            if spent := inputs.growth(target, before, piece, after):
                found[f"Steep growth on {piece[:40]!r}"] = f"{spent:.2f} s for {shown}"
        except Exception as error:
            note(error, shown)
    return counts, found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parsers", nargs="*", help=f"of {', '.join(TARGETS)}; all if none is named")
    parser.add_argument("--seconds", type=float, default=300, help="of CPU time")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    names, findings = arguments.parsers or list(TARGETS), 0
    if not set(names) <= set(TARGETS):
        parser.error(f"the parsers are {', '.join(TARGETS)}")
    for name in names:
        counts, found = fuzz(TARGETS[name], arguments.seed, arguments.seconds / len(names))
        print(f"{name}: {counts['damaged']} damaged inputs, {counts['swollen']} swollen, {len(found)} findings")
        print(*(f"  {what}: {shown[:2000]}\n" for what, shown in found.items()), sep="", end="", flush=True)
        findings += len(found)
    sys.exit(bool(findings))


main()
