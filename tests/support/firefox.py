"""Debian's Firefox, driven over WebDriver BiDi. Playwright needs commands that only its own build of Firefox has."""

import json
import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from websockets.sync.client import connect

from tests.support import eventually, free_port, need
from tests.support.services import daemon

# With no name lookups and no proxy, Firefox's own services call nobody.
PREFERENCES = {"network.dns.disabled": True, "network.proxy.type": 0, "dom.ipc.processPrelaunch.enabled": False}


class Firefox:
    def __init__(self, socket):
        self._socket = socket
        self.errors = []  # These are what the pages' scripts threw.
        self._call("session.new", capabilities={})
        self._call("session.subscribe", events=["log.entryAdded"])
        self._tab = self._call("browsingContext.getTree")["contexts"][0]["context"]
        self._call("browsingContext.setViewport", context=self._tab, viewport={"width": 1360, "height": 900})

    def goto(self, url):
        self._call("browsingContext.navigate", context=self._tab, url=url, wait="complete")

    def wait_for(self, selector, text=""):
        """Return the element, scrolled into view, once the page has loaded and has one with this text."""
        script = f"""document.readyState === "complete" && [...document.querySelectorAll({json.dumps(selector)})].find(
            (found) => found.textContent.includes({json.dumps(text)})
                && !void found.scrollIntoView({{ block: "center" }}))"""

        def find():  # While the tab goes to another page, the command fails.
            target = {"context": self._tab}
            answer = self._send("script.evaluate", expression=script, target=target, awaitPromise=False)
            return answer.get("result", {}).get("result", {}).get("sharedId")

        return {"sharedId": eventually(find)}

    def click(self, selector, text=""):
        origin = {"type": "element", "element": self.wait_for(selector, text)}
        press = [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp")]
        self._perform("pointer", [{"type": "pointerMove", "x": 0, "y": 0, "origin": origin}, *press])

    def type(self, text):
        self._perform("key", [{"type": kind, "value": letter} for letter in text for kind in ("keyDown", "keyUp")])

    def _perform(self, device, actions):
        self._call(
            "input.performActions", context=self._tab, actions=[{"type": device, "id": device, "actions": actions}]
        )

    def _call(self, method, **parameters):
        answer = self._send(method, **parameters)
        assert answer["type"] == "success", answer
        return answer["result"]

    def _send(self, method, **parameters):
        self._socket.send(json.dumps({"id": 1, "method": method, "params": parameters}))
        while (message := json.loads(self._socket.recv(60)))["type"] == "event":
            if message["params"]["type"] == "javascript":  # htmx also logs each request that a newer one replaces.
                self.errors.append(message["params"]["text"])
        return message


@contextmanager
def running(folder):
    if not (program := shutil.which("firefox-esr")) and Path("/etc/lsb-release").exists():  # Debian has none.
        pytest.skip("left out: Ubuntu has no package firefox-esr")
    need("Firefox", program)
    folder.mkdir()
    (folder / "user.js").write_text("".join(f'user_pref("{n}", {json.dumps(v)});\n' for n, v in PREFERENCES.items()))
    port = free_port()
    command = [
        program,
        "--headless",
        "--no-remote",
        "--profile",
        folder,
        "--remote-debugging-port",
        str(port),
        "about:blank",
    ]
    with (
        daemon(command, port, env=os.environ | {"HOME": str(folder)}),
        connect(f"ws://127.0.0.1:{port}/session", proxy=None, open_timeout=60) as socket,
    ):
        yield Firefox(socket)
