"""Put the viewer into an output's HTML, for a front end that runs scripts and has no extension.

The network goes into an element that shows nothing until `extension/page/output.ts` defines it. The network and that
script are both compressed and in base64. They then take a third of the room, and no name in them can end an element.
"""

from __future__ import annotations

import base64
import functools
import hashlib
import json
import zlib
from collections.abc import Mapping
from typing import NamedTuple

from .built import read_built
from .front_end import Delivery

# It adds a script element rather than call `eval`, so it needs no more leave than it has itself.
_LOADER = """\
<script>(async () => {{
if (customElements.get("{tag}")) return;
const bytes = Uint8Array.from(atob("{packed}"), (character) => character.charCodeAt(0));
const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
const script = document.createElement("script");
script.dataset.tag = "{tag}";
script.text = await new Response(stream).text();
document.head.append(script);
script.remove();
}})()</script>"""


class _Viewer(NamedTuple):
    tag: str
    """The element's name. Each build has its own, so that outputs of two releases can share a page."""
    loader: str


def viewer_markup(data: Mapping[str, object], delivery: Delivery) -> str:
    """What to add to the HTML of an output with this data. It is nothing if HNDL was built without the viewer."""
    if delivery is Delivery.NOTHING or not (viewer := _viewer()):
        return ""
    element = f'<{viewer.tag} data-network="{_packed(json.dumps(data))}"></{viewer.tag}>'
    return element + viewer.loader if delivery is Delivery.VIEWER else element


@functools.cache
def _viewer() -> _Viewer | None:
    script = read_built("output.js")
    if script is None:
        return None
    tag = f"hndl-viewer-{hashlib.sha256(script.encode()).hexdigest()[:8]}"
    return _Viewer(tag, _LOADER.format(tag=tag, packed=_packed(script)))


def _packed(text: str) -> str:
    return base64.b64encode(zlib.compress(text.encode())).decode()
