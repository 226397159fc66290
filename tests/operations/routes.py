"""This app's part of tests/portal/test_routes.py."""

RULES = [
    ("ANYONE", "operations:ready"),
    ("SIGNED_IN", "operations:own_data"),
    ("ADMINS", "operations:health operations:data"),
]


def values(app, owner):
    return {}
