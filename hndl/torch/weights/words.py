"""What the words and numbers in a layer's name say. They are the field's usual words, and no architecture's."""

from __future__ import annotations

import re

QUERY = "query"
KEY = "key"
VALUE = "value"
GATE = "gate"
UP = "up"
ATTENTION_ROLES = (QUERY, KEY, VALUE)

_ROLES = {
    **dict.fromkeys(("q", "wq", "query", "queries"), QUERY),
    **dict.fromkeys(("k", "wk", "key", "keys"), KEY),
    **dict.fromkeys(("v", "wv", "value", "values"), VALUE),
    "gate": GATE,
    "up": UP,
}
_SYNONYMS = {
    **dict.fromkeys(("downsample", "skip"), "shortcut"),
    "attention": "attn",
    "ffn": "mlp",
    "classifier": "head",
    "class": "cls",
}
# Two libraries put these on different layers, so sharing one says nothing.
_COMMON = {
    *("norm", "layernorm", "ln", "bn", "batch"),
    *("conv", "convolution", "linear", "fc", "dense", "proj"),
    *("n", "layer", "layers", "block", "blocks", "model", "net"),
}
_ORDINALS = {"first": "1", "second": "2", "third": "3", "fourth": "4"}
_EARLY = frozenset(("before", "pre", "input"))
_LATE = frozenset(("after", "post", "final"))

# A kernel's size, as in conv3x3, is one word, and not a place in a series.
_TOKEN = re.compile(r"\d+x\d+|\d+|[^\W\d_]+")
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_AUTOMATIC_ID = re.compile(r"(?:^|_)n(\d+)(?=$|\.)")


def tokens(name: str) -> tuple[str, ...]:
    """The words and numbers of a name, whatever parts them.

    >>> tokens("layer1.0.LayerNorm") == tokens("layer1_0_layer_norm")
    True
    """
    return tuple(_TOKEN.findall(_CAMEL_HUMP.sub("_", name).lower()))


def telling_words(name: str) -> frozenset[str]:
    """The words that would be a sign if another layer's name had them too."""
    words = (_SYNONYMS.get(token, token) for token in tokens(name) if token.isalpha())
    return frozenset(words) - _COMMON


def numbering(name: str) -> tuple[tuple[str, ...], tuple[int, ...]]:
    """A name as the series that it belongs to, and its numbers in that series.

    >>> numbering("encoder_layer_11")
    (('encoder', 'layer', '#'), (11,))
    """
    words = [_ORDINALS.get(token, token) for token in tokens(name)]
    series = tuple("#" if word.isdecimal() else word for word in words)
    return series, tuple(int(word) for word in words if word.isdecimal())


def has_automatic_id(name: str) -> bool:
    """Whether HNDL numbered the node, as in `n3`. An edit anywhere above the node changes such a name."""
    return bool(_AUTOMATIC_ID.search(name))


def roles_in(name: str) -> tuple[str, ...]:
    """The roles that the last step of a name spells out, in its order.

    >>> roles_in("attn.to_q"), roles_in("attn.qkv")
    (('query',), ('query', 'key', 'value'))
    """
    words: list[str] = []
    for token in tokens(name.rpartition(".")[2]):
        letters = token.removeprefix("w")
        is_initials = sorted(letters) in (["k", "q", "v"], ["k", "v"])
        words += letters if is_initials else [token]
    return tuple(_ROLES[word] for word in words if word in _ROLES)


def comes_before(step: str, other: str) -> bool:
    """Whether two siblings' names say that the first runs earlier, as `norm_before` and `norm_after` do."""

    def lateness(name: str) -> int:
        words = set(tokens(name))
        return len(words & _LATE) - len(words & _EARLY)

    return lateness(step) < lateness(other)
