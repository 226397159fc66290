"""A real kube-apiserver, etcd, scheduler and controller manager on loopback, with nodes that declare GPUs.

No container runs: tests play the kubelet. The portal's token has only the rights in examples/kubernetes-rbac.yaml.
"""

import json
import os
import secrets
import signal
import ssl
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import pytest
import yaml

from schedulers.https import Endpoint
from schedulers.kubernetes.backend import KubernetesBackend
from tests.support import ROOT, eventually, free_port, need
from tests.support.certificates import self_signed
from tests.support.kubelet import Kubelet
from tests.support.services import daemon

# Each node's labels and what it offers besides 16 CPUs and 64 GiB.
NODES = {
    "t4-1": ({"nvidia.com/gpu.product": "Tesla-T4"}, {"nvidia.com/gpu": "2"}),
    "a100-1": ({"nvidia.com/gpu.product": "NVIDIA-A100-SXM4-40GB"}, {"nvidia.com/mig-1g.5gb": "7"}),
    "cpu-1": ({}, {}),
}
_CONTROLLERS = "job,serviceaccount,resourcequota,garbagecollector,namespace,ttl-after-finished"


class Kubernetes:
    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self.ca_file, self._key_file = self_signed(folder, "api")
        self.token_file = folder / "token"
        self.endpoint = Endpoint(self.url, token_file=self.token_file, ca_file=self.ca_file)
        self._admin_token = secrets.token_hex(16)
        self.admin = httpx.Client(
            base_url=self.url,
            verify=ssl.create_default_context(cafile=self.ca_file),
            headers={"Authorization": f"Bearer {self._admin_token}"},
            timeout=30,
            trust_env=False,
        )
        self.kubelet = Kubelet(self, *self_signed(folder, "kubelet"))

    def backend(self, **options):
        return KubernetesBackend(self.endpoint, **options)

    def site_text(self, name="kubernetes", more=""):
        """One cluster of a site file. `more` goes into its [clusters.kubernetes] section."""
        return f"""
            [[clusters]]
            name = "{name}"
            transport = "kubernetes"
            status_calls_per_minute = 600
            [clusters.kubernetes]
            url = "{self.url}"
            token_file = "{self.token_file}"
            ca_file = "{self.ca_file}"
            {more}
        """

    def get(self, path, **params):
        return self.admin.get(path, params=params).raise_for_status().json()

    def create(self, path, body):
        response = self.admin.post(path, json=body)
        assert response.is_success, response.text
        return response.json()

    def patch(self, path, body):
        return self.admin.patch(path, json=body, headers={"Content-Type": "application/merge-patch+json"})

    def clear(self):
        for job in self.get("/apis/batch/v1/jobs")["items"]:
            path = "/apis/batch/v1/namespaces/{namespace}/jobs/{name}".format(**job["metadata"])
            self.admin.delete(path, params={"propagationPolicy": "Background"})
        eventually(lambda: not self.get("/api/v1/pods")["items"])

    @contextmanager
    def without_right(self, resource):
        """Takes the portal's rights to one kind of resource away for a while."""
        path = "/apis/rbac.authorization.k8s.io/v1/clusterroles/gpu-portal"
        rules, backend = self.get(path)["rules"], self.backend()
        self.patch(path, {"rules": [each for each in rules if resource not in each["resources"]]}).raise_for_status()
        try:
            eventually(backend.missing_rights)
            yield
        finally:
            self.patch(path, {"rules": rules}).raise_for_status()
            eventually(lambda: not backend.missing_rights())

    @contextmanager
    def running(self, programs):
        with ExitStack() as stack:

            def start(name, port, **flags):
                command = [programs / name, *(f"--{flag.replace('_', '-')}={value}" for flag, value in flags.items())]
                stack.enter_context(daemon(command, port, stop=signal.SIGKILL, cwd=self.folder, env={}))

            etcd_port = free_port()
            etcd, peer = f"http://127.0.0.1:{etcd_port}", f"http://127.0.0.1:{free_port()}"
            peers = {
                "listen_peer_urls": peer,
                "initial_advertise_peer_urls": peer,
                "initial_cluster": f"default={peer}",
            }
            start("etcd", etcd_port, data_dir="etcd", listen_client_urls=etcd, advertise_client_urls=etcd, **peers)
            start("kube-apiserver", self.port, etcd_servers=etcd, **self._api_flags())
            eventually(self._is_ready, 90)
            # These two serve nothing, so the port waited for is the API's.
            client = {"kubeconfig": self._kubeconfig(), "secure_port": 0, "leader_elect": "false", "kube_api_qps": 200}
            start("kube-scheduler", self.port, **client)
            start("kube-controller-manager", self.port, controllers=_CONTROLLERS, **client)
            stack.enter_context(self.kubelet.running())
            for name, (labels, offered) in NODES.items():
                self.add_node(name, labels, offered)
            self._admit_the_portal()
            eventually(lambda: self.admin.get("/api/v1/namespaces/default/serviceaccounts/default").is_success)
            yield self

    def add_node(self, name, labels, offered):
        resources = {"cpu": "16", "memory": "64Gi", "pods": "110", **offered}
        status = {
            "capacity": resources,
            "allocatable": resources,
            "conditions": [{"type": "Ready", "status": "True"}],
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self.kubelet.port}},
        }
        self.create("/api/v1/nodes", {"metadata": {"name": name, "labels": labels}, "status": status})

    def _api_flags(self):
        (self.folder / "tokens.csv").write_text(f"{self._admin_token},admin,admin,system:masters\n")
        return {
            "bind_address": "127.0.0.1",
            "advertise_address": "127.0.0.1",
            "endpoint_reconciler_type": "none",
            "secure_port": self.port,
            "tls_cert_file": self.ca_file,
            "tls_private_key_file": self._key_file,
            "token_auth_file": "tokens.csv",
            "authorization_mode": "RBAC",
            "service_account_issuer": self.url,
            "service_account_key_file": self._key_file,
            "service_account_signing_key_file": self._key_file,
            "service_cluster_ip_range": "10.0.0.0/24",
            "kubelet_preferred_address_types": "InternalIP",
            "allow_privileged": "true",
            "disable_admission_plugins": "TaintNodesByCondition",  # No node controller runs to lift the taint.
        }

    def _is_ready(self):
        with suppress(httpx.HTTPError):
            return self.admin.get("/readyz").is_success

    def _kubeconfig(self):
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": {"server": self.url, "certificate-authority": str(self.ca_file)}}],
            "users": [{"name": "admin", "user": {"token": self._admin_token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
            "current-context": "test",
        }
        (path := self.folder / "kubeconfig").write_text(json.dumps(config))
        return path

    def _admit_the_portal(self):
        for item in yaml.safe_load_all((ROOT / "examples/kubernetes-rbac.yaml").read_text()):
            api = "/api/v1" if item["apiVersion"] == "v1" else f"/apis/{item['apiVersion']}"
            inside = f"/namespaces/{item['metadata']['namespace']}" if "namespace" in item["metadata"] else ""
            plural = f"{item['kind'].lower()}s".replace("policys", "policies")
            self.create(f"{api}{inside}/{plural}?fieldValidation=Strict", item)
        path = "/api/v1/namespaces/gpu-portal-system/serviceaccounts/gpu-portal/token"
        self.token_file.write_text(self.create(path, {"spec": {"expirationSeconds": 86400}})["status"]["token"])


@pytest.fixture(scope="session")
def running_kubernetes():
    programs = os.environ.get("TEST_KUBERNETES_BIN", "")
    need("Kubernetes and etcd in TEST_KUBERNETES_BIN", programs and Path(programs, "kube-apiserver").exists())
    with tempfile.TemporaryDirectory() as folder, Kubernetes(Path(folder)).running(Path(programs)) as running:
        yield running


@pytest.fixture
def kubernetes(running_kubernetes):
    yield running_kubernetes
    running_kubernetes.clear()
