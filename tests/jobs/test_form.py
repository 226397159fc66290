import html
import re
from datetime import timedelta

import pytest
from django.http import QueryDict
from django.utils import timezone
from django.utils.html import strip_tags

from clusters import snapshots
from clusters.models import ClusterState, Login
from clusters.site import loading
from jobs.forms import DEFAULTS, JobForm
from jobs.models import Job
from schedulers.types import Association, Catalog, Node, Partition
from tests.support import ROOT

FORM = DEFAULTS | {"_once": "k", "command": "echo hello"}


def preview(client, **fields):
    response = client.post("/jobs/preview/", FORM | fields)
    return response, html.unescape(strip_tags(re.search(r'<pre id="script".*?</pre>', response.text, re.DOTALL)[0]))


def store_inventory(app, nodes, catalog):
    known = {"nodes": snapshots.NODES.dump_python(nodes), "catalog": snapshots.CATALOG.dump_python(catalog)}
    known |= {"nodes_at": timezone.now(), "catalog_at": timezone.now()}
    ClusterState.objects.update_or_create(name=app.cluster.name, defaults=known)


@pytest.mark.parametrize(
    ("site", "partition", "fitted", "pick", "gres", "words"),
    [
        ("a", "batch", {"": 4}, {"gpus": "2"}, "gpu:2", "1 = a quarter of a card, 24 GB"),
        (
            "b",
            "gpu-gen",
            {"gtx1080ti": 2, "rtx6000": 2},
            {"gpu": "rtx6000"},
            "gpu:rtx6000:1",
            "1 = a whole card, 11 GB",
        ),
        ("c", "openlab-queue", {"a100": 4}, {"gpus": "3"}, "gpu:3", "1 = a whole card, 80 GB"),
    ],
)
def test_each_example_site_gets_its_own_gres(app, site, partition, fitted, pick, gres, words):
    app.use(loading.load(ROOT / f"examples/site-{site}.toml"))
    node = Node("n1", [partition], "idle", True, 48, 0, 99_999, 0, fitted, {})
    store_inventory(app, [node], Catalog([Partition(partition)]))
    response, script = preview(app.browser("alice"), **pick)
    assert f"#SBATCH --partition={partition}\n#SBATCH --gres={gres}\n" in script
    assert words in response.text


@pytest.mark.parametrize("awaited", ["account", "group", "nodes"])
@pytest.mark.parametrize("path", ["/jobs/new/", "/sessions/new/jupyter/"])
@pytest.mark.parametrize(("link", "gpus"), [("", 1), ("?gpu=none", 0)])
def test_a_form_opened_before_gpus_are_on_offer_gets_one_unless_none_was_picked(app, awaited, path, link, gpus):
    app.use(loading.load(ROOT / "examples/site-c.toml"))
    alice = app.browser("alice")

    def learn(but=""):
        nodes = [Node("n1", ["batch"], "idle", True, 48, 0, 99_999, 0, {"a100": 4}, {})] * (but != "nodes")
        held = [Association(user="alice", account="staff", qos=["normal"])] * (but != "account")
        store_inventory(app, nodes, Catalog([Partition("batch", allow_groups=["gpu"])], associations=held))
        login = {"groups": ["gpu"] * (but != "group"), "due_at": timezone.now() + timedelta(1)}
        Login.objects.update_or_create(cluster=app.cluster.name, username="alice", defaults=login)

    learn(but=awaited)
    page = alice.get(path + link)
    assert not page.context["choices"].offers
    sent = re.findall(r'<input [^>]*name="gpu" [^>]*value="(\w*)"', page.text)
    learn()
    asked = "/jobs/preview/" if path == "/jobs/new/" else path
    update = alice.post(asked, FORM | {"gpu": sent}, headers={"HX-Request": "true"})
    assert update.context["choices"].offers
    assert update.context["recipe"].gpus == gpus


@pytest.mark.parametrize("transport", ["ssh", "rest"])
def test_choices_are_limited_to_what_the_user_may_have(app, lab, transport):
    app.use(lab.site(transport))
    clients = {name: app.browser(name) for name in ("alice", "bob", "carol")}
    for client in clients.values():
        client.get("/")
    app.tick()

    def offered(name, **fields):
        choices = preview(clients[name], **fields)[0].context["choices"]
        return (
            choices.accounts,
            "vision" in [each.name for each in choices.partitions],
            choices.counts[-1],
            choices.qos_names,
        )

    assert offered("alice") == (["normal", "course"], True, "4", ["normal", "short"])
    assert offered("alice", qos="short")[2] == "2"
    assert offered("alice", account="course") == (["normal", "course"], False, "1", ["normal"])
    assert offered("bob") == (["normal"], False, "4", ["normal", "short"])
    assert offered("carol", account="normal") == (["course"], False, "1", ["normal"])
    refused = clients["carol"].post("/jobs/new/", FORM | {"gpus": "2", "time": "3h"})
    assert set(refused.context["form"].errors) == {"gpus", "time"}
    assert "--partition=cpu\n" in preview(clients["bob"], gpu="none")[1]
    assert preview(clients["bob"], partition="cpu")[0].context["form"].typed()["gpu"] == ["none"]


def test_the_downloaded_script_runs_under_plain_sbatch(app, lab):
    app.use(lab.site())
    alice = app.browser("alice")
    alice.get("/")
    app.tick()
    lab.run("mkdir -p 'my work'; python3 -m venv --without-pip 'my env'", "alice")
    fields = {
        "folder": "~/my work",
        "modules": "cuda/12.0.0",
        "environment_kind": "venv",
        "environment": "~/my env",
        "stdout": "out",
    }
    fields |= {"gpu": "rtx6000", "command": 'echo "$PWD $CUDA_HOME $CUDA_VISIBLE_DEVICES"\r\nwhich python'}
    script = alice.post("/jobs/new/", FORM | fields | {"download": "1"}).text
    assert script == preview(alice, **fields)[1]
    lab.run("cd /tmp; sbatch --wait", "alice", script)
    assert (
        lab.run("cat 'my work/out'", "alice") == "/home/alice/my work /opt/cuda/12.0.0 2\n/home/alice/my env/bin/python"
    )


def test_the_previewed_script_is_the_one_submitted_and_a_double_click_makes_one_job(alice):
    first, second = (alice.post("/jobs/new/", FORM) for _click in range(2))
    assert first.url == second.url
    assert Job.objects.get().script == preview(alice)[1]
    assert alice.post("/jobs/new/", FORM | {"time": "2h"}).url != first.url


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *((field, "x\n#SBATCH --hold") for field in ("name", "folder", "stdout", "stderr", "environment", "modules")),
        *(
            (field, "x --hold")
            for field in ("partition", "account", "qos", "gpu", "gpus", "nodelist", "cluster", "mail")
        ),
        *((field, "1 --hold") for field in ("cpus", "memory", "time", "nodes", "tasks")),
        ("modules", "cuda; reboot"),
        ("environment", "--help"),
        ("folder", "$HOME/x"),
        ("time", "8 days"),
        ("memory", "1 TB"),
        ("cpus", "25"),
    ],
)
def test_bad_input_is_named_and_the_rest_is_kept(alice, field, value):
    response = alice.post("/jobs/new/", FORM | {"command": "python <keep>.py", field: value})
    assert list(response.context["form"].errors) == [field]
    assert "python &lt;keep&gt;.py</textarea>" in response.text
    assert not Job.objects.exists()


def test_a_pasted_script_is_submitted_as_sbatch_needs_it(app, alice):
    alice.post("/jobs/paste/", {"script": "\ufeff#!/bin/bash\r\n#SBATCH -J pasted\r\necho hi"})
    job = app.until(Job.objects.get(), "completed")
    assert (job.name, job.script) == ("pasted", "#!/bin/bash\n#SBATCH -J pasted\necho hi\n")


def test_a_pasted_script_that_sbatch_would_refuse_is_kept_with_its_line(alice):
    response = alice.post("/jobs/paste/", {"script": "#!/bin/bash\n#SBATCH --mem=1.5G\ntrain"})
    assert re.search(r"Line 2\..*--mem=1.5G is not valid", response.text)
    assert "--mem=1.5G\ntrain</textarea>" in response.text


@pytest.mark.parametrize("transport", ["ssh", "rest"])
def test_a_refusal_by_slurm_comes_back_on_the_form(app, lab, transport):
    app.use(lab.site(transport))
    alice = app.browser("alice")
    app.tick()
    url = alice.post(
        "/jobs/new/", FORM | {"nodes": "9", "gpus": "3", "mail": ["END"], "time": "2 days", "anyway": "1"}
    ).url
    app.work()
    response = alice.get(url, follow=True)
    form = response.context["form"]
    assert form.errors == {"nodes": ["This partition cannot give that many nodes. Ask for fewer."]}
    assert [form[name].value() for name in ("nodes", "gpus", "mail", "time", "command")] == [
        "9",
        "3",
        ["END"],
        "2 days",
        "echo hello",
    ]
    assert "Node count specification invalid" in response.text


def test_what_one_form_does_to_its_fields_reaches_no_other(app):
    def make():
        return JobForm(app.request("true").owner, QueryDict())

    def marks(form):
        field = form.fields["mail"]
        return field.required, field.choices, field.widget.choices, field.widget.attrs, field.validators

    before, changed = repr(marks(make())), make().fields["mail"]
    changed.required = True
    changed.choices.append(("X", "x"))
    changed.widget.choices.append(("Y", "y"))
    changed.widget.attrs["disabled"] = True
    changed.validators.append(print)
    assert repr(marks(make())) == before
