"""scripts/test -s tests/speed/bench_queue.py

The queue page and the poller, with 5,000 real jobs queued in the lab. A missed target fails it. `-k release` runs only
the comparison with release 0.1.0, and BENCH_JOBS makes the queue shorter.
"""

import os
import re
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import httpx
import jwt
import pytest

from tests.speed.comparing import CHECKOUT, RELEASE, Comparison, turns
from tests.support import eventually
from tests.support.running import look

JOBS = int(os.environ.get("BENCH_JOBS", 5000))
POLL = """
import resource, time
from portal.commands import start_django
start_django()
from django.conf import settings
from django.db import connection
from django.test.utils import CaptureQueriesContext
from clusters.models import ClusterState
from jobs import poller, tracking
for _poll in ("first", "next"):
    ClusterState.objects.update(calls={})
    began = time.process_time()
    with CaptureQueriesContext(connection) as queries:
        tracking.poll_queue(settings.SITE.clusters[0])
    writes = [each for each in queries if "queueentry" in each["sql"][:60] and not each["sql"].startswith("SELECT")]
    print(time.process_time() - began, len(writes), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
poller.poll(settings.SITE.clusters[0])  # Others' jobs are hidden until the cluster has said that they are not private.
"""
# Made-up rows, because no lab on one machine has 1,000 nodes.
INFLATE = """
from dataclasses import replace
from portal.commands import start_django
start_django()
from django.conf import settings
from django.utils import timezone
from clusters import snapshots
from clusters.models import ClusterState, QueueEntry
from schedulers.types import State
cluster = settings.SITE.clusters[0]
node = next(each for each in snapshots.inventory(cluster).nodes if each.name == "gpu-1-vm")
nodes = [replace(node, name=f"n{n:04}", gpus_used={"1g.24gb": n % 5}, usable=n % 97 > 0) for n in range(1000)]
job = snapshots.STATUS.validate_python(QueueEntry.objects.last().status)
jobs = [replace(job, job_id=str(n), record_id=str(n), user=f"u{n % 500}", priority=n % 999) for n in range(1, 50_001)]
jobs[:2000] = [replace(each, state=State.RUNNING, nodes=f"n{n // 2:04}") for n, each in enumerate(jobs[:2000])]
snapshots.store_queue(cluster, jobs)
ClusterState.objects.update(nodes=snapshots.NODES.dump_python(nodes, mode="json"), nodes_at=timezone.now())
"""


def median_ms(action, times):
    action()
    spans = []
    for _ in range(times):
        began = time.perf_counter()
        action()
        spans.append(time.perf_counter() - began)
    return 1000 * statistics.median(spans)


def python(portal, program):
    env = portal.env | {"DJANGO_SETTINGS_MODULE": "portal.settings"}
    return subprocess.check_output([sys.executable, "-c", program], env=env, text=True)


def calls_of(lab, kinds):
    return sum(map(int, re.findall(rf"REQUEST_(?:{kinds})_INFO +\(.*count:(\d+)", lab.run("sdiag"))))


@pytest.fixture(scope="module")
def lab(running_lab):
    """Fill the queue once for both benchmarks."""
    running_lab.run(f"seq {JOBS} | xargs -P2 -I@ sbatch -Q -J job-@ -G1 -o /dev/null --wrap 'sleep 3000'", "bob")
    yield running_lab
    running_lab.run("scancel -u bob")
    running_lab.clear()


def test_the_queue_page_beside_the_release(campus_of, lab):
    """Both campuses run and poll throughout, so that each page is timed beside the same other work."""
    comparison, campuses, browsers = Comparison(), {}, {}
    with ExitStack() as stack:
        for side in (RELEASE, CHECKOUT):
            campus = campuses[side] = stack.enter_context(campus_of(side))
            cookies = {"sessionid": campus.start(lab.site_text(), ["alice"])["alice"]}
            browsers[side] = httpx.Client(base_url=campus.portal.url, cookies=cookies, trust_env=False, timeout=90)
        for browser in browsers.values():
            eventually(lambda browser=browser: f"of {JOBS}" in browser.get("/cluster/queue/").text, 120)
        for _number, side in turns():
            page = median_ms(lambda side=side: browsers[side].get("/cluster/queue/").raise_for_status(), 101)
            comparison.add(side, {"Queue page, ms": page, "Memory, MB": campuses[side].megabytes()})
    comparison.report(ratios={"Queue page, ms": 1}, limits={"Memory, MB": 1500})
    assert comparison.missed == []


def test_the_queue_at_scale(lab, portal, redis_url, page):
    portal.env |= portal.write_site(lab.site_text()) | {"PORTAL_BROKER_URL": redis_url}
    (first_cpu, _writes, _mb), (cpu, writes, mb) = (
        map(float, line.split()) for line in python(portal, POLL).splitlines()
    )

    portal.serve()
    browser = httpx.Client(base_url=portal.url, trust_env=False, timeout=300, limits=httpx.Limits(max_connections=16))
    browser.get(portal.last_line("link", "alice", "--create"))
    assert f"of {JOBS}" in browser.get("/cluster/queue/").text
    claims = {"sun": "portal", "iat": int(time.time()), "exp": int(time.time()) + 600}
    token = {"X-SLURM-USER-TOKEN": jwt.encode(claims, Path(lab.env["LAB_JWT_KEY"]).read_bytes())}
    listing = f"{lab.env['LAB_REST_URL']}/slurm/v0.0.42/jobs"
    rest = median_ms(lambda: httpx.get(listing, headers=token, timeout=120, trust_env=False).raise_for_status(), 3)
    timed = "TIMEFORMAT=%R; for _ in {1..21}; do time squeue >/dev/null; done 2>&1"
    squeue = 1000 * statistics.median(map(float, lab.run(timed, "alice").split()))
    small = median_ms(lambda: browser.get("/cluster/queue/").raise_for_status(), 101)

    worker, calls = portal.worker(), {}
    for viewers in (1, 500):
        # Polls run on timers, so each window opens at the same point: just after the nodes were read.
        reads = calls_of(lab, "NODE")
        eventually(lambda reads=reads: calls_of(lab, "NODE") > reads, 90)
        before, began = calls_of(lab, "JOB|NODE"), time.monotonic()
        with ThreadPoolExecutor(16) as pool:
            for _round in range(3):
                list(pool.map(lambda _: browser.get("/cluster/queue/").raise_for_status(), range(viewers)))
        time.sleep(110 - (time.monotonic() - began))
        calls[viewers] = calls_of(lab, "JOB|NODE") - before
    worker.terminate()
    worker.wait()

    python(portal, INFLATE)
    assert "of 50000" in browser.get("/cluster/queue/").text
    large = median_ms(lambda: browser.get("/cluster/queue/").raise_for_status(), 101)
    nodes = median_ms(lambda: browser.get("/cluster/").raise_for_status(), 21)
    page.goto(portal.last_line("link", "alice"))
    page.goto(f"{portal.url}/cluster/")
    look(page, "thousand-nodes")
    portal.stop()
    print(f"""
        slurmrestd's job list {rest:.0f} ms, squeue {squeue:.1f} ms
        queue page {small:.1f} ms ({rest / small:.0f} times faster)
        with 50,000 jobs and 1,000 nodes: queue page {large:.1f} ms, node page {nodes:.0f} ms
        a poll: {first_cpu:.2f} s of CPU at first, then {cpu:.2f} s with {writes:.0f} writes to the queue; {mb:.0f} MB
        calls for jobs and nodes in 110 s, by viewers: {calls}""")
    assert rest >= 100 * small
    assert small <= squeue
    assert large <= 2 * small
    assert cpu < 1
    assert mb < 200
    assert abs(calls[500] - calls[1]) <= 1  # The queue has a timer of its own, so one read can fall either side.
