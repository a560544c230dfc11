"""What `--weights` names in a cell: a variable, a path or a Hub repository."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace

from torch import nn

from ..editor.variables import variable
from ..errors import HNDLError
from ..language.flags import Flags
from ..text import did_you_mean
from ..torch import Model
from ..torch.weights.flag import load_flagged, place


def load_in_cell(model: Model, flags: Flags, namespace: Mapping[str, object]) -> list[str]:
    """Fill the model, and return remarks on how that went."""
    if not flags.weights:
        return []
    if model.device.type == "meta":
        return ["No weights were loaded, since the model is on the meta device."]
    written = flags.weights
    report = load_flagged(model, flags, lambda text: _source(text, namespace))
    return replace(report, source=place(written)).summary()


def _source(written: str, namespace: Mapping[str, object]) -> object:
    """A word is a variable before it is a path. With dots, as in `model.pt`, a file that exists comes first."""
    steps = written.split(".")
    if not all(step.isidentifier() for step in steps):
        return place(written)
    if written in namespace:
        return namespace[written]
    if os.path.exists(written):
        return written
    if steps[0] in namespace:
        try:
            return _attribute(steps, namespace)
        except HNDLError:
            return written
    if len(steps) > 1:
        return written
    remedy = did_you_mean(written, [name for name in list(namespace) if not name.startswith("_")], "variables")
    if not remedy.startswith("did"):
        remedy = "run the cell that defines it first, or check the path"
    raise HNDLError("E_NAME", f"--weights names {written}, which is neither a variable nor a path", help=remedy)


def _attribute(steps: list[str], namespace: Mapping[str, object]) -> object:
    """As `variable`, which evaluates nothing and so does not find a module's submodules."""
    value = namespace[steps[0]]
    for step in steps[1:]:
        if isinstance(value, nn.Module) and step in value._modules:
            value = value._modules[step]
        else:
            value = variable(f"value.{step}", "--weights", {"value": value})
    return value
