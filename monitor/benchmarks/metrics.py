"""These metrics are measured. Figures from different programs are different metrics, even with the same unit."""

from typing import NamedTuple

from django.utils.functional import Promise
from django.utils.translation import gettext_lazy as _


class Metric(NamedTuple):
    title: Promise
    unit: str
    is_speed: bool = True


METRICS = {
    "fp32": Metric(_("Matrix multiply, FP32"), "TFLOPS"),
    "tf32": Metric(_("Matrix multiply, TF32"), "TFLOPS"),
    "fp16": Metric(_("Matrix multiply, FP16"), "TFLOPS"),
    "bf16": Metric(_("Matrix multiply, BF16"), "TFLOPS"),
    "bandwidth": Metric(_("Memory bandwidth"), "GB/s"),
    "host_copy": Metric(_("Copy from host to GPU"), "GB/s"),
    "nbody": Metric(_("N-body step"), "G interactions/s"),
    "train": Metric(_("Training step"), "samples/s"),
    "memory_errors": Metric(_("Memory pattern test"), "errors", is_speed=False),
    "cuda_nbody": Metric(_("CUDA nbody, single precision"), "GFLOP/s"),
    "cuda_nbody_fp64": Metric(_("CUDA nbody, double precision"), "GFLOP/s"),
    "dcgm_tensor": Metric(_("dcgmproftester, FP16 tensor cores"), "TFLOPS"),
    "memtest_bandwidth": Metric(_("memtestG80, bandwidth"), "GB/s"),
    "memtest_errors": Metric(_("memtestG80, errors"), "errors", is_speed=False),
}
# The other metrics have a peak of their own name, or none.
PEAK_OF = {"dcgm_tensor": "fp16", "memtest_bandwidth": "bandwidth"}
