"""Headless Chromium, driven through the DevTools protocol on a pipe. It listens on no port, and can
resolve no name.

    with Browser() as browser, browser.open(url) as page:
        page.wait_text("#state", "Serving")
"""

import json
import os
import select
import subprocess
import tempfile
from contextlib import contextmanager
from itertools import count

from harness import DEADLINE_S, wait_for

FLAGS = [
    "--headless",
    "--remote-debugging-pipe",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-extensions",
    "--disable-sync",
    "--disable-features=MediaRouter",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--hide-scrollbars",
    *(["--no-sandbox"] if os.geteuid() == 0 else []),  # It has none for root.
]


class Browser:
    """`events` lists those that have come so far."""

    def __enter__(self):
        self._home = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        # It reads commands from descriptor 3, and answers on 4.
        launcher = ["sh", "-c", 'exec chromium "$@" 3<&0 4>&1 </dev/null >&2', "sh"]
        self._popen = subprocess.Popen(
            [*launcher, *FLAGS, f"--user-data-dir={self._home.name}"],
            env={"PATH": os.environ["PATH"], "HOME": self._home.name},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self._ids, self._unread, self.events = count(1), b"", []
        return self

    def __exit__(self, *_):
        try:
            self._popen.communicate(timeout=DEADLINE_S)  # It ends when its pipe does.
        finally:
            self._popen.kill()
            self._home.cleanup()

    def call(self, method, session=None, **params):
        id = next(self._ids)
        command = {"id": id, "method": method, "params": params}
        command |= {"sessionId": session} if session else {}
        self._popen.stdin.write(json.dumps(command).encode() + b"\0")
        self._popen.stdin.flush()
        while (message := self._receive()).get("id") != id:
            self.events.append(message)
        assert "error" not in message, (method, message)
        return message["result"]

    def _receive(self):
        while b"\0" not in self._unread:
            assert select.select([self._popen.stdout], [], [], DEADLINE_S)[0], "Chromium is silent"
            more = os.read(self._popen.stdout.fileno(), 1 << 20)
            assert more, "Chromium has ended"
            self._unread += more
        message, self._unread = self._unread.split(b"\0", 1)
        return json.loads(message)

    @contextmanager
    def open(self, url):
        """A tab, in which no script may throw, and nothing may break the page's policy."""
        target = self.call("Target.createTarget", url="about:blank")["targetId"]
        session = self.call("Target.attachToTarget", targetId=target, flatten=True)["sessionId"]
        page = Page(self, session)
        try:
            for domain in "Page", "Runtime", "Log", "Network":
                page.call(f"{domain}.enable")
            page.resize(1280, 800)
            page.go(url)
            yield page
            assert not (faults := page.faults()), faults
        finally:
            self.call("Target.closeTarget", targetId=target)
            self.events = [each for each in self.events if each.get("sessionId") != session]


class Page:
    def __init__(self, browser, session):
        self._browser, self._session = browser, session

    def call(self, method, **params):
        return self._browser.call(method, self._session, **params)

    def events(self, method):
        self.call("Browser.getVersion")  # Those before its answer are then in.
        own = (each for each in self._browser.events if each.get("sessionId") == self._session)
        return [each["params"] for each in own if each["method"] == method]

    def faults(self):
        entries = [event["entry"] for event in self.events("Log.entryAdded")]
        errors = [e for e in entries if e["level"] == "error" and e["source"] != "network"]
        return errors + self.events("Runtime.exceptionThrown")

    def requested(self):
        return [event["request"]["url"] for event in self.events("Network.requestWillBeSent")]

    def go(self, url):
        loader = self.call("Page.navigate", url=url)["loaderId"]
        self.call("Page.setLifecycleEventsEnabled", enabled=True)

        def loaded():
            stages = self.events("Page.lifecycleEvent")
            return any((each["loaderId"], each["name"]) == (loader, "load") for each in stages)

        wait_for(loaded, f"{url} to load")

    def resize(self, width, height, scheme="light"):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)
        preference = {"name": "prefers-color-scheme", "value": scheme}
        self.call("Emulation.setEmulatedMedia", features=[preference])

    def evaluate(self, expression):
        reply = self.call(
            "Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in reply, reply["exceptionDetails"]
        return reply["result"].get("value")

    def each(self, selector, expression):
        """Its value for each visible `node` that matches."""
        nodes = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.evaluate(f"{nodes}.filter(n => n.checkVisibility()).map(node => {expression})")

    def texts(self, selector):
        return self.each(selector, "node.textContent")

    def wait_text(self, selector, *texts):
        """Waits until the visible matches have just these texts."""
        try:
            wait_for(lambda: self.texts(selector) == list(texts), f"{selector} to be {texts}")
        except AssertionError as error:
            raise AssertionError(f"{error}; it is {self.texts(selector)}") from None

    def point(self, selector, across=0.5):
        """Moves the mouse onto the first match, and returns where that is."""
        box = "(node.scrollIntoView({block: 'nearest'}), node.getBoundingClientRect().toJSON())"
        box = wait_for(lambda: self.each(selector, box), f"{selector} to show")[0]
        at = {"x": box["x"] + box["width"] * across, "y": box["y"] + box["height"] / 2}
        self.call("Input.dispatchMouseEvent", type="mouseMoved", **at)
        return at

    def click(self, selector):
        at = self.point(selector)
        for type in "mousePressed", "mouseReleased":
            self.call("Input.dispatchMouseEvent", type=type, button="left", clickCount=1, **at)

    def enter(self, selector, text):
        """Types into a field, and presses Enter."""
        wait_for(lambda: self.each(selector, "node.focus()"), f"{selector} to show")
        self.call("Input.insertText", text=text)
        key = {"key": "Enter", "windowsVirtualKeyCode": 13}
        self.call("Input.dispatchKeyEvent", type="keyDown", text="\r", **key)
        self.call("Input.dispatchKeyEvent", type="keyUp", **key)
