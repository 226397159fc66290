"""scripts/test -s tests/speed/bench_curves.py

Reads a long log as the portal does, turn by turn, and prints what that costs. TEST_MEGABYTES sets its size. Files of
other kinds are read too, only far enough to show that their memory stays flat.
"""

import json
import os
import random
import re
import struct
import time
from itertools import count
from pathlib import Path

import pytest

from jobs.curves import reading, sources

MEGABYTES = int(os.environ.get("TEST_MEGABYTES", "1024"))
LINE = "2026-03-01 12:00:01 INFO step {0} loss {1:.5f} acc 0.{0} lr 3e-4 time 0.12s\n"
BAR = "\r 50%|█████     | {0}/99999999 [00:01<00:01,  9.52it/s, loss={1:.7f}]"


def event(step):
    value = b"\x0a\x04loss\x15" + struct.pack("<f", step**-0.2)
    number = bytes([step & 127 | 128, step >> 7 & 127 | 128, step >> 14 & 127 | 128, step >> 21])
    record = b"\x09" + bytes(8) + b"\x10" + number + b"\x2a\x0d\x0a\x0b" + value
    return struct.pack("<QI", len(record), 0) + record + bytes(4)


def peak_megabytes():
    return int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def read(name, path, part, megabytes, turn_bytes):
    """Read a file that `part` writes step by step. Return the run and its last step."""
    run, steps, data, size, seconds, peaks, stored = sources.Run(), count(1), bytearray(), 0, 0.0, [], []
    run.add_log(path, "stdout") if path == "log" else run.add_file(path)
    state = sources.RUN.dump_python(run, mode="json")
    while size < megabytes * 2**20:
        start = size - len(data)
        while len(data) < turn_bytes:
            new = part(step := next(steps))
            data += new.encode() if isinstance(new, str) else new
        size, began = start + len(data), time.process_time()
        run = sources.RUN.validate_python(state)
        run.feed(source := run.sources[path], bytes(data), size, has_ended=size >= megabytes * 2**20)
        state = sources.RUN.dump_python(run, mode="json")
        seconds += time.process_time() - began
        del data[: source.offset - source.overlap - start]
        peaks.append(peak_megabytes())
        stored.append(len(json.dumps(state)) / 1024)
    print(f"\n{name}: {size / 2**20:.0f} MB, {step} steps, {size / 2**20 / seconds:.2f} MB a CPU second")
    print(f"Peak memory {peaks[1]:.0f} MB after two turns, {peaks[-1]:.0f} MB at the end; stored {max(stored):.0f} KB")
    assert peaks[-1] - peaks[1] < 30
    assert max(stored) < 200
    return run, step


def test_a_long_log_takes_bounded_memory_and_storage():
    run, last = read("A log", "log", lambda step: LINE.format(step, step**-0.2), MEGABYTES, reading.MAX_BYTES)
    assert run.curves()["loss"].points[-1][0] == last


OTHERS = {
    "One endless line": ("log", lambda step: f"step {step} loss 0.5 ", False),
    "Binary junk": ("log", lambda step: random.Random(step).randbytes(4096), False),
    "Ever new names": ("log", lambda step: f"step {step} loss 0.5 acc_{step} 0.5 x{step}=1.5\n", True),
    "A progress bar": ("log", lambda step: BAR.format(step, step**-0.2), True),
    "Frequent NaN": ("log", lambda step: f"step {step} loss {step if step % 2 else 'nan'}\n", True),
    "A metrics.csv": ("metrics.csv", lambda step: f"{step},{step**-0.2},0.5\n" if step > 1 else "step,loss,f1\n", True),
    "An event file": ("tfevents", event, True),
}


@pytest.mark.parametrize("name", OTHERS)
def test_other_files_take_bounded_memory_and_storage(name):
    path, part, has_curve = OTHERS[name]
    Path("/proc/self/clear_refs").write_text("5")  # This begins the measure of the peak anew.
    run, last = read(name, path, part, 8, 2**20)
    if has_curve:
        assert run.curves()["loss"].points[-1][0] == last
