"""The lab as a campus may have it: mixed nodes, shards, capitals in a type, preemption, and untyped accounting."""

from contextlib import contextmanager

from tests.support import eventually

SLURM_CONF = (
    r"s|^GresTypes=gpu|GresTypes=gpu,shard\nPreemptType=preempt/partition_prio\nPreemptMode=REQUEUE|;"
    r"s|^AccountingStorageTRES=.*|AccountingStorageTRES=gres/gpu,gres/gpu:RTX6000_MIG,gres/shard|;"
    r"s|Gres=gpu:1g.24gb:4|Gres=gpu:RTX6000_MIG:4|;"
    r"s|Gres=gpu:gtx1080ti:2,gpu:rtx6000:2|Gres=gpu:1g.5gb:2,gpu:a100:2|;"
    r"s|Gres=gpu:a100:4|Gres=gpu:a100:4,shard:16|;"
    r"$ a PartitionName=urgent Nodes=gpu-1-vm PriorityTier=9"
)
GRES_CONF = (
    "s|Type=1g.24gb|Type=RTX6000_MIG|; s|Type=gtx1080ti|Type=1g.5gb|; s|Type=rtx6000|Type=a100|;"
    "$ a NodeName=a100-1 Name=shard Count=16"
)


@contextmanager
def mixed(lab):
    """Slurm takes in new GRES only when it starts with no saved state of the nodes."""
    before = {path: path.read_text() for name in ("slurm", "gres") for path in [lab.root / f"etc/slurm/{name}.conf"]}
    lab.run(f"cd /etc/slurm; sed -i '{SLURM_CONF}' slurm.conf; sed -i '{GRES_CONF}' gres.conf")
    try:
        restart(lab)
        yield lab
    finally:
        lab.clear()
        for path, text in before.items():
            path.write_text(text)
        restart(lab)


def restart(lab):
    lab.run("""pids=$(cat /lab/state/ctld/pid /run/slurmd-*.pid); kill $pids
        for pid in $pids; do while [ -e /proc/$pid ]; do sleep 0.1; done; done
        rm -f /lab/state/ctld/node_state*; export PATH=$PATH:/usr/sbin; cd /
        runuser -u slurm -- slurmctld
        for node in gpu-1-vm gpu-2-vm gen-1 a100-1 cpu-1; do
            unshare --uts sh -c "hostname $node; slurmd -N $node"
        done""")
    eventually(lambda: lab.run("sinfo -hN -t idle -o %N | sort -u | wc -l") == "5")


def start(lab, options, user="alice"):
    """Return the id of a job that runs until it is stopped."""
    job_id = lab.run(f"sbatch --parsable -o /dev/null -t 10 {options} --wrap 'sleep 600'", user)
    wait_for(lab, job_id, "RUNNING")
    return job_id


def wait_for(lab, job_id, state):
    eventually(lambda: lab.run(f"squeue -h -t all -j {job_id} -o %T") == state)
