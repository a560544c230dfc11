"""An entry of the completion list, and a line of help for each word that no operator declares."""

from __future__ import annotations

from typing import NamedTuple


class Item(NamedTuple):
    text: str
    kind: str
    """`operator`, `block`, `tensor`, `constant`, `argument`, `option`, `value` or `keyword`."""
    detail: str = ""
    needs_arguments: bool = False
    """Whether a call or a flag is incomplete until something follows its name."""


OPTIONS = {
    "name": "The node's id, in the table and in `model[...]`.",
    "policy": "A named set of arguments.",
    "trainable": 'Whether parameters train: `False`, or by path, `{"bias": False}`.',
    "init": 'First values by path: `{"weight": xavier_uniform(), "bias": 0}`.',
    "tie": 'Share a parameter with another node: `{"weight": "embed.weight"}`.',
}

FLAGS = {
    "-i": ("SHAPE", "An input: `B,3,32,32`, `ids=B,T:int64` or `@batch`."),
    "-o": ("SHAPE", "An output, to infer sizes from or to check."),
    "--dtype": ("D", "What the layers compute in."),
    "--device": ("D", "Where the model is built."),
    "--seed": ("N", "Repeatable weights."),
    "--registry": ("VAR", "A variable that holds custom operators or providers."),
    "--use": ("VAR ...", "Variables to pass as constants."),
    "--keep-weights": ("", "Copy what still fits from the previous model."),
    "--quiet": ("", "Show only errors and warnings."),
}
"""What follows each flag, and what it means."""
