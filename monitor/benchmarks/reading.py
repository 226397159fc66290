"""Reads the output of the portal's suite, CUDA's nbody, dcgmproftester and memtestG80."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from monitor.benchmarks.metrics import METRICS

MAX_BYTES = 2**20
_NUMBER = r"(?<![\d.])(\d{1,12}(?:\.\d{1,9})?)"


@dataclass
class Reading:
    device: str = ""
    devices: set[str] = field(default_factory=set)  # Every one that the log names. `device` is the last.
    on_gpu: bool = True
    driver: str = ""
    versions: dict[str, str] = field(default_factory=dict)
    values: dict[str, list[float]] = field(default_factory=dict)
    correct: dict[str, bool] = field(default_factory=dict)  # Where the program checks its results.


def read(log: str) -> Reading:
    """`values` is empty if the log has no result. dcgmproftester's bandwidth is a stated peak, not a result."""
    found = Reading()
    for line in re.split(r"[\r\n]", log.replace("\0", "").replace("\u00a0", " ")):
        if "BENCH {" in line:
            with suppress(ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
                _own_line(found, json.loads(line.partition("BENCH ")[2]))
        else:
            _tool_line(found, line[:500].rstrip())
        if found.device and found.on_gpu:
            found.devices.add(found.device)
    if len(samples := found.values.get("dcgm_tensor", [])) > 2:
        del samples[0]  # Its first second includes the warm-up.
    if "memtest_errors" in found.values:
        found.correct["memtest_errors"] = not any(found.values["memtest_errors"])
    return found


def _own_line(found: Reading, said: dict[str, Any]) -> None:
    if "device" in said:
        found.device, found.on_gpu, found.driver = _text(said["device"]), said["on_gpu"] is True, _text(said["driver"])
        found.versions = {_text(name): _text(value) for name, value in list(said["versions"].items())[:10] if value}
    elif said["metric"] in METRICS and (values := [float(each) for each in said["values"] if 0 <= each < 1e15]):
        found.values[said["metric"]], found.correct[said["metric"]] = values, said["correct"] is True


def _tool_line(found: Reading, line: str) -> None:
    def add(metric: str, number: str, scale: float = 1) -> None:
        found.values.setdefault(metric, []).append(float(number) / scale)

    if said := re.search(r"BENCH-GPU (.*), (\S+)$", line):
        found.device, found.driver = _text(said[1]), _text(said[2])
    elif said := re.search(r"CUDA device: \[(.*)\]|of GPU memory on card \d+: (.*)", line):
        found.device = _text(said[1] or said[2] or "")
    elif "Simulation with CPU" in line:
        found.device, found.on_gpu = "CPU", False
    elif said := re.search(rf"= {_NUMBER} (single|double)-precision GFLOP/s", line):
        add("cuda_nbody" if said[2] == "single" else "cuda_nbody_fp64", said[1])
    elif said := re.search(rf"TensorEngineActive:.*\(\s*{_NUMBER} gflops\)", line):
        add("dcgm_tensor", said[1], 1000)
    elif said := re.search(rf"Estimated bandwidth {_NUMBER} MB/s", line):
        add("memtest_bandwidth", said[1], 1e9 / 2**20)
    elif said := re.search(rf"Final error count after .*: {_NUMBER} errors", line):
        add("memtest_errors", said[1])


def _text(value: object) -> str:
    return "".join(filter(str.isprintable, str(value)))[:100]
