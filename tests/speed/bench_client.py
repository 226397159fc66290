"""scripts/test -s tests/speed/bench_client.py

Each client command, from its start to its exit, against a trial on this machine. It prints its figures.
"""

import statistics
import subprocess
import sys
import time

from tests.client.laptop import Laptop

ROUNDS, TARGET_MS = 15, 300


def median_ms(action):
    def once():
        began = time.perf_counter()
        action()
        return (time.perf_counter() - began) * 1000

    action()
    return statistics.median(once() for _round in range(ROUNDS))


def test_commands_start_quickly(portal, tmp_path):
    portal.serve()
    laptop = Laptop(tmp_path / "home")
    laptop.log_in(portal)
    laptop.write({f"src/module_{number}.py": "pass" for number in range(50)} | {".gitignore": "*.pt\ndata/\n"})
    job = laptop.json("run", "--", "echo", "hello")["id"]
    lines = ["--help", "run --dry-run", "jobs", f"logs {job}", f"cancel {job}", "resources"]
    figures = {line.replace(job, "JOB"): median_ms(lambda line=line: laptop(*line.split())) for line in lines}
    print(f"\nMedian of {ROUNDS}. Python alone: {median_ms(lambda: subprocess.run([sys.executable, '-c', ''])):.0f} ms")
    for line, figure in figures.items():
        print(f"gpu-portal {line}: {figure:.0f} ms")
    assert max(figures.values()) < TARGET_MS
