"""A secret reaches its job, and is in no script, row or log that others read."""

import json
import random
import string
import subprocess
from dataclasses import replace

import pytest
from django.apps import apps
from django.core import mail
from django.test import Client
from hypothesis import given
from hypothesis import strategies as st

from accounts import tokens
from accounts.models import ProblemReport
from clusters.site.interactive import App
from core import masking
from courses import rights, student_jobs
from courses.help import questions
from jobs import importing
from jobs.checks.review import Proposal, apply_fix, review
from jobs.curves import sources
from jobs.forms import DEFAULTS
from jobs.models import Job, JobTemplate
from jobs.secrets import hiding, scripts, storing
from operations.logs import without_secrets
from schedulers.slurm import render
from schedulers.slurm.legs import Legs
from tests.support import eventually
from tests.support.courses import course_of, enrol
from tests.support.forms import Form
from tests.workspace.sessions.driving import configure, started


def made_up(length, letters=string.ascii_letters + string.digits):
    return "".join(random.Random(length).choices(letters, k=length))


HF, WANDB, PLAIN = f"hf_{made_up(34)}", made_up(40, "0123456789abcdef"), f"p'$`\\\"{made_up(20)}"
SMALL = DEFAULTS | {"gpu": "none", "memory": "1 GB", "cpus": "1", "sampled": ""}


def stored_anywhere(app, value):
    rows = [list(model._base_manager.values_list()) for model in apps.get_models()]
    return value[-12:] in repr([rows, app.tasks, [message.body for message in mail.outbox]])


def examined(app, job):
    app.until(job, "completed", "failed")
    return eventually(lambda: app.tick() or Job.objects.filter(pk=job.pk, examine_at=None).first())


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (f"login(token='{HF}')", "HF_TOKEN"),
        (f"\x1b[32m{HF}", "HF_TOKEN"),
        (f"wandb login --relogin {WANDB}", "WANDB_API_KEY"),
        (f'os.environ["WANDB_API_KEY"] = "{WANDB}"', "WANDB_API_KEY"),
        (f"- name: COMET_API_KEY\n  value: {made_up(25)}", "COMET_API_KEY"),
        (f"git clone https://ghp_{made_up(36)}@example.edu/a", "GITHUB_TOKEN"),
        (f"sk-proj-{made_up(60)}", "OPENAI_API_KEY"),
    ],
)
def test_a_token_is_known_by_its_shape_or_its_place(text, name):
    [token] = masking.find(text)
    assert token.name == name
    assert masking.mask(text) == without_secrets(text) == f"{text[: token.start]}[secret]{text[token.end :]}"


def test_what_only_resembles_a_token_is_left_alone():
    text = f"""git checkout {WANDB}; export HF_TOKEN=hf_{"x" * 34} A_TOKEN=$(cat f) EOS_TOKEN=end_of_the_whole_sequence
        MY_SECRET=/home/ada/.secret-2024-abcdefgh task-{made_up(40)}
        hf_hub_download A_TOKEN=tokenizer_v2_final_best.json"""
    assert masking.mask(text) == text


@given(st.integers(1, len(PLAIN) - 1))
def test_a_secret_that_is_cut_or_wrapped_cannot_be_read(cut):
    masker, value = hiding.Masker(frozenset([PLAIN])), PLAIN.encode()
    assert masker.mask_tail(value[cut:] + b" next\n", is_cut=True) == b" next\n"
    assert masker.mask_tail(b"a " + value[:cut], is_cut=False) in (b"a [secret]", b"a " + value[: min(cut, 3)])
    assert max(PLAIN[:cut], PLAIN[cut:], key=len) not in masker.mask(f"{PLAIN[:cut]}\n{PLAIN[cut:]}\n")


def test_storing_replacing_and_deleting(app, alice, tmp_path):
    folder, api = tmp_path / "trial/home/alice/.gpu-portal/secrets", app.api("alice")
    page = alice.post("/jobs/secrets/", {"name": "PATH", "value": HF})
    assert "uses a variable of that name" in page.text
    assert HF not in page.text
    assert "one word" in alice.post("/jobs/secrets/", {"name": "A", "value": "two long words"}).text
    Form(alice, "/jobs/secrets/", "Store it").send(name="HF_TOKEN", value=f' export HF_TOKEN="{HF}"\n')
    assert (folder / "HF_TOKEN").read_text() == f"{HF}\n"
    assert [path.stat().st_mode & 0o777 for path in (folder, folder / "HF_TOKEN")] == [0o700, 0o600]
    assert api.put("/api/v1/secrets/HF_TOKEN", {"value": PLAIN}, "application/json").json()["name"] == "HF_TOKEN"
    assert api.put("/api/v1/secrets/a;b", {"value": PLAIN}, "application/json").status_code == 422
    (folder / "BY_HAND").write_text(WANDB)
    assert [item["name"] for item in api.get("/api/v1/secrets").json()["items"]] == ["BY_HAND", "HF_TOKEN"]
    assert app.api("bob").get("/api/v1/secrets").json()["items"] == []
    assert api.delete("/api/v1/secrets/HF_TOKEN").status_code == 204
    assert not any(PLAIN in path.read_text() or HF in path.read_text() for path in folder.iterdir())
    assert not stored_anywhere(app, HF)
    assert not stored_anywhere(app, PLAIN)
    body = {"cluster": "trial", "script": "#!/bin/sh\necho ${#BY_HAND}\n"}
    refused = api.post("/api/v1/jobs", body | {"secrets": ["HF_TOKEN"]}, "application/json")
    assert "You have no secret HF_TOKEN" in refused.json()["detail"]
    assert api.post("/api/v1/jobs", body | {"secrets": ["BY_HAND"]}, "application/json").status_code == 201
    assert api.get(f"/api/v1/jobs/{examined(app, Job.objects.get()).pk}").json()["state"] == "completed"
    assert (folder.parent.parent / "slurm-1.out").read_text() == "40\n"


def test_others_read_no_secret_even_after_it_was_replaced(app, tmp_path):
    course = course_of(app)
    user = enrol(app, course).user
    student, staff = app.browser(user), app.browser(course.lead)
    storing.store(user, app.cluster, "MY_KEY", PLAIN)
    filler = student_jobs.TAIL_BYTES - 100  # So that staff's part of the log starts inside the first value.
    command = f"""echo "$MY_KEY"; printf '%{filler}s\\n' ''; cat token; echo "ValueError: bad $MY_KEY"; exit 1"""
    (tmp_path / "trial/home" / user.cluster_username / "token").write_text(f"{HF}\n")
    fields = SMALL | {"command": command, "secrets": "MY_KEY", "account": course.account, "mail": "FAIL"}
    assert student.post("/jobs/new/", fields).status_code == 302
    job = examined(app, Job.objects.get())
    assert job.diagnosis["evidence"][-1] == "ValueError: bad [secret]"
    assert PLAIN[-12:] in student.get(f"/jobs/{job.pk}/log/stdout/").text
    for change in (lambda: None, lambda: storing.store(user, app.cluster, "MY_KEY", WANDB)):
        change()
        page = staff.get(f"/courses/{course.pk}/jobs/{job.pk}/").text
        assert "[secret]\nValueError: bad [secret]" in page
        assert PLAIN[-6:] not in page
    storing.delete(user, app.cluster, "MY_KEY")
    question = student.post("/jobs/report/", {"job": job.pk, "text": f"Is {HF} wrong?"}).url
    Form(staff, question, "Pass it to the admins").send()
    assert ProblemReport.objects.get().log_tail.endswith("[secret]\nValueError: bad [secret]\n")
    assert not stored_anywhere(app, HF)
    assert not stored_anywhere(app, PLAIN)


@pytest.mark.parametrize(
    "body",
    [
        f"export HF_TOKEN={HF}\nprintenv HF_TOKEN",
        f"#SBATCH --export=ALL,HF_TOKEN={HF}\nprintenv HF_TOKEN",
        f"huggingface-cli login --token {HF}\nprintenv HF_TOKEN",
        f"if true; then\nexport HF_TOKEN='{HF}'\nfi\nprintenv HF_TOKEN",
        f'# it\'s here\ntoken="{HF}"; echo $token',
        f"sh -c 'echo {HF}'",
        f"cat <<END\n{HF}\nEND",
        f"python3 - <<'END'\nprint('{HF}')\nEND",
    ],
)
def test_a_moved_token_leaves_a_script_that_does_the_same(app, tmp_path, body):
    proposal = Proposal(app.user("alice"), app.cluster, f"#!/bin/bash\n{body}\n")
    [problem] = [problem for problem in review(proposal).problems if problem.code == "token"]
    moved = apply_fix(proposal, problem.key)
    assert HF not in moved
    assert importing.form_for(Proposal(proposal.user, app.cluster, moved)).recipe().secrets == ("HF_TOKEN",)
    home = {"HOME": tmp_path / "trial/home/alice", "PATH": "/usr/bin:/bin"}
    assert subprocess.check_output(["bash", "-c", moved], env=home, text=True) == f"{HF}\n"


def test_a_typed_token_is_noticed_before_anything_is_stored(app, alice):
    fields = SMALL | {"command": f"export HF_TOKEN={HF}\ntrue"}
    assert "Move it to the secret HF_TOKEN" in alice.post("/jobs/check/", fields).text
    assert "seems to hold a token" in alice.post("/jobs/new/", fields | {"save": "1"}).text
    pasted = {"from_editor": "1", "script": f"#!/bin/bash\necho {HF}\n"}
    imported = alice.post("/jobs/new/", pasted).context["form"].typed()
    assert alice.post("/jobs/new/", imported | {"command": "true"}).status_code == 302
    assert not stored_anywhere(app, HF)


def test_a_token_is_moved_in_a_locked_form_too(app, alice):
    saved = JobTemplate.objects.create(owner=app.user("alice"), typed={"time": ["1h"]}, locked=["time"])
    fields = SMALL | {"command": f"export HF_TOKEN={HF}\ntrue", "template": str(saved.pk)}
    held_back = fields | {"command": f"{fields['command']} ("}
    page = alice.post("/jobs/new/", held_back)
    form = Form(alice, "/jobs/new/", "Move it to the secret HF_TOKEN", page).send(command=fields["command"])
    moved = form.context["form"]
    assert (moved.recipe().command, moved.recipe().secrets, moved.locked[0]) == ("true", ("HF_TOKEN",), "time")
    assert "Replace my secret HF_TOKEN with it" in alice.post("/jobs/check/", fields).text


def test_the_checks_still_see_past_the_portals_own_lines(app):
    text = render.render(render.Recipe("python3 absent.py", secrets=("A_KEY",), same_code=True))
    codes = {problem.code for problem in review(Proposal(app.user("alice"), app.cluster, text)).problems}
    assert codes == {"no-secret", "missing-file"}


def test_it_reaches_srun_a_container_and_a_kernel_and_slurm_keeps_nothing(app, lab, docker_archive):
    app.use(lab.site())
    bob = app.browser("bob")
    bob.get("/")
    app.tick()
    assert bob.post("/jobs/secrets/", {"name": "MY_KEY", "value": PLAIN}).status_code == 302
    assert "Permission denied" in lab.run("cat ~bob/.gpu-portal/secrets/MY_KEY 2>&1 || true", "alice")
    lab.run("apptainer build -F --sandbox /tmp/keyed docker-archive:///tmp/small.tar 2>&1", "bob")
    for number, fields in enumerate([{"command": "srun printenv MY_KEY"}, {"command": 'echo "$MY_KEY"'}]):
        fields |= {"secrets": "MY_KEY", "stdout": "key-%j.out", "container": "/tmp/keyed" * number}
        job = examined(app, Job.objects.get(pk=bob.post("/jobs/new/", SMALL | fields).url.split("/")[2]))
        assert PLAIN in (lab.home("bob") / f"key-{job.remote_id}.out").read_text()
    session = started(app, bob, "jupyter", gpu="none", secrets="MY_KEY")
    ask = f"curl -s --unix-socket /tmp/gpu-portal-*/socket -H 'Authorization: token {session.report['token']}'"
    kernel = json.loads(lab.run(f"{ask} -XPOST http://localhost/api/kernels", "bob"))["id"]
    assert f"MY_KEY={PLAIN}" in lab.run(
        f"tr '\\0' '\\n' </proc/$(pgrep -nf 'ipykernel.*{kernel}.jso[n]')/environ", "bob"
    )
    kept = lab.run(f"ps -eww -o args; cat $(find /lab/state/ctld -path '*/job.{session.job.remote_id}/*' -type f)")
    assert "secrets/MY_KEY" in kept  # This is the script, which Slurm keeps beside the job's environment.
    assert PLAIN[-12:] not in kept
    assert not stored_anywhere(app, PLAIN)


def test_a_secret_that_is_pasted_into_a_question_or_a_report_is_masked(app):
    course = course_of(app)
    user, pasted = enrol(app, course).user, f"wandb: bad key {WANDB}, why?"
    storing.store(user, app.cluster, "WANDB_API_KEY", WANDB)
    seat = rights.seat(user, course.pk)
    question = questions.ask(seat, pasted)
    questions.reply(seat, question, pasted)
    app.browser(user).post("/jobs/report/", {"text": pasted})
    api = Client(headers={"Authorization": f"Bearer {tokens.issue_token(user)}"})
    assert api.post("/api/v1/problems", {"text": pasted}, "application/json").status_code == 201
    assert {each.text for each in [*question.posts.all(), *user.reports.all()]} == {"wandb: bad key [secret], why?"}
    assert not stored_anywhere(app, WANDB)


def test_a_secret_is_added_to_a_job_that_keeps_going_and_nothing_else_changes():
    recipe = render.Recipe("python3 train.py", minutes=5, keep_going=Legs(50), venv="~/venvs/a")
    assert scripts.with_secrets(render.render(recipe), ["A_KEY"]) == render.render(replace(recipe, secrets=("A_KEY",)))


def test_submit_anyway_stores_no_token_that_was_taken_out_of_the_command(app, alice):
    pasted = {"from_editor": "1", "script": f"#!/bin/bash\necho {HF}\n"}
    imported = alice.post("/jobs/new/", pasted).context["form"].typed()
    assert alice.post("/jobs/new/", imported | {"command": "python3 absent.py", "anyway": "1"}).status_code == 302
    assert not stored_anywhere(app, HF)


def test_a_key_in_the_sites_own_app_stops_no_session(app):
    site_app = App(name="viewer", title="Viewer", command=f"VIEWER_API_KEY={WANDB} viewer", protocol="terminal")
    configure(app, apps=[site_app])
    assert app.api("alice").post("/api/v1/sessions", {"app": "viewer"}, "application/json").status_code == 201


@pytest.mark.parametrize("token", [HF, WANDB, WANDB[:24]])
def test_a_token_beside_a_number_is_not_stored_as_a_metrics_name(token):
    run, log = sources.Run(), f"step 1 {token} 0.1 loss 2.0 MulticlassF1Score 0.5\nstep  loss  {token}\n".encode()
    run.feed(run.add_log("log", "stdout"), log, len(log), has_ended=True)
    assert list(run.curves()) == ["loss", "multiclassf1score"]
    assert token[-12:].lower() not in repr(run)


def test_staff_read_no_token_among_a_sweeps_values(app):
    course = course_of(app)
    fields = SMALL | {"command": "true", "grid": f"key = {HF}", "account": course.account, "anyway": "with-tokens"}
    app.browser(enrol(app, course).user).post("/jobs/new/", fields)
    job = examined(app, Job.objects.get())
    page = app.browser(course.lead).get(f"/courses/{course.pk}/jobs/{job.pk}/").text
    assert ("key = [secret]" in page, HF in page) == (True, False)


def test_the_checks_see_a_missing_secret_and_the_gap_that_a_draft_left(app):
    def codes(script, **fields):
        body = {"cluster": "trial", "script": f"#!/bin/bash\n{script}\n"} | fields
        return {
            each["code"]
            for each in app.api("alice").post("/api/v1/checks", body, "application/json").json()["problems"]
        }

    assert codes("true", secrets=["HF_TOKEN"]) - codes("true") == {"no-secret"}
    assert codes("export HF_TOKEN=[secret]") - codes("export HF_TOKEN=") == {"token-left-out"}
