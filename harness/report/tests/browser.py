"""Drives headless Chromium through the DevTools protocol, over a pair of pipes."""

import json
import subprocess
import tempfile
from typing import Any

from samples import Json

FLAGS = [
    "--headless",
    "--remote-debugging-pipe",
    "--no-sandbox",  # containers rarely allow one, and the pages are the test's own
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


class Browser:
    def __init__(self, program: str) -> None:
        self.profile = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        # Chromium reads commands from descriptor 3 and answers on 4.
        wiring = 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1'
        self.process = subprocess.Popen(
            [
                "sh",
                "-c",
                wiring,
                "sh",
                program,
                *FLAGS,
                f"--user-data-dir={self.profile.name}",
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )
        self.unread = b""
        self.events: list[Json] = []
        self.session: Json = {}
        self.session = self.call("Target.attachToTarget", flatten=True, **self.new_tab())
        for domain in "Page", "Runtime", "Log", "Network":
            self.call(f"{domain}.enable")
        self.call("Emulation.setFocusEmulationEnabled", enabled=True)

    def new_tab(self) -> Json:
        return self.call("Target.createTarget", url="about:blank")

    def close(self) -> None:
        self.session = {}
        self.send("Browser.close", {})
        self.process.communicate()
        self.profile.cleanup()

    def send(self, method: str, parameters: Json) -> None:
        assert self.process.stdin
        message = {"id": 1, "method": method, "params": parameters} | self.session
        self.process.stdin.write(json.dumps(message).encode() + b"\0")

    def receive(self) -> Json:
        assert self.process.stdout
        while b"\0" not in self.unread:
            chunk = self.process.stdout.read(1 << 20)
            if not chunk:
                raise RuntimeError("Chromium has ended")
            self.unread += chunk
        text, self.unread = self.unread.split(b"\0", 1)
        message: Json = json.loads(text)
        if "method" in message:
            self.events.append(message)
        return message

    def call(self, method: str, **parameters: Any) -> Json:
        self.send(method, parameters)
        while "id" not in (message := self.receive()):
            pass
        if "error" in message:
            raise RuntimeError(f"{method}: {message['error']}")
        result: Json = message["result"]
        return result

    def seen(self, method: str) -> list[Json]:
        """The events of one kind since the page was opened."""
        return [event["params"] for event in self.events if event["method"] == method]

    def open(self, address: str, width: int = 1280, scheme: str = "light") -> None:
        size = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)
        feature = {"name": "prefers-color-scheme", "value": scheme}
        self.call("Emulation.setEmulatedMedia", features=[feature])
        for place in (
            "about:blank",
            address,
        ):  # a change of fragment alone would load nothing
            self.events.clear()
            self.call("Page.navigate", url=place)
            while not self.seen("Page.loadEventFired"):
                self.receive()

    def evaluate(self, expression: str) -> Any:
        """Evaluates once the page has dealt with the events that are pending."""
        next_frame = "new Promise((go) => requestAnimationFrame(() => setTimeout(go)))"
        later = f"{next_frame}.then(() => {expression})"
        answer = self.call(
            "Runtime.evaluate", expression=later, awaitPromise=True, returnByValue=True
        )
        if "exceptionDetails" in answer:
            raise RuntimeError(answer["exceptionDetails"])
        return answer["result"].get("value")

    def texts(self, selector: str) -> list[str]:
        nodes = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return list(self.evaluate(f"{nodes}.map((node) => node.textContent)"))

    def click(self, selector: str) -> None:
        self.evaluate(f"document.querySelector({json.dumps(selector)}).click()")

    def press(self, *keys: str) -> None:
        for key in keys:
            code, text = {"Tab": (9, ""), "Enter": (13, "\r")}.get(key, (0, key))
            event = {"key": key, "windowsVirtualKeyCode": code}
            self.call("Input.dispatchKeyEvent", type="keyDown", text=text, **event)
            self.call("Input.dispatchKeyEvent", type="keyUp", **event)
