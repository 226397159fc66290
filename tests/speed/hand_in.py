"""scripts/test -s tests/speed/hand_in.py

300 students hand in their folders on the lab within a minute, and the due time lies in its middle. The worker is killed
five seconds before that, for ten. Then Redis is killed too, and at last the database is backed up and restored.
BENCH_STUDENTS makes the class smaller.
"""

import csv
import hashlib
import io
import os
import re
import resource
import subprocess
import sys
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from urllib.parse import urlencode

import httpx

from tests.support import eventually
from tests.support.campus import add_students, temporary_campus
from tests.support.crowd import Connection, percentile

STUDENTS = int(os.environ.get("BENCH_STUDENTS", 300))
SECONDS, FOLDER = 60, "bench/lab"
GAP_SECONDS = 1  # Nobody clicks this near to the due time, since a click needs some time to arrive.
MAKE_COURSE = """
from datetime import timedelta
from django.utils import timezone
from accounts.models import User
from courses import assignments
from courses.models import Assignment, Course, HandInRules
lead, today = User.objects.get(username="alice"), timezone.localdate()
terms = {"kind": "course", "title": "Bench", "cluster": "lab", "account": "bench", "gpu_hours": 9, "gpus": 1}
course = Course.objects.create(lead=lead, state="approved", starts_on=today, ends_on=today + timedelta(9), **terms)
for user in User.objects.all():
    user.email = f"{user.username}@example.edu"
    user.save()
    role = "instructor" if user == lead else "student"
    course.members.create(user=user, email=user.email, name=user.username, role=role, state="active")
task = Assignment(course=course)
given = {"title": "Lab", "instructions": "", "locked": [], "is_published": True, "starters": []}
assignments.save(task, given, {"command": ["true"]})
HandInRules.objects.create(assignment=task, attempts=1, late_percent=10)
print(f"/courses/{course.pk}/assignments/{task.pk}/")
"""
PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024)
"""


def fill_folders(lab, names):
    """Return the checksum of each student's files. A megabyte of each folder cannot be compressed."""
    checksums = {}
    for name in names:
        home = lab.home(name)
        (home / FOLDER).mkdir(parents=True, exist_ok=True)
        files = {"train.py": f"print('{name}')\n".encode() * 200, "weights.bin": os.urandom(2**20)}
        for path, content in files.items():
            (home / FOLDER / path).write_bytes(content)
        checksums[name] = {path: hashlib.sha256(content).hexdigest() for path, content in files.items()}
    return checksums


class Student:
    def __init__(self, port, session, page, threads):
        self._port, self._page, self._threads = port, page, threads
        self._cookie = f"sessionid={session}"
        self.reloads = 0

    def ask(self, method, url, body=b""):
        headers, connection = {"Cookie": self._cookie}, Connection(self._port)
        headers["Content-Type"] = "application/x-www-form-urlencoded"
        try:
            answer = connection.ask(method, url, headers, body)
        finally:
            connection.close()
        self._cookie += "".join(f"; {cookie.partition(';')[0]}" for cookie in answer[2])
        if answer[0] != 503 or url.endswith("/files/"):
            return answer
        self.reloads += method == "POST"  # The error page says to reload it.
        return self.ask(method, url, body)

    def hand_in(self, opens_at, clicks_at, clicks):
        """As a browser does, it asks for the list of files when the page has loaded, and does not wait for it."""
        time.sleep(max(opens_at - time.time(), 0))
        page = self.ask("GET", self._page)[-1]
        form = page.decode().partition(f'action="{self._page}hand-in/"')[2].partition("</form>")[0]
        body = urlencode(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', form)).encode()
        self._threads.submit(self.ask, "GET", f"{self._page}hand-in/files/")
        time.sleep(max(clicks_at - time.time(), 0))
        again = [self._threads.submit(self.ask, "POST", f"{self._page}hand-in/", body) for _ in range(clicks - 1)]
        self.clicked_at = time.time()
        answers = [self.ask("POST", f"{self._page}hand-in/", body)]
        self.seconds = time.time() - self.clicked_at
        answers += [click.result() for click in again]
        [(status, self.receipt)] = {(status, headers["location"]) for status, headers, *_rest in answers}
        assert (status, self.ask("GET", self.receipt)[0]) == (302, 200)


def peak_megabytes(portal, *arguments):
    command = [sys.executable, "-c", PEAK, *portal.program, *arguments]
    return int(subprocess.check_output(command, env=portal.env, cwd=portal.folder).split()[-1])


def test_a_class_hands_in_across_the_due_time(lab, portal):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    names = add_students(lab, STUDENTS)
    checksums = fill_folders(lab, names)
    with temporary_campus(portal) as campus, ThreadPoolExecutor(3 * STUDENTS) as threads:
        sessions = campus.install(lab.site_text(), ["alice", *names])
        page = portal.last_line("manage", "shell", "-c", MAKE_COURSE)
        campus.serve()
        lead_in = max(STUDENTS / 5, 5)  # The students open the page over this time, before the first of them clicks.
        began, half = time.time(), STUDENTS // 2
        due = began + lead_in + SECONDS / 2
        campus.query(f"UPDATE courses_handinrules SET due_at = to_timestamp({due})")
        offsets = [GAP_SECONDS + (SECONDS / 2 - GAP_SECONDS) * number / half for number in range(half)]
        offsets = sorted([*offsets, *(-offset for offset in offsets)])
        students = {name: Student(portal.port, sessions[name], page, threads) for name in names}
        clicks = [
            threads.submit(student.hand_in, began + lead_in * number / STUDENTS, due + offset, 1 if number % 10 else 2)
            for number, (student, offset) in enumerate(zip(students.values(), offsets, strict=True))
        ]

        waiting = "SELECT count(*) FROM courses_submission WHERE frozen_at IS NULL"
        time.sleep(max(due - 5 - time.time(), 0))
        campus.services["worker"].kill(down_for=10)
        killed_at, [(at_the_kill,)] = time.time(), campus.query(waiting)
        for click in clicks:
            click.result()
        eventually(lambda: time.sleep(1) or campus.query(waiting) == [(0,)], 300)
        receipts = "SELECT count(*) FROM accounts_notice WHERE subject LIKE 'Your receipt%' AND mail_due_at IS NULL"
        eventually(lambda: time.sleep(1) or campus.query(receipts) == [(STUDENTS,)], 120)
        copied = campus.query("SELECT extract(epoch FROM frozen_at - handed_in_at)::float FROM courses_submission")

        with (portal.folder / "all.zip").open("w+b") as file:
            options = {"cookies": {"sessionid": sessions["alice"]}, "trust_env": False, "timeout": 120}
            with httpx.stream("GET", f"{portal.url}{page}hand-ins/all.zip", **options) as answer:
                file.writelines(answer.iter_bytes())
            archive = zipfile.ZipFile(file)
            rows = list(csv.DictReader(io.StringIO(archive.read("manifest.csv").decode("utf-8-sig"))))
            assert sorted(row["name"] for row in rows) == names, "A hand-in was lost or doubled."
            assert len(archive.namelist()) == 2 * STUDENTS + 1
            for row in rows:
                student, wanted = students[row["name"]], checksums[row["name"]]
                assert {
                    path: hashlib.sha256(archive.read(f"{row['folder']}/{path}")).hexdigest() for path in wanted
                } == wanted
                assert row["receipt"] in student.receipt
                assert (row["days_late"], row["changed_after_click"]) == ("1" if student.clicked_at > due else "0", "")
        assert len(copied) == STUDENTS
        times = sorted(student.clicked_at for student in students.values())
        lags = [
            datetime.fromisoformat(row["handed_in_at"]).timestamp() - students[row["name"]].clicked_at for row in rows
        ]
        answers, copied = [student.seconds for student in students.values()], [seconds for (seconds,) in copied]
        print(
            f"\n{STUDENTS} clicks in {times[-1] - times[0]:.0f} s, {sum(at < due for at in times)} before the due time"
        )
        print(f"the worker was killed {due - killed_at:.0f} s before it, while {at_the_kill} waited for their copy")
        for label, seconds in (("timed", lags), ("answered", answers), ("copied", copied)):
            figures = (percentile(seconds, share) / 1000 for share in (0.5, 0.95, 1))
            print("{}: half within {:.2f} s of the click, 95 % {:.2f} s, all {:.2f} s".format(label, *figures))
        print(f"{sum(student.reloads for student in students.values())} clicks got an error page, and were sent again")
        assert times[-1] - times[0] <= SECONDS + GAP_SECONDS

        # With neither Redis nor a worker, one more click and one upload are taken.
        campus.query("UPDATE courses_handinrules SET attempts = 2")
        for name in ("redis", "worker"):
            campus.services[name].kill(down_for=15)
        (lab.home(names[0]) / FOLDER / "train.py").write_text("mended")
        Student(portal.port, sessions[names[0]], page, threads).hand_in(0, time.time() + 1, 1)
        with httpx.Client(base_url=portal.url, **options | {"cookies": {"sessionid": sessions[names[1]]}}) as browser:
            browser.get(page)
            fields = {"csrfmiddlewaretoken": browser.cookies["csrftoken"], "upload": "1"}
            answer = browser.post(f"{page}hand-in/", data=fields, files={"files": ("train.py", b"mended")})
            assert "It is handed in." in browser.get(answer.headers["location"]).text
            print(f"with Redis and the worker down, an upload was answered in {answer.elapsed.total_seconds():.1f} s")
        eventually(lambda: campus.query("SELECT count(*) FROM courses_frozencopy") == [(STUDENTS + 2,)], 120)

        for name in campus.own:
            campus.services.pop(name).stop()
        stored = "SELECT submission_id, md5(archive) FROM courses_frozencopy ORDER BY 1"
        before, backup = campus.query(stored), str(portal.folder / "backup.zip")
        peaks = [peak_megabytes(portal, "backup", backup), peak_megabytes(portal, "restore", backup, "--replace")]
        print("at most {} MB of memory for the backup, and {} MB for the restore".format(*peaks))
        assert campus.query(stored) == before
        assert max(peaks) < 200
    for name in ("all.zip", "backup.zip"):
        (portal.folder / name).unlink()
    # A traceback in the log fails the run, except for those with which Celery reports that Redis is away.
    own = re.compile(r'"logger": "(?!celery(?!\.app\.trace)|kombu)|^Traceback')
    logged = portal.log.read_text().splitlines()
    portal.log.write_text("".join(f"{line}\n" for line in logged if "Traceback" in line and own.search(line)))
