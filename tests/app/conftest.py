"""A real app in a process of its own, and a real browser that fails the test if it reaches past loopback."""

import re
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest

ROOT = Path(__file__).parents[2]
# A first run compiles its kernels, on a machine that is busy with other tests.
PATIENCE_MS = 300_000


class RunningApp:
    def __init__(self, folder):
        self.folder = folder
        self.start()

    def start(self):
        command = [sys.executable, ROOT / "run_scenario.py", "app", "--no-browser", "--folder", self.folder]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        self.address = re.search(r"http://\S+", self.process.stdout.readline())[0]
        self.port = urlsplit(self.address).port

    def stop(self, killed=False):
        (self.process.kill if killed else self.process.terminate)()
        self.process.wait(30)
        self.process.stdout.close()


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    running = RunningApp(tmp_path_factory.mktemp("work"))
    yield running
    running.stop()


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if chromium is None:
        pytest.skip("the app's tests need Chromium on the PATH")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])
        yield launched
        launched.close()


@pytest.fixture
def page(app, browser):
    context = browser.new_context(viewport={"width": 1366, "height": 768})
    context.set_default_timeout(PATIENCE_MS)
    addresses, faults = [], []

    def watch(tab):
        tab.on("websocket", lambda socket: addresses.append(socket.url))
        tab.on("pageerror", lambda error: faults.append(str(error)))
        # The page's own policy stops a request before it is made, and says so here.
        tab.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))

    context.on("request", lambda request: addresses.append(request.url))
    context.on("page", watch)
    tab = context.new_page()
    tab.goto(app.address)
    yield tab
    context.close()
    assert {urlsplit(address).hostname for address in addresses} == {"127.0.0.1"}
    assert faults == []
