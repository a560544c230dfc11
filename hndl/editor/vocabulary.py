"""A line of help for each word that no operator declares."""

from __future__ import annotations

from typing import NamedTuple


class FlagHelp(NamedTuple):
    value: str
    """A placeholder for what follows the flag. It is empty for a switch."""
    meaning: str


OPTIONS = {
    "name": "The node's id, in the table and in `model[...]`.",
    "policy": "A named set of arguments.",
    "trainable": 'Whether parameters train: `False`, or by path, `{"bias": False}`.',
    "init": 'First values by path: `{"weight": xavier_uniform(), "bias": 0}`.',
    "tie": 'Share a parameter with another node: `{"weight": "embed.weight"}`.',
    "share": 'Run the modules of an earlier node or block again: `"enc"`.',
}

FLAGS = {
    "-i": FlagHelp("SHAPE", "An input: `B,3,32,32`, `ids=B,T:int64` or `@batch`."),
    "-o": FlagHelp("SHAPE", "An output, to infer sizes from or to check."),
    "--dtype": FlagHelp("D", "What the layers compute in."),
    "--device": FlagHelp("D", "Where the model is built."),
    "--seed": FlagHelp("N", "Repeatable weights."),
    "--registry": FlagHelp("VAR", "A variable that holds custom operators or providers."),
    "--use": FlagHelp("VAR ...", "Variables to pass in: constants, or modules and functions to call."),
    "--weights": FlagHelp("SOURCE", "Load trained weights from a variable, a path or an `hf://` name."),
    "--keep-weights": FlagHelp("", "Copy what still fits from the previous model."),
    "--quiet": FlagHelp("", "Show only errors and warnings."),
}
