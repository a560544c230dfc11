"""Find a name for a network's downloaded files."""

from __future__ import annotations

import re
import sys

# As in the gallery: `# ResNet-50: He et al. 2015`. The year tells it from `# TODO: ...`.
_TITLE = re.compile(r"#\s*(?!hndl:)(\w[\w ./-]{0,39}):\s.*\b\d{4}\b")


def file_name(source: str, shown: object) -> str:
    """The notebook's variable that holds `shown`, else the title in the config's opening comments, else nothing."""
    variables = list(vars(sys.modules["__main__"]).items())
    for name, value in variables:
        if (
            shown is not None and value is shown and not name.startswith("_")
        ):  # `_` and `_3` are IPython's earlier results
            return name
    for line in source.lstrip().split("\n", 3)[:3]:
        if not line.startswith("#"):
            break
        if title := _TITLE.match(line):
            return title[1].strip()
    return ""
