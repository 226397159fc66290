"""A learning platform with one course, on loopback.

Its launches, keys, access tokens and its check of deep links are Open edX's own code, from lti-consumer-xblock. The
roster, the gradebook and dynamic registration are stand-ins. It calls itself localhost, so to a browser it is another
site than a portal at 127.0.0.1.

    lms.register(link)                      # The link that an admin has made under Learning platforms.
    tess = lms.add("Tess Teacher", "tess@example.edu", "instructor")
    page.goto(lms.page_of(tess))            # It has "Add an activity", "Portal", and each link that has been added.
    tab = open_from_frame(page, "Portal")   # The portal's new window.
    lms.mark_of(ada, "Lab 1")               # (points, out of), or None.
"""

import copy
import importlib
import json
import os
import re
import sys
import threading
from dataclasses import dataclass
from functools import cache
from html import escape
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import ModuleType, SimpleNamespace
from urllib.parse import parse_qsl, urlencode, urlsplit
from uuid import uuid4

import httpx
import jwt
import pytest
from pylti1p3.dynamic_registration import generate_key_pair

from tests.support import need

INSTALLED = Path(os.environ.get("TEST_LTI_PLATFORM", "/var/tmp/gpu-portal-lti"), "lti_consumer")
LTI = "https://purl.imsglobal.org/spec/lti"
MEMBERSHIP = "http://purl.imsglobal.org/vocab/lis/v2/membership"
_hints = {}


@cache
def open_edx():
    """Import its `lti_1p3` alone. What that takes from the rest of Open edX is a tracer, a cache and a name."""

    def provide(name, **contents):
        sys.modules[name] = module = ModuleType(name)
        vars(module).update(contents)

    def keep(launch):
        _hints[hint := uuid4().hex] = launch
        return hint

    provide("lti_consumer", __path__=[str(INSTALLED)])
    provide(
        "lti_consumer.utils", cache_lti_1p3_launch_data=keep, get_data_from_cache=_hints.get, check_token_claim=None
    )
    provide("edx_django_utils.monitoring", function_trace=lambda _name: lambda function: function)
    consumer = importlib.import_module("lti_consumer.lti_1p3.consumer")
    consumer.settings = SimpleNamespace(PLATFORM_NAME="Test platform")
    return consumer


@cache
def signer(key_id):
    return open_edx().PlatformKeyHandler(generate_key_pair(2048)[0], key_id)


@dataclass
class Person:
    sub: str
    name: str
    email: str
    role: str  # Open edX's: student, instructor or staff.
    roles: list | None = None  # These are sent in place of Open edX's, as other platforms would.
    status: str = "Active"


class Refusal(Exception):
    """The arguments are the status and the text of the answer."""


class LtiPlatform:
    def __init__(self, tls=None):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.platform = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https://127.0.0.1' if tls else 'http://localhost'}:{self._server.server_port}"
        self.client_id, self.deployment, self.context, self.key_id = uuid4().hex, "1", "course-v1:Test+ML101+1", "first"
        self.tool = {}  # What the portal has registered.
        self.tool_keys = None  # A portal that no socket leads to has its key set put here.
        self.people, self.links, self.columns, self.scores, self.requests = [], [], {}, {}, []
        self.page_size, self.makes_columns, self.may_edit_columns = 2, True, True
        self.fault = lambda method, path, body: None  # It may return (status, text, headers) to answer with.
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()

    def add(self, name, email, role="student", **more):
        self.people.append(person := Person(uuid4().hex, name, email, role, **more))
        return person

    def registration_address(self, link):
        return f"{link}?{urlencode({'openid_configuration': f'{self.url}/openid', 'registration_token': 'once'})}"

    def register(self, link):
        httpx.get(self.registration_address(link), trust_env=False, timeout=60).raise_for_status()

    def registration_page(self, link):
        """Return a page that registers in a frame. Its title becomes the message that the portal sends at the end."""
        return f"{self.url}/add-tool?{urlencode({'link': link})}"

    def page_of(self, person):
        return f"{self.url}/course?{urlencode({'as': person.sub})}"

    def mark_of(self, person, title):
        [url] = [url for url, column in self.columns.items() if column["label"] == title]
        score = self.scores.get((url, person.sub), {})
        return (score["scoreGiven"], score["scoreMaximum"]) if "scoreGiven" in score else None

    def launch_address(self, person, link=None, *, deep_link=False):
        """Return the portal's address at which a launch begins. `link` is the title of one that has been added."""
        kind = "LtiDeepLinkingRequest" if deep_link else "LtiResourceLinkRequest"
        launch = SimpleNamespace(user_id=person.sub, external_user_id=None, message_type=kind, person=person, link=link)
        return self._consumer().prepare_preflight_url(launch)

    def sign(self, request):
        """Answer the portal's request for a launch with the fields of the form that is posted back."""
        launch, consumer = _hints[request["lti_message_hint"]], self._consumer()
        person, link = launch.person, next((each for each in self.links if each["title"] == launch.link), {})
        assert request["login_hint"] == person.sub
        consumer.set_user_data(person.sub, person.role, person.name, person.email)
        if person.roles is not None:
            consumer.lti_claim_user_data[f"{LTI}/claim/roles"] = person.roles
        consumer.set_resource_link_claim(f"block-{launch.link}")
        consumer.set_context_claim(self.context, context_title="Machine Learning")
        consumer.enable_ags(f"{self.url}/columns", link.get("column"), self.may_edit_columns)
        consumer.enable_nrps(f"{self.url}/roster")
        consumer.set_dl_content_launch_parameters(link.get("url"), link.get("custom"))
        return consumer.generate_launch_request(request)

    def resign(self, token, changes):
        """Return the token with other claims. A claim that is None is left out."""
        claims = jwt.decode(token, options={"verify_signature": False}) | changes
        return signer(self.key_id).encode_and_sign({name: value for name, value in claims.items() if value is not None})

    def take_deep_link(self, token):
        for item in self._consumer().check_and_decode_deep_linking_token(token):
            has_column = "lineItem" in item and self.makes_columns
            self.links.append(item | ({"column": self._add_column(item["lineItem"])["id"]} if has_column else {}))

    def answer(self, method, path, query, headers, body):
        """Return JSON or a page, and perhaps headers."""
        match method, path:
            case "GET", "/openid":
                endpoints = {"authorization_endpoint": "auth", "token_endpoint": "token", "jwks_uri": "keys"}
                endpoints["registration_endpoint"] = "register"
                named = {name: f"{self.url}/{end}" for name, end in endpoints.items()}
                return named | {"issuer": self.url, f"{LTI}-platform-configuration": {"version": "1"}}
            case "POST", "/register":
                if headers["Authorization"] != "Bearer once":
                    raise Refusal(401, "That is not the registration token.")
                self.tool, name = json.loads(body), f"{LTI}-tool-configuration"
                return self.tool | {"client_id": self.client_id, name: self.tool[name] | {"deployment_id": "1"}}
            case "GET", "/keys":
                return signer(self.key_id).get_public_jwk()
            case "GET", "/tool-keys":
                return self.tool_keys
            case "GET", "/course":
                return self._course_page(query)
            case "GET", "/add-tool":
                closes = "<script>onmessage = (event) => { document.title = event.data.subject; }</script>"
                return f'{closes}<iframe src="{escape(self.registration_address(query["link"]))}"></iframe>'
            case "GET", "/auth":
                fields = (f'<input type=hidden name={k} value="{escape(v)}">' for k, v in self.sign(query).items())
                form = f'<form method=post action="{escape(query["redirect_uri"])}">{"".join(fields)}</form>'
                return f"{form}<script>document.forms[0].submit()</script>"
            case "POST", "/deep-link":
                self.take_deep_link(dict(parse_qsl(body))["JWT"])
                return f"<p>Added: {escape(self.links[-1]['title'])}"
            case "POST", "/token":
                return self._consumer().access_token(dict(parse_qsl(body)))
            case "GET", "/roster":
                self._require(headers, "nrps/scope/contextmembership.readonly")
                return self._roster_page(int(query.get("from", 0)))
            case _, _ if path.startswith("/columns"):
                return self._gradebook(method, self.url + path, headers, body and json.loads(body))
        raise Refusal(404, "There is no such page.")

    def _consumer(self):
        [launch] = self.tool["redirect_uris"]
        keys = f"{self.url}/tool-keys" if self.tool_keys else self.tool["jwks_uri"]
        names = (self.url, self.tool["initiate_login_uri"], launch, self.client_id, self.deployment)
        consumer = open_edx().LtiAdvantageConsumer(*names, None, None, [launch], tool_keyset_url=keys)
        consumer.key_handler = signer(self.key_id)  # Reading the key anew would take longer than most tests.
        consumer.enable_deep_linking(launch, f"{self.url}/deep-link")
        return consumer

    def _require(self, headers, *scopes):
        token = headers.get("Authorization", "").removeprefix("Bearer ")
        if not self._consumer().check_token(token, [f"{LTI}-{scope}" for scope in scopes]):
            raise Refusal(403, "The token lacks the scope.")

    def _course_page(self, query):
        [person] = [each for each in self.people if each.sub == query["as"]]
        titles = ["Add an activity"] * (person.role != "student") + ["Portal", *(each["title"] for each in self.links)]
        items = (f'<li><a href="{self.page_of(person)}&{urlencode({"open": t})}">{escape(t)}</a>' for t in titles)
        page = f"<title>Test platform</title><h1>Machine Learning</h1><ul>{''.join(items)}</ul>"
        if title := query.get("open"):
            address = self.launch_address(person, title, deep_link=title == "Add an activity")
            page += f'<iframe title="Tool" width="600" height="300" src="{escape(address)}"></iframe>'
        return page

    def _roster_page(self, start):
        roles, end = open_edx().constants.LTI_1P3_CONTEXT_ROLE_MAP, start + self.page_size
        members = [
            {"user_id": p.sub, "name": p.name, "email": p.email, "status": p.status, "roles": p.roles or roles[p.role]}
            for p in self.people[start:end]
        ]
        more = {"Link": f'<{self.url}/roster?from={end}>; rel="next"'} if end < len(self.people) else {}
        return {"id": f"{self.url}/roster", "context": {"id": self.context}, "members": members}, more

    def _add_column(self, column):
        url = f"{self.url}/columns/{uuid4().hex}"
        self.columns[url] = copy.copy(column) | {"id": url}
        return self.columns[url]

    def _gradebook(self, method, url, headers, sent):
        column = url.removesuffix("/scores")
        if url != f"{self.url}/columns" and column not in self.columns:
            raise Refusal(404, "There is no such line item.")
        if method == "GET":
            self._require(headers, "ags/scope/lineitem", "ags/scope/lineitem.readonly")
            return self.columns.get(url) or list(self.columns.values())
        if column == url:
            self._require(headers, "ags/scope/lineitem")
            if method == "PUT":
                self.columns[url] = sent
            return sent if method == "PUT" else self._add_column(sent)
        self._require(headers, "ags/scope/score")
        assert headers["Content-Type"] == "application/vnd.ims.lis.v1.score+json"
        assert re.fullmatch(r"[\d-]{10}T[\d:]{8}\.\d+\+00:00", sent["timestamp"])
        if sent["userId"] not in [person.sub for person in self.people]:
            raise Refusal(422, "That user is not in the course.")
        if sent["timestamp"] <= self.scores.get((column, sent["userId"]), {}).get("timestamp", ""):
            raise Refusal(409, "There is a later score.")
        self.scores[column, sent["userId"]] = sent
        return {}


class _Handler(BaseHTTPRequestHandler):
    def respond(self):
        platform, address = self.server.platform, urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        platform.requests.append((self.command, address.path))
        status, content, headers = platform.fault(self.command, self.path, body) or self._work(platform, address, body)
        data = (content if isinstance(content, str) else json.dumps(content)).encode()
        kind = "text/html; charset=utf-8" if isinstance(content, str) else "application/json"
        self.send_response(status)
        for name, value in {"Content-Type": kind, "Content-Length": len(data), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PUT = respond

    def _work(self, platform, address, body):
        try:
            found = platform.answer(self.command, address.path, dict(parse_qsl(address.query)), self.headers, body)
        except Refusal as refusal:
            return *refusal.args, {}
        except jwt.InvalidTokenError:
            return 401, "The token is not valid.", {}
        return (200, *found) if isinstance(found, tuple) else (200, found, {})

    def log_message(self, *_arguments):
        pass


def open_from_frame(page, title):
    """On the platform's course page, open a link, and return the window that the portal's frame then opens."""
    page.get_by_role("link", name=title, exact=True).click()
    with page.context.expect_page() as opened:
        page.frame_locator("iframe").get_by_role("link", name="Open in a new window").click()
    return opened.value


@pytest.fixture
def new_lms():
    need("lti-consumer-xblock", INSTALLED.is_dir())
    started = []
    yield lambda **options: started.append(LtiPlatform(**options)) or started[-1]
    for platform in started:
        platform.stop()


@pytest.fixture
def lms(new_lms):
    return new_lms()
