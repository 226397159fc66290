"""scripts/test -s tests/speed/bench_deadline.py

Deadline night: 500 students watch live pages while 300 of them submit within a minute. A missed target fails it.

Pages have 200 ms. Updates give way to them, and some wait for the login node, so they have a second: enough to notice
pages that are quick only because the updates starve.
"""

import re
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

import psutil
import pytest

from tests.support import eventually
from tests.support.campus import Campus, add_students
from tests.support.crowd import Crowd, percentile

STUDENTS, SUBMITTING, BUDGET = 500, 300, 12


@pytest.fixture
def campus(portal):
    with tempfile.TemporaryDirectory(dir="/var/tmp") as disk:
        Path(disk).chmod(0o755)
        campus = Campus(portal, Path(disk))
        yield campus
        campus.stop()


def status_calls(lab):
    """As Slurm's own daemons count them. sinfo asks for the nodes, squeue for the jobs, and sacct for past jobs."""
    live = re.findall(r"REQUEST_(?:JOB|NODE|JOB_USER)_INFO(?:_SINGLE)? +\(.*count:(\d+)", lab.run("sdiag"))
    past = re.findall(r"DBD_GET_JOBS_COND +\(.*count:(\d+)", lab.run("sacctmgr show stats"))
    return sum(map(int, live + past))


def test_deadline_night(lab, portal, campus):
    sessions = campus.start(lab.site_text(), add_students(lab, STUDENTS))
    crowd = Crowd(portal.port, sessions, 60)
    time.sleep(65)

    began, calls, cpu, megabytes = time.monotonic(), status_calls(lab), campus.cpu_seconds(), 0
    psutil.cpu_times_percent()
    own = time.process_time()
    forms = [
        {"cluster": "lab", "name": f"night-{number}", "command": f"python3 train.py night-{number} 30 0"}
        for number in range(SUBMITTING)
    ]
    crowd.submit(forms, 54)  # Each takes some seconds over the form.
    while time.monotonic() < began + 60:
        megabytes = max(megabytes, campus.megabytes())
        time.sleep(5)
    calls, machine = status_calls(lab) - calls, psutil.cpu_times_percent()
    cpu = {name: round(seconds - cpu[name]) for name, seconds in campus.cpu_seconds().items()}
    cpu["browsers"] = round(time.process_time() - own)
    eventually(lambda: crowd.is_done, 240)
    ended = time.monotonic()
    eventually(lambda: not campus.query("SELECT 1 FROM jobs_job WHERE state IN ('new', 'submitting')"), 240)
    megabytes = max(megabytes, campus.megabytes())
    crowd.leave()

    waits = campus.query("SELECT extract(epoch FROM submitted_at - created_at)::float FROM jobs_job")
    [(span,)] = campus.query("SELECT extract(epoch FROM max(created_at) - min(created_at))::float FROM jobs_job")
    in_slurm = Counter(lab.run("squeue -h -t all -o %k").split())
    markers = [f"gpu-portal:{address.split('/')[2].replace('-', '')}" for address in crowd.accepted.values()]
    errors = Counter((each.route, each.status) for each in crowd.answers if each.status != "ok")
    answers = [each for each in crowd.answers if began <= each.at <= ended]
    times = defaultdict(list)
    for each in answers:
        times[f"{each.kind} {each.route}"].append(each.seconds)
    for route, seconds in sorted(times.items()):
        print(f"{route:44} {len(seconds):6} median {percentile(seconds, 0.5):6.0f} ms, 95 % {percentile(seconds):6.0f}")
    pages, updates = (percentile([each.seconds for each in answers if each.kind == k]) for k in ("page", "update"))
    sent = percentile([seconds for (seconds,) in waits])
    print(f"""
        {len(markers)} jobs accepted within {span:.0f} s; 95 % were in Slurm {sent:.0f} ms later
        {len(answers)} requests in {ended - began:.0f} s; errors: {dict(errors)}
        95 % of pages under {pages:.0f} ms, and of live updates that were drawn under {updates:.0f} ms
        {calls} status calls in the minute; {megabytes:.0f} MB; CPU seconds: {cpu}
        The machine was {machine.idle:.0f} % idle, and its host took {machine.steal:.0f} % of its time""")
    portal.log.write_text("".join(line for line in portal.log.read_text().splitlines(True) if '"info"' not in line))
    assert [in_slurm[marker] for marker in markers] == [1] * SUBMITTING
    targets = [not errors, span <= 60, pages < 200, updates < 1000, calls <= BUDGET, megabytes < 1500]
    assert targets == [True] * 6
