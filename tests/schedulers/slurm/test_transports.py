"""SSH and slurmrestd against the lab: each as plain sbatch, and each as the other."""

import re
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from uuid import uuid4

import pytest

from clusters import connections
from schedulers.errors import Refused, Unavailable
from schedulers.readings import sampler, sampling
from schedulers.slurm import rest, rest_38, rest_client
from schedulers.slurm.script import parse
from schedulers.types import JobSpec, Limits, State
from tests.support import DATA, eventually

ALLOCATION = """JobName UserId Account QOS Requeue TimeLimit TimeMin Partition ReqNodeList ExcNodeList NodeList NumNodes
NumCPUs NumTasks CPUs/Task ReqTRES AllocTRES NtasksPerN:B:S:C MinCPUsNode MinMemoryNode MinMemoryCPU MinTmpDiskNode
Features OverSubscribe Contiguous WorkDir StdIn StdOut StdErr TresPerNode TresPerJob TresPerTask CpusPerTres MemPerTres
GRES Mem MailUser MailType Dependency""".split()  # noqa: SIM905
VARIABLES = """SLURM_JOB_NAME SLURM_NTASKS SLURM_NPROCS SLURM_CPUS_PER_TASK SLURM_NTASKS_PER_NODE SLURM_GPUS
SLURM_GPUS_PER_NODE SLURM_GPUS_PER_TASK SLURM_SUBMIT_DIR SLURM_MEM_PER_NODE SLURM_TASKS_PER_NODE
CUDA_VISIBLE_DEVICES HOME USER""".split()  # noqa: SIM905
SAMPLES = ["01", "02", "03", "05", "06", "07", "08", "09", "11", "12", "13", "16", "20"]
DIRECTIVES = [
    "",
    "--gres=gpu:2 -c 4 --mem=16G -t 2:00:00",
    "-N 2 --gres=gpu:1",
    "-N 2 --ntasks-per-node=2 -c 3 --gpus-per-node=2",
    "-N 2 -n 1",
    "-n 6 --ntasks-per-node=4",
    "-N 1-2 -n 4 --mem-per-cpu=500",
    "-w gpu-[1-2]-vm -c 2",
    "-x gpu-1-vm --exclusive --mem=0 --no-requeue",
    "-p gpu-gen --gres=gpu:gtx1080ti:1,gpu:rtx6000:1 -q short -t 10 --time-min=10",
    "-p a100 -n 2 --gpus-per-task=a100:2 -A normal --signal=B:USR1@30 --open-mode=append --export=ALL",
    "--oversubscribe --no-kill --requeue --tmp=0 --gpus=2 --mem-per-gpu=1G --cpus-per-gpu=2 -i /etc/hosts -e err.%j",
    "-A course -t 60 --mail-type=ALL,TIME_LIMIT_80 --mail-user=alice@example.edu -D /tmp -o 'a b.%j'",
]


def backend(lab, transport, **changes):
    return connections.backend(lab.site(transport, **changes).clusters[0])


def submit(to, script, user="alice"):
    return to.submit(JobSpec(script), as_user=user, marker=f"test-{uuid4().hex}")


def sample(number):
    """Its directives, with a body of ours."""
    lines = next((DATA / "sbatch").glob(f"{number}-*")).read_text().splitlines()
    return "\n".join(lines[: next(n for n, line in enumerate(lines) if line.strip() and line[0] != "#")])


@pytest.mark.parametrize(
    "header",
    [*map(sample, SAMPLES), *(f"#!/bin/bash\n#SBATCH {each}" for each in DIRECTIVES)],
    ids=SAMPLES + DIRECTIVES,
)
def test_each_transport_gets_what_plain_sbatch_gets(lab, header):
    if lab.release == "22.05":  # Its sbatch knows no range in the middle of a name, and its slurmrestd no B:.
        header = header.replace("gpu-[1-2]-vm", "gpu-1-vm,gpu-2-vm").replace("--signal=B:", "--signal=")
    report = "; ".join(f'echo "{name}=${name}"' for name in VARIABLES)
    script = f"{header}\n{{ {report}; scontrol -o -d show job $SLURM_JOB_ID; }} >~/new; mv ~/new ~/seen-$SLURM_JOB_ID\n"

    def allocation(job_id):
        path = lab.root / f"home/alice/seen-{job_id}"
        eventually(path.exists)
        eventually(lambda: not lab.run("squeue -h"))
        seen = dict(word.partition("=")[::2] for word in path.read_text().split())
        path.unlink()
        files = {name: seen[name].replace(job_id, "%j") for name in ("StdOut", "StdErr")}
        return {name: seen.get(name) for name in ALLOCATION + VARIABLES} | files

    expected = allocation(lab.run("cat >sbatch && sbatch --parsable ./sbatch", "alice", script))
    assert expected["UserId"].startswith("alice")
    assert allocation(submit(backend(lab, "ssh"), script)) == expected
    assert allocation(submit(backend(lab, "rest"), script)) == expected


@pytest.mark.parametrize("directive", ["--begin=now+1hour", "--export=NONE", "--exclusive=user", "--nice=5", "hetjob"])
def test_rest_refuses_by_name_what_it_cannot_carry(lab, directive):
    with pytest.raises(Refused, match=directive.replace("+", ".")):
        submit(backend(lab, "rest"), f"#!/bin/bash\n#SBATCH -c 1\n#SBATCH {directive}\ntrue\n")


@pytest.mark.parametrize("directive", ["--contiguous", "--signal=B:USR1"])
def test_the_oldest_api_version_refuses_by_name_what_only_later_ones_carry(directive):
    text = f"#!/bin/bash\n#SBATCH {directive}\ntrue\n"
    request = parse(text)
    job = rest.describe_job(request, marker="test", submit_folder="/", environment={})
    with pytest.raises(Refused, match=f"Line 2: {directive.partition('=')[0]} .*cannot be sent"):
        rest_38.submission(request, job, text)


def test_a_field_that_slurmrestd_drops_withdraws_the_job(lab, monkeypatch):
    real = rest.describe_job
    monkeypatch.setattr(rest, "describe_job", lambda *args, **options: real(*args, **options) | {"gpu_count": 1})
    with pytest.raises(Refused, match="dropped part"):
        submit(backend(lab, "rest"), "#!/bin/bash\nsleep 600\n")
    eventually(lambda: not lab.run("squeue -h"))


def test_both_transports_report_the_same_cluster(lab):
    lab.run("sbatch -p gpu-gen --gres=gpu:rtx6000:1 --wrap 'sleep 60'; sbatch -a 0-5%1 --wrap 'sleep 60'", "bob")
    lab.run("sbatch -H -J $'odd|\\xff\\nname' --wrap true", "bob")
    lab.run("scontrol update nodename=gpu-2-vm state=drain reason='fan | broken'")
    try:
        ssh, api = backend(lab, "ssh"), backend(lab, "rest")
        eventually(lambda: sum(job.state is State.RUNNING for job in ssh.queue()) == 2)
        nodes = {node.name: node for node in ssh.nodes()}
        assert nodes == {node.name: node for node in api.nodes()}
        assert (nodes["gpu-2-vm"].state, nodes["gpu-2-vm"].reason) == ("idle+drain", "fan | broken")
        assert nodes["gpu-2-vm"].gpus_free == {"1g.24gb": 0}
        assert nodes["gen-1"].gpus_free == {"gtx1080ti": 2, "rtx6000": 1}

        def live(transport):
            jobs = (job for job in transport.queue() if not job.state.is_final)
            return sorted((job.job_id, job.task, job.state, job.gpus, job.nodes, job.name[:4]) for job in jobs)

        assert live(ssh) == live(api)
        assert [(row[1], row[5]) for row in live(ssh) if row[2] is State.QUEUED] == [("1-5%1", "wrap"), ("", "odd|")]
    finally:
        lab.run("scontrol update nodename=gpu-2-vm state=resume")


@pytest.mark.parametrize("transport", ["ssh", "rest"])
def test_the_catalog_has_limits_and_access_lists(lab, transport):
    catalog = backend(lab, transport).catalog()
    vision = next(each for each in catalog.partitions if each.name == "vision")
    assert (vision.allow_groups, vision.deny_accounts, vision.max_minutes) == (["vision"], ["course"], 10_080)
    alice = {each.account: each for each in catalog.associations if each.user == "alice"}
    assert (alice["normal"].is_default, alice["normal"].qos) == (True, ["normal", "short"])
    assert (alice["course"].is_default, alice["course"].limits) == (False, Limits(120, {"gres/gpu": 1}))
    assert catalog.qos["short"] == Limits(30, {"gres/gpu": 2})


def test_each_api_version_runs_a_job(lab, monkeypatch):
    offered = set(re.findall(r"v0_0_\d+", lab.run("ls /usr/lib/*/slurm-wlm")))
    versions = [each for each in rest_client.VERSIONS if each.replace(".", "_") in offered]
    assert max(versions) == max(offered).replace("_", ".")
    for version in versions:
        monkeypatch.setattr(rest_client, "VERSIONS", ("v0.0.99", version))  # The first must be passed over.
        run_a_job(backend(lab, "rest"))


def run_a_job(api):
    job_id = submit(api, "#!/bin/bash\n#SBATCH --gres=gpu:2 -t 5 --mem=1G --mail-type=END\nexit 4\n")
    for read in (api.queue, lambda: api.history([job_id])):
        [job] = eventually(lambda read=read: [job for job in read() if job.job_id == job_id and job.state.is_final])
        assert (job.gpus, job.exit_code, job.time_limit_minutes, job.memory_mib) == ({"1g.24gb": 2}, 4, 5, 1024)
    assert len(api.nodes()) == 5
    assert api.catalog().qos["short"].minutes == 30


@pytest.mark.parametrize("transport", ["ssh", "rest"])
def test_a_job_gets_modules_but_no_stray_variables(lab, transport):
    profile = lab.root / "home/bob/.bash_profile"
    profile.write_text("echo Welcome; echo 123; read; export SBATCH_PARTITION=cpu SLURM_NTASKS=7 MINE=kept\n")
    try:
        script = "#!/bin/bash\n#SBATCH -p mig -o env.out\nmodule load cuda; echo $CUDA_HOME $MINE $SLURM_NTASKS\n"
        job_id = submit(backend(lab, transport), script, "bob")
    finally:
        profile.unlink()
    eventually(lambda: lab.job(job_id)["JobState"] == "COMPLETED")
    assert (lab.job(job_id)["Partition"], lab.run("cat env.out", "bob")) == ("mig", "/opt/cuda/12.0.0 kept")


@pytest.mark.parametrize("transport", ["ssh", "rest"])
@pytest.mark.parametrize(
    ("user", "directive", "field"),
    [
        ("alice", "-A nobody", "account"),
        ("alice", "-q nothing", "qos"),
        ("alice", "-q short -t 60", "time"),
        ("alice", "-q short -t 5 --gres=gpu:3", "gpus"),
        ("alice", "-N 9", "nodes"),
        ("bob", "-p vision", "partition"),
    ],
)
def test_a_refusal_by_policy_names_the_field(lab, transport, user, directive, field):
    with pytest.raises(Refused) as refusal:
        submit(backend(lab, transport), f"#!/bin/bash\n#SBATCH {directive}\ntrue\n", user)
    assert refusal.value.detail
    # slurmrestd does not say which limit was passed.
    assert refusal.value.field == ("" if transport == "rest" and "short" in directive else field)


@pytest.mark.parametrize("transport", ["ssh", "rest"])
def test_a_job_that_has_left_the_queue_is_found_in_accounting(lab, transport):
    cluster, marker = backend(lab, transport), f"test-{uuid4().hex}"
    with lab.configured("$a MinJobAge=2"):
        time.sleep(1)
        job_id = cluster.submit(JobSpec("#!/bin/bash\ntrue\n"), as_user="alice", marker=marker)
        eventually(lambda: not lab.ids_with(marker), 100)
    found = cluster.find(marker, as_user="alice", since=datetime.now(UTC) - timedelta(minutes=6))
    assert [(job.job_id, job.state) for job in found] == [(job_id, State.COMPLETED)]


def test_a_wrong_jwt_key_is_an_outage_that_says_so(lab, tmp_path):
    (tmp_path / "key").write_bytes(b"x" * 32)
    with pytest.raises(Unavailable, match="JWT key"):
        backend(lab, "rest", rest={"jwt_key_file": tmp_path / "key"}).queue()


@pytest.mark.parametrize("transport", ["ssh", "rest"])
def test_the_sampler_is_installed_at_home_with_the_job_and_a_failure_to_do_so_holds_up_nothing(lab, transport):
    spec, home = JobSpec("#!/bin/bash\ntrue\n", "/tmp", setup=sampling.installation()), "/home/bob/.gpu-portal"
    lab.run(f"rm -rf {home}; touch {home}")
    try:
        assert backend(lab, transport).submit(spec, as_user="bob", marker=f"test-{uuid4().hex}").isdigit()
    finally:
        lab.run(f"rm {home}")
    backend(lab, transport).submit(spec, as_user="bob", marker=f"test-{uuid4().hex}")
    assert lab.run(f"cat {home}/sampler.py").strip() == Path(sampler.__file__).read_text().strip()
