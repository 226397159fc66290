"""This app's part of tests/portal/test_routes.py."""

RULES = [
    ("ANYONE", "operations:ready"),
    ("SIGNED_IN", "operations:own_data"),
    ("ADMINS", "operations:health operations:data operations:adopt operations:hand_over"),
]


def values(app, owner):
    return {}
