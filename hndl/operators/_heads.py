"""What the declarations of the operators with heads share: arguments, shape rules and advice."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ..operator import Advice, Arg, NodeView
from ..shapes import same
from ..values import FLOAT_DTYPES
from ._rotary import LONGEST, rotary_multiple
from ._token_axis import mask_advice

WIDEST = 2**24
_REACH = 4096
_WITH_ATTN_MASK = ("attention", "cross_attention", "transformer_block")

HEADS = Arg(
    int,
    min=1,
    max=WIDEST,
    known_as=("num_heads", "nhead", "n_head", "n_heads", "num_attention_heads"),
    help="The number of heads.",
)
CAUSAL = Arg(
    bool, False, positional=False, known_as=("is_causal", "use_causal_mask"), help="Hide later tokens from each token."
)
DROPOUT = Arg(
    float,
    0.0,
    min=0,
    max=1,
    exclusive_max=True,
    positional=False,
    known_as=("dropout_p", "attention_dropout", "attn_drop"),
    help="The chance of dropping an attention weight in training.",
)
BIAS = Arg(bool, True, positional=False, known_as=("use_bias",), help="Let the projections have biases.")
QKV_BIAS = Arg(bool, True, positional=False, help="With `bias`, give one to the queries, keys and values.")
OUT_BIAS = Arg(bool, True, positional=False, known_as=("proj_bias",), help="With `bias`, give one to `o_proj`.")
ROPE = Arg(bool, False, positional=False, known_as=("rotary",), help="Rotate queries and keys by their position.")
KV_HEADS = Arg(
    int,
    0,
    min=0,
    max=WIDEST,
    positional=False,
    known_as=("num_key_value_heads", "num_kv_heads", "n_kv_heads"),
    help="The number of key and value heads, each shared by a group of query heads; 0 is `heads`.",
)
HEAD_DIM = Arg(
    int,
    0,
    min=0,
    max=WIDEST,
    positional=False,
    known_as=("key_dim", "dim_head", "head_size"),
    help="The width of a head; 0 is the input's width divided by `heads`.",
)
QK_NORM = Arg(
    str,
    "none",
    choices=("none", "rms_norm", "l2_norm"),
    positional=False,
    help="Normalize each head's queries and keys.",
)
WINDOW_SIZE = Arg(
    int,
    0,
    min=0,
    max=LONGEST,
    positional=False,
    known_as=("sliding_window",),
    help="Hide tokens that are this many positions away, or more; 0 hides none.",
)
LOGIT_SOFTCAP = Arg(
    float,
    0.0,
    min=0,
    max=1e30,
    positional=False,
    known_as=("softcap", "attn_logit_softcapping"),
    help="Squash the scores to `cap * tanh(score / cap)`; 0 leaves them.",
)
EPS = Arg(float, 1e-6, min=0, exclusive_min=True, positional=False, help="Added to the mean square in `qk_norm`.")

ATTN_MASK_HINTS = dict.fromkeys(
    ("src_mask=", "tgt_mask=", "memory_mask=", "attn_bias="),
    "pass attn_mask=, with a batch axis: a float one is added to the scores, and a bool one is True where a query may "
    "look, the opposite of nn.MultiheadAttention's; in self-attention, causal=True hides later tokens",
)


def check_heads(args: Mapping[str, Any]) -> None:
    if not args.get("rope"):
        return
    width = args["head_dim"]
    multiple, rule = rotary_multiple(args)
    if width % multiple:
        rounded_up = math.ceil(width / multiple) * multiple
        raise ValueError(f"head_dim is {width}, but {rule}; write head_dim={rounded_up}")


def split_width(s: NodeView, override: str = "head_dim", rotated: bool = False) -> None:
    """The heads must divide the last axis of `x`, unless the argument `override` gives them a width of their own."""
    heads = s.args["heads"]
    width = s.axis("x", -1)
    groups = s.args.get("kv_heads")
    if groups and heads % groups:
        message = f"{s.alias} cannot share {groups} key and value heads equally among {heads} query heads"
        s.error("E_ARGUMENT", message, because=["kv_heads"], help="kv_heads must divide heads")
    # Where there are projections, a free width is refused for their sake, and needs no condition.
    if width is None or (override and (s.args[override] or not isinstance(width, int))):
        return
    because: Any = ["heads", ("x", -1)]
    message = f"{s.alias} cannot split the {width} features of {s.show('x')} into {heads} equal heads"
    remedy = f"heads must divide the width, unless {override} is set" if override else "heads must divide the width"
    s.require(width, "%", heads, message, because=because, help=remedy)
    if rotated:
        multiple, rule = rotary_multiple(s.args)
        has = f"heads of {width // heads} features ({width} / {heads})" if heads > 1 else f"{width} features"
        message = f"{s.alias} has {has}, but {rule}"
        remedy = f"change heads or the width, or set {override}" if override else "change heads or the width"
        s.require(width, "%", heads * multiple, message, because=because, help=remedy)


def check_attn_mask(s: NodeView) -> None:
    """What the pattern cannot say of `attn_mask`: its rank, its head axis and its dtype."""
    if "attn_mask" not in s.inputs:
        return
    heads = s.args["heads"]
    rank = s.rank("attn_mask") or 0
    layouts = f"attn_mask is [B, queries, keys], or [B, {heads}, queries, keys] to give each head its own"
    if rank > 4:
        s.error("E_CONSTRAINT", f"{s.alias} cannot take {s.show('attn_mask')} as attn_mask", help=layouts)
    if rank == 4:
        given = s.axis("attn_mask", 1)
        if given is None and heads == 1:
            given = s.axis("attn_mask", 1, 1, because=["heads"])
        if not same(given, 1):
            message = f"{s.alias} has heads={heads}, but its attn_mask {s.show('attn_mask')} is for {given} heads"
            s.require(given, "==", heads, message, because=["heads", ("attn_mask", 1)], help=layouts)
    dtype = s.dtype("attn_mask")
    if dtype not in (None, "bool", *FLOAT_DTYPES):
        message = f"attn_mask of {s.alias} must be bool or floating point, but {s.show('attn_mask')} is {dtype}"
        remedy = 'cast("bool") makes nonzero mean "may look"; a floating-point attn_mask is added to the scores'
        s.error("E_DTYPE", message, help=remedy)


def nearest(value: int, fits: Callable[[int], bool]) -> list[int]:
    """The closest positive integers that fit, one below `value` and one above, the closer one first."""
    below = range(value - 1, max(value - _REACH, 0), -1)
    above = range(value + 1, value + _REACH)
    found = [next(filter(fits, side), None) for side in (below, above)]
    return sorted(filter(None, found), key=lambda number: abs(number - value))


def known_width(s: NodeView) -> int | None:
    """For advice: the fixed width that `x` and `out` share, from whichever side gave it."""
    return next((width for port in ("x", "out") if isinstance(width := s.axis(port, -1), int)), None)


def head_advice(s: NodeView, override: str = "head_dim", rotated: bool | None = None) -> Iterator[Advice]:
    if not s.failed:
        return
    heads = s.args["heads"]
    width = known_width(s)
    groups = s.args.get("kv_heads") or 1
    if rotated is None:
        rotated = s.args.get("rope")
    multiple = rotary_multiple(s.args)[0] if rotated else 1
    if heads % groups:
        for count in nearest(min(groups, heads + 1), lambda n: heads % n == 0):
            yield Advice(f"use kv_heads={count}", arguments={"kv_heads": count})
    elif width and width % (heads * multiple) and not (override and s.args[override]):
        for count in nearest(min(heads, width + 1), lambda n: width % (n * multiple) == 0 and n % groups == 0):
            text = f"use {count} {'head' if count == 1 else 'heads'} of {width // count} features"
            yield Advice(text, arguments={"heads": count})


def rank_advice(s: NodeView) -> Iterator[Advice]:
    """For a failed operator that reads `[B, T, D]` and was given something else."""
    if s.failed and s.rank("x") == 4:
        yield Advice("patch_embed(dim, patch_size) turns an image into a sequence of tokens")
    elif s.failed and s.rank("x") == 2 and s.dtype("x") == "int64":
        yield Advice("embedding(num_embeddings, dim) turns token ids into a sequence of vectors")
    elif s.failed and s.rank("x") == 2:
        yield Advice("reshape(tokens, width) turns features into a sequence of tokens")


def attention_advice(s: NodeView, override: str = "head_dim") -> Iterator[Advice]:
    if s.rank("x") in (3, None):
        yield from head_advice(s, override)
    else:
        yield from rank_advice(s)
    yield from mask_advice(s)
    if s.failed and "attn_mask" in s.inputs and s.rank("attn_mask") == 2:
        yield Advice(
            "attn_mask has a batch axis, then a value for each query and key; a padding mask [B, T] goes in mask=, "
            "and in self-attention causal=True hides later tokens"
        )
    if s.failed and "mask" in s.inputs and (s.rank("mask") or 0) > 2 and s.alias in _WITH_ATTN_MASK:
        yield Advice("mask= marks the real tokens; one with a value for each query and key goes in attn_mask=")
