"""Steps through a session's life, with the portal inside the test's own process."""

import json

from django.utils import timezone

from clusters.site.interactive import Interactive
from jobs.forms import DEFAULTS
from tests.support import eventually
from workspace.sessions import agent_client, watching
from workspace.sessions.models import Session

SERVER = {"name": "files", "title": "Files", "command": "exec python3 -m http.server -b 127.0.0.1 $PORT"}


def configure(app, **section):
    site = app.settings.SITE
    app.use(
        site.model_copy(update={"clusters": [app.cluster.model_copy(update={"interactive": Interactive(**section)})]})
    )


def looked(app, session):
    Session.objects.exclude(look_at=None).update(look_at=timezone.now())
    watching.sweep()
    app.tick()
    return Session.objects.get(pk=session.pk)


def until(app, session, check):
    return eventually(lambda: check(fresh := looked(app, session)) and fresh)


def started(app, client, name, state="ready", **fields):
    response = client.post(f"/sessions/new/{name}/", DEFAULTS | fields)
    assert response.status_code == 302, response.text
    return until(app, Session.objects.get(pk=response.url.split("/")[2]), lambda each: each.state == state)


def type_into(session, text, answer):
    with agent_client.target_of(session).open("terminal") as terminal:
        terminal.sendall(json.dumps({"input": text}).encode() + b"\n")
        shown = b""
        while answer.encode() not in shown:
            shown += (data := terminal.recv(4096))
            assert data, shown
    return shown.decode()
