"""Lists and writes on the API server, with its refusals turned into the portal's errors."""

import json
from collections.abc import Iterator
from typing import Any

from schedulers.errors import Refused, Unavailable
from schedulers.https import Client, Endpoint, Json, Reply

PAGE = 500
APPLY_RBAC = "apply this release's examples/kubernetes-rbac.yaml"
SECRET = "gpu-portal-user-secrets"  # The portal has rights to Secrets of this name alone.
# The rights that examples/kubernetes-rbac.yaml gives the portal, by API group and resource.
_RIGHTS = {
    ("", "nodes"): ["list"],
    ("", "events"): ["list"],
    ("", "namespaces"): ["get", "create", "patch"],
    ("", "resourcequotas"): ["get", "create", "patch"],
    ("", "pods"): ["list", "create", "patch"],
    ("", "pods/log"): ["get"],
    ("", "configmaps"): ["create", "patch"],
    ("", "secrets"): ["get", "list", "create", "patch", "delete"],
    ("networking.k8s.io", "networkpolicies"): ["create", "patch"],
    ("batch", "jobs"): ["list", "create", "patch", "delete"],
}
# These occur in a new namespace's first moments, and when two writers meet at its quota.
_TRANSIENT_ERRORS = ("status unknown for quota", "error looking up service account", "the object has been modified")


class QuotaFull(Unavailable):
    pass


class Exists(Refused):
    pass


class Api(Client):
    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint, "Kubernetes")

    def items(self, path: str, **selectors: str) -> Iterator[Json]:
        more: dict[str, str] = {}
        while True:
            page = self.get(path, limit=PAGE, **selectors, **more)
            if not isinstance(page, dict) or "items" not in page:
                raise Unavailable(f"Kubernetes does not serve {path}. The address must be its API server's.")
            yield from page["items"] or []
            if not (token := page["metadata"].get("continue")):
                return
            more = {"continue": token}

    def secret_heads(self, **selectors: str) -> list[Json]:
        """Return the metadata of the Secrets in all namespaces. Their values are not sent."""
        accept = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
        found = self.get_secret("/api/v1/secrets", params=selectors, headers={"Accept": accept})
        return (found or {}).get("items") or []

    def get_secret(self, path: str, **arguments: Any) -> Json | None:
        """Do as `get` does, but say plainly if the role is one that gives no right to secrets."""
        reply = self.call("GET", path, **arguments)
        if reply.status == 403:
            raise Unavailable(f"The portal has no right to keep secrets on this cluster. An admin must {APPLY_RBAC}.")
        if reply.status == 404:
            return None
        _raise_for_status(reply)
        found: Json = json.loads(reply.text)
        return found

    def create(self, path: str, body: Json, *, dry_run: bool = False) -> Json:
        params = {"fieldValidation": "Strict"} | ({"dryRun": "All"} if dry_run else {})
        _raise_for_status(reply := self.call("POST", path, json=body, params=params))
        made: Json = json.loads(reply.text)
        return made

    def apply(self, path: str, body: Json, manager: str = "gpu-portal") -> None:
        """Create or update the object. What `manager` set earlier and now leaves out is removed."""
        params = {"fieldManager": manager, "force": "true"}
        headers = {"Content-Type": "application/apply-patch+yaml"}
        _raise_for_status(self.call("PATCH", path, json=body, params=params, headers=headers))

    def patch(self, path: str, body: Json) -> None:
        """Merge `body` into the object. An object that is gone is no error, here and in `delete`."""
        reply = self.call("PATCH", path, json=body, headers={"Content-Type": "application/merge-patch+json"})
        if reply.status != 404:
            _raise_for_status(reply)

    def delete(self, path: str) -> None:
        reply = self.call("DELETE", path, params={"propagationPolicy": "Background"})
        if reply.status != 404:
            _raise_for_status(reply)

    def missing_rights(self) -> list[str]:
        """Return the rights that the portal lacks, each as a verb and a resource."""
        needed = ((verb, group, name) for (group, name), verbs in _RIGHTS.items() for verb in verbs)
        return [f"{verb} {name}" for verb, group, name in needed if not self._is_allowed(verb, group, name)]

    def _is_allowed(self, verb: str, group: str, name: str) -> bool:
        resource, _slash, part = name.partition("/")
        asked = {"verb": verb, "group": group, "resource": resource, "subresource": part}
        review = {
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SelfSubjectAccessReview",
            "spec": {"resourceAttributes": asked | ({"name": SECRET} if resource == "secrets" else {})},
        }
        return bool(self.create("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", review)["status"]["allowed"])


def _raise_for_status(reply: Reply) -> None:
    if reply.ok:
        return
    try:
        status = json.loads(reply.text)
        message, reason = str(status["message"])[:2000], status.get("reason")
    except (ValueError, KeyError, TypeError):
        raise Unavailable(f"Kubernetes answered HTTP {reply.status}. Check its address.") from None
    if reason == "AlreadyExists":
        raise Exists("Kubernetes already has an object of that name.", detail=message)
    if reply.status == 403 and "exceeded quota" in message:
        raise QuotaFull(message)
    if reply.status in (403, 409) and any(phrase in message for phrase in _TRANSIENT_ERRORS):
        raise Unavailable("Kubernetes is not ready for it yet. Try again in a moment.")
    if reply.status == 403 and " cannot " in message and " resource " in message:
        raise Unavailable(f"The portal lacks a right on Kubernetes. An admin must {APPLY_RBAC}. It said: {message}")
    raise Refused(f"Kubernetes refused it: {message}", field="script", detail=message)
