"""The portal's benchmark. It needs only torch, runs inside a job, and prints each result as a line of JSON.

Each test is warmed up, timed REPEATS times with the device synchronised, and checked against a separate computation.
"""

from __future__ import annotations

import json
import os
import platform
import subprocess
import time
from collections.abc import Callable
from typing import Any

import torch

ON_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if ON_GPU else "cpu")
REPEATS = 5
SECONDS = 0.5 if ON_GPU else 0.03  # The least that one timing takes.


def say(**fields: Any) -> None:
    print("BENCH", json.dumps(fields), flush=True)


def seconds_for(step: Callable[[], object], times: int) -> float:
    wait = torch.cuda.synchronize if ON_GPU else lambda: None
    wait()
    start = time.perf_counter()
    for _ in range(times):
        step()
    wait()
    return time.perf_counter() - start


def rates(step: Callable[[], object], work: float) -> list[float]:
    seconds_for(step, 2)
    times = 1
    while seconds_for(step, times) < SECONDS:
        times *= 2
    return [work * times / seconds_for(step, times) for _ in range(REPEATS)]


def is_close(result: Any, expected: Any, tolerance: float) -> bool:
    return bool((result.double().cpu() - expected).norm() <= tolerance * expected.norm())


def multiply(metric: str, dtype: Any, tolerance: float) -> None:
    torch.backends.cuda.matmul.allow_tf32 = metric == "tf32"
    n = 4096 if ON_GPU else 512 if metric == "fp32" else 192
    a, b = (torch.randn(n, n, device=DEVICE).to(dtype) for _ in range(2))
    out = torch.empty_like(a)
    values = rates(lambda: torch.mm(a, b, out=out), 2 * n**3 / 1e12)
    say(metric=metric, values=values, correct=is_close(out[:16], a[:16].double().cpu() @ b.double().cpu(), tolerance))
    torch.backends.cuda.matmul.allow_tf32 = False


def copy(metric: str, source: Any, passes: int) -> None:
    target = torch.zeros_like(source, device=DEVICE)
    values = rates(lambda: target.copy_(source, non_blocking=True), passes * source.numel() * 4 / 1e9)
    say(metric=metric, values=values, correct=torch.equal(target.cpu(), source.cpu()))


def nbody() -> None:
    def pull(some: Any, bodies: Any) -> Any:
        apart = bodies[None] - some[:, None]
        return (apart * (apart.square().sum(2, keepdim=True) + 1e-2).pow(-1.5)).sum(1)

    bodies = torch.rand(4096 if ON_GPU else 512, 3, device=DEVICE)
    values = rates(lambda: pull(bodies, bodies), len(bodies) ** 2 / 1e9)
    exact = bodies.double().cpu()
    say(metric="nbody", values=values, correct=is_close(pull(bodies, bodies)[:16], pull(exact[:16], exact), 1e-3))


def train() -> None:
    width, batch = (2048, 1024) if ON_GPU else (128, 128)
    layers = [torch.nn.Linear(width, width), torch.nn.ReLU(), torch.nn.Linear(width, width), torch.nn.ReLU()]
    net = torch.nn.Sequential(*layers, torch.nn.Linear(width, 10)).to(DEVICE)
    x, y = torch.randn(batch, width, device=DEVICE), torch.randint(10, (batch,), device=DEVICE)
    optimiser = torch.optim.SGD(net.parameters(), 0.05)

    def step() -> Any:
        loss = torch.nn.functional.cross_entropy(net(x), y)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        return loss

    first = step().item()
    values = rates(step, batch)
    say(metric="train", values=values, correct=step().item() < first)


def memory() -> None:
    piece = 2**24  # Words.
    if ON_GPU:
        torch.cuda.empty_cache()
    count = int(torch.cuda.mem_get_info()[0] * 0.7 / 4 / piece) if ON_GPU else 1
    pieces = [torch.empty(piece, dtype=torch.int32, device=DEVICE) for _ in range(count)]
    places, wrong = torch.arange(piece, dtype=torch.int32, device=DEVICE), 0
    for pattern in (0, -1, 0x55555555, -0x55555556):
        for number, each in enumerate(pieces):
            torch.bitwise_xor(places, pattern ^ number, out=each)
        wrong += sum(int((each != places ^ (pattern ^ number)).sum()) for number, each in enumerate(pieces))
    say(metric="memory_errors", values=[wrong], correct=wrong == 0)


def driver() -> str:
    try:
        return subprocess.check_output(
            ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"], text=True
        ).split()[0]
    except (OSError, subprocess.SubprocessError, IndexError):
        return ""


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(min(int(os.environ.get("SLURM_CPUS_PER_TASK", "1")), os.cpu_count() or 1))
    versions = {"torch": torch.__version__, "cuda": torch.version.cuda or "", "python": platform.python_version()}
    name = torch.cuda.get_device_name() if ON_GPU else f"CPU ({platform.machine()}, {torch.get_num_threads()} threads)"
    say(device=name, on_gpu=ON_GPU, driver=driver() if ON_GPU else "", versions=versions)
    is_ampere = ON_GPU and torch.cuda.get_device_capability()[0] >= 8  # Older cards only imitate TF32 and BF16.
    multiply("fp32", torch.float32, 1e-4)
    multiply("fp16", torch.float16, 1e-2)
    if is_ampere:
        multiply("tf32", torch.float32, 1e-2)
    if is_ampere or not ON_GPU:
        multiply("bf16", torch.bfloat16, 5e-2)
    copy("bandwidth", torch.rand(2**27 if ON_GPU else 2**24, device=DEVICE), 2)  # Read once and written once.
    if ON_GPU:
        copy("host_copy", torch.rand(2**26).pin_memory(), 1)
    nbody()
    train()
    memory()


if __name__ == "__main__":
    main()
