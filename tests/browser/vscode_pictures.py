"""Take the pictures of VS Code in code-server: `python tests/browser/vscode_pictures.py`."""

import tempfile
from pathlib import Path

from code_server import code_server
from playwright.sync_api import expect

CONFIG = """# hndl: -i B,3,32,32 -o B,10

def block(h):
    conv(128, 3, padding=1)
    gelu()
    return h + conv(kernel_size=1)

conv(64, 2, stride=2, name="stem")
for _ in range(4):
    block()

global_avg_pool()
layer_norm()
linear(name="head")
"""
SETTINGS = {
    "workbench.activityBar.location": "hidden",
    "breadcrumbs.enabled": False,
    "editor.fontSize": 13,
    "editor.lineHeight": 22,
    "editor.inlayHints.fontSize": 11,
    "editor.inlayHints.padding": True,
    "editor.lineNumbersMinChars": 3,
    "editor.glyphMargin": False,
    "editor.scrollbar.horizontal": "hidden",
    "editor.scrollbar.vertical": "hidden",
}

if __name__ == "__main__":
    images = Path(__file__).parents[2] / "docs" / "images"
    with tempfile.TemporaryDirectory() as home, code_server(home, 1440, 740, scale=1.5, settings=SETTINGS) as code:
        code.command("View: Toggle Primary Side Bar Visibility")
        code.open("convnet.hndl", CONFIG)
        code.open_preview()
        code.webview().locator(".hndl-viewport .hndl-box").first.wait_for()
        divider = code.page.locator(".grid-view-container .monaco-sash.vertical:not(.disabled)").last
        divider.hover()
        code.page.mouse.down()
        code.page.mouse.move(660, 300)
        code.page.mouse.up()
        expect(code.line("head")).to_contain_text("[B, 10]")
        code.page.mouse.move(300, 600)
        for theme in ("light", "dark"):
            code.theme(theme)
            code.page.wait_for_timeout(3000)  # the preview's page gets the theme a moment later
            code.page.screenshot(path=images / f"vscode-{theme}.png")
