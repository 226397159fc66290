"""Rows that release 0.1.0 could store, put into its backup and restored."""

import io
import json
from importlib import import_module
from uuid import uuid4
from zipfile import ZipFile

from allauth.account.models import EmailAddress
from django.apps import apps
from django.test import Client

from accounts.models import AccessRequest, User
from operations import restoring
from tests.support import DATA


def with_copies(**copies):
    """For each table, copies of its first row with these changes."""
    with ZipFile(DATA / "releases/0.1.0.zip") as old, ZipFile(file := io.BytesIO(), "w") as new:
        manifest, files = json.loads(old.read("manifest.json")), {name: old.read(name) for name in old.namelist()}
        for name, changes in copies.items():
            table, lines = manifest["tables"][name], files[f"{name}.jsonl"]
            first = dict(zip(table["columns"], json.loads(lines.splitlines()[0]), strict=True))
            files[f"{name}.jsonl"] += "".join(
                f"{json.dumps([*(first | each).values()])}\n" for each in changes
            ).encode()
            table.update(rows=table["rows"] + len(changes), last_id=10_000)
        for name, content in (files | {"manifest.json": json.dumps(manifest)}).items():
            new.writestr(name, content)
    return file


def user(number, email, **fields):
    blank = {"username": f"u-{number}", "cluster_username": "", "mark": str(uuid4()), "last_login": None}
    return blank | {"id": number, "email": email} | fields


def address(number, email, verified):
    return {"id": number, "user_id": number, "email": email, "verified": verified}


def test_twins_are_parted_the_erased_are_shut_out_and_renewals_follow_their_grants(app):
    ann, ben = "ann@example.edu", "ben@example.edu"
    users = [user(9001, ann), user(9002, ann), user(9003, ben), user(9004, ben.upper())]
    renewal = {"id": 9001, "state": "pending", "is_renewal": True, "version": 1, "gpus": 77}
    file = with_copies(
        accounts_user=[*users, user(9005, "", username="erased:9005", is_active=True)],
        account_emailaddress=[address(9001, ann, False), address(9002, ann, True), address(9003, ben, False)],
        accounts_accessrequest=[renewal],
    )
    restoring.restore(file)
    assert list(User.objects.filter(pk__gt=9000).order_by("pk").values_list("email", flat=True)) == [
        "",
        ann,
        ben,
        "",
        "",
    ]
    assert list(EmailAddress.objects.filter(email=ann).values_list("user", flat=True)) == [9002]
    assert User.objects.get(pk=9001).audit_events.get().action == "address.lost"
    assert not User.objects.get(pk=9005).is_active
    request = AccessRequest.objects.get(pk=9001)
    assert request.gpus == request.grant.gpus != 77


def test_a_sign_in_of_the_first_release_goes_on(app):
    browser = Client()
    browser.force_login(app.user("alice"), backend="accounts.signed_in.Backend")
    assert browser.get("/").status_code == 302
    import_module("accounts.migrations.0004_sign_in_backend").rename_backend(apps, None)
    assert browser.get("/").status_code == 200
