"""Real VS Code, as code-server on loopback, driven by Chromium. `hndl vscode` installs the extension in it."""

import contextlib
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import editing  # noqa: F401 - it gives `expect` the patience that the editor's tests need
from lab import CHROMIUM
from playwright.sync_api import expect, sync_playwright

CODE_SERVER = os.environ.get("HNDL_CODE_SERVER") or shutil.which("code-server")
THEMES = {"light": "Light Modern", "dark": "Dark Modern", "high-contrast": "Default High Contrast"}
_SETTINGS = {
    "workbench.startupEditor": "none",
    "workbench.colorTheme": THEMES["light"],
    "workbench.secondarySideBar.defaultVisibility": "hidden",
    "chat.disableAIFeatures": True,
    "editor.minimap.enabled": False,
    "files.autoSave": "off",
    "git.enabled": False,
    "security.workspace.trust.startupPrompt": "never",
    "security.workspace.trust.banner": "never",
}


class Code:
    def __init__(self, page, home, address, is_trusted):
        self.page = page
        self.home = home
        self.folder = home / "networks"
        self.settings = self.folder / ".vscode" / "settings.json"
        self.address = address
        self.is_trusted = is_trusted

    def start(self):
        self.page.goto(f"{self.address}?folder={self.folder}")
        # Until then, a notebook would open as JSON.
        self.page.wait_for_function("performance.getEntriesByName('code/didLoadExtensions').length")

    def _pick(self, typed, label):
        """Type into the box that opens files and runs commands, and take the entry with this label."""
        self.page.locator(".command-center-quick-pick").click()
        self.page.locator(".quick-input-box input").fill(typed)
        self.page.locator(".quick-input-list").get_by_text(label, exact=True).first.click()

    def command(self, title):
        self._pick(f">{title}", title)

    def open(self, name, text=None):
        """Open a file of the workspace, after writing it if `text` is given."""
        if text is not None:
            (self.folder / name).write_text(text, encoding="utf-8")
        self._pick(str(self.folder / name), name)
        expect(self.page.locator(".editor-group-container.active .tab.active")).to_contain_text(name)

    def open_preview(self):
        self.page.get_by_role("button", name="Open Preview to the Side").click()

    def trust(self):
        restricted = self.page.locator(".statusbar").get_by_text("Restricted Mode")
        if not self.is_trusted:
            restricted.click()
            self.page.get_by_role("button", name="Trust", exact=True).click()
            restricted.wait_for(state="detached")
            self.page.locator(".monaco-modal-editor-block .codicon-close").first.click()
            self.is_trusted = True

    def close_all(self):
        unsaved = self.page.locator(".tab.dirty")
        if unsaved.count():
            self.command("File: Save All")
            expect(unsaved).to_have_count(0)
        self.command("View: Close All Editor Groups")
        expect(self.page.locator(".tab")).to_have_count(0)

    def line(self, text):
        """A line in any editor, with its hints. The editor writes its spaces as no-break spaces."""
        return self.page.locator(".view-line", has_text=text).locator("visible=true").first

    def webview(self):
        """The page of a preview, or of a notebook's outputs."""
        return self.page.frame_locator("iframe.webview:visible").frame_locator("#active-frame")

    def notifications(self):
        return self.page.locator(".notifications-toasts .notification-list-item")

    def configure(self, settings):
        """Write the workspace's settings, which the window follows."""
        self.settings.write_text(json.dumps(settings))

    def theme(self, name):
        self.configure({**json.loads(self.settings.read_text()), "workbench.colorTheme": THEMES[name]})
        kind = {"light": "vs", "dark": "vs-dark", "high-contrast": "hc-black"}[name]
        self.page.locator(f".monaco-workbench.{kind}").wait_for()


@contextlib.contextmanager
def code_server(home, width=1360, height=900, scale=1, settings=(), folder_settings=(), extensions=(), trusted=True):
    """`settings` are the user's. `extensions` are folders with more extensions to install."""
    home = Path(home)
    (home / "networks" / ".vscode").mkdir(parents=True)
    (home / "networks" / ".vscode" / "settings.json").write_text(json.dumps(dict(folder_settings)))
    (home / "data" / "User").mkdir(parents=True)
    (home / "data" / "User" / "settings.json").write_text(json.dumps({**_SETTINGS, **dict(settings)}))
    (home / "config.yaml").write_text("auth: none\n")
    for extension in extensions:
        shutil.copytree(extension, home / "extensions" / extension.name)

    editor = [CODE_SERVER, "--config", home / "config.yaml"]
    editor += ["--user-data-dir", home / "data", "--extensions-dir", home / "extensions"]
    environment = {
        **os.environ,
        "PATH": f"{Path(CODE_SERVER).parent}{os.pathsep}{os.environ['PATH']}",  # conda's build runs the first `node`
        "XDG_DATA_HOME": str(home / "share"),
        "EXTENSIONS_GALLERY": "{}",
    }
    install = [sys.executable, "-m", "hndl", "vscode", "--editor", shlex.join(map(str, editor))]
    subprocess.run(install, env=environment, check=True)

    command = [*editor, "--bind-addr", "127.0.0.1:0", "--disable-telemetry", "--disable-update-check"]
    command += ["--disable-workspace-trust"] if trusted else []
    with (home / "log").open("w") as log:
        server = subprocess.Popen(command, env=environment, stdout=log, stderr=log, start_new_session=True)
    try:
        address = _wait_for(server, home / "log")
        with sync_playwright() as playwright:
            flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
            browser = playwright.chromium.launch(executable_path=CHROMIUM, args=flags)
            page = browser.new_page(viewport={"width": width, "height": height}, device_scale_factor=scale)
            page.set_default_timeout(120_000)
            code = Code(page, home, address, trusted)
            code.start()
            yield code
    finally:
        os.killpg(server.pid, signal.SIGKILL)  # with the extension host and the language server, which it started
        server.wait()


def _wait_for(server, log):
    for _ in range(1200):
        if found := re.search(r"listening on (http://127\.0\.0\.1:\d+/)", log.read_text()):
            return found[1]
        if server.poll() is not None:
            break
        time.sleep(0.1)
    raise RuntimeError(f"code-server did not start:\n{log.read_text()}")
