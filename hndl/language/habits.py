"""Help for what people type from other libraries. Each operator declares its own other names with `known_as`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from ..errors import closest, listing
from ..operator.checks import OPTIONS
from ..operator.declaration import Operator
from ..registry import Registry

_NOT_LAYERS = {
    "sequential": "list the layers one to a line, with nothing around them",
    "modulelist": "repeat layers with for _ in range(N):",
    "input": "the input's shape goes in input_shape, or after -i in a cell",
    "inputlayer": "the input's shape goes in input_shape, or after -i in a cell",
    "model": "the last tensor is the output; bind out to choose another",
    "activation": "call the activation itself, as in relu()",
    "print": "the table shows every shape",
    "zip": "loop over pairs: for c, s in ((32, 1), (64, 2)):",
    "enumerate": "loop over positions and index the tuple: for i in range(3): linear(widths[i])",
    "len": "write the number, or pass it in as a constant",
    "int": "divide with // to get an integer",
}
_NEEDLESS = {
    "inplace": "layers never overwrite their input",
    "device": "the device is chosen for the whole network",
    "dtype": "the dtype is chosen for the whole network",
    "input_shape": "the input's shape goes in input_shape, or after -i in a cell",
    "input_dim": "the input's width is inferred",
    "batch_first": "the batch axis always comes first",
    "return_sequences": 'the whole sequence is returned; pool_tokens("last") takes its end',
    **dict.fromkeys(("normalized_shape", "embed_dim", "d_model", "input_size"), "the input's width is inferred"),
    "norm_first": "norms come first unless post_norm=True",
    "training": "model.train() and model.eval() set the mode",
}
_OPTION_NAMES = {"requires_grad": "trainable", "kernel_initializer": "init", "initializer": "init", "id": "name"}


def _fold(word: str) -> str:
    return word.casefold().replace("_", "")


def operator_meant(word: str, registry: Registry, others: Iterable[str] = ()) -> tuple[str, str | None]:
    """Help for an unknown call, and the name to put in its place if there is one."""
    folded = _fold(word)
    if folded in _NOT_LAYERS:
        return _NOT_LAYERS[folded], None
    names = {_fold(name): name for name in (*registry.aliases, *others)}
    if folded not in names:
        names = {_fold(other): alias for alias in registry for other in registry[alias].known_as} | names
    if folded in names:
        return f"here it is called {names[folded]}", names[folded]
    if match := closest(folded, names):
        if len(folded) > len(match) + 1 and match in folded:  # Softmax2d is no slip for softmax, and works differently
            return f"the nearest is {names[match]}; %hndl {names[match]} says what it does", None
        return f"did you mean {names[match]}?", names[match]
    return "%hndl lists the operators; a custom one needs registry=, or --registry in a cell", None


def keyword_meant(word: str, value: Any, operator: Operator, given: Mapping[str, Any]) -> tuple[str, str | None]:
    """Help for an unknown keyword, and its replacement: another keyword, `""` to drop it, or `None`."""
    known = {other: name for name, arg in operator.args.items() for other in arg.known_as} | _OPTION_NAMES
    if word in known:
        return f"here it is called {known[word]}", known[word]
    if word == "activation":
        call = f"{value}()" if isinstance(value, str) and value.isidentifier() else "relu()"
        return f"an activation is a layer of its own: write {call} after {operator.alias}(...)", ""
    if word in _NEEDLESS:
        return f"leave {word} out: {_NEEDLESS[word]}", ""
    own = [name for name in operator.args if name != "input_count"]
    ports = [port.name for port in operator.pattern.inputs]
    if match := closest(word, [name for name in (*own, *ports, *OPTIONS) if name not in given]):
        return f"did you mean {match}?", match
    return f"{operator.alias} takes {listing(own, most=30) or 'no arguments'}", None
