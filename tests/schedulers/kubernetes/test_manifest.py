import json
import re
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from schedulers import documents
from schedulers.errors import Refused
from schedulers.kubernetes import manifest, resources
from schedulers.kubernetes.namespaces import Tenant
from schedulers.kubernetes.request import KubernetesRequest, parse, render

DCGM = (Path(__file__).parent / "dcgmproftester.yaml").read_text()
TEXT = st.text(st.sampled_from("$()") | st.characters(exclude_categories=["Cs"], exclude_characters="\0"), max_size=20)
CONTAINER = {"name": "c", "image": "x"}


def written(kind, spec, metadata=None):
    pod = {"metadata": metadata, "spec": {"containers": [CONTAINER], **spec}}
    head = {"apiVersion": "v1" if kind == "Pod" else "batch/v1", "kind": kind}
    return json.dumps(head | (pod if kind == "Pod" else {"spec": {"template": pod}}))


@given(
    st.builds(
        KubernetesRequest,
        image=st.just("python:3.12"),
        command=TEXT,
        name=TEXT.filter(bool),
        account=TEXT,
        env=st.dictionaries(st.sampled_from(["A", "no"]), TEXT),
        cpus=st.sampled_from([0.25, 1, 10]),
        memory_mib=st.integers(4, 10**6),
        gpus=st.integers(1, 8),
        gpu_type=st.sampled_from(["", "Tesla-T4", "1g.5gb", "A100-MIG-1g.5gb"]),
        time_limit_seconds=st.none() | st.integers(1, 10**7),
    )
)
def test_a_request_comes_back_from_its_manifest(request_):
    assert parse(render(request_)) == request_


def test_a_command_is_kept_from_the_kubelets_expansion():
    assert "echo $$(date) $$$ $HOME" in render(KubernetesRequest("x", "echo $(date) $$ $HOME"))


def test_an_uploaded_pod_is_summed_up():
    request = parse(DCGM.replace("\n", "\r\n").encode("utf-16"), trusted=True)
    assert (request.name, request.gpus, request.cpus, request.memory_mib) == ("dcgmproftester", 1, 1, 2048)
    sized = CONTAINER | {"resources": {"requests": {"cpu": "1500m", "memory": "1e9"}}}
    request = parse(written("Job", {"containers": [sized] * 2, "initContainers": [CONTAINER], "hostPID": False}))
    assert (request.cpus, request.memory_mib) == (3, 2048)


def test_a_container_that_asks_for_no_gpu_sees_none_even_through_an_alias():
    text = DCGM.replace("resources:", "env: &env []\n      resources:") + "    - {name: b, image: x, env: *env}\n"
    job = manifest.job(manifest.read(text, trusted=True), job_id="1", user="u", marker="m", portal="p", seconds=None)
    hidden = [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}]
    assert [each["env"] for each in job["spec"]["template"]["spec"]["containers"]] == [[], hidden]


@pytest.mark.parametrize(
    ("spec", "name"),
    [
        *(({key: True}, key) for key in ("hostNetwork", "hostPID", "hostIPC", "automountServiceAccountToken")),
        *(({key: "x"}, key) for key in ("serviceAccountName", "serviceAccount", "nodeName", "priorityClassName")),
        *(({"volumes": [{"name": "v", key: {}}]}, key) for key in ("hostPath", "secret", "projected", "nfs", "csi")),
        ({"ephemeralContainers": [CONTAINER]}, "ephemeralContainers"),
        ({"runtimeClassName": "kata"}, "runtimeClassName"),
        ({"tolerations": [{"operator": "Exists"}]}, "tolerations[0]"),
        ({"securityContext": {"sysctls": []}}, "sysctls"),
        ({"restartPolicy": "Always"}, "restartPolicy"),
        ({"hostnetwork": True}, "hostnetwork"),
        *(
            ({place: [CONTAINER | fields]}, f"{place}[0].{name}")
            for place in ("containers", "initContainers")
            for fields, name in [
                ({"securityContext": {"privileged": True}}, "securityContext.privileged"),
                ({"securityContext": {"seccompProfile": {"type": "Unconfined"}}}, "securityContext.seccompProfile"),
                ({"ports": [{"containerPort": 1, "hostPort": 1}]}, "ports[0].hostPort"),
                ({"envFrom": [{"secretRef": {}}]}, "envFrom[0].secretRef"),
                ({"env": [{"name": "A", "valueFrom": {"secretKeyRef": {}}}]}, "env[0].valueFrom.secretKeyRef"),
                ({"env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]}, "env[0], NVIDIA_VISIBLE_DEVICES"),
                ({"lifecycle": {"preStop": {"httpGet": {"host": "h"}}}}, "lifecycle.preStop.httpGet.host"),
                ({"resources": {"limits": {"amd.com/gpu": 1}}}, "resources.limits.amd.com/gpu"),
                ({"resources": {"limits": {"nvidia.com/gpu": 0.5}}}, "resources.limits.nvidia.com/gpu"),
                ({"resources": {"limits": {"memory": "512m"}}}, "resources.limits.memory"),
                ({"resources": {"limits": {"memory": "2GB"}}}, "resources.limits.memory"),
            ]
        ),
    ],
)
def test_what_reaches_past_a_pod_is_refused_by_name_even_for_an_admin(spec, name):
    for kind, trusted in (("Pod", False), ("Job", False), ("Pod", True)):
        with pytest.raises(Refused, match=re.escape(name)):
            parse(written(kind, spec), trusted=trusted)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (DCGM.replace("  containers:", "  containers: [{name: c, image: x}]\n  initContainers:"), "init.*SYS_ADMIN"),
        (DCGM.replace("Pod", "Deployment"), "kind Deployment"),
        (DCGM + "---\nkind: Secret", "kind Secret"),
        (DCGM + "---\n" + DCGM, "2 workloads"),
        (DCGM.replace("v1", "v2"), "apiVersion: v1"),
        (DCGM.replace("  containers", "  container"), "Did you mean containers"),
        ("", "not a Kubernetes manifest"),
        ("#!/bin/bash\necho hi", "not a Kubernetes manifest"),
        (written("Job", {}, {"annotations": {manifest.USER: "bob"}}), manifest.USER),
        (written("Pod", {}, {"labels": {manifest.ID: "1"}}), manifest.ID),
        (written("Pod", {}, {"ownerReferences": []}), "ownerReferences"),
        (written("Job", {}).replace('"template"', '"parallelism": 9, "template"'), "one pod"),
    ],
    ids=lambda value: value[-20:],
)
def test_other_manifests_are_refused_with_the_cause(text, words):
    with pytest.raises(Refused, match=words):
        parse(text)


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


@given(st.data(), st.sampled_from([None, False, 0, 1.5, "", "x", [], [None], [[]], ["x"], {}, {"a": None}, [{}]]))
def test_a_manifest_with_any_value_anywhere_is_read_or_refused(data, value):
    formed = render(KubernetesRequest("x", "y", "A b", {"A": "b"}, gpus=1, gpu_type="T4", time_limit_seconds=9))
    [document] = documents.load(data.draw(st.sampled_from([DCGM, formed])))
    holder, key = data.draw(st.sampled_from(list(places(document))))
    holder[key] = value
    with suppress(Refused):
        assert parse(json.dumps(document), trusted=True).image


@given(
    st.lists(st.text(max_size=40) | st.sampled_from(["a.b", "a-b", "A-b", "a_b"]), min_size=2, max_size=5, unique=True)
)
def test_every_tenant_has_a_valid_namespace_of_its_own(names):
    found = {Tenant(kind, name).namespace("p" * 16) for name in names for kind in ("user", "course")}
    assert len(found) == 2 * len(names)
    assert all(re.fullmatch(r"[a-z][a-z0-9-]{0,61}[a-z0-9]", each) for each in found)


def test_quantities():
    written_as = ["2", "500m", "1.5Gi", "1G", "1e3", "1E", 0.25]
    assert [float(resources.quantity(each)) for each in written_as] == [2, 0.5, 1.5 * 2**30, 1e9, 1e3, 1e18, 0.25]
