"""The proxy of one real portal process, on the trial cluster, with an app from the site file."""

import hashlib
import os
import re
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from websockets import ConnectionClosed, InvalidStatus

from tests.support.running import Portal
from tests.workspace.sessions.visitor import Visitor, type_into
from workspace.sessions.proxy import router

SITE = f"""
[[clusters]]
name = "trial"
transport = "local"
status_calls_per_minute = 600

[[clusters.interactive.apps]]
name = "echo"
title = "Echo"
command = "exec {sys.executable} {Path(__file__).with_name("echo_app.py")}  # on $PORT"

[[clusters.interactive.apps]]
name = "pour"
title = "Pour"
command = '''exec python3 - $PORT <<'END'
import http.server, sys
class Pour(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200); self.end_headers(); self.wfile.write(bytes(30_000_000))
http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Pour).serve_forever()
END'''
"""
VISIT = {"Sec-Fetch-Dest": "document", "Sec-Fetch-Site": "cross-site"}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    portal = Portal(tmp_path_factory.mktemp("proxy"))
    portal.env |= portal.write_site(SITE)
    portal.serve()
    yield portal
    portal.stop()
    for folder in portal.folder.glob("data/trial/jobs/*"):
        (folder / "cancel").touch()
    assert "Traceback" not in portal.log.read_text(), portal.log.read_text()


@pytest.fixture(scope="module")
def admin(served):
    return Visitor(served, served.printed_link())


@pytest.fixture(scope="module")
def ada(served):
    return Visitor(served, served.last_line("link", "ada", "--create"))


@pytest.fixture(scope="module")
def echoes(ada):
    return [ada.start("echo"), ada.start("echo")]


def test_requests_arrive_whole_with_the_apps_token_and_without_the_pass(ada, echoes):
    app, body = ada.enter(echoes[0]), os.urandom(20 * 2**20)  # More than the portal's own pages take.
    cookies = f"{app.headers['Cookie']}; own=1"
    for content in (body, iter([body[:5], body[5:]])):
        reply = app.put("/a%2Fb/%C3%A9?x=%20&y", content=content, headers={"Cookie": cookies, "Authorization": "mine"})
        said = reply.json()
        assert (said["sha256"], said["path"]) == (hashlib.sha256(body).hexdigest(), "/a%2Fb/%C3%A9?x=%20&y")
    assert (said["cookie"], len(said["authorization"].removeprefix("token "))) == ("own=1", 48)
    assert reply.headers.get_list("Set-Cookie") == ["own=1"]
    assert "Access-Control-Allow-Origin" not in reply.headers
    assert app.head("/").status_code == 200


def test_a_websocket_keeps_its_protocol_its_kinds_of_message_and_its_close_code(ada, echoes):
    with ada.socket(ada.enter(echoes[0]), "/ws", subprotocols=["v1"]) as link:
        for message in ("é", os.urandom(3 * 2**20)):
            link.send(message)
            assert link.recv(10) == message
        link.send("bye")
        with pytest.raises(ConnectionClosed):
            link.recv(10)
    assert (link.subprotocol, link.close_code) == ("v1", 4321)


def test_a_ticket_works_once_for_its_own_session_and_leads_nowhere_else(ada, echoes):
    other = ada.enter(echoes[1])
    browser, path = ada.ticket(echoes[0], next="//example.org/\\x\r\n")
    assert other.get(path).status_code == 403
    assert browser.get(path).headers["Location"] == "/example.org/%5Cx%0D%0A"
    assert browser.get(path).status_code == 403


@pytest.mark.parametrize("has_been_there", [False, True])
def test_a_ticket_that_is_passed_on_lets_nobody_in(ada, echoes, has_been_there):
    owner, path = ada.ticket(echoes[0])
    friend = ada.ticket(echoes[0])[0] if has_been_there else ada.at(f"http://{owner.headers['Host']}")
    refusal = friend.get(path)
    assert refusal.status_code == 403
    assert "in the browser that asked for it" in refusal.text
    assert owner.get(path).status_code == 403


def test_one_persons_sockets_are_limited_and_leave_room_for_others(ada, admin, echoes):
    app, theirs = ada.enter(echoes[0]), admin.start("terminal")
    with ExitStack() as held:
        links = [held.enter_context(ada.socket(app, "/ws")) for _ in range(router.MAX_OPEN["websocket"])]
        with ada.terminal(echoes[1]) as one_more, pytest.raises(ConnectionClosed, match="Close some of their tabs"):
            one_more.recv(10)
        links[-1].send("still open")
        assert links[-1].recv(10) == "still open"
        with admin.terminal(theirs) as terminal:
            type_into(terminal, "echo $((6 * 7))\n", "42")
    with ada.terminal(echoes[1]) as terminal:
        type_into(terminal, "echo $((6 * 7))\n", "42")


def test_a_slow_reader_gets_all_of_an_answer_that_ends_with_its_connection(ada):
    with ada.enter(ada.start("pour")).stream("GET", "/") as reply:
        received = 0
        for piece in reply.iter_raw(2**18):
            received += len(piece)
            time.sleep(0.01)
    assert received == 30_000_000


def test_a_pass_opens_one_session_from_its_own_pages_only(ada, admin, echoes):
    first, second = map(ada.enter, echoes)
    elsewhere = f"http://{second.headers['Host']}"
    assert second.get("/", headers={"Cookie": first.headers["Cookie"]}).status_code == 403
    assert first.post("/", headers={"Origin": elsewhere}).status_code == 403
    assert first.get("/", headers={"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"}).status_code == 403
    assert first.get("/", headers=VISIT).status_code == 200
    with pytest.raises(InvalidStatus, match="403"):
        ada.socket(first, "/ws", origin=elsewhere)

    stranger = admin.at(elsewhere)
    stranger.cookies = admin.pages.cookies
    assert stranger.get("/api/v1/jobs").status_code == 403
    with pytest.raises(InvalidStatus, match="403"):
        admin.socket(stranger, "/ws")
    way_in = stranger.get("/tree?a=1", headers=VISIT).headers["Location"]
    assert admin.pages.get(way_in).status_code == 404
    assert urlsplit(ada.pages.get(way_in).headers["Location"]).query.startswith("next=%2Ftree%3Fa%3D1&ticket=")


def test_a_flood_of_output_can_be_interrupted_and_a_long_paste_arrives_whole(ada, echoes):
    with ada.terminal(echoes[0]) as terminal:
        type_into(terminal, "yes flood-$((1 + 1))\n", "flood-2")
        time.sleep(0.5)
        assert len(type_into(terminal, "\x03", "^C") + type_into(terminal, "echo calm-$?\n", "calm-130")) < 2 * 2**20
        type_into(terminal, "stty -echo; echo go-$?; wc -c\n", "go-0")
        assert type_into(terminal, ("x" * 99 + "\n") * 1000 + "\x04", "100000")


def test_suspension_cuts_what_is_open(served, admin):
    eve = Visitor(served, served.last_line("link", "eve", "--create"))
    page = eve.start("echo")
    app = eve.enter(page)
    with eve.socket(app, "/ws") as link, eve.terminal(page) as terminal:
        type_into(terminal, "echo $((6 * 7))\n", "42")
        [person] = set(re.findall(r'href="(/people/\d+/)"', admin.pages.get("/people/?q=eve").text))
        admin.post(person, action="suspend", reason="A test")
        for each in (link, terminal):
            with pytest.raises(ConnectionClosed):
                list(iter(lambda each=each: each.recv(10), None))
    assert app.get("/").status_code == 403
