"""Asks Kubernetes whether the portal has each right that examples/kubernetes-rbac.yaml gives it."""

from schedulers.kubernetes.api import Api

# The verbs are listed by API group and resource.
NEEDED = {
    ("", "nodes"): ["list"],
    ("", "events"): ["list"],
    ("", "namespaces"): ["get", "create", "patch"],
    ("", "resourcequotas"): ["get", "create", "patch"],
    ("", "pods"): ["list", "create", "patch"],
    ("", "pods/log"): ["get"],
    ("", "configmaps"): ["create", "patch"],
    ("networking.k8s.io", "networkpolicies"): ["create", "patch"],
    ("batch", "jobs"): ["list", "create", "patch", "delete"],
}


def missing(api: Api) -> list[str]:
    """Return the rights that the portal lacks, each as a verb and a resource."""
    return [
        f"{verb} {name}"
        for (group, name), verbs in NEEDED.items()
        for verb in verbs
        if not _is_allowed(api, verb, group, name)
    ]


def _is_allowed(api: Api, verb: str, group: str, name: str) -> bool:
    resource, _slash, part = name.partition("/")
    review = {
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SelfSubjectAccessReview",
        "spec": {"resourceAttributes": {"verb": verb, "group": group, "resource": resource, "subresource": part}},
    }
    return bool(api.create("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", review)["status"]["allowed"])
