"""Headless Chromium, driven over WebDriver, in a network that has nothing but loopback."""

import base64
import ctypes
import http.client
import json
import os
import signal
import subprocess
from contextlib import closing, contextmanager, suppress

from harness import DEADLINE_S, free_port, wait_until

CLONE_NEWNET = 0x40000000
ELEMENT = "element-6066-11e4-a52e-4f735466cecf"
TAB, ENTER, SPACE, END, HOME = "\ue004", "\ue007", "\ue00d", "\ue010", "\ue011"
# Looking from inside the page, for a second at a time, costs less than asking again and again.
FIND = """
    const [selector, text, done] = arguments;
    const look = (tries) => {
        const found = [...document.querySelectorAll(selector)]
            .find((element) => element.textContent.includes(text) && element.checkVisibility());
        found || !tries ? done(found) : setTimeout(look, 50, tries - 1);
    };
    look(20);
"""


@contextmanager
def loopback_only():
    """Moves this thread, and so all that it starts, into a new network. That takes root."""
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as before:
        assert libc.unshare(CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            yield
        finally:
            assert libc.setns(before.fileno(), CLONE_NEWNET) == 0


class Browser:
    def __init__(self, folder):
        self.downloads = folder / "downloads"
        self.downloads.mkdir(parents=True)
        self.port = free_port()
        self.session = ""
        self.driver = subprocess.Popen(
            ["/usr/bin/chromedriver", f"--port={self.port}", "--silent"],
            env={"PATH": "/usr/bin:/bin", "HOME": str(folder), "LANG": "C.UTF-8"},
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        options = {
            "binary": "/usr/bin/chromium",
            # Its own sandbox refuses to run as root.
            "args": ["--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage"],
            "prefs": {
                "download.default_directory": str(self.downloads),
                "profile.default_content_setting_values.automatic_downloads": 1,
            },
        }
        self.wanted = {"goog:chromeOptions": options, "goog:loggingPrefs": {"browser": "SEVERE"}}

    def __enter__(self):
        def ready():
            with suppress(ConnectionError):
                return self.command("/status", method="GET")["ready"]

        try:
            wait_until(ready, "chromedriver")
            made = self.command("/session", capabilities={"alwaysMatch": self.wanted})
            self.session = f"/session/{made['sessionId']}"
            self.resize(1280, 900)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        try:
            if self.session:
                self.command("", method="DELETE")
        finally:
            os.killpg(self.driver.pid, signal.SIGKILL)
            self.driver.wait()

    def command(self, path, method="POST", **body):
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, DEADLINE_S)) as link:
            link.request(
                method, self.session + path, json.dumps(body) if method == "POST" else None
            )
            response = link.getresponse()
            value = json.load(response)["value"]
        assert response.status == 200, value["message"]
        return value

    def open(self, url):
        self.command("/url", url=url)

    def run(self, script, *args):
        return self.command("/execute/sync", script=script, args=args)

    def emulate(self, what, **params):
        self.command("/goog/cdp/execute", cmd=f"Emulation.set{what}", params=params)

    def resize(self, width, height):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.emulate("DeviceMetricsOverride", **size)

    def prefer(self, theme):
        self.emulate("EmulatedMedia", features=[{"name": "prefers-color-scheme", "value": theme}])

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)"
        return self.run(script, selector)

    def find(self, selector, text=""):
        """Waits for a visible element that holds the text."""
        try:
            return wait_until(
                lambda: self.command("/execute/async", script=FIND, args=[selector, text]),
                f"'{text}' in {selector}",
            )
        except AssertionError as error:
            error.add_note(f"{self.complaints()}\n{self.texts('body')[0][:4000]}")
            raise

    def click(self, selector, text=""):
        self.command(f"/element/{self.find(selector, text)[ELEMENT]}/click")

    def focus(self, selector, text=""):
        self.run("arguments[0].focus()", self.find(selector, text))

    def press(self, keys):
        strokes = [{"type": way, "value": key} for key in keys for way in ["keyDown", "keyUp"]]
        self.command("/actions", actions=[{"type": "key", "id": "keys", "actions": strokes}])

    def complaints(self):
        """Exceptions, failed requests and breaches of the page's policy, since the last call."""
        return [entry["message"] for entry in self.command("/se/log", type="browser")]

    def screenshot(self, path):
        path.write_bytes(base64.b64decode(self.command("/screenshot", method="GET")))
