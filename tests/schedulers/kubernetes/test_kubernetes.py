"""Against a real API server, scheduler and controller manager. The tests play the kubelet."""

import json
from datetime import UTC, datetime, timedelta
from functools import partial
from ipaddress import ip_address, ip_network
from pathlib import Path

import pytest

from schedulers.errors import Refused, Unavailable
from schedulers.kubernetes import api, policy, wording
from schedulers.kubernetes.namespaces import Tenant
from schedulers.types import Action, JobSpec, Quota, State
from tests.schedulers import drivers
from tests.support import eventually

DCGM = (Path(__file__).parent / "dcgmproftester.yaml").read_text()
NETWORKING = "/apis/networking.k8s.io/v1"
POD = "{apiVersion: v1, kind: Pod, metadata: {name: p%s}, spec: {containers: [{name: c, image: x%s}]%s}}"


@pytest.fixture
def cluster(kubernetes):
    return drivers.Kubernetes(kubernetes)


def apply_quota(backend, user, account="", **quota):
    backend.apply_quota(JobSpec("", account=account, quota=Quota(**quota)), as_user=user)


def says(cluster, job_id, words):
    return eventually(lambda: words in (job := cluster.status(job_id)).reason and job)


def test_an_admins_dcgmproftester_is_bound_to_a_gpu_node_and_a_students_copy_is_refused(cluster):
    with pytest.raises(Refused, match="SYS_ADMIN"):
        cluster.send(DCGM)
    trusted = JobSpec(DCGM, is_trusted=True, quota=Quota(gpus=1))
    with pytest.raises(Refused, match="Only an admin"):
        cluster.backend.submit(trusted, as_user="alice", marker="m")
    with pytest.raises(Refused, match="SYS_ADMIN"):
        cluster.send(DCGM, "root")
    job_id = cluster.backend.submit(trusted, as_user="root", marker="m")
    pod = cluster.kubelet.pod(job_id)
    assert (pod["metadata"]["namespace"], pod["spec"]["nodeName"]) == ("portal-trusted", "t4-1")
    assert pod["spec"]["containers"][0]["securityContext"] == {"capabilities": {"add": ["SYS_ADMIN"]}}
    assert [each["name"] for each in pod["spec"]["volumes"]] == ["gpu-portal-shm"]  # So no service account's token.
    cluster.kubelet.finish(job_id, log=b"26137.8 gflops\n")
    job = cluster.wait(job_id, State.COMPLETED)
    assert (job.name, job.gpus, cluster.output(job)) == ("dcgmproftester", {"Tesla-T4": 1}, "26137.8 gflops\n")
    now = datetime.now(UTC)
    assert cluster.backend.ended_between(now - timedelta(minutes=1), now) == [job]


def test_pod_security_admission_refuses_what_the_portals_own_check_might_miss(cluster, monkeypatch):
    monkeypatch.setattr(policy, "check_pod", lambda *_, **__: None)
    with pytest.raises(Refused, match=r"PodSecurity.*SYS_ADMIN"):
        cluster.send(DCGM)
    assert cluster.backend.queue() == []


@pytest.mark.parametrize(
    ("parts", "field", "words"),
    [
        ((", namespace: portal-user-bob", "", ""), "script", "namespace portal-user-bob is not allowed"),
        (("", ", imagePullPolicy: Sometimes", ""), "script", "imagePullPolicy: Unsupported value"),
        (("", ", env: [{name: A, valeu: b}]", ""), "script", "unknown field.*valeu"),
        (("", ", workingDir: [a]", ""), "script", "workingDir"),
        (("", ", resources: {limits: {cpu: 17}}", ""), "cpus", "no node has more than 16"),
        (("", ", resources: {requests: {memory: 65Gi}}", ""), "memory", "more than 65536 MiB"),
        (("", ", resources: {limits: {nvidia.com/mig-3g.20gb: 1}}", ""), "gpus", "are: 1g.5gb, Tesla-T4"),
        (("", ", resources: {limits: {nvidia.com/gpu: 3}}", ""), "gpus", "more than 2"),
        (("", "", ", nodeSelector: {disk: ssd}"), "nodelist", "disk=ssd"),
        ((", annotations: {gpu-portal/account: none}", "", ""), "account", "course none"),
    ],
)
def test_a_dry_run_refuses_with_the_cause(cluster, parts, field, words):
    with pytest.raises(Refused, match=words) as refusal:
        cluster.backend.dry_run(JobSpec(POD % parts), as_user="alice")
    assert refusal.value.field == field


def test_a_dry_run_leaves_nothing_and_a_marker_makes_one_job(cluster, monkeypatch):
    spec = JobSpec(POD % ("", "", ""))
    cluster.backend.dry_run(spec, as_user="alice")
    assert cluster.backend.queue() == []
    ids = [cluster.backend.submit(spec, as_user="alice", marker=marker) for marker in "aab"]
    monkeypatch.setattr(api, "PAGE", 1)
    assert sorted(job.job_id for job in cluster.backend.queue()) == sorted(ids[1:])
    assert ids[0] == ids[1] != ids[2]


def test_a_courses_quota_binds_its_members_together(cluster, kubernetes):
    course, quota = Tenant("course", "CS 480/680"), {"gpus": 1, "cpus": 4, "memory_mib": 8192}
    name = course.namespace("portal")
    apply_quota(cluster.backend, "alice", course.name, members=["alice", "bob"], **quota)
    before = kubernetes.get(f"/api/v1/namespaces/{name}")
    apply_quota(cluster.backend, "bob", course.name, members=["bob", "alice"], **quota)
    assert kubernetes.get(f"/api/v1/namespaces/{name}") == before
    for user, asked, field in [
        ("carol", {}, "account"),
        ("alice", {"gpus": 2}, "gpus"),
        ("alice", {"gpus": 2, "gpu_type": "1g.5gb"}, "gpus"),
        ("alice", {"cpus": 4.5}, "cpus"),
        ("alice", {"memory_mib": 8193}, "memory"),
    ]:
        with pytest.raises(Refused) as refusal:
            cluster.submit(user, account=course.name, **asked)
        assert refusal.value.field == field

    slices = {"account": course.name, "gpus": 1, "gpu_type": "1g.5gb"}
    first = cluster.wait(cluster.run(**slices), State.RUNNING)
    assert (first.account, first.nodes, first.gpus) == (course.name, "a100-1", {"1g.5gb": 1})
    second = cluster.submit("bob", **slices)
    assert says(cluster, second, wording.QUOTA_FULL).state is State.QUEUED
    apply_quota(cluster.backend, "bob", course.name, members=["bob"])
    assert cluster.kubelet.pod(second)["spec"]["nodeName"] == "a100-1"
    with pytest.raises(Refused, match="no place"):
        cluster.submit("alice", account=course.name)


def test_a_pod_gets_shared_memory_as_large_as_its_memory_unless_it_brings_its_own(cluster):
    pod = cluster.kubelet.pod(cluster.submit(memory_mib=6144))["spec"]
    assert pod["volumes"] == [{"name": "gpu-portal-shm", "emptyDir": {"medium": "Memory", "sizeLimit": "6Gi"}}]
    assert pod["containers"][0]["volumeMounts"] == [{"name": "gpu-portal-shm", "mountPath": "/dev/shm"}]
    own = POD % ("", ", volumeMounts: [{name: m, mountPath: /dev/shm/}]", ", volumes: [{name: m, emptyDir: {}}]")
    assert [each["name"] for each in cluster.kubelet.pod(cluster.send(own))["spec"]["volumes"]] == ["m"]


def test_a_namespace_lets_nothing_in_and_only_public_and_named_networks_out(cluster, kubernetes):
    apply_quota(kubernetes.backend(reachable=["10.20.0.0/24"]), "dana")
    name = "portal-user-dana"
    [rules] = [each["spec"] for each in kubernetes.get(f"{NETWORKING}/namespaces/{name}/networkpolicies")["items"]]
    assert (rules["podSelector"], rules["policyTypes"]) == ({}, ["Ingress", "Egress"])
    assert "ingress" not in rules
    names, addresses = rules["egress"]
    assert {each["port"] for each in names["ports"]} == {53}

    def is_open(address):
        blocks = (each["ipBlock"] for each in addresses["to"])
        inside = lambda network: ip_address(address) in ip_network(network)  # noqa: E731
        return any(inside(each["cidr"]) and not any(map(inside, each.get("except", []))) for each in blocks)

    tried = ["198.51.100.7", "2001:db8::1", "10.20.0.9", "10.244.1.5", "192.168.1.1", "169.254.0.9", "fd00::1"]
    assert list(filter(is_open, tried)) == tried[:3]


def test_with_the_role_of_the_first_release_no_job_is_sent_and_the_fix_is_named(cluster, kubernetes):
    assert cluster.backend.missing_rights() == []
    with kubernetes.without_right("networkpolicies"):
        assert cluster.backend.missing_rights() == ["create networkpolicies", "patch networkpolicies"]
        with pytest.raises(Unavailable, match=r"apply this release's examples/kubernetes-rbac.yaml.*networkpolicies"):
            apply_quota(cluster.backend, "erin")


def test_a_namespace_that_is_not_the_portals_is_left_alone(cluster, kubernetes):
    kubernetes.create("/api/v1/namespaces", {"metadata": {"name": "portal-user-taken"}})
    with pytest.raises(Refused, match="not the portal's"):
        apply_quota(cluster.backend, "taken")


def test_the_shipped_role_reads_no_other_secret_and_writes_only_to_the_portals_namespaces(kubernetes):
    portal = api.Api(kubernetes.endpoint)
    with pytest.raises(Unavailable, match="403"):
        portal.get("/api/v1/secrets")
    with pytest.raises(Unavailable, match="403"):
        portal.get("/api/v1/namespaces/portal-user-alice/secrets/another")
    pod = {"metadata": {"name": "p"}, "spec": {"containers": [{"name": "c", "image": "x"}]}}

    def refusal():  # A policy takes a moment to come into force.
        return "only to its own" in portal.call("POST", "/api/v1/namespaces/default/pods?dryRun=All", json=pod).text

    eventually(refusal)
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": api.SECRET}}
    with pytest.raises(Refused, match="only to its own"):
        portal.apply(f"/api/v1/namespaces/default/secrets/{api.SECRET}", secret)
    with pytest.raises(Unavailable, match="lacks a right"):
        portal.create("/api/v1/namespaces/portal-user-alice/secrets", secret | {"metadata": {"name": "another"}})
    with pytest.raises(Refused, match="only to its own"):
        apply_quota(kubernetes.backend(prefix="other"), "alice")


def test_what_goes_wrong_is_said_in_plain_words(cluster):
    unpulled, crashing = cluster.submit(), cluster.send(POD % ("", "", ", restartPolicy: OnFailure"))
    greedy, slow = cluster.submit(), cluster.submit(time_limit_seconds=60)
    cluster.kubelet.hold(unpulled, "ImagePullBackOff")
    cluster.kubelet.crash_loop(crashing, log=b"Traceback\n")
    cluster.kubelet.finish(greedy, 137, reason="OOMKilled")
    cluster.kubelet.start(slow, b"epoch 1\n", seconds_ago=61)
    assert says(cluster, unpulled, "image cannot be pulled").state is State.QUEUED
    assert list(cluster.backend.new_output(unpulled, as_user="alice", place={})) == []
    assert cluster.output(says(cluster, crashing, "crashes each time")) == "Traceback\n"
    job = cluster.wait(greedy, State.OUT_OF_MEMORY)
    assert (job.exit_code, job.reason) == (137, "It used more memory than it asked for. Ask for more.")
    assert cluster.output(cluster.wait(slow, State.TIMEOUT)) == "epoch 1\n"

    started_at = cluster.status(crashing).started_at
    cluster.backend.cancel(crashing, as_user="alice")
    assert cluster.wait(crashing, State.CANCELLED).started_at == started_at


def test_a_retry_past_the_jobs_time_limit_is_stopped_by_advance_and_not_by_reading(cluster, kubernetes):
    spec = {"restartPolicy": "Never", "activeDeadlineSeconds": 600, "containers": [{"name": "c", "image": "x"}]}
    job = {"apiVersion": "batch/v1", "kind": "Job", "spec": {"backoffLimit": 1, "template": {"spec": spec}}}
    backend, job_id = cluster.backend, cluster.send(json.dumps(job))
    cluster.kubelet.finish(job_id, 1, ran_seconds=601)

    def stored():
        return kubernetes.get("/apis/batch/v1/jobs", labelSelector=f"gpu-portal/id={job_id}")["items"][0]

    asked = eventually(lambda: (job := stored())["status"].get("failed") and job["spec"])
    queue = backend.queue()
    assert stored()["spec"] == asked
    assert backend.advance(queue)
    cluster.wait(job_id, State.TIMEOUT)


def test_a_pod_that_crashes_too_often_or_is_removed_fails_its_job(cluster, kubernetes):
    crashing, drained = cluster.send(POD % ("", "", ", restartPolicy: OnFailure")), cluster.run()
    cluster.kubelet.crash_loop(crashing, restarts=policy.MAX_RETRIES)
    kubernetes.admin.delete(
        f"/api/v1/namespaces/portal-user-alice/pods/{cluster.kubelet.pod(drained)['metadata']['name']}"
    )
    assert says(cluster, crashing, "failed each time").state is State.FAILED
    assert says(cluster, drained, "pod was removed").state is State.FAILED


def test_events_tell_of_waiting_and_of_the_node(cluster):
    first, second = cluster.run(gpus=2), cluster.run(starts=False)

    def words():
        return [each.words for each in cluster.backend.events(second, as_user="alice")]

    eventually(lambda: cluster.waits_for in words())
    cluster.kubelet.finish(first)
    eventually(lambda: "It was given a node." in words())
    assert "Its pod was made." in words()


def test_a_cancelled_job_keeps_its_log_until_its_owner_deletes_it(cluster):
    job_id, backend = cluster.run(), cluster.backend
    for call in (backend.events, backend.delete, partial(backend.new_output, place={})):
        with pytest.raises(Refused, match="owner"):
            call(job_id, as_user="bob")
    with pytest.raises(Refused, match="Cancel it first"):
        backend.delete(job_id, as_user="alice")
    with pytest.raises(Refused, match="Only cancelling"):
        backend.operate(Action.HOLD, job_id, as_user="root", reason="")
    backend.operate(Action.CANCEL, job_id, as_user="root", reason="")
    assert cluster.output(cluster.wait(job_id, State.CANCELLED)) == "fine\n"
    backend.delete(job_id, as_user="alice")
    assert backend.history([job_id]) == []


def test_nodes_show_their_gpus_and_why_they_are_closed(cluster, kubernetes):
    cluster.run(gpus=3, gpu_type="1g.5gb")
    kubernetes.patch("/api/v1/nodes/t4-1", {"spec": {"unschedulable": True}}).raise_for_status()
    try:
        nodes = {node.name: node for node in cluster.backend.nodes()}
    finally:
        kubernetes.patch("/api/v1/nodes/t4-1", {"spec": {"unschedulable": None}})
    assert {name: (node.state, node.gpus, node.gpus_free) for name, node in nodes.items()} == {
        "a100-1": ("mixed", {"1g.5gb": 7}, {"1g.5gb": 4}),
        "t4-1": ("drain", {"Tesla-T4": 2}, {"Tesla-T4": 0}),
        "cpu-1": ("idle", {}, {}),
    }
    assert (nodes["a100-1"].cpus_free, nodes["a100-1"].memory_free_mib) == (14, 63 * 1024)
