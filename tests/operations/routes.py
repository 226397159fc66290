"""This app's part of tests/portal/test_routes.py."""

RULES = []


def values(app, owner):
    return {}
