"""The portal inside the test's own process. Tasks run only when the test says so."""

import tomllib
from uuid import uuid4

import pytest
from django.contrib.contenttypes.management import create_contenttypes
from django.core.cache import cache
from django.core.management import call_command
from django.db import connection
from django.db.models.signals import post_migrate
from django.test import Client

from accounts import people, tokens
from clusters.site import Site, loading
from core import dispatch
from jobs import submission
from jobs.models import Job
from tests.support import eventually
from workers.tasks import TASKS


class App:
    def __init__(self, settings):
        self.settings = settings
        self.tasks = []

    def use(self, site):
        self.settings.SITE = site
        self.cluster = site.clusters[0]

    def use_clusters(self, *texts):
        """Each from a `site_text`."""
        policy = 'sign_in.allowed_domains = ["example.edu"]\naccess.require_ssh_key = false'
        self.use(Site.model_validate(tomllib.loads("\n".join([policy, *texts]))))

    def user(self, name, **options):
        return people.operator_user(name, create=True, email=f"{name}@example.edu", **options)

    def browser(self, user):
        client = Client()
        client.force_login(self.user(user) if isinstance(user, str) else user)
        return client

    def api(self, name):
        return Client(headers={"Authorization": f"Bearer {tokens.issue_token(self.user(name))}"})

    def receive(self, task):
        self.tasks.append((task.name, task.arguments))

    def work(self):
        while self.tasks:
            name, arguments = self.tasks.pop(0)
            TASKS[name](*arguments)

    def tick(self):
        TASKS["tick"]()
        self.work()

    def request(self, body, user="alice"):
        script = f"#!/bin/bash\n{body}\n"
        return submission.request_job(
            user=self.user(user), cluster_name=self.cluster.name, script=script, key=uuid4().hex
        )

    def until(self, job, *states, seconds=90):
        def check():
            self.tick()
            return Job.objects.filter(pk=job.pk, state__in=states).first()

        return eventually(check, seconds)


@pytest.fixture(scope="session")
def django_db_setup(django_db_setup, django_db_blocker):
    with django_db_blocker.unblock():  # The tables were made from the models, and a backup names its migrations.
        call_command("migrate", fake=True, verbosity=0)
    # The portal uses neither of these tables, and filling them again after each test takes longer than most tests.
    post_migrate.disconnect(dispatch_uid="django.contrib.auth.management.create_permissions")
    post_migrate.disconnect(create_contenttypes)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("django.db.backends.postgresql.operations.DatabaseOperations.sql_flush", _delete_rows)
        yield


def _delete_rows(operations, _style, tables, **_options):
    """Empty the tables after a test. TRUNCATE makes each table's and index's files anew, which is far slower."""
    return ["; ".join(f"DELETE FROM {operations.quote_name(table)}" for table in tables)] if tables else []


@pytest.fixture
def app(transactional_db, settings, tmp_path):
    """On the trial cluster, until a test calls `use`."""
    settings.DATA_DIR = tmp_path
    app = App(settings)
    app.use(loading.trial())
    cache.clear()
    dispatch.run_in_process = app.receive
    yield app
    dispatch.run_in_process = None
    with connection.cursor() as cursor:  # So that the tables can be emptied. They come back straight afterwards.
        for each in ["audit_no_DELETE"] if connection.vendor == "sqlite" else ["audit_kept ON accounts_auditevent"]:
            cursor.execute(f"DROP TRIGGER {each}")
    for folder in tmp_path.glob("trial/jobs/*"):
        (folder / "cancel").touch()


@pytest.fixture
def alice(app):
    client = app.browser("alice")
    client.get("/")
    app.tick()
    return client


@pytest.fixture(params=["trial", "ssh", "rest"])
def anywhere(request, app):
    """Alice's browser, on each kind of cluster in turn."""
    if request.param != "trial":
        app.use(request.getfixturevalue("lab").site(request.param))
    client = app.browser("alice")
    client.get("/")
    app.tick()
    return client
