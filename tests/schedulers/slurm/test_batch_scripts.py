"""What Slurm must do beyond the contract, over every transport, and the trial's runner with it."""

from datetime import UTC, datetime, timedelta

import pytest

from schedulers.errors import Refused
from schedulers.shell import files
from schedulers.types import State
from tests.schedulers.drivers import SLURM_TRANSPORTS, slurm
from tests.support import eventually


@pytest.fixture(params=SLURM_TRANSPORTS)
def cluster(request):
    with slurm(request) as driver:
        yield driver


def test_a_job_runs_as_its_user_with_what_it_asked_for(cluster):
    job_id = cluster.submit("#SBATCH -J two -c 3 --mem=2G -t 5 --gres=gpu:2\necho $USER $CUDA_VISIBLE_DEVICES", "bob")
    job = cluster.wait(job_id, State.COMPLETED)
    assert (job.name, job.user, job.partition, job.nodes) == ("two", "bob", "mig", "gpu-1-vm")
    assert (job.gpus, job.cpus, job.memory_mib, job.time_limit_minutes) == ({"1g.24gb": 2}, 3, 2048, 5)
    assert (job.exit_code, job.signal) == (0, None)
    assert abs(job.ended_at - datetime.now(UTC)) < timedelta(minutes=1)
    assert cluster.output(job) == "bob 0,1\n"


def test_a_failure_keeps_its_exit_code_in_the_queue_and_in_history(cluster):
    job_id = cluster.submit(
        "#SBATCH --gres=gpu:1 -o out-%x_%6j.log -e err-%u-%N-%j.log\necho fine; echo bad >&2; exit 3"
    )
    job = cluster.wait(job_id, State.FAILED)
    assert (job.exit_code, cluster.output(job), cluster.output(job, 1)) == (3, "fine\n", "bad\n")
    [past] = eventually(lambda: [each for each in cluster.backend.history([job_id, "999999"]) if each.state.is_final])
    assert (past.job_id, past.state, past.exit_code, past.gpus) == (job_id, State.FAILED, 3, {"1g.24gb": 1})
    assert (past.folder, past.nodes, past.started_at) == (job.folder, job.nodes, job.started_at)


def test_a_job_ended_by_a_signal_says_which(cluster):
    assert cluster.wait(cluster.submit("kill -SEGV $$"), State.FAILED).signal == 11


def test_a_job_is_found_by_its_marker_and_keeps_its_own_comment(cluster):
    job_id, now = cluster.submit("#SBATCH --comment='mine #1'\nsleep 60"), datetime.now(UTC)
    assert [job.job_id for job in cluster.backend.find(cluster.marker, as_user="alice", since=now)] == [job_id]
    assert cluster.backend.find(cluster.marker, as_user="bob", since=now) == []
    assert cluster.backend.find("never-sent", as_user="alice", since=now) == []
    assert cluster.wait(job_id, State.RUNNING).comment == f"{cluster.marker} mine #1"


@pytest.mark.parametrize(
    ("directive", "field"),
    [
        ("-p nowhere", "partition"),
        ("-w nowhere", "nodelist"),
        ("-D /no/such/folder", "folder"),
        ("--wait", "script"),
    ],
)
def test_a_refusal_names_the_field(cluster, directive, field):
    with pytest.raises(Refused) as refusal:
        cluster.submit(f"#SBATCH {directive}\ntrue")
    assert refusal.value.field == field


def test_folders_are_relative_to_where_the_job_is_submitted(cluster):
    cluster.shell.run("mkdir -p 'my project/run'", as_user="alice")
    job_id = cluster.submit('#SBATCH -D run\necho "$PWD"; echo "$SLURM_SUBMIT_DIR"', folder="my project")
    home = files.identity(cluster.shell, as_user="alice").home
    assert cluster.output(cluster.wait(job_id, State.COMPLETED)) == f"{home}/my project/run\n{home}/my project\n"


def test_a_hostile_name_stays_a_name(cluster):
    name = "a|b $(touch pwned) `id` 'é' ;&\""
    job = cluster.wait(cluster.submit('#SBATCH -J "a|b $(touch pwned) `id` \'é\' ;&\\""\ntrue'), State.COMPLETED)
    assert job.name == name
    assert cluster.shell.run("ls pwned", as_user="alice").status != 0


def test_srun_works_inside_a_job(cluster):
    assert cluster.output(cluster.wait(cluster.submit("srun -n 1 echo stepped"), State.COMPLETED)) == "stepped\n"
