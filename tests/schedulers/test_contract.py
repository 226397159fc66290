"""What every back end must do."""

from datetime import UTC, datetime, timedelta
from uuid import uuid4

import pytest

from clusters import connections, site_loading
from schedulers.errors import Refused
from schedulers.shell import files
from schedulers.slurm import filenames, script
from schedulers.types import JobSpec, State
from tests.support import eventually


class Cluster:
    def __init__(self, config):
        self.backend = connections.backend(config)
        self.shell = connections.shell(config)

    def submit(self, body, user="alice", folder=""):
        self.marker, self.script = f"test-{uuid4().hex}", f"#!/bin/bash\n{body}\n"
        return self.backend.submit(JobSpec(self.script, folder), as_user=user, marker=self.marker)

    def wait(self, job_id, state):
        return eventually(lambda: [job for job in self.backend.queue() if (job.job_id, job.state) == (job_id, state)])[
            0
        ]

    def output(self, status, stream=0):
        path = filenames.expand(filenames.output_patterns(script.parse(self.script))[stream], status)
        return files.read(self.shell, path, as_user=status.user, offset=0, length=10_000).data.decode()


@pytest.fixture(params=["ssh", "sudo", "rest", "local"])
def cluster(request, settings, tmp_path):
    settings.DATA_DIR = tmp_path
    site = site_loading.trial() if request.param == "local" else request.getfixturevalue("lab").site(request.param)
    yield Cluster(site.clusters[0])
    for folder in tmp_path.glob("trial/jobs/*"):
        (folder / "cancel").touch()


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


def test_only_the_owner_can_cancel_and_twice_is_no_error(cluster):
    job_id = cluster.submit("sleep 60")
    cluster.wait(job_id, State.RUNNING)
    with pytest.raises(Refused, match="owner"):
        cluster.backend.cancel(job_id, as_user="bob")
    cluster.backend.cancel(job_id, as_user="alice")
    cluster.wait(job_id, State.CANCELLED)
    cluster.backend.cancel(job_id, as_user="alice")
    cluster.backend.cancel("999999", as_user="alice")


def test_a_full_node_has_no_free_gpu_and_the_next_job_waits(cluster):
    whole_node = "#SBATCH -w gpu-2-vm --gres=gpu:4\nsleep 60"
    cluster.wait(cluster.submit(whole_node), State.RUNNING)
    waiting = cluster.submit(whole_node)
    eventually(lambda: cluster.wait(waiting, State.QUEUED).reason == "Resources")
    nodes = {node.name: node for node in cluster.backend.nodes()}
    assert (nodes["gpu-1-vm"].gpus_free, nodes["gpu-2-vm"].gpus_free) == ({"1g.24gb": 4}, {"1g.24gb": 0})
    cluster.backend.cancel(waiting, as_user="alice")
    assert cluster.wait(waiting, State.CANCELLED).started_at is None


@pytest.mark.parametrize(
    ("directive", "field"),
    [
        ("-p nowhere", "partition"),
        ("--gres=gpu:9", "gpus"),
        ("--gres=gpu:h100:1", "gpus"),
        ("-t 9-0", "time"),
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
