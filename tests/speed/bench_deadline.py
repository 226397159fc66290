"""scripts/test -s tests/speed/bench_deadline.py

Open pages with nothing changing, and then deadline night, beside release 0.1.0. On deadline night 500 students watch
live pages while 300 of them submit within a minute. A missed target fails it. docs/figures.md has the method.
"""

import math
import re
import time
from collections import Counter, defaultdict
from contextlib import suppress

import psutil

from tests.speed.comparing import ARRIVAL_SECONDS, CHECKOUT, STUDENTS, SUBMITTING, Comparison, turns
from tests.support import eventually
from tests.support.campus import add_students
from tests.support.crowd import LOG_LINE, Crowd, percentile

SETTLING_SECONDS, IDLE_SECONDS, NIGHT_SECONDS = 3, 30, 60
PATIENCE_SECONDS = 8  # What no page shows by then, after the night, counts as never shown.
RATIOS = {
    "Idle: CPU, cores": 0.25,
    "Night: CPU, s": 1,
    "Night: pages, median ms": 1,
    "Night: pages, 95 % ms": 1,
}
LIMITS = {
    "Night: updates put off": 0,
    "Night: a change is shown, 95 % ms": 2000,
    "Night: a line is shown, 95 % ms": 2000,
    "Night: status calls in the minute": 12,
    "Night: first job to last, s": NIGHT_SECONDS,
    "Memory, MB": 1500,
}
PROGRESS = defaultdict(lambda: 3, new=0, submitting=0, queued=1, running=2)  # Every other state is an end.
# The same clock for both sides: the portal knows a change when it writes it.
NOTE_CHANGES = """
CREATE TABLE changes (job uuid, name text, state text, at float);
CREATE FUNCTION note_change() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO changes VALUES (NEW.id, NEW.name, NEW.state, extract(epoch FROM clock_timestamp()));
    RETURN NULL;
END $$;
CREATE TRIGGER note_change AFTER UPDATE OF state ON jobs_job FOR EACH ROW WHEN (OLD.state != NEW.state)
    EXECUTE FUNCTION note_change();
"""


def status_calls(lab):
    """Ask Slurm's daemons for their counts. sinfo asks for the nodes, squeue for the jobs, and sacct for past jobs."""
    live = re.findall(r"REQUEST_(?:JOB|NODE|JOB_USER)_INFO(?:_SINGLE)? +\(.*count:(\d+)", lab.run("sdiag"))
    past = re.findall(r"DBD_GET_JOBS_COND +\(.*count:(\d+)", lab.run("sacctmgr show stats"))
    return sum(map(int, live + past))


class Meter:
    """Counts the CPU seconds of a campus, its database and Redis, from when it is made."""

    def __init__(self, campus):
        self.campus, self.before, self.began = campus, campus.cpu_seconds(), time.monotonic()

    def read(self):
        used = {name: seconds - self.before[name] for name, seconds in self.campus.cpu_seconds().items()}
        print("CPU seconds:", ", ".join(f"{name} {seconds:.1f}" for name, seconds in used.items()))
        return Counter(used)


def measure_idle(campus, crowd):
    meter = Meter(campus)
    time.sleep(IDLE_SECONDS)
    cpu, seconds = meter.read(), time.monotonic() - meter.began
    requests = sum(answer.at >= meter.began for answer in crowd.answers)
    return {
        "Idle: CPU, cores": cpu.total() / seconds,
        "Idle: of that, the web processes": cpu["web"] / seconds,
        "Idle: requests a second": requests / seconds,
    }


def measure_night(lab, campus, crowd, label):
    calls, megabytes, browsers = status_calls(lab), 0, time.process_time()
    meter = Meter(campus)
    psutil.cpu_times_percent()
    names = [f"{label}-{number}" for number in range(SUBMITTING)]
    forms = [{"cluster": "lab", "name": name, "command": f"python3 train.py {name} 30 0"} for name in names]
    crowd.submit(forms, NIGHT_SECONDS - 6)  # Each takes some seconds over the form.
    while (left := meter.began + NIGHT_SECONDS - time.monotonic()) > 0:
        megabytes = max(megabytes, campus.megabytes())
        time.sleep(min(left, 5))
    calls = status_calls(lab) - calls
    eventually(lambda: crowd.is_done, 240)
    eventually(lambda: not campus.query("SELECT 1 FROM jobs_job WHERE state IN ('new', 'submitting')"), 240)
    cpu, machine, browsers = meter.read(), psutil.cpu_times_percent(), time.process_time() - browsers
    answers, ended = [answer for answer in crowd.answers if answer.at >= meter.began], time.time()
    megabytes = max(megabytes, campus.megabytes())

    changes = campus.query(f"SELECT * FROM changes WHERE at < {ended} ORDER BY at")
    lines = list(LOG_LINE.finditer(lab.run(f"grep -rhs '^step .* of {label}-' /home/s??? || true")))
    with suppress(AssertionError):
        eventually(
            lambda: math.inf not in change_delays(crowd, changes) + line_delays(crowd, changes, lines, ended)[0],
            PATIENCE_SECONDS,
        )
    of_changes, (of_lines, since_written) = change_delays(crowd, changes), line_delays(crowd, changes, lines, ended)

    print_routes(answers)
    pages, updates = ([answer.seconds for answer in answers if answer.kind == kind] for kind in ("page", "update"))
    waits = campus.query("SELECT extract(epoch FROM submitted_at - created_at)::float FROM jobs_job")
    [(span,)] = campus.query("SELECT extract(epoch FROM max(created_at) - min(created_at))::float FROM jobs_job")
    return {
        "Night: CPU, s": cpu.total(),
        "Night: of that, the web processes": cpu["web"],
        "Night: requests": len(answers),
        "Night: pages, median ms": percentile(pages, 0.5),
        "Night: pages, 95 % ms": percentile(pages),
        "Night: previews and updates, 95 % ms": percentile(updates),
        "Night: updates put off": sum(answer.kind == "put off" for answer in answers),
        "Night: changes timed": len(of_changes),
        "Night: a change is shown, 95 % ms": percentile(of_changes),
        "Night: lines timed": len(of_lines),
        "Night: a line is shown, 95 % ms": percentile(of_lines),
        "Night: the same with the wait for a poll": percentile(since_written),
        "Night: a job is in Slurm, 95 % ms": percentile([seconds for (seconds,) in waits]),
        "Night: status calls in the minute": calls,
        "Night: first job to last, s": span,
        "Night: CPU of the browsers, s": browsers,
        "Night: machine idle, %": machine.idle,
        "Night: taken by its host, %": machine.steal,
        "Memory, MB": megabytes,
    }


def change_delays(crowd, changes):
    """Time each change until the job's page showed it or a later one. Skip those that the page had as it opened."""
    shown = {address: dict(seen) for student in crowd.students for address, seen in list(student.states_shown.items())}
    delays = []
    for job, _name, state, known_at in changes:
        seen = shown[f"/jobs/{job}/"]
        if PROGRESS[state] > PROGRESS[next(iter(seen))]:
            times = [at for shown_state, at in seen.items() if PROGRESS[shown_state] >= PROGRESS[state]]
            delays.append(min(times, default=math.inf) - known_at)
    return delays


def line_delays(crowd, changes, lines, ended):
    """Time each line until its page showed it, in two ways.

    A page has no log until a poll of the queue has shown that the job started. The first list times a line that was
    written earlier from that poll, and the second from its writing.
    """
    shown = {line: at for student in crowd.students for line, at in list(student.lines_shown.items())}
    started = {name: at for _job, name, state, at in reversed(changes) if PROGRESS[state] >= PROGRESS["running"]}
    since_known, since_written = [], []
    for line in lines:
        written_at = float(line[2])
        if (known_at := max(written_at, started.get(line[1], math.inf))) < ended:
            since_known.append(shown.get(line[0], math.inf) - known_at)
            since_written.append(shown.get(line[0], math.inf) - written_at)
    return since_known, since_written


def print_routes(answers):
    times = defaultdict(list)
    for answer in answers:
        times[f"{answer.kind} {answer.route}"].append(answer.seconds)
    for route, seconds in sorted(times.items()):
        print(f"{route:44} {len(seconds):6} median {percentile(seconds, 0.5):6.0f} ms, 95 % {percentile(seconds):6.0f}")


def take_turn(lab, campus, names, label):
    """Return the figures of one side's round, and the requests that failed."""
    with lab.configured("$a MinJobAge=2"):  # Slurm forgets the last turn's jobs, so each turn starts the same.
        sessions = campus.install(lab.site_text(), names)
        eventually(lambda: not lab.run("squeue -h -t all -o %i"), 120)
    campus.query(NOTE_CHANGES)
    campus.serve()
    crowd = Crowd(campus.portal.port, sessions, ARRIVAL_SECONDS)
    try:
        eventually(lambda: crowd.has_arrived, 180)
        time.sleep(SETTLING_SECONDS)
        figures = measure_idle(campus, crowd) | measure_night(lab, campus, crowd, label)
    finally:
        crowd.leave()
    in_slurm = Counter(lab.run("squeue -h -t all -o %k").split())
    markers = [f"gpu-portal:{address.split('/')[2].replace('-', '')}" for address in crowd.accepted.values()]
    assert [in_slurm[marker] for marker in markers] == [1] * SUBMITTING
    return figures, Counter((answer.route, answer.status) for answer in crowd.answers if answer.status != "ok")


def test_open_pages_and_deadline_night_beside_the_release(lab, campus_of):
    names, comparison, errors = add_students(lab, STUDENTS), Comparison(), defaultdict(Counter)
    for number, side in turns():
        print(f"\nRound {number + 1}, {side}")
        with campus_of(side) as campus:
            figures, failed = take_turn(lab, campus, names, f"night{int(time.time())}")
        lab.clear()
        comparison.add(side, figures | {"Requests that failed": failed.total()})
        errors[side] += failed
    comparison.report(RATIOS, LIMITS)
    print("Requests that failed:", dict(errors))
    assert errors[CHECKOUT] == {}
    assert comparison.missed == []
