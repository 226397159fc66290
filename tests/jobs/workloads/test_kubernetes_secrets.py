"""On Kubernetes, a secret reaches its owner's jobs by reference, and is in nothing that the portal stores."""

import base64
import json
import re

import pytest
from django.core import signing
from django.core.exceptions import ValidationError
from django.urls import reverse
from hypothesis import given
from hypothesis import strategies as st

from accounts.models import User
from core import worker_calls
from jobs.models import Job
from jobs.secrets import fingerprints, hiding, on_kubernetes, storing
from jobs.workloads import log_copying
from jobs.workloads.forms import DEFAULTS
from jobs.workloads.models import LogBlock
from jobs.workloads.publishing import publish
from operations.personal import erasing
from schedulers.errors import Refused, Unavailable
from schedulers.kubernetes import manifest, request
from schedulers.kubernetes.api import SECRET, Api
from tests.jobs.test_secrets import PLAIN, WANDB, stored_anywhere
from tests.jobs.workloads.test_doctor import finding
from tests.jobs.workloads.test_grants import run, until
from tests.jobs.workloads.test_logs import copy_now, downloaded
from tests.jobs.workloads.test_pages import DCGM, example
from tests.support.courses import course_of, enrol
from tests.support.forms import Form
from tests.support.people import member, surname
from workers.tasks import CALLS

POD = """
apiVersion: v1
kind: Pod
metadata: {annotations: {gpu-portal/secrets: "%s"}}
spec:
  initContainers: [{name: i, image: x}]
  containers: [{name: c, image: x, env: [{name: MY_KEY, value: typed}]}]
"""
REFERENCE = {"name": "MY_KEY", "valueFrom": {"secretKeyRef": {"name": SECRET, "key": "MY_KEY"}}}


@pytest.fixture
def cluster(app, kubernetes):
    app.use_clusters(kubernetes.site_text())
    yield app.cluster
    for found in kubernetes.get("/api/v1/secrets", fieldSelector=f"metadata.name={SECRET}")["items"]:
        kubernetes.admin.delete("/api/v1/namespaces/{namespace}/secrets/{name}".format(**found["metadata"]))


def kept(kubernetes, login):
    """Return what the user's Secret holds, or None if there is none."""
    found = kubernetes.admin.get(f"/api/v1/namespaces/portal-user-{login}/secrets/{SECRET}")
    if found.status_code == 404:
        return None
    return {key: base64.b64decode(value).decode() for key, value in found.json()["data"].items()}


def test_a_ticked_secret_reaches_the_pod_and_no_row_even_if_the_job_prints_it(app, kubernetes, cluster):
    alice, api, kubelet = app.browser("alice"), app.api("alice"), kubernetes.kubelet
    assert 'href="/jobs/secrets/"' in alice.get("/notices/", follow=True).text
    Form(alice, "/jobs/secrets/", "Store it").send(name="MY_KEY", value=PLAIN)
    assert kept(kubernetes, "alice")["MY_KEY"] == PLAIN
    assert 'name="secrets" value="MY_KEY"' in alice.get("/workloads/new/").text
    fields = DEFAULTS | {"image": "x", "command": "env", "gpu": "none", "secrets": "MY_KEY"}
    assert alice.post("/workloads/new/", fields).status_code == 302
    job = app.until(Job.objects.get(), "queued")
    pod = kubelet.pod(job.remote_id)
    assert pod["spec"]["containers"][0]["env"][0] == REFERENCE
    assert PLAIN[-12:] not in repr([pod, kubernetes.get("/apis/batch/v1/jobs")])

    about = {key: pod["metadata"][key] for key in ("name", "namespace", "uid")} | {"kind": "Pod"}
    said = {"Unhealthy": f"Readiness probe failed: bad {PLAIN}", "Failed": "Error: couldn't find key MY_KEY in Secret"}
    for reason, message in said.items():
        event = {"metadata": {"generateName": "e"}, "involvedObject": about, "reason": reason, "message": message}
        kubernetes.create(f"/api/v1/namespaces/{about['namespace']}/events", event)
    events = alice.get(reverse("workloads:events", args=[job.pk])).text
    assert "probe failed: bad [secret]" in events
    assert PLAIN[-12:] not in events
    assert "A secret or a ConfigMap that it needs is missing" in events

    kubelet.start(job.remote_id, f"caf\u00e9\nkey={PLAIN[:9]}".encode())
    app.until(job, "running")
    copy_now(app)
    assert downloaded(app, job) == "caf\u00e9\n".encode()
    kubelet.write(job.remote_id, f"{PLAIN[9:]}\n".encode())
    copy_now(app)
    api.put("/api/v1/secrets/MY_KEY", {"value": WANDB}, "application/json")  # The job still has the first value.
    assert kept(kubernetes, "alice")["MY_KEY"] == WANDB
    assert api.delete("/api/v1/secrets/MY_KEY").status_code == 204
    assert list(kept(kubernetes, "alice")) == [fingerprints.FILE]
    kubelet.finish(job.remote_id, 1, f"ValueError: bad {PLAIN}".encode())
    job = until(app, job, state="failed", examine_at=None)
    assert downloaded(app, job).decode() == "caf\u00e9\nkey=[secret]\nValueError: bad [secret]"
    assert job.diagnosis["evidence"][-1] == "ValueError: bad [secret]"
    assert PLAIN[-12:].encode() not in b"".join(LogBlock.objects.values_list("data", flat=True))
    assert not stored_anywhere(app, PLAIN)
    assert not stored_anywhere(app, WANDB)
    assert "You have no secret MY_KEY" in alice.post("/workloads/new/", fields).text


def test_the_api_gives_a_secret_to_its_owners_jobs_alone(app, kubernetes, cluster):
    alice, bob = app.api("alice"), app.api("bob")
    assert alice.put("/api/v1/secrets/MY_KEY", {"value": PLAIN}, "application/json").json()["cluster"] == cluster.name
    assert [item["name"] for item in alice.get("/api/v1/secrets").json()["items"]] == ["MY_KEY"]
    assert bob.get("/api/v1/secrets").json()["items"] == []
    asked = {"run": json.dumps({"command": ["env"], "secrets": ["MY_KEY"]})}
    assert "You have no secret MY_KEY" in bob.post("/api/v1/runs", asked).json()["detail"]
    job = app.until(Job.objects.get(pk=alice.post("/api/v1/runs", asked).json()["id"]), "queued")
    assert REFERENCE in kubernetes.kubelet.pod(job.remote_id)["spec"]["containers"][0]["env"]
    by_hand = (POD % "").replace("{name: MY_KEY, value: typed}", json.dumps(REFERENCE))
    with pytest.raises(ValidationError, match=r"secretKeyRef is not allowed.*gpu-portal/secrets"):
        publish(user=app.user("bob"), clusters=[cluster], source=by_hand, key="k")


def test_a_value_is_encrypted_on_its_way_to_a_worker_and_never_comes_back(app, cluster, settings, monkeypatch):
    user, seen = app.user("alice"), []

    def through_a_broker(task, _seconds):
        [call], [question] = [each for each in CALLS if each.name == task.name], task.arguments
        seen.extend([signing.loads(question, salt=call.name), answer := call.answer(question)])
        return answer

    settings.BROKER_URL = "memory://"
    monkeypatch.setattr(worker_calls, "_is_in_a_task", lambda: False)
    monkeypatch.setattr(worker_calls, "_result_of", through_a_broker)
    storing.store(user, cluster, "MY_KEY", WANDB)
    storing.refresh(user, cluster)
    assert hiding.masked_message(user, f"Why is {WANDB} wrong?") == "Why is [secret] wrong?"
    assert len(seen) == 6
    assert WANDB[-12:] not in repr(seen)
    opened = [on_kubernetes._unseal(each) for each in re.findall(r"gAAAA[\w=-]+", repr(seen))]
    assert [WANDB in each for each in opened] == [True, False]  # Only a fingerprint comes back.


def test_a_namespace_that_people_share_gets_none(app, kubernetes, cluster):
    course = course_of(app)
    student, reason = enrol(app, course).user, "share one namespace"
    browser = app.browser(student)
    assert reason in browser.get("/workloads/new/").text
    page = browser.get("/jobs/secrets/").text
    assert reason in page
    assert "Store it" not in page
    with pytest.raises(Refused, match=reason):
        storing.store(student, cluster, "MY_KEY", PLAIN)
    student = member(app, student)
    storing.store(student, cluster, "MY_KEY", PLAIN)
    with pytest.raises(ValidationError, match=f"{reason}.*Charge it to your own access"):
        run(app, student, secrets=["MY_KEY"], account=course.account)
    assert run(app, student, secrets=["MY_KEY"]).account == ""

    storing.store(admin := app.user("chief", admin=True), cluster, "MY_KEY", PLAIN)
    trusted = DCGM.replace("metadata:\n", "metadata:\n  annotations: {gpu-portal/secrets: MY_KEY}\n", 1)
    with pytest.raises(ValidationError, match="all admins share"):
        publish(user=admin, clusters=[cluster], source=trusted, key="k")


def test_erasure_deletes_it_and_a_names_next_holder_cannot_use_it(app, kubernetes, cluster):
    first, second, third = (surname() for _name in range(3))
    erased, moved, unknown = (app.user(name) for name in (first, second, third))
    for user in (erased, moved, unknown):
        storing.store(user, cluster, "MY_KEY", PLAIN)
    kubernetes.patch(  # As if the database had yet to be restored.
        f"/api/v1/namespaces/portal-user-{third}/secrets/{SECRET}",
        {"metadata": {"annotations": {"gpu-portal/owner": "999999-0"}}},
    )
    User.objects.filter(pk=erased.pk).update(is_active=False)
    erased.accounts.update(due_at=None)
    erasing.erase(erased, by=None)
    app.work()
    assert kept(kubernetes, first) is None
    assert kept(kubernetes, second)["MY_KEY"] == PLAIN
    assert kept(kubernetes, third)["MY_KEY"] == PLAIN

    User.objects.filter(pk=moved.pk).update(username="moved", cluster_username="moved", email="")
    heir = User.objects.create(username=second, cluster_username=second, standing_access=True)
    heir.secrets.create(cluster=cluster.name, name="MY_KEY")  # They had one of that name under their own earlier name.
    assert "You have no secret MY_KEY" in app.until(run(app, heir, secrets=["MY_KEY"]), "failed").note
    on_kubernetes.drop_abandoned()
    assert kept(kubernetes, second) is None


def test_a_key_that_another_tool_wrote_is_deleted_and_never_inherited(app, kubernetes, cluster):
    storing.store(user := app.user("alice"), cluster, "MY_KEY", PLAIN)
    path = f"/api/v1/namespaces/portal-user-alice/secrets/{SECRET}"
    kubernetes.patch(path, {"stringData": {"MY_KEY": WANDB, "OTHER": WANDB}}).raise_for_status()
    storing.delete(user, cluster, "MY_KEY")
    assert sorted(kept(kubernetes, "alice")) == [fingerprints.FILE, "OTHER"]
    assert "data" not in Api(kubernetes.endpoint).secret_heads(fieldSelector=f"metadata.name={SECRET}")[0]
    kubernetes.patch(path, {"metadata": {"annotations": {"gpu-portal/owner": "999999-0"}}}).raise_for_status()
    storing.store(user, cluster, "MY_KEY", PLAIN)
    assert kept(kubernetes, "alice") == {"MY_KEY": PLAIN, fingerprints.FILE: fingerprints.of(PLAIN)}


def test_copying_outlasts_an_older_releases_yaml_and_a_deleted_secret(app, kubernetes, cluster):
    storing.store(user := app.user("alice"), cluster, "MY_KEY", PLAIN)
    old, waiting = (app.until(run(app, user, gpus=0, secrets=names), "queued") for names in ([], ["MY_KEY"]))
    Job.objects.filter(pk=old.pk).update(script=f"{old.script}noLongerAllowed: 1\n")
    kubernetes.kubelet.start(old.remote_id, b"hello\n")
    log_copying.catch_up(app.until(old, "running"))
    assert downloaded(app, old) == b"hello\n"
    kubernetes.admin.delete(f"/api/v1/namespaces/portal-user-alice/secrets/{SECRET}")
    log_copying.catch_up(waiting)  # It has written nothing that would need masking.
    kubernetes.kubelet.start(waiting.remote_id, f"{PLAIN}\n".encode())
    app.until(waiting, "running")
    with pytest.raises(Unavailable, match="cannot be masked"):
        log_copying.catch_up(waiting)


def test_a_role_without_the_right_is_named_and_no_log_is_stored_unmasked(app, kubernetes, cluster, caplog):
    storing.store(user := app.user("alice"), cluster, "MY_KEY", PLAIN)
    job, plain = (app.until(run(app, user, gpus=0, secrets=names), "queued") for names in (["MY_KEY"], []))
    with kubernetes.without_right("secrets"):
        found, page = finding(app), app.browser(user).get("/jobs/secrets/").text
        kubernetes.kubelet.start(job.remote_id, f"{PLAIN}\n".encode())
        kubernetes.kubelet.start(plain.remote_id, b"hello\n")
        copy_now(app)
        assert list(LogBlock.objects.values_list("copy", flat=True)) == [plain.pk]
        caplog.clear()
        erasing.wipe(leaver := app.user(surname()))
        app.work()
        assert User.objects.get(pk=leaver.pk).is_erased
        assert "no right to keep secrets" in caplog.text
    assert found.level == "warn"
    assert found.text.startswith("people cannot use secrets")
    assert "kubernetes-rbac.yaml" in found.fix
    assert "no right to keep secrets on this cluster" in page
    assert "kubernetes-rbac.yaml" in page
    app.until(job, "running")
    copy_now(app)
    assert downloaded(app, job) == b"[secret]\n"


def test_ray_says_why_it_has_none(app):
    app.use(example("d"))
    reason = "every job on a Ray can read"
    assert reason in app.browser("alice").get("/jobs/secrets/").text
    assert reason in app.api("alice").put("/api/v1/secrets/A", {"value": PLAIN}, "application/json").text
    with pytest.raises(ValidationError, match=reason):
        run(app, app.user("alice"), secrets=["A"])


def test_each_container_gets_the_named_secrets_in_place_of_a_variable():
    job = manifest.job(manifest.read(POD % "MY_KEY, MY_KEY"), job_id="1", user="", marker="", portal="", seconds=None)
    pod = job["spec"]["template"]["spec"]
    for container in [*pod["initContainers"], *pod["containers"]]:
        assert [each for each in container["env"] if each["name"] == "MY_KEY"] == [REFERENCE]
    asked = request.KubernetesRequest("x", secrets=["A", "B"])
    assert request.parse(request.render(asked)) == asked


@pytest.mark.parametrize(("names", "words"), [("NVIDIA_VISIBLE_DEVICES", "pick GPUs"), (".fingerprints", "names of")])
def test_the_annotation_takes_only_names_that_are_harmless(names, words):
    with pytest.raises(Refused, match=words):
        manifest.read(POD % names)


@given(st.sets(st.integers(0, 70), max_size=6), st.booleans())
def test_a_log_is_masked_wherever_a_poll_cuts_it(cuts, is_deleted):
    masker = hiding.Masker(frozenset([] if is_deleted else [PLAIN]), fingerprints.parse(fingerprints.of(PLAIN)))
    log, copied, place = b"\xff a=%s\r%s p" % (PLAIN.encode(), PLAIN.encode()), b"", {"at": 0}
    for end in [*sorted(cuts), 99]:
        for data, after in masker.mask_stream([(log[place["at"] : end], {"at": end})], is_whole=end == 99):
            copied, place = copied + data, after
    assert copied == b"\xff a=[secret]\r[secret] p"


def test_storing_one_value_again_and_again_forgets_no_other():
    lines = fingerprints.of(PLAIN)
    for _time in range(fingerprints.MOST):
        lines = fingerprints.added(lines, WANDB)
    assert hiding.Masker(fingerprints=fingerprints.parse(lines)).mask(f"{PLAIN} {WANDB}") == "[secret] [secret]"


def test_only_kubernetes_refuses_the_name_that_picks_its_gpus():
    assert storing.checked_name("NVIDIA_VISIBLE_DEVICES")


def test_a_long_log_with_no_blank_is_masked_in_bounded_pieces():
    pieces = ((b"p" * 2**16, {"at": number}) for number in range(40))
    sizes = [len(data) for data, _place in hiding.Masker(frozenset([PLAIN])).mask_stream(pieces, is_whole=True)]
    assert sum(sizes) == 40 * 2**16
    assert max(sizes) == hiding.MOST_HELD_BYTES + 2**16
