"""Read a checkpoint's JSON files, and say what is wrong with one that was edited by hand."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from ..request import refuse
from ..state_dicts.reading import unreadable

_LARGEST_JSON = 2**26


def read_json(path: Path, argument: str = "source", kind: type = dict) -> Any:
    """The object, or the list, in a file. `argument` is the one that an error points at."""
    try:
        text = path.read_bytes() if path.is_file() and path.stat().st_size <= _LARGEST_JSON else b""
        data = json.loads(text)
    except OSError as error:
        raise unreadable(path, error) from None
    except json.JSONDecodeError as error:
        if error.doc.lstrip().startswith("{"):
            raise refuse(*_json_mistake(path, error), argument) from None
        data = None
    except (ValueError, RecursionError):
        data = None
    if not isinstance(data, kind):
        noun = "object" if kind is dict else "list"
        raise refuse(f"{path} is not a file with a JSON {noun}", "it may be damaged: copy or save it again", argument)
    return data


def _json_mistake(path: Path, error: json.JSONDecodeError) -> tuple[str, str]:
    """The message and the remedy for a file that was probably edited by hand."""
    text = error.doc
    at = error.pos
    before = text[:at].rstrip()
    after = text[at:].lstrip()
    remedy = "correct it there, or copy or save the file again"
    if not after or error.msg.startswith("Unterminated"):
        remedy = "it seems to be cut short: copy or save it again"
    elif after.removeprefix(",").lstrip().startswith(("}", "]")) and "," in (before[-1:], after[0]):
        # Python 3.13 points at the comma, and earlier versions at the bracket after it.
        at = len(before) - 1 if before.endswith(",") else at
        remedy = "remove that comma: JSON allows none before a closing bracket"
    elif after.startswith(("//", "/*", "#")):
        remedy = "remove that comment: JSON has none"
    elif after.startswith(("'", "True", "False", "None")):
        remedy = "write it as JSON does, with double quotes, true, false and null"
    elif error.msg.startswith("Expecting ','"):
        remedy = "add the comma or the bracket that is missing before it"
    place = json.JSONDecodeError(error.msg, text, at)
    return f"{path} is not valid JSON at line {place.lineno}, column {place.colno}", remedy
