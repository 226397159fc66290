"""The doctor's checks of Ray and Kubernetes."""

import pytest

from operations.findings import find
from operations.probes import workloads


def finding(app):
    [check] = workloads.checks(app.cluster).items()
    return find(*check)


@pytest.mark.parametrize(
    ("serves", "level", "words"),
    [
        ("", "FAIL", "does not say whom it serves"),
        ('person = "alcie"', "warn", "nobody has the name alcie"),
        ('project = "vision"', "warn", "no project on it has the account vision"),
        ('person = "alice"', "ok", "it serves alice"),
        ("shared = true", "ok", "everyone with access"),
    ],
)
def test_it_says_whom_a_ray_serves(app, running_ray, serves, level, words):
    app.use_clusters(running_ray.site_text(serves=serves))
    app.user("alice")
    assert finding(app).level == level
    assert words in finding(app).text


def test_it_names_the_rights_that_an_old_role_lacks(app, kubernetes):
    app.use_clusters(kubernetes.site_text())
    assert finding(app).level == "ok"
    with kubernetes.without_right("networkpolicies"):
        found = finding(app)
    assert (found.level, found.text) == ("FAIL", "the portal may not create networkpolicies, patch networkpolicies")
    assert "kubernetes-rbac.yaml" in found.fix
