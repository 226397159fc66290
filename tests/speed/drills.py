"""scripts/test -s tests/speed/drills.py

With 500 students watching throughout, each fault strikes five seconds into a minute in which 300 of them submit. In the
two long drills they submit steadily for as long as it lasts, and the portal's figures must stay fresh.
Nothing is mended by hand: a process that ends is started again, and that is all. DRILLS names some faults, with commas,
and BENCH_STUDENTS makes the crowd smaller.
"""

import os
import re
import subprocess
import tempfile
import threading
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path

import pytest

from tests.speed.comparing import ARRIVAL_SECONDS, STUDENTS, SUBMITTING
from tests.support import eventually
from tests.support.campus import Campus, add_students
from tests.support.crowd import Crowd, percentile
from tests.support.relay import Relay

HANGING = [f"s{number:03}" for number in range(0, STUDENTS, 25)]


@pytest.fixture
def campus(portal):
    """On a small disk of its own."""
    disk = tempfile.mkdtemp(dir="/var/tmp")
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=600m,mode=755", "tmpfs", disk], check=True)
    campus = Campus(portal, Path(disk))
    yield campus
    campus.stop()
    subprocess.run(["umount", "-l", disk], check=True)
    os.rmdir(disk)


def faults(lab, campus, relay):
    """By name, how long it lasts and what brings it about."""

    @contextmanager
    def killed(name):
        campus.services[name].kill(down_for=10)
        yield

    @contextmanager
    def stopped(name, start):
        """For sshd, with every session that it has open."""
        lab.run(f"while pkill '^{name}'; do sleep 0.5; done")  # A session may start while the others are ended.
        yield
        lab.run(f"{start} </dev/null &>/dev/null")

    @contextmanager
    def hung():
        relay.hold_answers = True
        yield
        relay.hold_answers = False

    @contextmanager
    def hanging_logins():
        with ExitStack() as profiles:
            for name in HANGING:
                (lab.root / "home" / name / ".bashrc").touch()
                profiles.enter_context(lab.profile(name, "sleep 100"))
            yield

    @contextmanager
    def full():
        """And kept so, since PostgreSQL frees files of its own and would go on in their room."""
        is_over = threading.Event()

        def fill():
            with (campus.disk / "filler").open("wb", buffering=0) as filler:
                while not is_over.is_set():
                    try:
                        filler.write(bytes(2**16))
                    except OSError:
                        is_over.wait(0.01)

        (filling := threading.Thread(target=fill, daemon=True)).start()
        yield
        is_over.set()
        filling.join()
        (campus.disk / "filler").unlink()

    @contextmanager
    def doubled():
        campus.run("second worker", "worker")
        yield
        campus.services["second worker"].stop()

    return {
        "worker": (10, killed("worker")),
        "web": (10, killed("web")),
        "redis": (10, killed("redis")),
        "postgresql": (10, killed("postgresql")),
        "slurmctld": (60, stopped("slurmctld", "runuser -u slurm -- slurmctld")),
        "slurmdbd": (360, stopped("slurmdbd", "runuser -u slurm -- env LD_LIBRARY_PATH=/lab/lib slurmdbd")),
        "sshd": (60, stopped("sshd", "/usr/sbin/sshd")),
        "hang": (60, hung()),
        "logins": (60, hanging_logins()),
        "steady": (300, nullcontext()),
        "disk": (45, full()),
        "schedulers": (50, doubled()),
    }


def forms(fault, count):
    """Most wait for a GPU all night. Every tenth needs none and ends at once, and every third of those fails.

    While the way to the second cluster hangs, every second job is for it.
    """
    for number in range(count):
        name, is_short = f"{fault}-{number}", not number % 10
        yield {
            "cluster": "far" if fault == "hang" and number % 2 else "lab",
            "name": name,
            "time": "2 min" if is_short else "2h",
            "command": f"python3 -IS train.py {name} {1 if is_short else 7000} {0 if number % 30 else 3}",
            **({"gpu": "none", "partition": "", "sampled": "", "cpus": "1"} if is_short else {}),
        }


def watch_freshness(campus, name, seconds):
    """Twice a second it notes the snapshots' ages, and which of this drill's jobs the portal knows to have ended."""
    columns = ", ".join(
        f"extract(epoch FROM now() - {each})::float" for each in ("queue_at", "nodes_at", "history_until")
    )
    ended = f"SELECT id, extract(epoch FROM now() - ended_at)::float FROM jobs_job WHERE name LIKE '{name}-%'"
    ages, known_after, until = [], {}, time.monotonic() + seconds
    while time.monotonic() < until:
        ages += campus.query(f"SELECT {columns} FROM clusters_clusterstate WHERE name = 'lab'")
        known_after = dict(campus.query(f"{ended} AND state IN ('completed', 'failed')")) | known_after
        time.sleep(0.5)
    queue, nodes, history = map(max, zip(*ages, strict=True))
    late = max(known_after.values())
    print(f"{name}: {len(known_after)} ends, known within {late:.0f} s", end="; ")
    print(f"at their oldest, the queue was {queue:.0f} s, the nodes {nodes:.0f} s and history {history:.0f} s old")
    assert queue <= 15
    assert nodes <= 30
    assert history <= 240 or name == "slurmdbd"


def test_drills(lab, portal, campus):
    relay, site = Relay(lab.ssh_port), lab.site_text()
    far = site[site.index("[[clusters]]") :].replace('name = "lab"', 'name = "far"')
    site += far.replace(f"port = {lab.ssh_port}", f"port = {relay.port}")
    since = lab.run("date +%s")
    crowd = Crowd(portal.port, campus.start(site, add_students(lab, STUDENTS)), ARRIVAL_SECONDS)
    eventually(lambda: crowd.has_arrived, 180)

    def unsent():
        with suppress(Exception):
            return campus.query("SELECT count(*) FROM jobs_job WHERE state IN ('new', 'submitting')")[0][0]
        return 1

    table, wanted, spans, sent = faults(lab, campus, relay), os.environ.get("DRILLS"), {}, 0
    for name in wanted.split(",") if wanted else table:
        seconds, fault = table[name]
        logged_before = portal.log.stat().st_size
        crowd.submit(list(forms(name, SUBMITTING)), max(seconds, 60))
        sent += SUBMITTING
        time.sleep(5)
        struck = time.monotonic()
        with fault:
            if seconds > 60:
                watch_freshness(campus, name, seconds)
            else:
                time.sleep(seconds)
        spans[name] = (struck, lifted := time.monotonic())
        eventually(lambda: crowd.is_done, 300)
        failures = [each for each in crowd.answers if each.at > struck - 5 and each.status != "ok"]
        last = max(max((each.at + each.seconds for each in failures), default=lifted) - lifted, 0)
        print(f"{name}, for {lifted - struck:.0f} s: {len(failures)} requests failed, the last {last:.0f} s after it")
        print("   ", dict(Counter((each.route, each.status) for each in failures)), flush=True)
        assert failures or name not in ("web", "postgresql", "disk"), "The fault did not strike."
        eventually(lambda: time.sleep(1) or not unsent(), 600)
        starved = portal.log.read_bytes()[logged_before:].count(b"couldn't get a connection")
        assert not starved or name in ("postgresql", "disk"), "A backlog used up the database connections."

    live = "SELECT 1 FROM jobs_job WHERE (name LIKE '%0' AND state IN ('queued', 'running')) OR examine_at IS NOT NULL"
    eventually(lambda: time.sleep(2) or not campus.query(live), 900)
    settled = time.monotonic()
    time.sleep(20)
    crowd.leave()
    relay.cut()

    columns = "name, id, cluster, state, remote_id, exit_code, extract(epoch FROM submitted_at - created_at)::float"
    jobs = campus.query(f"SELECT {columns} FROM jobs_job")
    in_slurm, waits, exit_codes = defaultdict(list), defaultdict(list), {}
    for line in lab.run(f"sacct -aXnPD -S uts{since} -o comment,jobid,state,exitcode").splitlines():
        marker, *seen, code = line.split("|")
        in_slurm[marker].append(seen)
        exit_codes[seen[0]] = int(code.partition(":")[0])
    for line in lab.run("squeue -h -o '%k|%i|%T'").splitlines():  # Accounting learns a job's comment at its end.
        marker, *seen = line.split("|")
        in_slurm[marker] += [seen] * (seen not in in_slurm[marker])
    runs = Counter(lab.run("cat /home/s???/runs").split())
    wrong = []
    for name, job_id, cluster, state, remote_id, exit_code, wait in jobs:
        waits[name.partition("-")[0], cluster].append(wait or 0)
        number, found = int(name.partition("-")[2]), in_slurm[f"gpu-portal:{job_id.hex}"]
        truths = [("queued", None, 0, "PENDING"), ("running", None, 1, "RUNNING")]
        if not number % 10:
            truths = [("completed", 0, 1, "COMPLETED") if number % 30 else ("failed", 3, 1, "FAILED")]
            truths.append(("timeout", exit_code, 0, "TIMEOUT"))  # slurmctld can lose a launch as it is stopped.
        is_once = [each[0] for each in found] == [remote_id]
        is_true = is_once and (state, exit_code, runs[name], found[0][1]) in truths
        if not is_true or exit_code not in (None, exit_codes.get(remote_id)):
            wrong.append((name, state, remote_id, exit_code, runs[name], found))
    for (name, cluster), seconds in waits.items():
        print(f"{name}, {cluster}: 95 % in Slurm after {percentile(seconds) / 1000:.1f} s, all {max(seconds):.0f} s")
    print(f"{len(crowd.accepted)} jobs accepted, {len(jobs)} stored, {len(wrong)} wrong")

    # A traceback in the log fails the drills, except for those with which Celery reports that Redis is away.
    # Celery logs a task's own failure as celery.app.trace.
    logged, own = (
        portal.log.read_text().splitlines(),
        re.compile(r'"logger": "(?!celery(?!\.app\.trace)|kombu)|^Traceback'),
    )
    portal.log.write_text("".join(f"{line}\n" for line in logged if "Traceback" in line and own.search(line)))
    assert wrong == []
    assert {name: f"/jobs/{job_id}/" for name, job_id, *_rest in jobs} == crowd.accepted
    assert len(jobs) == sent
    assert [each for each in crowd.answers if each.at > settled and each.status != "ok"] == []
    assert campus.query("SELECT name, error FROM clusters_clusterstate WHERE error != ''") == []
    assert campus.query("SELECT job_id, kind FROM jobs_jobevent GROUP BY 1, 2 HAVING count(*) > 1") == []
    if "logins" in spans:
        sound = f"name LIKE 'logins-%' AND login != ALL(ARRAY{HANGING})"
        seconds = campus.query(
            f"SELECT extract(epoch FROM submitted_at - created_at)::float FROM jobs_job WHERE {sound}"
        )
        assert percentile([each for (each,) in seconds]) < 5000 < 1000 * max(waits["logins", "lab"])
    if "hang" in spans:
        assert percentile(waits["hang", "lab"]) < 5000 < percentile(waits["hang", "far"])
