"""A token that is typed into a job is moved to a secret as the job is submitted, and the job does the same."""

import json
import subprocess

import pytest
from django.core.exceptions import ValidationError
from django.urls import reverse

from courses import assignments, publishing
from courses.models import Assignment
from jobs import presets, retrying
from jobs.checks import offline
from jobs.checks.review import Proposal, review
from jobs.models import Job, JobTemplate, Secret
from jobs.secrets import moving, rewriting, scripts, storing
from schedulers.errors import Refused, Unavailable
from schedulers.slurm import render
from schedulers.slurm.legs import Legs
from tests.jobs.test_secrets import HF, SMALL, WANDB, examined, made_up, stored_anywhere
from tests.support.courses import course_of, enrol

OTHER = f"hf_{made_up(35)}"
LITERAL = f"cat <<'END'\n{OTHER}\nEND"
MOVABLE = [
    f"export HF_TOKEN={HF}\nprintenv HF_TOKEN",
    f"HF_TOKEN='{HF}'\nprintenv HF_TOKEN || echo not exported: $HF_TOKEN",
    f'echo "before: $HF_TOKEN"\nexport HF_TOKEN="{HF}"\necho $HF_TOKEN\nHF_TOKEN={OTHER}\nprintenv HF_TOKEN',
    f"HF_TOKEN={HF} printenv HF_TOKEN; echo after: $HF_TOKEN",
    f"if false; then\nexport HF_TOKEN={HF}\nfi\necho is: $HF_TOKEN",
    f'export HF_TOKEN="${{HF_TOKEN:-{HF}}}"; printenv HF_TOKEN',
    f"# it's old: wandb login {WANDB}\n#SBATCH --time=5\necho {WANDB} # or {HF}",
    f"""echo "save_token('{HF}')" 'a {HF} $b' "$(echo '{HF}')" "`echo {HF}`" https://me:{HF}@example.edu""",
    f"cat <<END\n'{HF}'\nEND",
    f"set -eu\nIFS=_\nprintf '%s\\n' --token={HF}",
    f"set -x\nenv \\\n  HF_TOKEN={HF}\necho 'a\nHF_TOKEN={HF}\nb'",
]
UNMOVABLE = [
    f"#!/bin/bash\n{LITERAL}",
    f"#!/bin/bash\npython3 - <<'END'\nprint('{HF}')\nEND",
    f"#!/bin/bash\n#SBATCH --comment={HF}\ntrue",
    f"#!/bin/bash\n#SBATCH --export=HF_TOKEN={HF}\ntrue",
    f"#!/bin/bash\n#SBATCH --export=ALL,HOME=/tmp\necho {HF}",
    f"#!/bin/bash\necho $'\\t{HF}'",
    f"#!/bin/bash\necho ${HF}",
    f'#!/bin/bash\nf() {{ echo {HF}; }}\nenv -i bash -c "$(declare -f f); f"',
    f"#!/bin/bash\ncat <<A <<'B'\nx\nA\n{HF}\nB",
    f"#!/bin/bash\nfunction {HF} {{ true; }}",
    f"#!/bin/bash\nunset $(compgen -e)\necho {HF}",
    render.render(render.Recipe(f"echo {HF}", container="a.sif")).replace(" a.sif", " --cleanenv a.sif"),
    render.render(render.Recipe(f"echo {HF}", container="a.sif", variables=(("APPTAINER_CLEANENV", "1"),))),
    f"#!/usr/bin/env python3\nprint('{HF}')",
    f"#!/bin/tcsh\nsetenv HF_TOKEN {HF}",
]


def run_moved(home, text):
    """Move the script's tokens to files in this home, run it, and return it with its result."""
    names = {token: token.typed_name for token in rewriting.find(text)}
    assert [token.obstacle for token in names] == [""] * max(len(names), 1)
    (folder := home / ".gpu-portal/secrets").mkdir(parents=True, exist_ok=True)
    for token, name in names.items():
        (folder / name).write_text(f"{token.value}\n")
    moved = scripts.with_secrets(rewriting.with_variables(text, names), names.values())
    assert not any(token.value in moved for token in names)
    return moved, run(home, moved)


def run(home, text):
    shell, variables = text.partition("\n")[0][2:].split(), {"HOME": str(home), "PATH": "/usr/bin:/bin"}
    return subprocess.run([*shell, "-c", text], env=variables, text=True, capture_output=True, check=True)


def severities(problems):
    return [problem.severity for problem in problems if problem.code == "token"]


def post(api, body, key="", **more):
    sent = {"cluster": "trial", "script": f"#!/bin/bash\n{body}\n"} | more
    return api.post("/api/v1/jobs", sent, "application/json", headers={"Idempotency-Key": key} if key else {})


@pytest.mark.parametrize("shell", ["bash", "sh"])
@pytest.mark.parametrize("body", MOVABLE)
def test_the_moved_script_prints_what_the_typed_one_does(tmp_path, shell, body):
    text = f"#!/bin/{shell}\n{body}\n"
    moved, result = run_moved(tmp_path, text)
    shown = [line for line in result.stdout.splitlines() if not line.startswith(("TYPED_", "_="))]
    assert shown == [line for line in run(tmp_path, text).stdout.splitlines() if not line.startswith("_=")]
    assert set(severities(offline.check(text))) == {"note"}
    assert {problem.code for problem in offline.check(moved)} <= {problem.code for problem in offline.check(text)}


@pytest.mark.parametrize(
    "start",
    [
        f"#!/bin/bash\nset -ex\nexport HF_TOKEN={HF}  # mine",
        f"#!/bin/sh -x\n  HF_TOKEN='{HF}'\nexport HF_TOKEN",
        f"#!/bin/bash -x\n#SBATCH --export=ALL,HF_TOKEN={HF},A=1\n#SBATCH --time=5",
    ],
)
def test_a_traced_assignment_writes_no_token_to_the_log(tmp_path, start):
    moved, result = run_moved(tmp_path, f"{start}\nprintenv HF_TOKEN\n")
    assert result.stdout == f"{HF}\n"
    assert "+ printenv" in result.stderr
    assert HF not in result.stderr
    assert ("#SBATCH --export=ALL,A=1\n" in moved) == ("#SBATCH" in start)


def test_the_portal_and_the_check_command_agree_on_what_holds_a_job_back(app):
    user = app.user("alice")
    for text in UNMOVABLE:
        assert severities(offline.check(text)) == ["warning"], text
        assert severities(review(Proposal(user, app.cluster, text)).problems) == ["warning"], text
        with pytest.raises(Refused, match=r"Line \d seems to hold a token.*cannot move it, because.*Secrets page"):
            moving.plan(user, app.cluster, f"{text}\n", allow_unmovable=False)
    recipe = render.Recipe(f"echo {HF}", minutes=5, keep_going=Legs(50), conda="a", container="a.sif", sampled=True)
    for text in (render.render(recipe), f"#!/bin/bash\r\necho {HF}\r\n"):
        assert severities(offline.check(text)) == ["note"]
        assert severities(review(Proposal(user, app.cluster, text)).problems) == ["note"]


def test_a_program_that_sends_tokens_keeps_working_and_changes_no_secret(app, alice, tmp_path, monkeypatch):
    api, home, user = app.api("alice"), tmp_path / "trial/home/alice", app.user("alice")
    storing.store(user, app.cluster, "HF_TOKEN", WANDB)
    first = post(api, f"export HF_TOKEN={HF}\nprintenv HF_TOKEN", "one").json()
    name = Secret.objects.get(name__startswith="TYPED_HF_TOKEN_").name
    assert name in first["notice"]
    assert name in alice.get(f"/jobs/{first['id']}/").text
    assert post(api, f"export HF_TOKEN={OTHER}\nprintenv HF_TOKEN", "one").status_code == 409
    assert post(api, f"#SBATCH --time=never\necho {OTHER}").status_code == 422
    assert post(api, f"echo {OTHER}", secrets=["ABSENT"]).status_code == 422
    assert Secret.objects.count() == 2
    asked = {"command": ["printenv", "HF_TOKEN"], "variables": {"HF_TOKEN": OTHER}}
    second = api.post("/api/v1/runs", {"run": json.dumps(asked)}).json()
    with pytest.raises(ValidationError, match="Choose another"):
        storing.store(user, app.cluster, name, OTHER)

    monkeypatch.setattr(storing, "store", pytest.fail)  # From here on, nothing is written to the cluster.
    assert post(api, f"export HF_TOKEN={HF}\nprintenv HF_TOKEN", "one").json()["id"] == first["id"]
    third = post(api, f"echo {HF}").json()
    assert not stored_anywhere(app, HF)
    assert not stored_anywhere(app, OTHER)
    for sent, value in ((first, HF), (second, OTHER), (third, HF)):
        job = examined(app, Job.objects.get(pk=sent["id"]))
        assert (home / f"slurm-{job.remote_id}.out").read_text() == f"{value}\n"
    assert (home / ".gpu-portal/secrets/HF_TOKEN").read_text() == f"{WANDB}\n"


def test_a_token_is_stored_with_a_job_only_on_request_and_run_again_moves_it(app, alice):
    api = app.api("alice")
    assert "allow_tokens" in post(api, f"echo {HF}\n{LITERAL}").json()["detail"]
    job = Job.objects.get(pk=post(api, f"echo {HF}\n{LITERAL}", allow_tokens=True).json()["id"])
    assert job.script == f"#!/bin/bash\necho {HF}\n{LITERAL}\n"
    assert not Secret.objects.exists()
    again = retrying.run_again(job, "", "k")
    assert HF not in again.script
    assert LITERAL in again.script


def test_the_form_moves_it_also_on_submit_anyway_and_can_be_edited(app, alice):
    fields = SMALL | {"command": f"export HF_TOKEN={HF}\ntrue", "grid": f"key = {OTHER}, none"}
    assert "The portal moved tokens" in alice.post("/jobs/new/", fields, follow=True).text
    job = Job.objects.get()
    edited = alice.get(f"/jobs/new/?from={job.pk}")
    assert edited.context["script"] == job.script
    faulty = SMALL | {"command": f"echo {HF} )"}
    assert alice.post("/jobs/new/", faulty).status_code == 422
    assert alice.post("/jobs/new/", faulty | {"anyway": "1"}).status_code == 302
    assert alice.post("/jobs/paste/", {"cluster": "trial", "script": f"#!/bin/sh\necho {HF}"}).status_code == 302
    assert not stored_anywhere(app, HF)
    assert not stored_anywhere(app, OTHER)


def test_only_a_button_that_says_so_stores_a_token(app, alice):
    assert 'value="1">Submit anyway<' in alice.post("/jobs/new/", SMALL | {"command": "echo )"}).text
    fields = SMALL | {"command": f"echo {HF}\n{LITERAL}"}  # It is typed while that button is on the page.
    assert "seems to hold a token" in alice.post("/jobs/new/", fields | {"anyway": "1"}).text
    assert not stored_anywhere(app, OTHER)
    held = alice.post("/jobs/new/", fields).text
    assert 'value="with-unmovable">Submit anyway, and store the token<' in held
    assert ">Submit anyway<" not in held
    assert alice.post("/jobs/new/", fields | {"anyway": "with-unmovable"}).status_code == 302
    assert OTHER in Job.objects.get().script
    assert not stored_anywhere(app, HF)


def test_with_no_room_or_no_login_node_nothing_is_stored_or_lost(app, alice, monkeypatch):
    def go_down(*_arguments):
        raise Unavailable("The login node does not answer.")

    fields = SMALL | {"command": f"echo {HF}"}
    monkeypatch.setattr(storing, "_run", go_down)
    page = alice.post("/jobs/new/", fields | {"anyway": "1"})
    assert "could not be moved to a secret. The login node does not answer." in page.text
    assert "Submit with token" in page.text
    assert page.context["form"].recipe().command == f"echo {HF}"
    Secret.objects.bulk_create(Secret(owner=app.user("alice"), cluster="trial", name=f"K{n}") for n in range(50))
    assert "only 50 secrets. Delete one first." in alice.post("/jobs/new/", fields).text
    assert "only 50 secrets" in post(app.api("alice"), f"echo {HF}").json()["detail"]
    assert not stored_anywhere(app, HF)
    assert alice.post("/jobs/new/", fields | {"anyway": "with-tokens"}).status_code == 302
    assert HF in Job.objects.get().script


def test_a_secret_that_has_gone_is_stored_anew_and_a_new_key_breaks_nothing(app, alice, tmp_path, settings):
    api, folder = app.api("alice"), tmp_path / "trial/home/alice/.gpu-portal/secrets"
    job = Job.objects.get(pk=post(api, f"echo {HF}").json()["id"])
    (file := folder / Secret.objects.get().name).unlink()
    assert post(api, f"echo {HF}").status_code == 201
    assert file.read_text() == f"{HF}\n"
    settings.SECRET_KEY = made_up(50)
    assert retrying.run_again(job, "", "one").script == job.script
    storing.delete(job.owner, app.cluster, file.name)
    with pytest.raises(Refused, match="type the token again in place of"):
        retrying.run_again(job, "", "two")
    assert file.name not in app.request(f"echo {HF}").script
    assert [each.read_text() for each in folder.glob("TYPED_*")] == [f"{HF}\n"]


def test_a_session_moves_its_token_too(app, alice):
    api, form, image = app.api("alice"), reverse("interactive:new", args=["terminal"]), f"docker://me:{HF}@a.edu/a"
    assert alice.post(form, SMALL | {"container": image}).status_code == 302
    asked = {"app": "terminal", "gpus": 0, "cpus": 1, "memory": "1G"}
    assert api.post("/api/v1/sessions", asked | {"container": image}, "application/json").status_code == 201
    name = Secret.objects.get().name
    for job in Job.objects.all():
        assert job.script.index(render.secret_line(name)) < job.script.index(f'docker://me:"${{{name}}}"@a.edu/a')
        assert name in alice.get(job.get_absolute_url(), follow=True).text
    asked |= {"folder": f"/data/{HF}"}  # That is in an #SBATCH line.
    assert "allow_tokens" in api.post("/api/v1/sessions", asked, "application/json").json()["detail"]
    held = alice.post(form, SMALL | {"folder": asked["folder"]}).text
    assert "looks like a token" in held
    assert 'value="with-unmovable">Start anyway, and store the token<' in held
    assert "seems to hold a token" in alice.post(form, SMALL | {"folder": asked["folder"], "anyway": "1"}).text
    assert not stored_anywhere(app, HF)
    assert api.post("/api/v1/sessions", asked | {"allow_tokens": True}, "application/json").status_code == 201
    assert alice.post(form, SMALL | {"folder": asked["folder"], "anyway": "with-unmovable"}).status_code == 302


def test_a_token_in_a_template_from_an_earlier_release_goes_no_further_and_stops_no_course(app):
    course = course_of(app)
    student, lead = enrol(app, course), course.members.get(user=course.lead)
    typed = {name: [value] for name, value in (SMALL | {"command": f"export HF_TOKEN={HF}\ntrue"}).items()}
    published = JobTemplate.objects.create(owner=course.lead, title="Old", typed=typed, is_published=True)
    given = {"title": "Task", "instructions": "", "locked": ["command"], "is_published": True, "starters": []}
    assignments.save(task := Assignment(course=course), given, typed)
    told = course.lead.notices.filter(subject__contains="token")
    for _hour in range(2):
        presets.warn_owners()
        assert told.count() == 2
    staff, browser = app.browser(course.lead), app.browser(student.user)
    assert HF in staff.get(path := f"/jobs/new/?template={published.pk}").text
    assert "export HF_TOKEN=[secret]" in browser.get(path).text
    assert HF not in browser.get(path).text
    assert "have the token revoked" in staff.get(task.get_absolute_url()).text
    assert "have the token revoked" not in browser.get(task.get_absolute_url()).text
    assert presets.find(app.user("mallory"), str(task.template_id)) is None
    for member in (student, lead):
        job = assignments.start(task, member, "k", print)
        assert render.secrets_in(job.script) == (member.user.secrets.get().name,)
        assert retrying.locks(job) == ("command", "folder", "place")
    assert HF not in repr(list(Job.objects.values_list()))
    assert JobTemplate.objects.get(pk=published.pk).typed == typed

    for hidden in ({}, {"command": ["true"], "grid": [f"key = {HF}"]}, {"command": ["true"], "base": [UNMOVABLE[2]]}):
        with pytest.raises(ValidationError, match="students do not get"):
            assignments.job_from(course, presets.Preset("", "Old", "", typed | hidden))
    assignments.copy(task, course)
    copied = Assignment.objects.exclude(pk=task.pk).get()
    assert HF not in repr(copied.template.typed)
    publishing.check(task, course.lead, given, None)
    with pytest.raises(ValidationError, match="needs a token"):
        publishing.check(copied, course.lead, given, None)


def test_on_slurm_the_job_gets_it_and_slurm_keeps_nothing(app, lab):
    app.use(lab.site())
    bob = app.browser("bob")
    bob.get("/")
    app.tick()
    command = f"set -x\nexport HF_TOKEN={HF}\nsrun printenv HF_TOKEN >got-$SLURM_JOB_ID\n"
    command += "scontrol write batch_script $SLURM_JOB_ID - >kept-$SLURM_JOB_ID"
    fields = SMALL | {"command": command, "stdout": "typed-%j.out", "keep_going": "on", "time": "5m"}
    assert bob.post("/jobs/new/", fields).status_code == 302
    number, home = examined(app, Job.objects.get()).remote_id, lab.home("bob")
    assert (home / f"got-{number}").read_text() == f"{HF}\n"
    for name in (f"kept-{number}", f"typed-{number}.out"):
        assert "srun printenv" in (home / name).read_text()
        assert HF not in (home / name).read_text()
    assert not stored_anywhere(app, HF)
