import base64
import hashlib
import hmac
import json
import threading
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest
from django.db.models import F
from django.utils import timezone
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from clusters.site.api import Api
from jobs import cancelling
from jobs.models import Job
from jobs.webhooks import sending as webhooks
from jobs.webhooks.models import Delivery, Webhook
from tests.portal.api.calling import Caller
from tests.support.people import configure
from workers.tasks import SCHEDULE, TASKS


@pytest.fixture
def receiver(app):
    """It gives the statuses in `answers`, and then 200."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.got.append((self.path, self.headers, self.rfile.read(int(self.headers["Content-Length"] or 0))))
            self.send_response(server.answers.pop(0) if server.answers else 200)
            self.send_header("Location", "/moved")
            self.send_header("Set-Cookie", "session=mine")
            self.end_headers()

        do_GET = do_POST

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.got, server.answers, server.url = [], [], f"http://127.0.0.1:{server.server_port}"
        configure(app, api={"webhook_hosts": [server.url]})
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def send_later(**time):
    Webhook.objects.update(retry_at=F("retry_at") - timedelta(**time))
    webhooks.send_due()


def test_each_event_of_ones_own_jobs_arrives_signed_and_in_order(app, receiver):
    alice = Caller(app.user("alice"))
    secret = alice("POST webhooks", {"url": f"{receiver.url}/all"})["secret"]
    alice("POST webhooks", {"url": f"{receiver.url}/failures", "events": ["job.failed"]})
    Caller(app.user("bob"))("POST webhooks", {"url": f"{receiver.url}/bob"})
    assert secret not in str(alice("GET webhooks"))
    job = app.until(app.request("exit 3"), "failed")
    assert "send_webhooks" in SCHEDULE
    for _twice in range(2):
        TASKS["send_webhooks"]()
    assert [(path, json.loads(body)["type"]) for path, _headers, body in receiver.got] == [
        *(("/all", f"job.{kind}") for kind in ("created", "queued", "started", "failed")),
        ("/failures", "job.failed"),
    ]
    assert not any(headers["Cookie"] for _path, headers, _body in receiver.got)
    _path, headers, body = receiver.got[3]
    signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
    expected = hmac.new(base64.b64decode(secret.removeprefix("whsec_")), signed, hashlib.sha256).digest()
    assert headers["webhook-signature"] == f"v1,{base64.b64encode(expected).decode()}"
    data = json.loads(body)["data"]
    assert (data["id"], data["state"], data["exit_code"]) == (str(job.pk), "failed", 3)


def test_a_stopped_run_of_a_sweep_is_told_once(app, receiver):
    alice = Caller(app.user("alice"))
    alice("POST webhooks", {"url": f"{receiver.url}/runs", "events": ["job.run_stopped", "job.cancel_asked"]})
    job = app.until(app.request("#SBATCH --array=0-1 --mem=100M\nsleep 100"), "running")
    for _twice in range(2):
        alice(f"POST jobs/{job.pk}/stop-run", {"task": "1"})
    TASKS["send_webhooks"]()
    [message] = [json.loads(body) for _path, _headers, body in receiver.got]
    assert (message["type"], message["task"]) == ("job.run_stopped", "1")
    assert (message["data"]["id"], message["data"]["state"]) == (str(job.pk), "running")


def test_a_failure_is_tried_again_later_and_a_redirect_is_not_followed(app, receiver):
    alice = Caller(app.user("alice"))
    route = f"webhooks/{alice('POST webhooks', {'url': f'{receiver.url}/hook'})['id']}"
    app.request("true")
    cancelling.ask_to_cancel(Job.objects.all())
    receiver.answers += [500, 307]
    for seconds, calls, fault in ((0, 1, "status 500"), (0, 1, "status 500"), (10, 2, "redirect"), (10, 2, "redirect")):
        send_later(seconds=seconds)
        assert (len(receiver.got), fault in alice.items("webhooks", "fault")[0]) == (calls, True)
    send_later(seconds=10)
    assert ({path for path, *_ in receiver.got}, alice.items("webhooks", "fault")) == ({"/hook"}, [""])
    assert len({headers["webhook-id"] for _path, headers, _body in receiver.got[:3]}) == 1
    assert alice.items(f"{route}/deliveries", "attempts") == [1, 1, 3]

    app.request("true")
    configure(app, api={"webhook_hosts": []})
    send_later(hours=1)
    assert (len(receiver.got), alice.items("webhooks", "fault")) == (5, ["The site no longer allows this host."])
    for days, states in ((4, ["abandoned", *["delivered"] * 3]), (8, [])):
        Delivery.objects.update(created_at=timezone.now() - timedelta(days=days))
        send_later(hours=1)
        assert alice.items(f"{route}/deliveries", "state") == states


def test_only_a_host_that_the_site_allows_is_taken(app):
    alice = Caller(app.user("alice"))
    assert "api.webhook_hosts" in alice.refusal("POST webhooks", {"url": "https://hooks.example.edu"})
    configure(app, api={"webhook_hosts": ["Hooks.example.edu"]})
    others = ("", ":8443", ".example.org", "@example.org", "\\@example.org", "/a b", "/\n", "#")
    for url in ("http://hooks.example.edu", *(f"https://hooks.example.edu{each}" for each in others[1:])):
        assert "https://hooks.example.edu:443" in alice.refusal("POST webhooks", {"url": url})
    url = "https://hooks.example.edu:443/a?b=c"
    assert "job.completed" in alice.refusal("POST webhooks", {"url": url, "events": ["done"]})
    for _each in range(webhooks.MAX_WEBHOOKS):
        made = alice("POST webhooks", {"url": url})
    assert "Remove one first" in alice.refusal("POST webhooks", {"url": url})
    alice(f"DELETE webhooks/{made['id']}")
    assert alice("GET webhooks")["count"] == webhooks.MAX_WEBHOOKS - 1
    for entry in ("*.example.edu", "hooks.example.edu/path", "ftp://example.edu", "example.edu:99999"):
        with pytest.raises(ValidationError, match="write it as HOST"):
            Api(webhook_hosts=[entry])


@given(st.lists(st.sampled_from([*"/?#@\\:.[] %\tſ", "443", "0", "example.org"])).map("".join))
def test_what_is_allowed_is_what_would_be_called(rest):
    if Api(webhook_hosts=["hooks.example.edu"]).allows_webhook(url := f"https://hooks.example.edu{rest}"):
        assert (httpx.URL(url).host, httpx.URL(url).port) == ("hooks.example.edu", None)
