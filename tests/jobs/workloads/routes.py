"""This app's part of tests/portal/test_routes.py."""

RULES = [
    ("MEMBERS", "workloads:new workloads:preview workloads:publish"),
    ("OWNER", "workloads:events workloads:delete"),
]


def values(app, owner):
    return {}
