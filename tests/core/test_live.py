"""Which changes make which parts of which people's pages outdated."""

import re
import time
from contextlib import suppress
from dataclasses import replace

import pytest
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext

from accounts import administering
from clusters import snapshots
from clusters.models import ClusterState
from core import live
from core.live.watches import Watch
from core.models import Topic
from schedulers.types import JobStatus, State

PART = {"HX-Request": "true"}
BOBS = JobStatus("7", "7", "bobs-secret", "bob", State.RUNNING, nodes="gpu-1-vm")


def watch(app, client, path):
    """Return a function that says whether the first live part of that page is outdated."""
    token = re.search('data-live="([^"]+)"', client.get(path).text)[1]
    drawn = Watch.from_token(token, int(client.session["_auth_user_id"]))
    return lambda: drawn.is_outdated(Topic.objects.in_bulk(), time.time())


def test_a_change_that_is_rolled_back_is_not_announced(app):
    with suppress(ZeroDivisionError), transaction.atomic():
        live.announce("undone")
        raise ZeroDivisionError
    live.announce("done")
    assert set(Topic.objects.exclude(name="").values_list("name", flat=True)) == {"done"}


def test_only_its_owner_is_told_of_a_job(app, alice):
    own, other = watch(app, alice, "/jobs/"), watch(app, app.browser("bob"), "/jobs/")
    app.until(app.request("true"), "completed")
    assert own()
    assert not other()


@pytest.mark.parametrize("path", ["/cluster/queue/", "/cluster/"])
def test_under_private_data_nobody_is_told_of_anothers_job(app, alice, path):
    state = ClusterState.objects.get()
    ClusterState.objects.update(catalog=state.catalog | {"private": ["jobs"]}, catalog_at=state.nodes_at)
    admin = app.browser(app.user("carol", admin=True))
    student, overseer = watch(app, alice, path), watch(app, admin, path)
    snapshots.store_queue(app.cluster, [BOBS])
    assert overseer()
    assert not student()
    snapshots.store_queue(app.cluster, [BOBS, replace(BOBS, job_id="8", record_id="8", user="alice")])
    assert student()


def test_a_token_is_spent_once_its_holder_loses_access(app, alice):
    is_outdated = watch(app, alice, "/cluster/queue/")
    administering.end_standing_access(app.user("alice"), by=app.user("carol", admin=True))
    assert is_outdated()


def test_the_shared_drawing_of_the_queue_gives_nobody_anothers_view(app, alice):
    app.use(
        app.settings.SITE.model_copy(update={"clusters": [app.cluster.model_copy(update={"others_jobs": "anonymous"})]})
    )
    snapshots.store_queue(app.cluster, [BOBS])
    admin = app.browser(app.user("carol", admin=True))
    assert "bobs-secret" in app.browser("bob").get("/cluster/queue/", headers=PART).text
    assert "bobs-secret" in admin.get("/cluster/queue/", headers=PART).text
    assert "bobs-secret" not in alice.get("/cluster/queue/", headers=PART).text


@pytest.mark.parametrize(
    ("path", "part", "most"),
    [("/", "latest-jobs", 4), ("/jobs/", "jobs", 8), ("/cluster/queue/", "queue", 7), ("/cluster/", "nodes", 5)],
)
def test_an_update_is_only_its_part_and_takes_few_queries(app, alice, path, part, most):
    snapshots.store_queue(app.cluster, [BOBS])
    alice.get(path)
    with CaptureQueriesContext(connection) as queries:
        update = alice.get(path, headers=PART | {"HX-Trigger": part})
    assert re.match(rf'\s*<\w+ id="{part}"', update.text)
    assert "HX-Request" in update["Vary"]
    assert len(queries) <= most
