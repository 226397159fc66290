import os

import pytest

from accounts.models import AuditEvent
from jobs import presets
from jobs.forms import DEFAULTS
from jobs.models import Job, JobTemplate
from tests.support import need


def opened(client, key):
    return client.get(f"/jobs/new/?template={key}").context["form"].typed()


@pytest.mark.parametrize("key", sorted(set(presets.shipped()) - {"torchrun"}))
def test_a_shipped_template_has_no_problems(alice, key):
    found = alice.post("/jobs/check/", opened(alice, key)).context["review"]
    assert (found.problems, found.is_partial) == ([], False)


@pytest.mark.parametrize(
    ("key", "words"),
    [
        ("gpu-check", "GPUs given by Slurm: 0"),
        ("sweep", "lr=0.1 seed=1 loss="),
        ("pytorch", "step 200 loss 0.0"),
        ("torchrun", "rank 1 of 2"),
    ],
)
def test_a_shipped_template_runs(app, alice, key, words):
    fields = opened(alice, key)
    if "torch" in key:  # Else it would download torch.
        need("a venv with torch, named by TEST_TORCH_VENV", os.environ.get("TEST_TORCH_VENV"))
        fields |= {"environment_kind": "venv", "environment": os.environ["TEST_TORCH_VENV"]}
    alice.post("/jobs/new/", fields | ({"anyway": "1"} if key == "torchrun" else {}))
    job = app.until(Job.objects.get(), "completed", "failed", seconds=120)
    output = alice.get(f"/jobs/{job.pk}/log/stdout/").text
    assert (words in output, job.state, job.diagnosis) == (True, "completed", None), output


def test_the_torchrun_template_picks_whole_cards(app, lab):
    app.use(lab.site())
    alice = app.browser("alice")
    app.tick()
    assert "--gres=gpu:gtx1080ti:2\n" in alice.get("/jobs/new/?template=torchrun").context["script"]


def test_a_saved_template_is_its_owners_until_an_admin_publishes_and_locks_one(app, alice):
    admin, bob = app.browser(app.user("chief", admin=True)), app.browser("bob")
    own = alice.post("/jobs/new/", DEFAULTS | {"command": "echo mine", "save": "1"}).url
    alice.post(own, {"title": "Mine", "is_published": "on", "locked": "gpu"})
    mine = JobTemplate.objects.get()
    assert (mine.title, mine.is_published, mine.locked) == ("Mine", False, [])
    assert opened(alice, mine.pk)["command"] == ["echo mine"]
    assert bob.get(f"/jobs/new/?template={mine.pk}").status_code == 404

    url = admin.post("/jobs/new/", DEFAULTS | {"command": "echo lab", "time": "20 min", "save": "1"}).url
    admin.post(url, {"title": "Lab 1", "is_published": "on", "locked": ["gpu", "time"]})
    assert ("Lab 1" in bob.get("/jobs/templates/").text, bob.post(url, {"delete": "1"}).status_code) == (True, 404)
    fields = opened(bob, JobTemplate.objects.get(title="Lab 1").pk)
    bob.post(
        "/jobs/new/", fields | {"gpus": "4", "time": "5h", "command": "echo bob", "base": "#!/bin/sh\n#SBATCH -G4\n"}
    )
    script = Job.objects.get().script
    assert [each in script for each in ("--gres=gpu:1\n", "--time=00:20:00", "echo bob", "-G4")] == [
        True,
        True,
        True,
        False,
    ]
    admin.post(url, {"delete": "1"})
    assert AuditEvent.objects.filter(action__startswith="template.").count() == 2
