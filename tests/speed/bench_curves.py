"""scripts/test -s tests/speed/bench_curves.py

Reads a long log as the portal does, turn by turn, and prints what that costs. TEST_MEGABYTES sets its size.
"""

import json
import os
import resource
import time

from jobs.curves import reading, sources

MEGABYTES = int(os.environ.get("TEST_MEGABYTES", "1024"))
LINE = "2026-03-01 12:00:01 INFO step {0} loss {1:.5f} acc 0.{0} lr 3e-4 time 0.12s\n"


def test_a_long_log_takes_bounded_memory_and_storage():
    state, step, size, seconds, peaks, stored = {}, 0, 0, 0.0, [], []
    rest = b""
    while size < MEGABYTES * 2**20:
        steps = range(step + 1, (step := step + reading.MAX_BYTES // 80) + 1)
        new = "".join(LINE.format(each, each**-0.2) for each in steps).encode()
        size, began = size + len(new), time.process_time()
        run = sources.RUN.validate_python(state)
        run.feed(run.add_log("log", "stdout"), rest + new, size, has_ended=False)
        state, rest = sources.RUN.dump_python(run, mode="json"), new[-sources.OVERLAP_BYTES :]
        seconds += time.process_time() - began
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
        stored.append(len(json.dumps(state)) / 1024)
    print(f"\n{size / 2**20:.0f} MB, {step} lines: {size / 2**20 / seconds:.2f} MB a CPU second")
    print(f"Peak memory {peaks[1]:.0f} MB after two turns, {peaks[-1]:.0f} MB at the end; stored {max(stored):.0f} KB")
    assert run.curves()["loss"].points[-1][0] == step
    assert peaks[-1] - peaks[1] < 30
    assert max(stored) < 200
