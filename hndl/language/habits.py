"""Help for what people type from other libraries. Each operator declares its own, in `known_as` and `hints`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from ..errors import HNDLError, closest, listing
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
_CUSTOM = "write a custom operator for it"
_LOOK_ALIKES = {
    "selu": "it equals elu(alpha=1.6732632), then scale(1.050701)",
    "celu": "it equals elu() when alpha is 1; otherwise " + _CUSTOM,
    **dict.fromkeys(("prelu", "rrelu"), "leaky_relu(slope) has a fixed slope; for one that varies, " + _CUSTOM),
    "glu": "gate one half with the other: a, b = chunk(2, dim=-1), then mul(a, sigmoid(b))",
    "softmin": "it equals scale(-1), then softmax()",
    **dict.fromkeys(("rnn", "simplernn"), "the recurrent layers are gru and lstm"),
    **dict.fromkeys(("hardshrink", "localresponsenorm"), "no built-in operator does this; " + _CUSTOM),
    **dict.fromkeys(
        ("globalmaxpool", "globalmaxpool2d", "globalmaxpooling2d", "adaptivemaxpool", "adaptivemaxpool2d"),
        "use max_pool; a window as large as the image, then flatten(), gives each channel's maximum",
    ),
}
"""Other libraries' layers whose names are a slip away from an operator that computes something else."""
_NEEDLESS = {
    "inplace": "layers never overwrite their input",
    "device": "the device is chosen for the whole network",
    "dtype": "the dtype is chosen for the whole network",
    "input_shape": "the input's shape goes in input_shape, or after -i in a cell",
    "input_dim": "the input's width is inferred",
    "batch_first": "the batch axis always comes first",
    "return_sequences": 'the whole sequence is returned; pool_tokens("last") takes its end',
    **dict.fromkeys(("normalized_shape", "embed_dim", "d_model", "input_size"), "the input's width is inferred"),
    "training": "model.train() and model.eval() set the mode",
}
_MASKS = {
    "attention_mask": "here it is called mask; as in transformers, nonzero marks a real token",
    **dict.fromkeys(
        ("key_padding_mask", "src_key_padding_mask", "tgt_key_padding_mask", "memory_key_padding_mask", "padding_mask"),
        "pass mask= with the opposite of PyTorch's padding mask: here True marks a real token, not padding",
    ),
    **dict.fromkeys(
        ("attn_mask", "src_mask", "tgt_mask", "memory_mask"),
        "there is no [T, T] mask: mask= takes [B, T], nonzero at real tokens, and in self-attention causal=True hides "
        "later ones",
    ),
    "lengths": "pass mask= instead: [B, T], nonzero at real tokens",
}
_OPTION_NAMES = {"requires_grad": "trainable", "kernel_initializer": "init", "initializer": "init", "id": "name"}


def _fold(word: str) -> str:
    return word.casefold().replace("_", "")


class Meant(NamedTuple):
    help: str
    alias: str | None = None
    """The name to put in the word's place, if there is one."""
    exact: bool = False
    """Whether that is all there is to say."""


def operator_meant(word: str, registry: Registry, others: Iterable[str] = ()) -> Meant:
    """Help for an unknown call."""
    folded = _fold(word)
    if folded in _NOT_LAYERS:
        return Meant(_NOT_LAYERS[folded])
    names, hints = {_fold(name): name for name in (*registry.aliases, *others)}, dict[str, str]()
    if word in registry:
        return Meant(f"here it is called {word}", word, True)
    for operator in _loadable(registry, [names[folded]] if folded in names else registry.aliases):
        names = {_fold(other): operator.alias for other in operator.known_as} | names
        hints |= {_fold(other): text for other, text in operator.hints.items() if other.isidentifier()}
    if folded in _LOOK_ALIKES and folded not in names:
        return Meant(_LOOK_ALIKES[folded])
    match = folded if folded in names or folded in hints else closest(folded, [*names, *hints])
    if match is None:
        return Meant("%hndl lists the operators; a custom one needs registry=, or --registry in a cell")
    if len(folded) > len(match) + 1 and match in folded and match in names:
        # Softmax2d is no slip for softmax, and works differently.
        return Meant(f"the nearest is {names[match]}; %hndl {names[match]} says what it does")
    if match in hints and (match == folded or match not in map(_fold, registry.aliases)):
        return Meant(hints[match], names.get(match))
    return Meant(
        f"here it is called {names[match]}" if match == folded else f"did you mean {names[match]}?", names[match], True
    )


def _loadable(registry: Registry, aliases: Iterable[str]) -> Iterator[Operator]:
    """An operator whose file is broken must not keep the others from giving help."""
    for alias in aliases:
        with contextlib.suppress(HNDLError):
            yield registry[alias]


def keyword_meant(word: str, value: Any, operator: Operator, given: Mapping[str, Any]) -> tuple[str, str | None]:
    """Help for an unknown keyword, and its replacement: another keyword, `""` to drop it, or `None`."""
    known = {other: name for name, arg in operator.args.items() for other in arg.known_as} | _OPTION_NAMES
    ports = [port.name for port in operator.pattern.inputs]
    if hint := operator.hints.get(f"{word}="):
        return hint, known.get(word)
    if word in known:
        return f"here it is called {known[word]}", known[word]
    if "mask" in ports and word in _MASKS:
        return _MASKS[word], "mask" if word == "attention_mask" else None
    if word == "activation":
        call = f"{value}()" if isinstance(value, str) and value.isidentifier() else "relu()"
        return f"an activation is a layer of its own: write {call} after {operator.alias}(...)", ""
    if word in _NEEDLESS:
        return f"leave {word} out: {_NEEDLESS[word]}", ""
    own = [name for name in operator.args if name != "input_count"]
    if match := closest(word, [name for name in (*own, *ports, *OPTIONS) if name not in given]):
        return f"did you mean {match}?", match
    return f"{operator.alias} takes {listing([*ports[1:], *own], most=30) or 'no arguments'}", None
