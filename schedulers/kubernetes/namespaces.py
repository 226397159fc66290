"""Keeps a namespace for each user and course, with its quota, members, network policy and Pod Security admission."""

import hashlib
import json
import re
import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

from schedulers.errors import Refused, Unavailable, safe_to_repeat
from schedulers.https import Json
from schedulers.kubernetes import resources
from schedulers.kubernetes.api import Api
from schedulers.kubernetes.manifest import PORTAL, slug
from schedulers.types import Quota

MEMBERS = "gpu-portal/members"
QUOTA = "gpu-portal"
SETTLE_SECONDS = 5
# Everything, and the parts of it where a cluster's pods, nodes and metadata service are.
_PRIVATE = {
    "0.0.0.0/0": ["10.0.0.0/8", "100.64.0.0/10", "169.254.0.0/16", "172.16.0.0/12", "192.168.0.0/16"],
    "::/0": ["fc00::/7", "fe80::/10"],
}


@dataclass(frozen=True)
class Tenant:
    kind: Literal["user", "course", "trusted"]
    name: str = ""

    def namespace(self, portal: str) -> str:
        """Return the name. One that Kubernetes cannot hold gets a digest after two dashes, which no other has."""
        if self.kind == "trusted":
            return f"{portal}-trusted"
        plain = slug(self.name, 24)
        digest = (
            "" if plain and plain == self.name else f"--{hashlib.sha256(ascii(self.name).encode()).hexdigest()[:10]}"
        )
        return f"{portal}-{self.kind}-{plain}{digest}"


def check_prefix(portal: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9]{0,15}", portal):
        raise ValueError("The namespaces' prefix is up to 16 lower-case letters and digits, such as portal.")
    return portal


def ensure(api: Api, portal: str, tenant: Tenant, quota: Quota, profiles: set[str], reachable: Collection[str]) -> None:
    """Create the tenant's namespace, or bring it up to date."""
    name = tenant.namespace(portal)
    path = f"/api/v1/namespaces/{name}"
    if (present := api.get(path)) and resources.labels_of(present).get(PORTAL) != portal:
        raise Refused(f"The namespace {name} exists and is not the portal's. An admin must remove it.", field="account")
    level = "privileged" if tenant.kind == "trusted" else "baseline"
    labels = {PORTAL: portal} | {f"pod-security.kubernetes.io/{mode}": level for mode in ("enforce", "warn")}
    members = [tenant.name] if tenant.kind == "user" else quota.members
    metadata = {"name": name, "labels": labels, "annotations": {MEMBERS: json.dumps(sorted(set(members)))}}
    limits = {"metadata": {"name": QUOTA}, "spec": {"hard": _hard_limits(quota, profiles)}}
    with safe_to_repeat():
        api.apply(path, {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
        api.apply(f"/apis/networking.k8s.io/v1/namespaces/{name}/networkpolicies/{QUOTA}", _network_policy(reachable))
        api.apply(f"{path}/resourcequotas/{QUOTA}", {"apiVersion": "v1", "kind": "ResourceQuota", **limits})
    # The quota binds only once its controller has seen it.
    deadline = time.monotonic() + SETTLE_SECONDS
    while not _is_enforced(api.get(f"{path}/resourcequotas/{QUOTA}")):
        if time.monotonic() > deadline:
            raise Unavailable(f"Kubernetes has not yet taken up the quota of {name}. Try again in a moment.")
        time.sleep(0.05)


def admit(api: Api, name: str, tenant: Tenant, user: str, limits: resources.Amounts) -> None:
    """Refuse a user who is no member of the namespace, and a job that its quota could never hold."""
    present = api.get(f"/api/v1/namespaces/{name}")
    members = json.loads(present["metadata"].get("annotations", {}).get(MEMBERS, "[]")) if present else []
    if not present or (tenant.kind != "trusted" and user not in members):
        whose = f"in the course {tenant.name[:100]}" if tenant.kind == "course" else "yet"
        raise Refused(f"You have no place on this cluster {whose}. Ask an admin for access.", field="account")
    if (quota := api.get(f"/api/v1/namespaces/{name}/resourcequotas/{QUOTA}")) is None:
        raise Unavailable(f"The namespace {name} has no quota yet. Try again in a moment.")
    hard = {key: resources.quantity(value) for key, value in quota["spec"].get("hard", {}).items()}
    for key, amount, scale, part, unit in _demands(limits):
        # A MIG profile that came after the quota was written is not in it, and would be free for all.
        most = hard.get(key, 0 if part == "gpus" and f"requests.{resources.GPU}" in hard else None)
        if most is not None and amount > most:
            asked, allowed = float(amount) / scale, float(most) / scale
            message = f"The job asks for {asked:g} {unit}, and the quota of {name} is {allowed:g}."
            raise Refused(f"{message} Ask for less, or ask an admin for more.", field=part, detail=key)


def _demands(limits: resources.Amounts) -> Iterable[tuple[str, Decimal | int, int, str, str]]:
    """Yield each key of a quota, the job's amount of it, and the scale, form field and unit for a refusal."""
    for name in filter(resources.is_gpu, limits):
        yield f"requests.{name}", limits[name], 1, "gpus", f"of {name}"
    yield "limits.cpu", limits["cpu"], 1, "cpus", "CPUs"
    yield "limits.memory", limits["memory"], 2**20, "memory", "MiB of memory"
    yield "pods", 1, 1, "account", "pod"


def _hard_limits(quota: Quota, profiles: set[str]) -> dict[str, str]:
    amounts = {
        f"requests.{resources.GPU}": quota.gpus,
        **{f"requests.{resources.MIG_PREFIX}{profile}": quota.gpus for profile in profiles},
        "limits.cpu": quota.cpus,
        "limits.memory": None if quota.memory_mib is None else f"{quota.memory_mib}Mi",
        "pods": quota.jobs,
        "services": 0,  # No job has a use for one, and it keeps the quota from being empty.
    }
    return {key: str(amount) for key, amount in amounts.items() if amount is not None}


def _network_policy(reachable: Collection[str]) -> Json:
    """Let nothing call a job, since one namespace holds a whole class. A job may call DNS and public addresses."""
    public = [{"ipBlock": {"cidr": whole, "except": parts}} for whole, parts in _PRIVATE.items()]
    allowed = [*public, *({"ipBlock": {"cidr": network}} for network in reachable)]
    names = [{"protocol": protocol, "port": 53} for protocol in ("UDP", "TCP")]
    return {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": {"name": QUOTA},
        "spec": {
            "podSelector": {},
            "policyTypes": ["Ingress", "Egress"],
            "egress": [{"ports": names}, {"to": allowed}],
        },
    }


def _is_enforced(quota: Json | None) -> bool:
    status = quota.get("status", {}) if quota else {}
    return bool(quota and status.get("hard") == quota["spec"]["hard"] and status.get("used"))
