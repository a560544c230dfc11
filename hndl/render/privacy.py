"""Take out of a description what its author would not expect a reader to find."""

from __future__ import annotations

import dataclasses
import os
import re
from typing import Any

from ..description import BlockInfo, Description, LoopInfo, NodeInfo
from ..errors import Diagnostic, Fix, Span

_RECORDS = (Description, BlockInfo, LoopInfo, NodeInfo, Diagnostic, Fix)


def for_others(description: Description) -> Description:
    """Without the config's text, whose comments no page shows, and with `~` for the home folder in every path."""
    description = dataclasses.replace(description, source="")
    folders = re.split(r"[/\\]", os.path.expanduser("~").rstrip("/\\"))
    if len(folders) < 2:  # the root, or no home at all
        return description
    # A path on Windows may have either slash, doubled where it is quoted, and any case.
    home = r"[/\\]+".join(map(re.escape, folders))
    pattern = re.compile(rf"(?<![\w.~-]){home}(?![\w.-])", re.IGNORECASE)
    hidden: Description = _hide(pattern, description)
    return hidden


def _hide(home: re.Pattern[str], value: Any) -> Any:
    if isinstance(value, str):
        return home.sub("~", value)
    if isinstance(value, Span):
        return _hide_in_span(home, value)
    if isinstance(value, tuple):
        items = [_hide(home, item) for item in value]
        return value._make(items) if hasattr(value, "_make") else tuple(items)
    if isinstance(value, _RECORDS):
        fields = {field.name: _hide(home, getattr(value, field.name)) for field in dataclasses.fields(value)}
        return dataclasses.replace(value, **fields)
    if isinstance(value, dict):
        return {_hide(home, key): _hide(home, item) for key, item in value.items()}
    return value


def _hide_in_span(home: re.Pattern[str], span: Span) -> Span:
    """The columns move with the text, so that the same words stay underlined."""

    def moved(column: int) -> int:
        before = span.text[: column - 1]
        return column - len(before) + len(home.sub("~", before))

    return span._replace(text=home.sub("~", span.text), column=moved(span.column), end_column=moved(span.end_column))
