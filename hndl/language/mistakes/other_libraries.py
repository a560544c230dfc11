"""Help for what people type from other libraries. Each operator declares its own, in `known_as` and `hints`."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from ...errors import HNDLError
from ...operator.checks import OPTIONS
from ...operator.declaration import Operator
from ...registry import Registry
from ...spelling import library_with, likeliest
from ...text import listing
from .. import venues

_NOT_LAYERS = {
    "sequential": "list the layers one to a line, with nothing around them",
    "modulelist": "repeat layers with for _ in range(N):",
    "input": venues.INPUT_GOES.python,
    "inputlayer": venues.INPUT_GOES.python,
    "model": "the last tensor is the output; bind out to choose another",
    "activation": "call the activation itself, as in relu()",
    "print": "the table shows every shape",
}
_CUSTOM = "write a custom operator for it"
_LOOK_ALIKES = {
    "celu": "it equals elu() when alpha is 1; otherwise " + _CUSTOM,
    "rrelu": "leaky_relu has a fixed slope and prelu a learned one; for a random one, " + _CUSTOM,
    "softmin": "it equals scale(-1), then softmax()",
    **dict.fromkeys(("rnn", "simplernn"), "the recurrent layers are gru and lstm"),
    **dict.fromkeys(("hardshrink", "localresponsenorm"), "no built-in operator does this; " + _CUSTOM),
}
"""Other libraries' layers that have no operator here, and what comes nearest."""
_NEEDLESS = {
    "inplace": "layers never overwrite their input",
    "device": "the device is chosen for the whole network",
    "dtype": "the dtype is chosen for the whole network",
    "input_shape": venues.INPUT_GOES.python,
    "input_dim": "the input's width is inferred",
    "batch_first": "the batch axis always comes first",
    "return_sequences": 'the whole sequence is returned; pool_tokens("last") takes its end',
    **dict.fromkeys(("normalized_shape", "embed_dim", "d_model", "input_size"), "the input's width is inferred"),
    "training": "model.train() and model.eval() set the mode",
}
_DEPARTURES = {
    ("batch_first", False): "the batch axis always comes first: transpose the data before it reaches the model",
    ("return_sequences", False): 'leave return_sequences out, and take the last step with pool_tokens("last")',
    ("training", False): "model.eval() sets the mode; trainable=False keeps one layer in it",
    ("training", True): "model.train() sets the mode, and no layer can be held in it",
}
"""Values with which a needless keyword asks for something, so that dropping it would change the network."""
_MASKS = {
    "attention_mask": "here it is called mask; as in transformers, nonzero marks a real token",
    **dict.fromkeys(
        ("key_padding_mask", "src_key_padding_mask", "tgt_key_padding_mask", "memory_key_padding_mask", "padding_mask"),
        "pass mask= with the opposite of PyTorch's padding mask: here True marks a real token, not padding",
    ),
    **dict.fromkeys(
        ("attn_mask", "src_mask", "tgt_mask", "memory_mask"),
        "this layer takes only mask=, which is [B, T] and nonzero at real tokens; attention, cross_attention and "
        "transformer_block also take attn_mask=, with a value for each query and key",
    ),
    "lengths": "pass mask= instead: [B, T], nonzero at real tokens",
}
_OPTION_NAMES = {"requires_grad": "trainable", "kernel_initializer": "init", "initializer": "init", "id": "name"}
_SHORTEST_FOREIGN = 5
"""Another library's short name, such as `clip`, is near too many words to say that one of them is a slip for it."""


def _fold(word: str) -> str:
    return word.casefold().replace("_", "")


class Meant(NamedTuple):
    help: str
    alias: str | None = None
    """The name to put in the word's place, if there is one."""
    exact: bool = False
    """Whether that is all there is to say."""


class _Vocabulary(NamedTuple):
    """The names that lead to an operator or a hint. The first two are keyed by the folded name."""

    aliases: dict[str, str]
    hints: dict[str, str]
    spellings: tuple[str, ...]
    """The names that a slip is traced back to."""


def operator_meant(word: str, registry: Registry, others: Iterable[str] = ()) -> Meant:
    """Help for an unknown call. `others` are what else could be called there, such as blocks."""
    folded = _fold(word)
    if folded in _NOT_LAYERS:
        return Meant(_NOT_LAYERS[folded])
    if word in registry:
        return Meant(f"here it is called {word}", word, exact=True)
    vocabulary = _vocabulary(tuple(_loadable(registry)))
    own = tuple(others)
    aliases = vocabulary.aliases | {_fold(name): name for name in own}

    if folded in vocabulary.hints:
        return Meant(vocabulary.hints[folded], aliases.get(folded))
    if folded in aliases:
        return Meant(f"here it is called {aliases[folded]}", aliases[folded], exact=True)
    if folded in _LOOK_ALIKES:
        return Meant(_LOOK_ALIKES[folded])
    if sibling := aliases.get(re.sub(r"\dd$", "", folded)):
        # Softmax2d is no slip for softmax, and works differently.
        return Meant(f"the nearest is {sibling}; {venues.DESCRIBE.python.format(name=sibling)}")
    if library := library_with(word):
        return Meant(f"{library} has {word}, but no operator here has that name; {venues.LIST_OR_WRITE.python}")

    matches = sorted(map(_fold, likeliest(word, (*vocabulary.spellings, *own))))
    meanings = list(dict.fromkeys(aliases.get(match, "") for match in matches))
    if len(meanings) == 1:
        match = matches[0]
        alias = meanings[0]
        if match in vocabulary.hints and match != _fold(alias):
            return Meant(vocabulary.hints[match], alias or None)
        return Meant(f"did you mean {alias}?", alias, exact=True)
    if meanings and all(meanings):
        return Meant(f"did you mean {listing(meanings, 'or')}?")
    if len(folded) >= 4 and (longer := [name for name in registry.aliases if f"_{word.lower()}" in f"_{name}"]):
        return Meant(f"operators with {word} in their name: {listing(longer)}")
    return Meant(venues.LIST_OR_REGISTER.python)


def _loadable(registry: Registry) -> Iterator[Operator]:
    """An operator whose file is broken must not keep the others from giving help."""
    for alias in registry.aliases:
        with contextlib.suppress(HNDLError):
            yield registry[alias]


@functools.lru_cache(maxsize=4)
def _vocabulary(operators: tuple[Operator, ...]) -> _Vocabulary:
    foreign = {name: operator.alias for operator in operators for name in operator.known_as}
    own = {operator.alias: operator.alias for operator in operators}
    hints = {name: text for operator in operators for name, text in operator.hints.items() if name.isidentifier()}
    return _Vocabulary(
        aliases={_fold(name): alias for name, alias in (*foreign.items(), *own.items())},
        hints={_fold(name): text for name, text in hints.items()},
        spellings=(*own, *(name for name in (*foreign, *hints) if len(name) >= _SHORTEST_FOREIGN)),
    )


def keyword_meant(word: str, value: object, operator: Operator, given: Mapping[str, object]) -> tuple[str, str | None]:
    """Help for an unknown keyword, and its replacement: another keyword, `""` to drop it, or `None`."""
    known = {other: name for name, arg in operator.args.items() for other in arg.known_as} | _OPTION_NAMES
    ports = [port.name for port in operator.pattern.inputs]
    if known.get(word) in given:
        return f"here it is called {known[word]}, which this call has already; keep one", None
    if hint := operator.hints.get(f"{word}="):
        return hint, known.get(word)
    if word in known:
        return f"here it is called {known[word]}", known[word]
    if "mask" in ports and word in _MASKS:
        return _MASKS[word], "mask" if word == "attention_mask" else None
    if word == "activation":
        call = f"{value}()" if isinstance(value, str) and value.isidentifier() else "relu()"
        return f"an activation is a layer of its own: write {call} after {operator.alias}(...)", ""
    if isinstance(value, int) and value in (0, 1) and (word, bool(value)) in _DEPARTURES:
        return _DEPARTURES[word, bool(value)], None
    if word == "normalized_shape" and isinstance(value, tuple) and len(value) > 1:
        return f"{operator.alias} works along one axis, whose size is inferred; flatten() merges several", None
    if word in _NEEDLESS:
        return f"leave {word} out: {_NEEDLESS[word]}", ""

    own = [name for name in operator.args if name != "input_count"]
    names = {other: name for other, name in known.items() if len(other) >= _SHORTEST_FOREIGN}
    names |= {name: name for name in (*own, *ports, *OPTIONS)}
    meanings = {names[match] for match in likeliest(word, names)}
    if len(meanings) == 1 and (meant := meanings.pop()) not in given:
        return f"did you mean {meant}?", meant
    return f"{operator.alias} takes {listing([*ports[1:], *own], most=30) or 'no arguments'}", None


def words_for(operator: Operator, argument: str | int) -> tuple[tuple[str, ...], bool]:
    """The strings that an argument knows, and whether it is a string at all. It is given by keyword or position."""
    if isinstance(argument, int):
        argument = operator.positional[argument] if argument < len(operator.positional) else ""
    elif argument not in (*operator.args, *OPTIONS):
        argument = keyword_meant(argument, None, operator, {})[1] or argument
    if argument == "policy":
        return tuple(operator.policies), True
    if arg := operator.args.get(argument):
        words = tuple(word for word in (*arg.choices, *arg.words) if isinstance(word, str))
        return words, arg.type in (str, "strs")
    return (), argument in ("name", "activation")
