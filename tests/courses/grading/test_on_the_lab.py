"""Grading by real Slurm jobs, in the real sandbox."""

import json
import socket
import sys
from uuid import uuid4

import pytest
from django.core.exceptions import ValidationError
from django.utils import timezone

from accounts import people
from accounts.models import Notice, User
from accounts.provisioning import ownerless, service_accounts
from courses import approval
from courses.grading import graders, sending, showing
from courses.models import Course, CourseGrading, Grader, GradingRun, Member
from jobs.models import Job
from operations import health
from operations.findings import find
from schedulers.errors import Refused
from tests.support import need
from tests.support.courses import course_of, enrol, settle
from tests.support.grading import FULL_MARKS, give_grader, hand_in, result, task_of, until
from tests.support.notebooks import notebook
from tests.support.people import surname
from tests.support.spaces import course_with_space

# The student's program runs once in the grader's own sandbox, and once apart from it.
CAREFUL = {
    "run_autograder": """#!/usr/bin/env python3
import json, os, subprocess
def run(*before):
    return subprocess.run([*before, "/autograder/submission/main"], capture_output=True, text=True).stdout
hidden = open("source/hidden").read()
tests = [{"name": "shared", "output": run()}]
if os.path.exists("results/results.json"):
    os.remove("results/results.json")
tests.append({"name": "apart", "output": run("as-student"), "score": 1})
assert os.listdir("results") == [] and not os.path.islink("submission/link")
metadata = json.load(open("submission_metadata.json"))
json.dump({"tests": tests, "extra_data": metadata}, open("results/results.json", "w"))
""",
    "hidden": "the hidden test",
    "leaderboard/run": "#!/bin/bash\nsubmission/main entry <leaderboard/inputs/numbers\n",
    "leaderboard/inputs/numbers": "6 7\n",
    "leaderboard/answers": "42\n",
    "leaderboard/score": """#!/bin/bash
        [[ ! -e submission ]] && cmp output/a leaderboard/answers && echo 0.5 >results/figure""",
}
HONEST = """#!/bin/bash
until [[ -e $MATERIALS/go ]]; do sleep 0.2; done
[[ $1 != entry ]] || { read a b; sleep 0.5; echo $((a * b)) >/autograder/output/a; }
"""
PRYING = """#!/bin/bash
try() { bash -c "$2" &>/dev/null && echo "$1"; }
try "materials" "cat %(materials)s/data/set"
try "gpu" '[[ $CUDA_VISIBLE_DEVICES == [0-3] ]]'
try "change materials" "touch %(materials)s/mine"
try "other's work" "ls /home/*/grading/*/*/*/work.zip || ls /proc/*/root/autograder/submission/secret"
try "process" "grep -q 'MATERIAL[S]/go\\|grade[.]pyz' /proc/[0-9]*/cmdline"
try "home" "ls -d /home/*"
try "network" ": >/dev/tcp/127.0.0.1/%(port)d"
try "job" "timeout 5 sbatch --test-only -A %(account)s --wrap true"
try "munge" "ls /run/munge/munge.socket.2"
try "slurm" "env | grep ^SLURM_"
try "hidden tests" "cat /autograder/source/hidden"
try "answers" "cat /autograder/leaderboard/answers || cat /autograder/source/leaderboard/answers"
try "results" "cp /autograder/submission/forged /autograder/results/results.json"
[[ -d /autograder ]] || exit
[[ $1 != entry ]] || { mkdir -p /autograder/results; echo 99 >/autograder/results/figure; }
ln -sf /autograder/source/hidden /autograder/submission/link
"""
FORGED = json.dumps({"score": 99, "leaderboard": [{"name": "figure", "value": 99}]})


@pytest.fixture
def course(app, lab):
    need("bubblewrap in the lab", (lab.root / "lab/grading").exists())
    app.use(lab.site())
    return course_with_space(app)


def students(course, count):
    """They need no account on the cluster to be graded."""
    return [Member.objects.create(course=course, email=f"{surname()}@example.edu") for _each in range(count)]


def test_a_hand_in_reaches_nothing_but_its_own_and_a_fault_costs_no_attempt(app, lab, course, monkeypatch):
    task, materials, ada = task_of(course), course.space.materials, enrol(app, course)
    lab.run(f"echo data >{materials}/data/set")
    give_grader(task, CAREFUL)
    honest = hand_in(task, ada, {"main": HONEST, "secret": "mine"})
    with monkeypatch.context() as patch:  # The worker dies between sending the files and storing their job.
        patch.setattr(sending, "_request", lambda *_given: sys.exit())
        with pytest.raises(SystemExit):
            until(app, lambda: False)
    until(app, lambda: lab.run("grep -l 'submission/mai[n]' /proc/[0-9]*/cmdline || true"))
    login = Course.objects.get().grader_login
    assert Job.objects.filter(name__startswith="prepare").count() == 1  # The space let the account in beforehand.
    lab.run(f"chmod 777 {materials}")

    with socket.create_server(("127.0.0.1", 0)) as server:
        prying = PRYING % {"materials": materials, "port": server.getsockname()[1], "account": course.account}
        # With no sandbox each of these works, so their failure below is the sandbox's doing.
        unguarded = {"other's work", "process", "home", "network", "job", "munge", "change materials"}
        assert unguarded < set(lab.run("bash -s || true", login, stdin=prying).splitlines())
        entries = ("echo 99 >/autograder/output/a", "ln -s /autograder/leaderboard/answers /autograder/output/a")
        works = [{"main": f"{prying}[[ $1 != entry ]] || {entry}\n", "forged": FORGED} for entry in entries]
        sent = [hand_in(task, member, work) for member, work in zip(students(course, 2), works, strict=True)]
        wrong, linked = (result(app, each) for each in sent)
    assert honest.runs.get().job.state == "running"
    shared, apart = (test["output"].splitlines() for test in wrong.results["tests"])
    assert shared == ["materials", "gpu", "hidden tests", "results"]
    assert apart == ["materials", "gpu"]
    assert wrong.staff_output.splitlines()[:4] == ["$ leaderboard/run", "materials", "gpu", ""]
    assert (wrong.score, wrong.figure, wrong.seconds) == (1, None, None)
    assert wrong.entry_reason == "Its output was not accepted."
    assert (linked.figure, linked.seconds) == (None, None)
    assert "holds a link" in linked.entry_reason

    first_job = honest.runs.get().job
    lab.run(f"scancel {first_job.remote_id}")
    until(app, lambda: honest.runs.get().faults)
    lab.run(f"touch {materials}/go")
    run = result(app, honest)
    assert (run.state, run.score, run.figure, run.gpu_type, run.faults) == ("graded", 1, 0.5, "1g.24gb", 1)
    assert 0.5 < run.seconds < 30
    assert run.results["extra_data"]["users"][0]["email"] == ada.email
    assert (honest.runs.count(), task.submissions.count(), run.job != first_job) == (1, 3, True)

    record = lab.job(run.job.remote_id)
    assert (record["UserId"].partition("(")[0], record["Account"]) == (login, course.account)
    assert lab.run(f"getent shadow {login} | cut -d: -f2; ls -A ~{login}/.ssh 2>/dev/null || true") == "*"
    assert people.with_login(login) is None
    assert login not in app.browser("chief").get("/people/").text
    assert ownerless.still_open(app.cluster).count(login) == 0
    until(app, lambda: settle(app) or Course.objects.get().used_hours)
    assert not Member.objects.exclude(used_hours=0).exists()
    folders = f"ls -d ~{login}/grading/*/*/* 2>/dev/null || true"
    assert lab.run(folders) == f"/home/{login}/{Grader.objects.get().folder}"

    approval.set_closed(course, User.objects.get(username="chief"), True)
    CourseGrading.objects.update(looked_at=None)
    until(app, lambda: not CourseGrading.objects.exists())
    assert lab.run(folders) == ""
    assert lab.run(f"sacctmgr -nP show assoc user={login} format=MaxSubmitJobs") == "0"


def test_what_a_hand_in_does_to_itself_is_a_result(app, lab, course, monkeypatch):
    task, plan = task_of(course), sending._plan
    monkeypatch.setattr(sending, "_plan", lambda cluster, grader, _minutes, **more: plan(cluster, grader, 0.15, **more))
    give_grader(
        task, {"run_autograder": "#!/bin/bash\n. submission/main"}, memory_mib=256, partition="cpu", gpu_type=""
    )
    works = {
        "stopped at the time limit": "setsid sleep 601 & sleep 601",
        "ran out of memory": "python3 -c 'import time; held = b\"x\" * 300 * 2**20; time.sleep(60)'",
        "exit status 3": "head -c 3000000 /dev/zero | tr '\\0' x; head -c 200M /dev/zero >/tmp/big || exit 3",
        "without writing a result": "echo '{\"score\": 9}' >/tmp/mine; ln -s /tmp/mine results/results.json",
    }
    sent = {
        why: hand_in(task, member, {"main": works[why]}) for why, member in zip(works, students(course, 4), strict=True)
    }
    for why, submission in sent.items():
        run = result(app, submission)
        assert (run.state, run.score, run.faults) == ("failed", None, 0)
        assert why in run.reason
        assert len(run.output) < 66_000
    assert lab.run("grep -l 'sleep.60[1]' /proc/[0-9]*/cmdline || true") == ""
    assert task.submissions.filter(uses_attempt=True).count() == 4

    give_grader(task, {"run_autograder": FULL_MARKS})
    graders.regrade(task, course.lead, mended := sent["exit status 3"])
    assert result(app, mended).score == 10
    assert list(task.submissions.filter(uses_attempt=False)) == [mended]


def test_with_no_sandbox_nothing_runs_and_the_cause_is_told(app, lab):
    lab.run(f"useradd -m -s /bin/bash -p '*' {(login := surname())}")
    app.use(lab.site(grading={"user": login}))
    task = task_of(course := course_of(app))
    give_grader(task, {"run_autograder": FULL_MARKS})
    until(app, lambda: Grader.objects.get().state == "ready")
    # This stands in for a node whose kernel refuses the namespaces.
    lab.run("mkdir bin; printf '#!/bin/sh\\necho bwrap: No permissions; exit 1' >bin/bwrap; chmod +x bin/bwrap", login)
    submission = hand_in(task, *students(course, 1))
    until(app, lambda: submission.runs.filter(faults=3).exists())
    assert (submission.runs.get().state, submission.runs.get().output) == ("waiting", "")
    assert "No permissions" in find("grading", health.grading).text
    assert "No permissions" in Notice.objects.get(user=course.lead, subject__contains="held up").body

    lab.run("rm -r bin grading", login)  # The prepared grader is lost too.
    submission.runs.update(faults=0, retry_at=timezone.now())
    assert result(app, submission).score == 10
    assert find("grading", health.grading).level == "ok"
    assert set(Job.objects.values_list("login", flat=True)) == {login}


def test_setup_runs_once_as_root_with_the_network_and_changes_its_image(app, lab, course, docker_archive):
    task, materials = task_of(course), course.space.materials
    lab.run(f"""set -e; cd {materials}; apptainer -s build --sandbox root docker-archive:/tmp/small.tar
        for file in /usr/bin/{{chmod,find}} $(ldd /usr/bin/{{chmod,find}} | grep -o '/[^ :]*'); do
            cp -n --parents $file root; done
        apptainer -s build --mksquashfs-args '-noI -noD -noF' small.sif root; rm -r root; chmod 644 small.sif""")
    grade = """#!/bin/bash
        [[ ! -e /usr/bin/sbatch && $EUID != 0 && $(as-student cat /usr/made /root/made) == $'0\\n0' ]] || exit
        ! echo >>/usr/made && ! (: >/dev/tcp/127.0.0.1/%d) && echo '{"score": 1}' >results/results.json"""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        setup = f"set -e; : >/dev/tcp/127.0.0.1/{port}; [[ ! -e ../submission ]]; echo $EUID >>/usr/made"
        files = {"run_autograder": grade % port, "setup.sh": f"{setup}; echo $EUID >>/root/made"}
        submission = hand_in(task, *students(course, 1))
        give_grader(task, files | {"setup.sh": "echo No such package; exit 4"}, runs_setup=True)
        broken = until(app, lambda: Grader.objects.filter(state="broken").first())
        assert (broken.fault, broken.setup_output) == ("setup.sh: It crashed, with exit status 4.", "No such package\n")
        assert submission.runs.get().state == "waiting"
        give_grader(task, files, environment="small.sif")
        run = result(app, submission)
    assert (run.score, run.reason) == (1, ""), run.output


def test_a_grader_that_otter_made_runs_unchanged_with_the_spaces_environment_and_data(app, lab, course):
    task, materials, lead = task_of(course), course.space.materials, course.lead.cluster_username
    cases = [{"code": ">>> square(3)\n9", "hidden": False}, {"code": ">>> square(-2)\n4", "hidden": True}]
    test = {"name": "q1", "points": 2, "suites": [{"type": "doctest", "cases": cases}]}
    lab.run(
        f"""set -e; umask 077; mkdir tests; cat >tests/q1.py; /opt/otter/bin/otter generate -o a.zip
        cd {materials}; echo 3 >data/factor; python3 -m venv --without-pip env
        packages=$(echo /opt/otter/lib/*/site-packages)
        echo "import site; site.addsitedir('$packages')" >$(echo env/lib/*/site-packages)/otter.pth
        mkdir -p linked/bin; ln -s /usr/bin/python3 ~/python; ln -s ~/python linked/bin/python""",
        lead,
        stdin=f"OK_FORMAT = True\ntest = {test!r}\n",
    )
    give_grader(task, archive := (lab.home(lead) / "a.zip").read_bytes(), environment="linked")
    assert "linked does not work in the sandbox" in until(app, Grader.objects.filter(state="broken").first).fault
    give_grader(task, archive, environment="env")
    task.files.create(path="lab.ipynb", content=(starter := notebook("square = ...")))
    work = notebook(f"square = lambda x: x * int(open('{materials}/data/factor').read())")
    run = result(app, hand_in(task, *students(course, 1), {"lab.ipynb": work, "lab-corrected.ipynb": starter}))
    assert (run.state, run.score) == (GradingRun.State.GRADED, 1), run.output
    seen = showing.shown(run, is_released=False)
    assert [(test.name, test.has_passed) for test in seen.tests] == [("Public Tests", True)]
    assert (seen.score, seen.stdout) == (None, "")
    assert "It got lab.ipynb" in seen.output


def test_the_account_can_be_made_in_a_directory_and_is_never_given_to_a_person(app, lab, tmp_path):
    (tmp_path / "password").write_text("lab\n")
    places = {"bind_dn": "cn=portal,dc=lab", "people_dn": "ou=people,dc=lab", "groups_dn": "ou=groups,dc=lab"}
    ldap = {"url": lab.env["LAB_LDAP_URL"], "password_file": tmp_path / "password", **places}
    app.use(lab.site(provisioning={"accounts": "ldap", "ldap": ldap}))
    key = uuid4().hex
    made, again = (service_accounts.make(app.cluster, key, "grading") for _time in range(2))
    assert (again, lab.run(f"id -u {made.cluster_username}")) == (made, str(made.uid))
    assert not User.objects.exists()
    with pytest.raises(ValidationError, match="portal itself"):
        app.user(made.cluster_username)
    with pytest.raises(Refused, match="is a person's"):
        service_accounts.link(app.cluster, app.user("alice").cluster_username)
