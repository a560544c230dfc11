"""A real JupyterLab on loopback, driven by Chromium."""

import contextlib
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import nbformat
from playwright.sync_api import sync_playwright

CHROMIUM = os.environ.get("HNDL_CHROMIUM") or next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
THEMES = {"light": "JupyterLab Light", "dark": "JupyterLab Dark"}
SLOWDOWN = float(os.environ.get("HNDL_BROWSER_SLOWDOWN", 1))
"""How many times slower than it could the page runs, in every test."""
DEFAULT_SETTINGS = {"apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False}}
"""JupyterLab as it is installed, except that it stays offline."""
_SETTINGS = {**DEFAULT_SETTINGS, "notebook-extension/tracker": {"windowingMode": "none"}}


class Lab:
    def __init__(self, page, folder, address):
        self.page, self.folder, self.address = page, folder, address
        self.devtools = page.context.new_cdp_session(page)
        self._slow_down(SLOWDOWN)

    def _slow_down(self, rate):
        self.devtools.send("Emulation.setCPUThrottlingRate", {"rate": rate})

    @contextlib.contextmanager
    def throttled(self, rate=3):
        """Run the page as a slow laptop would. Chromium keeps a core busy meanwhile, so this is for short stretches."""
        self._slow_down(max(rate, SLOWDOWN))
        try:
            yield
        finally:
            self._slow_down(SLOWDOWN)

    def open(self, name, cells=None):
        """Open a notebook, after writing it if `cells` are given."""
        if cells is not None:
            notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
            notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3", "language": "python"}
            nbformat.write(notebook, self.folder / name)
        self.page.goto(self.address.replace("?", f"lab/tree/{name}?reset&"))
        self.page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
        )
        self.page.evaluate("jupyterapp.shell.collapseLeft()")

    def start(self):
        """Load JupyterLab with nothing open."""
        self.page.goto(self.address.replace("?", "lab?reset&"))
        self.page.wait_for_function("window.jupyterapp")
        self.page.evaluate("async () => { await jupyterapp.restored; jupyterapp.shell.collapseLeft() }")

    def read(self, name):
        """Open a saved notebook with no kernel."""
        self.command("docmanager:open", path=name, kernelPreference={"shouldStart": False, "canStart": False})
        self.page.evaluate("async () => { await jupyterapp.shell.currentWidget.context.ready }")

    def command(self, name, **arguments):
        self.page.evaluate(
            "async ([name, args]) => { await jupyterapp.commands.execute(name, args) }", [name, arguments]
        )

    def run(self, index):
        self.page.evaluate("index => { jupyterapp.shell.currentWidget.content.activeCellIndex = index }", index)
        self.command("notebook:run-cell")

    def cell(self, index):
        shown = ":not(.lm-mod-hidden, [style*='content-visibility: hidden'])"
        return self.page.locator(f".jp-NotebookPanel{shown} .jp-Cell").nth(index)

    def theme(self, name):
        self.command("apputils:change-theme", theme=THEMES[name])
        self.page.wait_for_selector(f'body[data-jp-theme-name="{THEMES[name]}"]', state="attached")
        self.page.wait_for_selector("#jupyterlab-splash", state="detached")


@contextlib.contextmanager
def jupyterlab(folder, width=1360, height=1000, scale=1, settings=_SETTINGS):
    folder = Path(folder)
    for plugin, values in settings.items():
        path = folder / ".settings" / "@jupyterlab" / f"{plugin}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(values))
    homes = {
        "JUPYTERLAB_SETTINGS_DIR": ".settings",
        "JUPYTERLAB_WORKSPACES_DIR": ".workspaces",
        "JUPYTER_RUNTIME_DIR": ".runtime",
        "JUPYTER_DATA_DIR": ".data",
        "JUPYTER_CONFIG_DIR": ".config",
        "IPYTHONDIR": ".ipython",
    }
    token = secrets.token_hex(16)
    environment = {**os.environ, **{name: str(folder / home) for name, home in homes.items()}, "JUPYTER_TOKEN": token}
    command = [
        *(sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--expose-app-in-browser"),
        *("--ip=127.0.0.1", f"--port={_free_port()}", "--LabApp.news_url=None", "--LabApp.extension_manager=readonly"),
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    with (folder / ".log").open("w") as log:
        server = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
    try:
        address = _wait_for(server, folder)
        with sync_playwright() as playwright:
            flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
            browser = playwright.chromium.launch(executable_path=CHROMIUM, args=flags)
            page = browser.new_page(viewport={"width": width, "height": height}, device_scale_factor=scale)
            page.set_default_timeout(120_000)
            page.on("dialog", lambda dialog: dialog.accept())
            yield Lab(page, folder, f"{address}?token={token}")
    finally:
        server.terminate()
        server.wait(60)


def _free_port():
    """Two servers that start at once would both take a fixed port for free."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _wait_for(server, folder):
    record = folder / ".runtime" / f"jpserver-{server.pid}.json"
    for _ in range(1200):
        if server.poll() is not None:
            break
        if "is running at" in (folder / ".log").read_text():
            with contextlib.suppress(OSError, ValueError):  # the record is written a moment later
                return json.loads(record.read_text())["url"]
        time.sleep(0.1)
    raise RuntimeError(f"JupyterLab did not start:\n{(folder / '.log').read_text()}")
