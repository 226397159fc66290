"""This app's part of tests/portal/test_routes.py."""

RULES = [
    ("ANYONE", "operations:ready"),
    ("ADMINS", "operations:health"),
]


def values(app, owner):
    return {}
