"""Students' browsers, light enough for 500 of them to share a machine with the portal.

Each asks for what Chromium would: a page, its static files unless they are cached, and the page's live parts. It reads
from the markup whether a part polls, as in release 0.1.0, or is told over a WebSocket, as in static/js/live.js. Unlike
Chromium it makes one request at a time.
"""

import html
import itertools
import json
import math
import random
import re
import resource
import select
import socket
import threading
import time
from collections import defaultdict, namedtuple
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlencode, urlsplit

from websockets.client import ClientProtocol
from websockets.extensions.permessage_deflate import enable_client_permessage_deflate
from websockets.frames import Frame, Opcode
from websockets.protocol import State
from websockets.uri import parse_uri

Answer = namedtuple("Answer", "at kind route status seconds")
LOG_LINE = re.compile(r"step \d+ of (\S+) at ([\d.]+)")  # As the students' program writes it.
_STATE = re.compile(r'id="state" class="badge (\w+)')
_MARK = re.compile(r' (?:hx-trigger|data-live)="')
_ATTRIBUTE = re.compile(r'([\w-]+)="([^"]*)"')
_ID = re.compile(r"[0-9a-f-]{36}")
TYPING_SECONDS, RETRY_SECONDS = 3, 5
PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.5, 8  # After a fetch, and between attempts to connect.


@dataclass
class Part:
    """An element that htmx fetches."""

    method: str
    url: str
    element: str
    every: float
    due: float
    token: str = ""
    paused_until: float = math.inf  # Its token is held back until then, if this is finite.


class Failed(Exception):
    pass


class Connection:
    """HTTP/1.1 for answers that state their length. It takes less of the shared cores than Python's own client."""

    def __init__(self, port):
        self._port, self.sock = port, None

    def ask(self, method, url, headers, body):
        self.sock = self.sock or socket.create_connection(("127.0.0.1", self._port), 90)
        headers = headers | {"Host": f"127.0.0.1:{self._port}", "Content-Length": len(body)}
        lines = [f"{method} {url} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items()), "\r\n"]
        self.sock.sendall("\r\n".join(lines).encode() + body)
        data = self._more()
        while b"\r\n\r\n" not in data:
            data += self._more()
        head, _gap, data = data.partition(b"\r\n\r\n")
        first, *lines = head.decode().split("\r\n")
        pairs = [(name.lower(), value) for name, _colon, value in (line.partition(": ") for line in lines)]
        status, answered = int(first.split()[1]), defaultdict(str, pairs)
        while len(data) < (0 if status == 304 else int(answered["content-length"] or 0)):
            data += self._more()
        if answered["transfer-encoding"] and status not in (204, 304):
            self.close()
        return status, answered, [value for name, value in pairs if name == "set-cookie"], data

    def _more(self):
        if data := self.sock.recv(2**16):
            return data
        raise ConnectionResetError

    def close(self):
        if self.sock:
            self.sock.close()
        self.sock = None


class LiveSocket:
    """A page's WebSocket. It connects when it is first waited on, and again after it was lost."""

    def __init__(self, port, cookie, answers):
        self._port, self._cookie, self._answers = port, cookie, answers
        self._sock, self._tokens, self._pause, self._connect_at = None, [], PAUSE_SECONDS, 0

    def watch(self, tokens):
        self._tokens = tokens
        if self._sock and self._protocol.state is State.OPEN:
            self._protocol.send_text(json.dumps({"watch": tokens}).encode())

    def wait(self, seconds):
        """Return the tokens that the server calls outdated within that time, or none."""
        if not self._sock and (left := self._connect_at - time.monotonic()) > 0:
            time.sleep(min(left, seconds))
            return []
        try:
            if not self._sock:
                self._connect()
            self._flush()
            return self._read() if self._poll.poll(1000 * seconds) else []
        except OSError:
            self._answers.append(Answer(time.monotonic(), "socket", "WebSocket /live/", "lost", 0))
            self.close()
            self._connect_at = time.monotonic() + self._pause * (0.5 + random.random())
            self._pause = min(2 * self._pause, LONGEST_PAUSE_SECONDS)
            return []

    def close(self):
        if self._sock:
            if self._protocol.state is State.OPEN:
                self._protocol.send_close(1001)
                with suppress(OSError):
                    self._flush()
            self._sock.close()
        self._sock = None

    def _connect(self):
        host = f"127.0.0.1:{self._port}"
        self._sock = socket.create_connection(("127.0.0.1", self._port), 90)
        self._poll = select.poll()
        self._poll.register(self._sock, select.POLLIN)
        self._protocol = ClientProtocol(
            parse_uri(f"ws://{host}/live/"), origin=f"http://{host}", extensions=enable_client_permessage_deflate(None)
        )
        request = self._protocol.connect()
        request.headers["Cookie"] = self._cookie
        self._protocol.send_request(request)

    def _read(self):
        if not (data := self._sock.recv(2**16)):
            raise ConnectionResetError
        self._protocol.receive_data(data)
        outdated = []
        for event in self._protocol.events_received():
            if not isinstance(event, Frame):  # It is the answer to the handshake.
                self.watch(self._tokens)
            elif event.opcode is Opcode.TEXT:
                outdated += json.loads(bytes(event.data))["outdated"]
                self._pause = PAUSE_SECONDS
        self._flush()
        if self._protocol.handshake_exc or self._protocol.close_rcvd:
            raise ConnectionResetError
        return outdated

    def _flush(self):
        if data := b"".join(self._protocol.data_to_send()):
            self._sock.sendall(data)


class Student(threading.Thread):
    def __init__(self, port, name, session, page, opens_at, answers):
        super().__init__(name=name, daemon=True)
        self.to_send = []  # Of (when, the form's fields). Others append to it.
        self.accepted = {}  # By job name, the address of its page.
        self.states_shown = defaultdict(dict)  # By a job's address and state, when its page first showed that.
        self.lines_shown = {}  # By line of a log, when a page first showed it.
        self.has_arrived = self.is_leaving = False
        self._port, self._connection, self._socket = port, Connection(port), None
        self._cookies, self._cached = {"sessionid": session}, {}
        self._page, self._opens_at, self._answers = page, opens_at, answers
        self._parts, self._seen, self._stamps, self._form = {}, set(), {}, {}

    def run(self):
        time.sleep(max(self._opens_at - time.monotonic(), 0))
        self._insist(lambda: self._visit(self._page))
        self.has_arrived = True
        while not self.is_leaving:
            if self.to_send and self.to_send[0][0] <= time.monotonic():
                self._submit(self.to_send[0][1])
                self.to_send.pop(0)
            self._watch(min([time.monotonic() + 1, *(when for when, _fields in self.to_send[:1])]))
        self._connection.close()
        self._disconnect()

    def _submit(self, fields):
        """After an error the student sends the same form again."""
        page = self._insist(lambda: self._visit("/jobs/new/?" + urlencode({"cluster": fields["cluster"]})))
        self._form = _filled_in(page)
        self._watch(time.monotonic() + TYPING_SECONDS)
        self._form, self._stamps = self._form | fields, {}
        for part in self._parts.values():  # The typing sets off the preview and the checks.
            part.due = time.monotonic()
        self._watch(time.monotonic() + 1)
        address = self._insist(lambda: self._ask("page", "POST", "/jobs/new/", self._form, expect=302)[0]["location"])
        self.accepted[fields["name"]] = address
        self._insist(lambda: self._visit(address))

    def _insist(self, action):
        while not self.is_leaving:
            try:
                return action()
            except Failed:
                time.sleep(RETRY_SECONDS)
        raise SystemExit

    def _visit(self, path):
        page = self._ask("page", "GET", path)[1]
        self._disconnect()
        self._page = path
        self._look_at(page)
        for file in dict.fromkeys(re.findall(r'(?:src|href)="(/static/[^"#]+)', page)):
            tag, fresh_until = self._cached.get(file, ("", 0))
            if fresh_until < time.monotonic():
                headers = self._ask("static", "GET", file, None, {"If-None-Match": tag}, 304 if tag else 200)[0]
                age = int(re.search(r"max-age=(\d+)", headers["cache-control"])[1])
                self._cached[file] = (headers["etag"], time.monotonic() + age)
        self._parts, self._seen, self._stamps = {}, set(), {}
        self._find_parts(page)
        self._send_tokens()
        return page

    def _look_at(self, page):
        if state := _STATE.search(page):
            self.states_shown[self._page].setdefault(state[1], time.time())
        for line in LOG_LINE.finditer(page):
            self.lines_shown.setdefault(line[0], time.time())

    def _find_parts(self, page, asked=None):
        """A part that was fetched goes on as its answer says, and one that is new starts."""
        asked_path = asked and urlsplit(asked.url).path
        if asked and asked.method == "GET":
            del self._parts[asked_path, asked.element]
        enclosing = asked
        for start in dict.fromkeys(page.rfind("<", 0, mark.start()) for mark in _MARK.finditer(page)):
            tag = dict(_ATTRIBUTE.findall(page, start, page.index(">", start)))
            token, triggers = tag.get("data-live", ""), tag.get("hx-trigger", "")
            if not triggers:  # A form's token is on an element inside the part.
                enclosing.token = token
                continue
            method = "GET" if "hx-get" in tag else "POST"
            url = html.unescape(tag[f"hx-{method.lower()}"])
            path, every = urlsplit(url).path, re.search(r"every ([\d.]+)(m?)s", triggers)
            is_swapped_in = token or path == asked_path or path not in self._seen  # Else hx-select leaves it out.
            if is_swapped_in and re.search("every|load|input|outdated", triggers):
                seconds = float(every[1]) / (1000 if every[2] else 1) if every else math.inf
                due = time.monotonic() + (0 if "load" in triggers else seconds)
                part = self._parts[path, tag.get("id", "")] = Part(method, url, tag.get("id", ""), seconds, due, token)
                if asked:
                    part.paused_until = time.monotonic() + PAUSE_SECONDS
                enclosing = part if "outdated" in triggers else enclosing
                self._seen.add(path)

    def _watch(self, until):
        while True:
            now, parts = time.monotonic(), self._parts.values()
            if due := [part for part in parts if part.due <= min(now, until)]:
                self._fetch(min(due, key=lambda part: part.due))
                continue
            if resumed := [part for part in parts if part.paused_until <= now]:
                for part in resumed:
                    part.paused_until = math.inf
                self._send_tokens()
            if now >= until:
                return
            seconds = min([until, *(min(part.due, part.paused_until) for part in parts)]) - now
            if not self._socket:
                time.sleep(seconds)
            elif outdated := self._socket.wait(seconds):
                for part in parts:
                    if part.token in outdated and part.paused_until == math.inf:
                        part.due = time.monotonic()

    def _fetch(self, part):
        path = urlsplit(part.url).path
        part.due = time.monotonic() + part.every
        headers = {"HX-Request": "true", "HX-Trigger": part.element, "Live-Stamp": self._stamps.get(path, "")}
        try:
            answered, page = self._ask("update", part.method, part.url, self._form, headers)
        except Failed:
            part.paused_until = time.monotonic() + RETRY_SECONDS
            return
        part.paused_until = time.monotonic() + PAUSE_SECONDS
        if stamp := answered["live-stamp"]:
            self._stamps[path] = stamp
        if page is None:  # Release 0.1.0 put the update off, and its page then leaves out one poll.
            part.due = time.monotonic() + 2 * part.every
            return
        self._look_at(page)
        self._find_parts(page, part)
        if part.method == "POST":  # What is swapped into a form is sent with it.
            self._form |= dict(re.findall(r'<input type="hidden" name="(\w+)" value="([^"]*)"', page))
        if not any(part.token for part in self._parts.values()):
            self._disconnect()

    def _send_tokens(self):
        if told := [part for part in self._parts.values() if part.token]:
            self._socket = self._socket or LiveSocket(self._port, self._cookie(), self._answers)
            self._socket.watch([part.token for part in told if part.paused_until == math.inf])

    def _disconnect(self):
        if self._socket:
            self._socket.close()
        self._socket = None

    def _cookie(self):
        return "; ".join(map("=".join, self._cookies.items()))

    def _ask(self, kind, method, url, form=None, headers=None, expect=200):
        headers = {"Cookie": self._cookie(), **(headers or {})}
        body = urlencode(form).encode() if method == "POST" else b""
        headers |= {"Content-Type": "application/x-www-form-urlencoded"} if body else {}
        began, status = time.monotonic(), 0
        for is_kept in (self._connection.sock is not None, False):  # A kept connection may have been closed.
            try:
                status, answered, cookies, data = self._connection.ask(method, url, headers, body)
                break
            except OSError as error:
                self._connection.close()
                if not is_kept or isinstance(error, TimeoutError):
                    break
        kind, expect = ("put off", 204) if (kind, status) == ("update", 204) else (kind, expect)
        is_right = status == expect
        route = f"{method} {'/static/' if kind == 'static' else _ID.sub('ID', urlsplit(url).path)}"
        self._answers.append(Answer(began, kind, route, "ok" if is_right else status, time.monotonic() - began))
        if not is_right:
            raise Failed
        for cookie in cookies:
            self._cookies.update([cookie.partition(";")[0].split("=", 1)])
        return answered, None if status == 204 or kind == "static" else data.decode()


def _filled_in(page):
    """Return the job form's fields as the page has them."""
    form, fields = page.partition('id="job-form"')[2], {}
    for tag in re.findall(r"<input\s[^>]*>", form):
        said = dict(re.findall(r'(\w+)="([^"]*)"', tag))
        if "name" in said and (said.get("type") not in ("radio", "checkbox") or " checked" in tag):
            fields[said["name"]] = html.unescape(said.get("value", "on" if " checked" in tag else ""))
    for name, options in re.findall(r'<select name="(\w+)"(.*?)</select>', form, re.DOTALL):
        chosen = re.search(r'value="([^"]*)"[^>]* selected', options) or re.search(r'value="([^"]*)"', options)
        fields[name] = chosen[1] if chosen else ""
    return fields


class Crowd:
    """They arrive over `seconds`, and open these pages in equal numbers."""

    PAGES = ("/", "/jobs/", "/cluster/queue/", "/cluster/")

    def __init__(self, port, sessions, seconds):
        _soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))  # Each student has two sockets.
        self.answers, now, gap = [], time.monotonic(), seconds / len(sessions)
        self.students = [
            Student(port, name, session, self.PAGES[number % len(self.PAGES)], now + number * gap, self.answers)
            for number, (name, session) in enumerate(sessions.items())
        ]
        self._turns = itertools.cycle(self.students)
        for student in self.students:
            student.start()

    def submit(self, forms, seconds):
        """Students take turns to send one form each, evenly over that time."""
        now = time.monotonic()
        for number, fields in enumerate(forms):
            next(self._turns).to_send.append((now + seconds * number / len(forms), fields))

    @property
    def has_arrived(self):
        return all(student.has_arrived for student in self.students)

    @property
    def is_done(self):
        return not any(student.to_send for student in self.students)

    @property
    def accepted(self):
        return {name: address for student in self.students for name, address in student.accepted.items()}

    def leave(self):
        for student in self.students:
            student.is_leaving = True
        for student in self.students:
            student.join()


def percentile(seconds, share=0.95):
    """Return it in milliseconds."""
    return 1000 * sorted(seconds)[int(share * (len(seconds) - 1))]
