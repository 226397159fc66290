"""Compares the pyslurm transport with Slurm's commands.

Run it where both are installed: python -m tests.compare_pyslurm
It is not among the tests, because the package index has no pyslurm for the lab's release of Slurm.
"""

import subprocess
import sys
from dataclasses import asdict

from schedulers.shell import Result
from schedulers.slurm.cli import SlurmCli
from schedulers.slurm.library import SlurmLibrary


class ThisHost:
    def run(self, command, **_how):
        done = subprocess.run(["bash", "-c", command], capture_output=True)
        return Result(done.returncode, done.stdout, done.stderr.decode())


def main():
    wrong = 0
    backends = [kind(ThisHost(), poll_user="") for kind in (SlurmCli, SlurmLibrary)]

    for name, key, ask in (
        ("nodes", "name", lambda each: each.nodes()),
        ("queue", "record_id", lambda each: each.queue()),
    ):
        expected, found = ({getattr(each, key): asdict(each) for each in ask(backend)} for backend in backends)
        differing = [each for each in {*expected, *found} if expected.get(each) != found.get(each)]
        print(f"{name}: {len(expected)} compared, {len(differing)} differ")
        for each in differing[:5]:
            a, b = expected.get(each, {}), found.get(each, {})
            print(
                " ", each, {field: (a.get(field), b.get(field)) for field in {*a, *b} if a.get(field) != b.get(field)}
            )
        wrong += len(differing) + (not expected)
    sys.exit(bool(wrong))


if __name__ == "__main__":
    main()
