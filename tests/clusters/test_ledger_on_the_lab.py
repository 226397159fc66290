"""Slurm's own records of a campus with mixed nodes, shards and preemption, priced by the ledger."""

import time

import pytest

from clusters import polling, snapshots
from clusters.ledger import runs
from clusters.ledger.prices import Prices
from clusters.models import PastRun
from jobs import usage
from monitor import nodes
from operations.findings import find
from operations.probes.cluster import Probe
from tests.support import eventually
from tests.support.mixed_lab import mixed, start, wait_for


def seconds_run(lab, job_id):
    """By Slurm's own count, which leaves pauses out."""
    return sum(map(int, lab.run(f"sacct -nXD -j {job_id} -o ElapsedRaw").split()))


def test_runs_cost_their_part_of_a_card_for_the_time_that_they_ran(app, lab):
    with mixed(lab):
        app.use(lab.site(gpus={"RTX6000_MIG": {"share": "1/4"}}))
        alice = app.user("alice")
        app.tick()
        worth = {
            start(lab, "-p gpu-gen --gres=gpu:1g.5gb:1"): 1 / 7,
            start(lab, "-p gpu-gen --gres=gpu:a100:1"): 1,
            (shared := start(lab, "-p a100 --gres=shard:3")): 3 / 4,
            (paused := start(lab, "-w gpu-2-vm --gres=gpu:RTX6000_MIG:2")): 1 / 2,
            (preempted := start(lab, "-w gpu-1-vm -c 24 --gres=gpu:4")): 1,
        }
        lab.run(f"scontrol suspend {paused}")
        for transport in ("ssh", "rest"):
            polling.Turn(lab.site(transport).clusters[0]).read_nodes()
            [node] = [node for node in snapshots.inventory(app.cluster).nodes if node.name == "a100-1"]
            assert nodes.NodeView(node).gpus == (4, 1 if lab.release == "22.05" else 0.75, 3)
        app.tick()
        assert shared in app.browser(alice).get("/cluster/nodes/a100-1/").text
        assert "gres/gpu:1g.5gb,gres/gpu:a100" in find("", Probe(app.cluster).gpu_shares).fix
        assert "shards" in find("", Probe(app.cluster).grants).text

        lab.run("sbatch -p urgent -c 24 -o /dev/null --wrap 'sleep 2'", "bob")
        wait_for(lab, preempted, "PENDING")
        app.tick()
        time.sleep(3)  # A node refuses a job that it has only just ended.
        lab.run(f"scontrol update jobid={preempted} starttime=now; scontrol resume {paused}")
        wait_for(lab, preempted, "RUNNING")
        lab.clear()

        def stored():
            app.tick()
            rows = list(PastRun.objects.filter(record_id__in=worth))
            return len(rows) == 6 and all(row.number for row in rows) and rows

        entries, prices = [runs.Entry.of(row) for row in eventually(stored)], Prices(app.cluster)
        for job_id, share in worth.items():
            hours = sum(prices.of_run(entry.run) for entry in entries if entry.run.job_id == job_id)
            assert hours * 3600 == pytest.approx(share * seconds_run(lab, job_id), abs=0.51), job_id
        assert next(entry.run.suspended_seconds for entry in entries if entry.run.job_id == paused) >= 3
        assert sum(entry.is_job for entry in entries) == 5
        assert not any(entry.is_failure for entry in entries)
        assert usage.recent([alice])[alice.pk].gpu_hours >= sum(prices.of_run(entry.run) for entry in entries) - 1e-9


def test_the_doctor_names_a_share_that_is_not_known(lab):
    assert "1g.24gb counts as 1/4" in find("", Probe(lab.site().clusters[0]).gpu_shares).text
    finding = find("", Probe(lab.site(gpus={"1g.24gb": {}}).clusters[0]).gpu_shares)
    assert finding.level == "warn"
    assert '[clusters.gpus."1g.24gb"]' in finding.fix
