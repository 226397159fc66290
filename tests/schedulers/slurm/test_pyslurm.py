"""pyslurm beside Slurm's commands and slurmrestd, on jobs of every kind."""

from dataclasses import asdict
from datetime import UTC, datetime, timedelta

import pytest

from clusters import connections
from schedulers.errors import Unavailable
from schedulers.types import State
from tests.support import eventually, pyslurm
from tests.support.mixed_lab import start, wait_for
from tests.support.slurm_settings import accounting_with, shown

pytestmark = pytest.mark.skipif(not pyslurm.PYTHON, reason="left out: needs pyslurm in TEST_PYSLURM_PYTHON")

HETEROGENEOUS = "#!/bin/bash\n#SBATCH -p cpu\n#SBATCH hetjob\n#SBATCH -p a100 --gres=gpu:1\nsleep 300\n"
TIDIES_UP = "#!/bin/bash\ntrap 'exit 5' TERM\nsleep 300 & wait\nexit 5\n"
ENDING = [
    "--wrap true",
    "--gres=gpu:1 --wrap 'exit 3'",
    "--wrap 'kill -9 $$'",
    "-a 1-2 --wrap 'exit $SLURM_ARRAY_TASK_ID'",
]
LASTING = [
    "-p gpu-gen --gres=gpu:rtx6000:1 --comment='a | b'",
    "-n 2 --gpus-per-task=1",
    "-p gpu-gen --gres=gpu:gtx1080ti:1 -w gen-1 --exclusive",
    "-p cpu -a 0-5%1",
    "-p cpu -a 1,3,7 --hold",
    "-J 'é $(id)' --hold --gpus=2 -t 2-0",
    "--begin=now+1hour -p a100,mig",
]


@pytest.fixture
def backends(lab, pyslurm_site):
    return [connections.backend(site.clusters[0]) for site in (pyslurm_site, lab.site("ssh"), lab.site("rest"))]


def by_record(records, ids, *left_out):
    return {
        (record.record_id, record.submitted_at): {
            key: value for key, value in asdict(record).items() if key not in left_out
        }
        for record in records
        if record.job_id in ids
    }


def assert_same_queue(library, commands, ids):
    # A pause that goes on grows between the two readings, and so may the scheduler's guess of a start.
    def read(backend):
        queue = backend.queue()
        waiting = [job for job in queue if job.state is State.QUEUED]
        others = [job for job in queue if job.state is not State.QUEUED]
        return by_record(waiting, ids, "started_at") | by_record(others, ids, "suspended_seconds")

    def steady_readings():
        before, found = read(commands), read(library)
        return before == read(commands) and (found, before)

    found, expected = eventually(steady_readings)
    assert {job["job_id"] for job in expected.values()} == set(ids)
    assert found.keys() == expected.keys()
    differences = [
        (job["record_id"], job["state"], name, found[key][name], value)
        for key, job in expected.items()
        for name, value in job.items()
        if found[key][name] != value
    ]
    assert not differences, "\n".join(map(str, differences))


def test_the_queue_the_nodes_and_the_history_are_those_of_the_other_transports(lab, backends):
    (library, commands, rest), began = backends, datetime.now(UTC)
    ended = [lab.run(f"sbatch --parsable -o /dev/null {options}", "bob") for options in ENDING]
    lasting = [lab.run(f"sbatch --parsable -o /dev/null {options} --wrap 'sleep 300'", "bob") for options in LASTING]
    lasting.append(lab.run("sbatch --parsable -o /dev/null", "bob", stdin=HETEROGENEOUS))
    lasting.append(lab.run("sbatch --parsable -o /dev/null -p cpu", "bob", stdin=TIDIES_UP))
    requeued, paused, cancelled = (start(lab, "--gres=gpu:1") for _job in range(3))
    lab.run(f"scontrol requeuehold {requeued}; scontrol suspend {paused}; scancel {cancelled}")
    wait_for(lab, cancelled, "CANCELLED")
    wait_for(lab, lasting[-2], "RUNNING\nRUNNING")
    ids = [*ended, *lasting, requeued, paused, cancelled]
    lab.run("scontrol update nodename=gen-1 state=drain reason='fan | broken'; scontrol update part=a100 state=down")
    try:
        assert_same_queue(library, commands, ids)
        assert sorted(library.nodes(), key=repr) == sorted(commands.nodes(), key=repr)
    finally:
        lab.run("scontrol update nodename=gen-1 state=resume; scontrol update part=a100 state=up")
    pauses = [next(job.suspended_seconds for job in each.queue() if job.job_id == paused) for each in backends]
    assert 0 < min(pauses) >= max(pauses) - 2

    lab.clear()
    assert_same_queue(library, commands, ids)
    span = (began - timedelta(minutes=1), began + timedelta(minutes=10))
    eventually(lambda: not lab.run(f"sacct -anX -j {','.join(ids)} -o State | grep -E 'RUNN|PEND|SUSP' || true"))
    for read in (lambda backend: backend.history(ids), lambda backend: backend.ended_between(*span)):
        runs = read(library)
        assert [run.job_id for run in runs].count(requeued) == 2
        assert by_record(runs, ids) == by_record(read(commands), ids)
        started = [by_record([run for run in read(each) if run.started_at], ids) for each in (library, rest)]
        assert started[0] == started[1]


def test_gpus_are_read_where_slurm_does_not_count_them(lab, backends):
    library, commands, _rest = backends
    with accounting_with(lab, "/^AccountingStorageTRES/d"):
        eventually(lambda: "gres" not in shown(lab, "AccountingStorageTRES"))
        ids = [start(lab, each) for each in ("-p a100 --exclusive", "-n 2 --gpus-per-task=1", "--gres=gpu:2", "-G 1")]
        assert_same_queue(library, commands, ids)
        lab.clear()


def test_a_controller_that_does_not_answer_is_an_outage(lab, backends):
    library = backends[0]
    lab.run("kill -STOP $(cat /lab/state/ctld/pid)")
    try:
        for read in (library.queue, library.nodes):
            with pytest.raises(Unavailable):
                read()
    finally:
        lab.run("kill -CONT $(cat /lab/state/ctld/pid)")
    assert len(library.nodes()) == 5
