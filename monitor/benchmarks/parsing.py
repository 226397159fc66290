"""Read the output of the portal's suite, CUDA's nbody, dcgmproftester and memtestG80."""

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
    devices: set[str] = field(default_factory=set)  # These are all that the log names. `device` is the last.
    on_gpu: bool = True
    driver: str = ""
    versions: dict[str, str] = field(default_factory=dict)
    values: dict[str, list[float]] = field(default_factory=dict)
    correct: dict[str, bool] = field(default_factory=dict)  # Only some programs check their results.


def read(log: str) -> Reading:
    """Parse a log. `values` stays empty with no result. dcgmproftester's bandwidth is a stated peak, not a result."""
    found = Reading()
    for line in re.split(r"[\r\n]", log.replace("\0", "").replace("\u00a0", " ")):
        if "BENCH {" in line:
            with suppress(ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
                _read_suite_line(found, json.loads(line.partition("BENCH ")[2]))
        else:
            _read_tool_line(found, line[:500].rstrip())
        if found.device and found.on_gpu:
            found.devices.add(found.device)
    if len(samples := found.values.get("dcgm_tensor", [])) > 2:
        del samples[0]  # Its first second includes the warm-up.
    if "memtest_errors" in found.values:
        found.correct["memtest_errors"] = not any(found.values["memtest_errors"])
    return found


def _read_suite_line(found: Reading, data: dict[str, Any]) -> None:
    if "device" in data:
        found.device, found.on_gpu, found.driver = _text(data["device"]), data["on_gpu"] is True, _text(data["driver"])
        found.versions = {_text(name): _text(value) for name, value in list(data["versions"].items())[:10] if value}
    elif data["metric"] in METRICS and (values := [float(value) for value in data["values"] if 0 <= value < 1e15]):
        found.values[data["metric"]], found.correct[data["metric"]] = values, data["correct"] is True


def _read_tool_line(found: Reading, line: str) -> None:
    def add(metric: str, number: str, scale: float = 1) -> None:
        found.values.setdefault(metric, []).append(float(number) / scale)

    if match := re.search(r"BENCH-GPU (.*), (\S+)$", line):
        found.device, found.driver = _text(match[1]), _text(match[2])
    elif match := re.search(r"CUDA device: \[(.*)\]|of GPU memory on card \d+: (.*)", line):
        found.device = _text(match[1] or match[2] or "")
    elif "Simulation with CPU" in line:
        found.device, found.on_gpu = "CPU", False
    elif match := re.search(rf"= {_NUMBER} (single|double)-precision GFLOP/s", line):
        add("cuda_nbody" if match[2] == "single" else "cuda_nbody_fp64", match[1])
    elif match := re.search(rf"TensorEngineActive:.*\(\s*{_NUMBER} gflops\)", line):
        add("dcgm_tensor", match[1], 1000)
    elif match := re.search(rf"Estimated bandwidth {_NUMBER} MB/s", line):
        add("memtest_bandwidth", match[1], 1e9 / 2**20)
    elif match := re.search(rf"Final error count after .*: {_NUMBER} errors", line):
        add("memtest_errors", match[1])


def _text(value: object) -> str:
    return "".join(filter(str.isprintable, str(value)))[:100]
