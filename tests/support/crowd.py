"""Students' browsers, light enough for 500 of them to share a machine with the portal.

Each asks for what Chromium would: a page, its static files unless they are cached, and whatever the page's htmx
attributes say, as often as they say.
"""

import html
import itertools
import re
import socket
import threading
import time
from collections import defaultdict, namedtuple
from urllib.parse import urlencode, urlsplit

Answer = namedtuple("Answer", "at kind route status seconds")
Live = namedtuple("Live", "method url element every due")
_ASKING = re.compile(r'<\w+\s[^<>]*?hx-(get|post)="([^"]*)"[^<>]*?hx-trigger="([^"]*)"[^<>]*>')
_ID = re.compile(r"[0-9a-f-]{36}")
TYPING_SECONDS, RETRY_SECONDS = 3, 5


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


class Student(threading.Thread):
    def __init__(self, port, name, session, page, opens_at, answers):
        super().__init__(name=name, daemon=True)
        self.errands = []  # Of (when, the form's fields). Others append to it.
        self.accepted = {}  # By job name, the address of its page.
        self.is_leaving = False
        self._connection = Connection(port)
        self._cookies, self._cached = {"sessionid": session}, {}
        self._page, self._opens_at, self._answers = page, opens_at, answers
        self._live, self._seen, self._stamps, self._form = {}, set(), {}, {}

    def run(self):
        time.sleep(max(self._opens_at - time.monotonic(), 0))
        self._insist(lambda: self._visit(self._page))
        while not self.is_leaving:
            if self.errands and self.errands[0][0] <= time.monotonic():
                self._submit(self.errands[0][1])
                self.errands.pop(0)
            self._watch(min([time.monotonic() + 1, *(when for when, _fields in self.errands[:1])]))
        self._connection.close()

    def _submit(self, fields):
        """After an error the student sends the same form again."""
        page = self._insist(lambda: self._visit("/jobs/new/?" + urlencode({"cluster": fields["cluster"]})))
        self._form = _filled_in(page)
        self._watch(time.monotonic() + TYPING_SECONDS)
        self._form, self._stamps = self._form | fields, {}
        for path, each in self._live.items():  # The typing sets off the preview and the checks.
            self._live[path] = each._replace(due=time.monotonic())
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
        for file in dict.fromkeys(re.findall(r'(?:src|href)="(/static/[^"#]+)', page)):
            tag, fresh_until = self._cached.get(file, ("", 0))
            if fresh_until < time.monotonic():
                headers = self._ask("static", "GET", file, None, {"If-None-Match": tag}, 304 if tag else 200)[0]
                age = int(re.search(r"max-age=(\d+)", headers["cache-control"])[1])
                self._cached[file] = (headers["etag"], time.monotonic() + age)
        self._live, self._seen, self._stamps = {}, set(), {}
        self._notice(page, "")
        return page

    def _notice(self, page, asked):
        """An element that was asked for goes on as its answer says, and one that is new starts."""
        self._live.pop(asked, None)
        for found in _ASKING.finditer(page):
            url, triggers = html.unescape(found[2]), found[3]
            path, every = urlsplit(url).path, re.search(r"every ([\d.]+)(m?)s", triggers)
            if (path == asked or path not in self._seen) and re.search("every|load|input", triggers):
                seconds = float(every[1]) / (1000 if every[2] else 1) if every else float("inf")
                due = time.monotonic() + (0 if "load" in triggers else seconds)
                element = re.search(r' id="([^"]*)"', found[0])
                self._live[path] = Live(found[1].upper(), url, element[1] if element else "", seconds, due)
                self._seen.add(path)

    def _watch(self, until):
        while self._live and (first := min(self._live.items(), key=lambda each: each[1].due))[1].due < until:
            path, live = first
            time.sleep(max(live.due - time.monotonic(), 0))
            self._live[path] = live._replace(due=time.monotonic() + live.every)
            headers = {"HX-Request": "true", "HX-Trigger": live.element, "Live-Stamp": self._stamps.get(path, "")}
            try:
                answered, page = self._ask("update", live.method, live.url, self._form, headers)
            except Failed:
                continue
            if page is None:  # Told to rest, it leaves out one poll.
                self._live[path] = live._replace(due=time.monotonic() + 2 * live.every)
            if stamp := answered["live-stamp"]:
                self._stamps[path] = stamp
            if live.method == "GET" and page is not None:
                self._notice(page, path)
            elif page:  # What is swapped into a form is sent with it.
                self._form |= dict(re.findall(r'<input type="hidden" name="(\w+)" value="([^"]*)"', page))
        time.sleep(max(until - time.monotonic(), 0))

    def _ask(self, kind, method, url, form=None, headers=None, expect=200):
        headers = {"Cookie": "; ".join(map("=".join, self._cookies.items())), **(headers or {})}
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
        kind, expect = ("rest", 204) if (kind, status) == ("update", 204) else (kind, expect)
        is_right = status == expect
        route = f"{method} {'/static/' if kind == 'static' else _ID.sub('ID', urlsplit(url).path)}"
        self._answers.append(Answer(began, kind, route, "ok" if is_right else status, time.monotonic() - began))
        if not is_right:
            raise Failed
        for cookie in cookies:
            self._cookies.update([cookie.partition(";")[0].split("=", 1)])
        return answered, None if status == 204 or kind == "static" else data.decode()


def _filled_in(page):
    """The job form's fields as the page has them."""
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
            next(self._turns).errands.append((now + seconds * number / len(forms), fields))

    @property
    def is_done(self):
        return not any(student.errands for student in self.students)

    @property
    def accepted(self):
        return {name: address for student in self.students for name, address in student.accepted.items()}

    def leave(self):
        for student in self.students:
            student.is_leaving = True


def percentile(seconds, share=0.95):
    """In milliseconds."""
    return 1000 * sorted(seconds)[int(share * (len(seconds) - 1))]
