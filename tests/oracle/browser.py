"""Headless Chromium on local files, driven over the pipe of its DevTools protocol."""

import itertools
import json
import os
import shutil
import subprocess
from pathlib import Path

FLAGS = [
    "--remote-debugging-pipe",
    "--no-sandbox",  # which root, and most containers, cannot have
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--window-size=1280,2000",
]


class Browser:
    def __init__(self, profile: Path):
        program = shutil.which("chromium-headless-shell")
        assert program, "install Debian's chromium-headless-shell"
        # Chromium reads commands from descriptor 3, and answers on 4.
        script = 'exec timeout 600 "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1'
        words = ["sh", "-c", script, "sh", program, *FLAGS, f"--user-data-dir={profile}"]
        self.process = subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.numbers, self.unread, self.events, self.tab = itertools.count(1), b"", [], {}
        target = self.call("Target.createTarget", url="about:blank")["targetId"]
        self.tab = self.call("Target.attachToTarget", targetId=target, flatten=True)
        for domain in ("Page", "Runtime", "Network", "Log"):
            self.call(f"{domain}.enable")

    def close(self):
        self.process.communicate(timeout=60)  # it ends with its pipe

    def receive(self):
        while b"\0" not in self.unread:
            piece = os.read(self.process.stdout.fileno(), 1 << 16)
            assert piece, "Chromium has ended"
            self.unread += piece
        text, self.unread = self.unread.split(b"\0", 1)
        message = json.loads(text)
        if "method" in message:
            self.events.append(message)
        return message

    def call(self, method, **params):
        command = {"id": next(self.numbers), "method": method, "params": params, **self.tab}
        self.process.stdin.write(json.dumps(command).encode() + b"\0")
        self.process.stdin.flush()
        while (message := self.receive()).get("id") != command["id"]:
            pass
        assert "error" not in message, message
        return message["result"]

    def seen(self, *methods):
        return [event["params"] for event in self.events if event["method"] in methods]

    def open(self, path: Path):
        """Load a page, which must ask for nothing else."""
        self.events.clear()
        self.call("Page.navigate", url=path.as_uri())
        while not self.seen("Page.loadEventFired"):
            self.receive()
        self.evaluate("0")
        asked = [event["request"]["url"] for event in self.seen("Network.requestWillBeSent")]
        assert [url for url in asked if url != "data:,"] == [path.as_uri()]

    def evaluate(self, expression):
        """The value of some JavaScript. Nothing on the page may have failed so far."""
        result = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in result, result
        assert not self.seen("Runtime.exceptionThrown", "Log.entryAdded")
        return result["result"].get("value")

    def texts(self, selector):
        found = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.evaluate(f"{found}.map((element) => element.textContent)")

    def box(self, selector):
        element = f"document.querySelector({json.dumps(selector)})"
        return self.evaluate(f"{element}.getBoundingClientRect().toJSON()")

    def mouse(self, action, x, y):
        self.call(
            "Input.dispatchMouseEvent", type=f"mouse{action}", x=x, y=y, button="left", clickCount=1
        )

    def type(self, selector, text):
        self.evaluate(f"document.querySelector({json.dumps(selector)}).select()")
        self.evaluate(f"document.querySelector({json.dumps(selector)}).focus()")
        self.call("Input.insertText", text=text)
