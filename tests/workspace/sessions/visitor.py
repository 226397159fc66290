"""A browser with no screen, for a portal that runs as a process."""

import json
import re
import socket
from urllib.parse import urlsplit

import httpx
from websockets.sync.client import connect

from jobs.forms import DEFAULTS
from tests.support import eventually


class Visitor:
    def __init__(self, portal, link):
        self.portal = portal
        self.pages = httpx.Client(base_url=portal.url, trust_env=False, timeout=60)
        self.pages.get(link)
        self.pages.get("/sessions/")

    def post(self, path, **fields):
        return self.pages.post(path, data=fields, headers={"X-CSRFToken": self.pages.cookies["csrftoken"]})

    def start(self, app, **fields):
        """The address of its page."""
        eventually(lambda: 'id="gpu-none"' in self.pages.get(f"/sessions/new/{app}/").text)
        response = self.post(f"/sessions/new/{app}/", **DEFAULTS | fields)
        assert response.status_code == 302, response.text
        return response.headers["Location"]

    def wait(self, page, state="Ready"):
        return eventually(lambda: re.search(rf'id="state".*>{state}<', text := self.pages.get(page).text) and text, 60)

    def at(self, url):
        """A client for that origin. Python, unlike a browser, may not know that *.localhost is loopback."""
        return httpx.Client(
            base_url=self.portal.url, headers={"Host": urlsplit(url).netloc}, trust_env=False, timeout=60
        )

    def ticket(self, page, **query):
        """This browser at the session's origin, and the path there that holds its ticket."""
        self.wait(page)
        url = self.pages.get(f"{page}open/", params=query).headers["Location"]
        client = self.at(url)
        marked = client.get("/" + url.split("/", 3)[3])
        client.headers["Cookie"] = marked.headers["Set-Cookie"].partition(";")[0]
        return client, "/" + self.pages.get(marked.headers["Location"]).headers["Location"].split("/", 3)[3]

    def enter(self, page):
        client, path = self.ticket(page)
        client.headers["Cookie"] += "; " + client.get(path).headers["Set-Cookie"].partition(";")[0]
        return client

    def socket(self, client, path, origin=None, **options):
        host = client.headers.get("Host") or urlsplit(self.portal.url).netloc
        cookies = client.headers.get("Cookie") or "; ".join(map("=".join, client.cookies.items()))
        return connect(
            f"ws://{host}{path}",
            sock=socket.create_connection(("127.0.0.1", self.portal.port)),
            origin=origin or f"http://{host}",
            additional_headers={"Cookie": cookies},
            max_size=None,
            **options,
        )

    def terminal(self, page):
        self.wait(page)
        self.pages.get(f"{page}terminal/")
        return self.socket(self.pages, f"{page}terminal/")


def type_into(terminal, text, answer):
    """All that is shown up to the answer."""
    terminal.send(json.dumps({"input": text}) + "\n")
    shown = b""
    while answer.encode() not in shown[-200_000:]:
        shown += (data := terminal.recv(20))
        terminal.send(json.dumps({"shown": len(data)}) + "\n")
    return shown
