"""Chromium with no network, and a stand-in for Colab, which cannot be run outside Google."""

import contextlib
import html
import os

import pytest
from lab import CHROMIUM
from playwright.sync_api import sync_playwright

BOXES = ".hndl-viewport .hndl-box"

COLAB_METADATA = {"colab": {"cell_id": "a-cell"}}
"""What Colab adds to a request to run a cell, as `google.colab._history` reads it."""

# As in Colab, a frame takes the height of what it holds. Colab's frames also have an origin; these do without.
_FRAME = """<!doctype html><body style="margin: 8px; font: 14px sans-serif; color: {text}"><script>
const root = document.documentElement;
new ResizeObserver(() => parent.postMessage(root.offsetHeight, "*")).observe(root);
</script>{output}"""
_NOTEBOOK = """<!doctype html><body style="background: {ground}"><script>
onmessage = ({{ source, data }}) => {{
  const frame = [...document.querySelectorAll("iframe")].find((frame) => frame.contentWindow === source);
  frame.height = data;
}}
</script>{frames}"""
_THEMES = {"light": ("#212121", "#ffffff"), "dark": ("#d5d5d5", "#383838")}


@contextlib.contextmanager
def chromium():
    if CHROMIUM is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no Chromium: install it, or set HNDL_CHROMIUM")
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
        flags.append("--screen-info={1920x1080}")  # Playwright's `screen` does not reach a sandboxed frame
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=flags)


@contextlib.contextmanager
def offline_page(browser, **options):
    """A page that must not ask for anything, and must not complain."""
    context = browser.new_context(**{"offline": True, "viewport": {"width": 1360, "height": 860}, **options})
    context.set_default_timeout(60_000)
    page = context.new_page()
    trouble = []
    page.on("request", lambda request: request.url.startswith(("file:", "data:")) or trouble.append(request.url))
    page.on("console", lambda message: message.type in ("error", "warning") and trouble.append(message.text))
    page.on("pageerror", lambda error: trouble.append(str(error)))
    try:
        yield page
    finally:
        context.close()
    assert trouble == []


def show_in_frames(page, outputs, theme="light"):
    """Put each piece of HTML in a sandboxed frame of its own, and return the frames."""
    text, ground = _THEMES[theme]
    documents = [html.escape(_FRAME.format(text=text, output=output)) for output in outputs]
    attributes = 'sandbox="allow-scripts allow-downloads" style="display: block; width: 100%; border: 0"'
    frames = "".join(f'<iframe {attributes} srcdoc="{document}"></iframe>' for document in documents)
    page.set_content(_NOTEBOOK.format(ground=ground, frames=frames))
    return [page.frame_locator("iframe").nth(index) for index in range(len(outputs))]
