"""`--weights SOURCE`, wherever a config with that flag is built."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ...errors import HNDLError, warn_caller
from ...language.flags import Flags, flag_spans
from ...pretrained.sources.source_names import SCHEME
from ..model import Model

if TYPE_CHECKING:
    from .report import Loaded


def load_flagged(model: Model, flags: Flags, find: Callable[[str], object]) -> Loaded:
    """Load as `load_weights` does, but let the model end in a new head. `find` gives the source for the flag's text."""
    # Every build imports this file, and few need the rest of the package.
    from .load import carry_out, prepare
    from .refusals import check_complete

    assert flags.weights
    try:
        transfer = prepare(model, find(flags.weights), {}, "")
        check_complete(transfer, new_head=True)
    except HNDLError as error:
        # The span of a flag starts with the space before it.
        span = next((span._replace(column=span.column + 1) for span in flag_spans(flags, "--weights")), None)
        raise HNDLError.of(replace(diagnostic, span=span) for diagnostic in error.diagnostics) from None
    return carry_out(transfer, model)


def load_from_header(model: Model, header: Flags, config: Path | None) -> None:
    """Nothing shows the report here, so what it says beyond success becomes a warning."""
    if not header.weights or model.device.type == "meta":
        return
    report = load_flagged(model, header, lambda written: place(written, config))
    if report.missing:
        warn_caller(" ".join(report.summary()))


def place(written: str, config: Path | None = None) -> str:
    """The path or the Hub name that the flag has. In a file, a relative path starts at the file's folder."""
    text = written.strip("\"'")
    if config is None or text.startswith(SCHEME):
        return text
    return os.path.join(config.parent, os.path.expanduser(text))
