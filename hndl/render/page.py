"""One HTML file that needs nothing else: the static table and picture, and the viewer that takes their place."""

from __future__ import annotations

import base64
import hashlib
import json
from collections.abc import Mapping
from dataclasses import replace
from html import escape
from pathlib import Path

from ..description import Description
from ..errors import warn_caller
from ..text import printable
from .built import REMEDY, read_built
from .html import write_html
from .naming import file_name
from .opening import opened
from .payload import write_data
from .privacy import for_others
from .report import Report

_PAGE = """\
<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<link rel="icon" href="data:,">
<style>{sheet}</style>
</head>
<body>
<h1>{title}</h1>
<main>{static}</main>
{scripts}
</body>
</html>
"""


def write_page(description: Description, title: str | None = None) -> str:
    title = printable(title or description.name or file_name(description.source, None) or "Network")
    description = replace(for_others(description), name="")  # the heading has it
    data = write_data(Report(opened(description)))
    sheet = Path(__file__).with_name("page.css").read_text(encoding="utf-8")
    viewer = _viewer_for(description, data)
    scripts = ""
    if viewer:
        # With no `<`, no name can end the element or open a comment. The rest is ASCII already.
        stored = json.dumps({**data, "name": title}).replace("<", "\\u003c")
        scripts = f'<script type="application/json" id="network">{stored}</script>\n<script>{viewer}</script>'
        sheet += read_built("page.css") or ""
    static = write_html(Report(description))
    page = _PAGE.format(policy=_policy(viewer), title=escape(title), sheet=sheet, static=static, scripts=scripts)
    # As ASCII it is right in whatever encoding it is saved, and `Path.write_text` has another default on Windows.
    return page.encode("ascii", "xmlcharrefreplace").decode()


def _viewer_for(description: Description, data: Mapping[str, object]) -> str | None:
    """The script, unless there is none or it would have nothing to show. A warning then says why."""
    if not description.has_network:
        return None
    static = "the page is a static table and picture"
    if "network" not in data:
        warn_caller(f"{static}, because the network is too large to explore; export a part of it")
        return None
    viewer = read_built("page.js")
    if viewer is None:
        warn_caller(f"{static}, because HNDL was built without its viewer; {REMEDY}")
    return viewer


def _policy(script: str | None) -> str:
    """The browser then asks no network for anything, and runs no script but this one."""
    rules = [
        "default-src 'none'",
        "style-src 'unsafe-inline'",
        "img-src data:",
        "base-uri 'none'",
        "form-action 'none'",
    ]
    if script is not None:
        digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
        rules.append(f"script-src 'sha256-{digest}'")
    return "; ".join(rules)
