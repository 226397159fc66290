"""This app's part of tests/portal/test_routes.py."""

from workspace.sessions.models import Session

RULES = [
    ("MEMBERS", "interactive:index interactive:new interactive:notebook interactive:shell"),
    ("OWNER", "interactive:detail interactive:open interactive:terminal interactive:screen"),
    ("OWNER", "interactive:keep interactive:staff interactive:stop interactive:installing"),
]


def values(app, owner):
    session = Session.objects.create(owner=owner, cluster="trial", login=owner.cluster_username, protocol="vnc")
    return {"session_id": session.pk, "app_name": "jupyter"}
