"""The forms, and every other page, for clusters with no shell."""

import io
import re
import zipfile

import pytest
import yaml
from django.core.files.uploadedfile import SimpleUploadedFile

from accounts.models import Account, AuditEvent, User
from clusters.site import Site, loading
from jobs.models import Job
from jobs.workloads import uploads
from jobs.workloads.forms import DEFAULTS
from jobs.workloads.models import Code
from monitor.benchmarks import running as benchmarks
from monitor.benchmarks.models import Run
from schedulers.ray import code
from tests.support import ROOT
from tests.support.people import day
from workspace.sessions import catalog

DCGM = (ROOT / "tests/schedulers/kubernetes/dcgmproftester.yaml").read_text()
POD = DCGM.partition("      securityContext")[0]


def example(letter):
    return loading.load(ROOT / f"examples/site-{letter}.toml")


@pytest.fixture
def unreached(app):
    """Sites D and E with their secret files missing, so that no call is ever made."""
    clusters = [cluster for letter in "de" for cluster in example(letter).clusters]
    assert not any((each.service.basic_file or each.service.token_file).exists() for each in clusters)
    shared = clusters[0].ray.model_copy(update={"person": "", "shared": True})
    app.use(Site(clusters=[clusters[0].model_copy(update={"ray": shared}), *clusters[1:]]))
    return app.browser("alice")


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return SimpleUploadedFile("Project.ZIP", buffer.getvalue())


def test_the_ray_form_sends_what_it_previews_and_can_be_copied(app, unreached):
    fields = DEFAULTS | {"cluster": "ray", "_once": "k", "command": "python main.py", "gpus": "0.5", "mail": ["END"]}
    fields |= {"source": "import lib\r\n", "pip": "numpy >= 2  # new\r\ntorch tqdm", "variables": 'export A="b: #c"'}
    upload = zipped({"project/lib.py": "", "project/data/a.txt": "a", "__MACOSX/project/._lib.py": ""})
    page = unreached.post("/workloads/new/", fields | {"attach": "1", "upload": upload})
    fields["kept"] = page.context["form"]["kept"].value()
    previewed = unreached.post("/workloads/preview/", fields).context["form"].script
    assert len({unreached.post("/workloads/new/", fields).url for _click in range(2)}) == 1
    job = Job.objects.get()
    asked = yaml.safe_load(job.script)
    assert (job.script, job.mail_events, asked["gpus"]) == (previewed, ["END"], 0.5)
    assert (asked["pip"], asked["env"]["A"]) == (["numpy >= 2", "torch", "tqdm"], "b: #c")
    files = code.read(uploads.archive_of(job.owner, code.digest_in(asked["working_dir"])))
    assert {name: each.content for name, each in files.items()} == {
        "lib.py": b"",
        "data/a.txt": b"a",
        "main.py": b"import lib\n",
    }
    assert unreached.get(f"/jobs/new/?from={job.pk}", follow=True).context["form"].script == job.script
    unreached.post(f"/jobs/{job.pk}/again/")
    assert [each.script for each in Job.objects.all()] == [job.script] * 2

    bob = app.browser("bob")
    assert "no longer has this job" in bob.post("/workloads/new/", fields).text
    assert "no longer has this job" in bob.post("/workloads/publish/", {"script": job.script, "clusters": "ray"}).text


def test_a_further_upload_adds_to_the_first_and_a_refused_one_loses_nothing(app, unreached):
    fields = DEFAULTS | {"cluster": "ray", "attach": "1"}
    for upload in (
        zipped({"project/lib.py": "old", "project/data/a.txt": "a"}),
        [SimpleUploadedFile("lib.py", b"new"), SimpleUploadedFile("train.py", b"t")],
        SimpleUploadedFile("data", b"A file may not take a folder's name."),
    ):
        page = unreached.post("/workloads/new/", fields | {"upload": upload})
        fields["kept"] = page.context["form"]["kept"].value()
    assert "the same name, 'data'" in page.context["form"].errors["upload"][0]
    files = code.read(uploads.archive_of(app.user("alice"), fields["kept"]))
    assert {name: each.content for name, each in files.items()} == {
        "data/a.txt": b"a",
        "lib.py": b"new",
        "train.py": b"t",
    }


def test_the_code_of_a_job_that_waits_is_not_dropped_for_room(app, unreached, monkeypatch):
    unreached.post("/workloads/new/", DEFAULTS | {"cluster": "ray", "command": "python main.py", "source": "1"})
    alice, needed = app.user("alice"), Code.objects.get().digest
    uploads.keep(alice, app.cluster, code.pack({"unused": b""}))
    monkeypatch.setattr(uploads, "MAX_BYTES_EACH", 150)
    newest = uploads.keep(alice, app.cluster, code.pack({"newest": b""}))
    assert set(Code.objects.values_list("digest", flat=True)) == {needed, newest}


def test_the_yaml_page_charges_what_is_chosen_or_says_why_not(app, unreached):
    app.user("alice").grants.create(cluster="ray", gpus=1, ends_on=day(9), slurm_account="ml-101", is_enrolment=True)
    plain, naming = "entrypoint: x\n", "entrypoint: x\naccount: ml-101\n"

    def post(script, account, **more):
        return unreached.post("/workloads/publish/", {"script": script, "clusters": "ray", "account": account, **more})

    assert "The YAML charges ml-101, but you chose your own access" in post(naming, "").text
    opened = post("", "", open="1", upload=SimpleUploadedFile("job.yaml", naming.encode()))
    assert opened.context["form"]["account"].value() == "ml-101"
    for script, account in ((naming, "ml-101"), (plain, "ml-101"), (plain, "")):
        post(script, account)
    assert [each.account for each in Job.objects.order_by("created_at")] == ["ml-101", "ml-101", ""]

    Account.objects.create(user=app.user("alice"), cluster="ray", is_ready=True)
    User.objects.filter(username="alice").update(standing_access=False)
    page = unreached.post(f"/jobs/{Job.objects.get(account='').pk}/again/", follow=True)
    assert "Your own access to this cluster has ended" in page.text
    assert Job.objects.count() == 3


@pytest.mark.parametrize(
    ("cluster", "changes", "field", "words"),
    [
        ("ray", {"command": ""}, "command", "required"),
        ("ray", {"gpus": "1.5"}, "gpus", "a fraction below 1"),
        ("ray", {"gpus": "0"}, "gpus", "Say how many"),
        ("ray", {"time": "30 days"}, "time", "at most 24 hours"),
        ("ray", {"pip": "-e ."}, "pip", "without pip's options"),
        ("ray", {"variables": "SEED"}, "variables", "as NAME=value"),
        ("ray", {"variables": "RAY_ADDRESS=x"}, "variables", "belongs to Ray"),
        ("ray", {"source": "1", "file_name": "../a.py"}, "file_name", "not inside"),
        ("ray", {"source": "1", "upload": lambda: zipped({"main.py": ""})}, "file_name", "already has 'main.py'"),
        ("ray", {"upload": lambda: SimpleUploadedFile("a.zip", b"text")}, "upload", "not a zip"),
        ("ray", {"account": "other"}, "account", "not open to you"),
        ("lab", {"gpus": "0.5"}, "gpus", "Only Ray gives fractions"),
        ("lab", {"image": "a b"}, "image", "with no spaces"),
        ("lab", {"source": "1", "command": ""}, "command", "Give the command"),
    ],
)
def test_a_fault_is_shown_at_its_field_and_the_rest_is_kept(unreached, cluster, changes, field, words):
    fields = DEFAULTS | {"cluster": cluster, "command": "true", "image": "busybox", "name": "<b>mine</b>"}
    page = unreached.post(
        "/workloads/new/", fields | {key: each() if callable(each) else each for key, each in changes.items()}
    )
    assert (page.status_code, "&lt;b&gt;mine" in page.text, Job.objects.count()) == (422, True, 0)
    assert words in page.context["form"].errors[field][0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_uploaded_yaml_opens_however_it_was_saved(unreached, encoding):
    upload = SimpleUploadedFile("pod.yaml", POD.replace("\n", "\r\n").encode(encoding))
    page = unreached.post("/workloads/publish/?cluster=lab", {"open": "1", "upload": upload})
    assert page.context["form"]["script"].value() == POD


def test_a_yaml_goes_to_every_chosen_cluster_or_to_none(app, kubernetes):
    app.use_clusters(
        kubernetes.site_text("one"), kubernetes.site_text("two", "cpus_per_person = 1\nnamespace_prefix = 'portal'")
    )
    alice, both = app.browser("alice"), {"clusters": ["one", "two"], "_once": "k"}
    large = POD.replace("limits:", "limits:\n          cpu: 2")
    assert "two: The job asks for 2 CPUs" in alice.post("/workloads/publish/", both | {"script": large}).text
    unknown = POD.replace("restartPolicy", "dnsPolicy: Nowhere\n  restartPolicy")
    assert "one: Kubernetes refused it" in alice.post("/workloads/publish/", both | {"script": unknown}).text
    assert "passed the dry run" in alice.post("/workloads/publish/", both | {"script": POD, "dry_run": "1"}).text
    assert "at least one cluster" in alice.post("/workloads/publish/", {"script": POD}).text
    assert not Job.objects.exists()
    for _click in range(2):
        alice.post("/workloads/publish/", both | {"script": POD})
    jobs = [app.until(each, "queued") for each in Job.objects.order_by("cluster")]
    assert [each.cluster for each in jobs] == ["one", "two"]
    kubernetes.kubelet.hold(jobs[0].remote_id, "ImagePullBackOff")
    app.tick()
    assert "It was given a node." in alice.get(f"/workloads/{jobs[0].pk}/events/").text
    assert "Cancel it first" in alice.post(f"/workloads/{jobs[0].pk}/delete/", follow=True).text
    assert not AuditEvent.objects.filter(action="job.trusted").exists()


def test_an_admins_dcgmproftester_is_audited_and_becomes_one_benchmark_run(app, kubernetes):
    app.use_clusters(kubernetes.site_text())
    admin = app.browser(app.user("chief", admin=True))
    admin.post("/workloads/publish/", {"script": DCGM, "clusters": "kubernetes"})
    job = app.until(Job.objects.get(), "queued")
    for _round in range(2):
        benchmarks.collect()
    assert (job.kind, Run.objects.get().job) == ("kubernetes", job)
    assert AuditEvent.objects.filter(action="job.trusted").count() == 1


def test_only_admins_get_the_benchmark_and_the_dashboard(app, unreached):
    admin, address = (
        app.browser(app.user("chief", admin=True)),
        "/workloads/publish/?cluster=lab&template=dcgmproftester",
    )
    assert (unreached.get(address).status_code, admin.get(address).context["form"]["script"].value()) == (404, DCGM)
    for client, is_shown in ((unreached, False), (admin, True)):
        assert ("dcgmproftester" in client.get("/jobs/templates/").text) is is_shown
        assert ('id="dashboard"' in client.get("/cluster/?cluster=ray").text) is is_shown


SHELL_PAGES = ["/files/", "/software/", "/sessions/", "/sessions/new/jupyter/", "/sessions/notebook/"]


def test_every_link_works_for_someone_with_no_shell(app, ray, kubernetes):
    app.use_clusters(ray.site_text(), kubernetes.site_text())
    admin = app.browser(app.user("chief", admin=True))
    admin.post("/workloads/publish/?cluster=kubernetes", {"script": POD, "clusters": "kubernetes"})
    job = app.until(Job.objects.get(), "queued")
    kubernetes.kubelet.start(job.remote_id)
    app.until(job, "running")
    seen = set(todo := ["/", "/cluster/?cluster=kubernetes"])
    while todo:
        page = admin.get(path := todo.pop(), follow=True)
        assert page.status_code == 200, path
        text = "" if page.streaming else page.text
        assert not re.search("sbatch|scontrol|sacct", text) or path.startswith("/help"), path
        for link in re.findall(
            r'(?:href|hx-get)="(/(?:jobs|cluster|workloads|benchmarks|files|software|sessions)/[^"]*)', text
        ):
            if (link := link.replace("&amp;", "&")) not in seen and "run=" not in link:
                seen.add(link)
                todo.append(link)
    assert {"/cluster/limits/?cluster=ray", f"/cluster/queue/{job.remote_id}/?cluster=kubernetes"} <= seen
    assert all("has no login node" in admin.get(each).text for each in SHELL_PAGES)
    assert catalog.offered(app.cluster) == {}


def test_someone_with_both_kinds_gets_the_shell_of_the_one_that_has_it(app):
    app.use(Site(clusters=[*example("d").clusters, *loading.trial().clusters]))
    alice = app.browser("alice")
    assert {alice.get(each).status_code for each in [*SHELL_PAGES, "/jobs/new/", "/jobs/paste/"]} == {200}
    assert {alice.get(f"{each}?cluster=ray").status_code for each in SHELL_PAGES} == {404}
    assert alice.get("/jobs/new/?cluster=ray").url == "/workloads/new/?cluster=ray"
    assert alice.post("/jobs/paste/", {"cluster": "ray", "script": "#!/bin/sh\n"}).status_code == 422


def test_a_running_batch_job_offers_a_shell_and_a_session_its_page(app, alice):
    job = app.until(app.request("sleep 60"), "running")
    assert f'formaction="/sessions/shell/" name="job" value="{job.remote_id}"' in alice.get(job.get_absolute_url()).text
    session = job.owner.sessions.create(job=job, cluster="trial", protocol="http")
    text = alice.get(job.get_absolute_url()).text
    assert (session.get_absolute_url() in text, "/sessions/shell/" in text) == (True, False)


@pytest.mark.parametrize(
    ("letter", "old", "new", "message"),
    [
        ("d", "https://ray", "http://ray", r"clusters\[0\].ray: The address must be written as https"),
        ("d", "https://ray", "https://me:secret@ray", "Credentials belong in a secret file"),
        ("d", 'dashboard_url = "https://', 'dashboard_url = "https://me:secret@', "cannot hold credentials"),
        ("d", "max_hours", "shared = true\nmax_hours", "only one of person, project and shared"),
        ("e", "10.20.0.0/24", "campus", "reachable_networks"),
        ("d", "basic_file", "ca_file", "either a file with Basic credentials"),
        ("d", 'transport = "ray"', "", r"and a \[clusters.ray\] section go together"),
        ("e", 'prefix = "portal"', 'prefix = "My Portal"', "kubernetes.namespace_prefix: The namespaces' prefix"),
    ],
)
def test_a_site_files_error_names_the_key(tmp_path, letter, old, new, message):
    (tmp_path / "site.toml").write_text((ROOT / f"examples/site-{letter}.toml").read_text().replace(old, new))
    with pytest.raises(loading.SiteError, match=message) as caught:
        loading.load(tmp_path / "site.toml")
    assert "me:secret" not in str(caught.value)
