"""Compares the pyslurm transport with Slurm's commands.

Run it where both are installed: python -m tests.compare_pyslurm
It is not among the tests, because the package index has no pyslurm for the lab's release of Slurm.
"""

import pwd
import subprocess
import sys
from dataclasses import asdict
from datetime import UTC, datetime, timedelta

from schedulers.shell import Result
from schedulers.slurm.cli import SlurmCli
from schedulers.slurm.library import SlurmLibrary


class ThisHost:
    def run(self, command, **_how):
        done = subprocess.run(["bash", "-c", command], capture_output=True)
        return Result(done.returncode, done.stdout, done.stderr.decode())


def comparable(record):
    """sacct names whoever cancelled a job by uid, and pyslurm by name."""
    fields = asdict(record)
    if fields.get("cancelled_by", "").isdecimal():
        fields["cancelled_by"] = pwd.getpwuid(int(fields["cancelled_by"])).pw_name
    return fields


def main():
    now, wrong = datetime.now(UTC), 0
    backends = [kind(ThisHost(), poll_user="") for kind in (SlurmCli, SlurmLibrary)]

    def ended_runs(backend):
        """pyslurm cannot ask for a job cancelled before it was eligible, and keeps only an id's last run."""
        runs = backend.ended_between(now - timedelta(days=1), now) or []
        return [each for each in runs if each.eligible_at and each.eligible_at <= each.ended_at]

    ended = ended_runs(backends[0])
    for name, key, ask in (
        ("nodes", "name", lambda each: each.nodes()),
        ("queue", "record_id", lambda each: each.queue()),
        ("ended runs", "record_id", ended_runs),
        ("history by id", "record_id", lambda each: each.history([run.job_id for run in ended[-50:]])),
    ):
        expected, found = ({getattr(each, key): comparable(each) for each in ask(backend)} for backend in backends)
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
