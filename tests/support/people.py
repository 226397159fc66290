"""Applicants, their keys, and short ways through the approval."""

import random
import string
import subprocess
from datetime import timedelta

import pytest
from allauth.account.models import EmailAddress
from django.utils import timezone

from accounts import applying, reviewing
from accounts.models import User
from clusters.site import Site


class Key:
    def __init__(self, path, *options):
        subprocess.run(
            ["ssh-keygen", "-q", "-N", "", "-C", "me@laptop", "-f", path, *(options or ["-ted25519"])], check=True
        )
        self.path = path
        self.public = path.with_suffix(".pub").read_text()
        self.fingerprint = keygen("-lf", path).split()[1]


def keygen(*arguments):
    return subprocess.run(["ssh-keygen", *arguments], check=True, capture_output=True, text=True).stdout


@pytest.fixture
def new_key(tmp_path):
    return lambda *options: Key(tmp_path / f"key-{surname()}", *options)


def surname():
    """The lab keeps its accounts from one test to the next."""
    return "".join(random.SystemRandom().choices(string.ascii_lowercase, k=8))


def configure(app, **sections):
    site = app.settings.SITE
    changed = {name: dict(getattr(site, name)) | keys for name, keys in sections.items()}
    app.use(Site.model_validate(dict(site) | changed))


def person(name="Ada Lovelace", role="student", email=""):
    """As after a sign-up."""
    user = User.objects.create(
        username=f"u-{surname()}", name=name, role=role, email=email or f"{surname()}@example.edu"
    )
    EmailAddress.objects.create(user=user, email=user.email, verified=True, primary=True)
    applying.accept_policy(user)
    return user


def day(offset):
    return timezone.localdate() + timedelta(days=offset)


def ask(app, user, **terms):
    fields = {"kind": "course", "title": "Deep Learning", "sponsor": "An instructor", "gpus": 1, "ends_on": day(60)}
    return applying.ask(user, cluster=app.cluster.name, **fields | terms)


def approve(request):
    return reviewing.vote(request, person("A Reviewer", "reviewer"), approves=True, version=request.version).grant


def member(app, user=None, **terms):
    user = user or person(f"Ada {surname()}")
    approve(ask(app, user, **terms))
    app.work()
    user.refresh_from_db()
    return user
