"""Headless Chromium, through the plain WebDriver protocol."""

import os
import shutil
import time
from base64 import b64decode
from contextlib import contextmanager

import pytest
import requests

from flray.service.processes import Daemon, answers, reserved_port

needs_chromium = pytest.mark.skipif(
    not (shutil.which("chromium") and shutil.which("chromedriver")),
    reason="no chromium and chromedriver on PATH",
)
TAB, ENTER = "\ue004", "\ue007"
FLAGS = [
    "--headless",
    "--no-sandbox",
    "--disable-dev-shm-usage",
    "--window-size=1400,1000",
    "--disable-background-networking",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


class Browser:
    def __init__(self, driver):
        options = {"binary": shutil.which("chromium"), "args": FLAGS}
        self._url = f"{driver}/session"
        session = self._post("", capabilities={"alwaysMatch": {"goog:chromeOptions": options}})
        self._url += f"/{session['sessionId']}"

    def open(self, url):
        self._post("/url", url=url)

    def evaluate(self, expression):
        return self._post("/execute/sync", script=f"return {expression}", args=[])

    def wait_for(self, expression):
        deadline = time.monotonic() + 240
        while not (value := self.evaluate(expression)):
            assert time.monotonic() < deadline, self.evaluate("document.body.innerText")
            time.sleep(0.5)
        return value

    def enter(self, selector):
        """Go on inside this frame."""
        self._post("/frame", id=self._find(selector))

    def click(self, selector):
        (element,) = self._find(selector).values()
        self._post(f"/element/{element}/click")

    def follow(self, selector):
        """Clicks a link, and goes on in the tab that it opens."""
        self.click(selector)
        _, opened = requests.get(f"{self._url}/window/handles", timeout=60).json()["value"]
        self._post("/window", handle=opened)

    def press(self, key):
        strokes = [{"type": kind, "value": key} for kind in ("keyDown", "keyUp")]
        self._post("/actions", actions=[{"type": "key", "id": "keyboard", "actions": strokes}])

    def resize(self, width, height):
        """The window itself cannot be as narrow as a phone."""
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": width < 600}
        self._post("/goog/cdp/execute", cmd="Emulation.setDeviceMetricsOverride", params=size)

    def printed(self):
        """The page as a PDF, on A4 upright."""
        return b64decode(self._post("/print", page={"width": 21, "height": 29.7}))

    def _find(self, selector):
        return self._post("/element", using="css selector", value=selector)

    def close(self):
        requests.delete(self._url, timeout=60)

    def _post(self, path, **body):
        reply = requests.post(self._url + path, json=body, timeout=240)
        assert reply.ok, reply.text
        return reply.json()["value"]


@contextmanager
def chromium():
    with (
        reserved_port() as port,
        Daemon("chromedriver", ["chromedriver", f"--port={port}"], os.environ) as server,
    ):
        server.wait_until(lambda: answers(f"http://127.0.0.1:{port}/status"))
        browser = Browser(f"http://127.0.0.1:{port}")
        try:
            yield browser
        finally:
            browser.close()
