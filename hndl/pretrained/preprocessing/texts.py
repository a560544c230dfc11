"""Turn texts, and pairs of texts, into ids as the checkpoint's own library does."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from ...errors import HNDLError, warn_caller
from ...operator.checkpoints import Prepared
from ...text import count
from ...values import brief
from ..checkpoint import Checkpoint
from ..request import TOKEN_TYPES, refuse
from ..sources.processor_files import TOKENIZER
from .processors import processor_of

Text = str | Sequence[str]
"""One text, or a pair."""


class Tokens(NamedTuple):
    ids: list[int]
    segments: list[int] | None
    """Which text of a pair each token belongs to, if the tokenizer says."""
    was_cut: bool


def token_batch(checkpoint: Checkpoint, texts: Sequence[Any], length: int | str) -> Prepared:
    """Ids that are padded to `length`, or to the longest text if that is a free axis."""
    for text in texts:
        _check_text(checkpoint, text)
    most = longest_text(checkpoint, length if isinstance(length, int) else None)
    rows = tokenize(checkpoint, texts, most)
    if cut := sum(row.was_cut for row in rows):
        warn_caller(f"{count(cut, 'text')} had to be cut to {most} tokens")
    if empty := [index for index, row in enumerate(rows) if not row.ids]:
        raise HNDLError("E_ARGUMENT", f"text {empty[0]} has no tokens", help="leave out empty texts")
    sentence = checkpoint.source.extras.sentence if checkpoint.source else None
    if sentence and sentence.problem and not sentence.modules:
        warn_caller(f"the settings that sentence-transformers keeps for it are not applied: {sentence.problem}")

    width = length if isinstance(length, int) else max(len(row.ids) for row in rows)
    ids = _padded([row.ids for row in rows], width, _pad_id(checkpoint))
    mask = torch.arange(width) < torch.tensor([len(row.ids) for row in rows])[:, None]
    return Prepared(ids, mask, _segments(checkpoint, rows, width))


def longest_text(checkpoint: Checkpoint, fixed: int | None) -> int | None:
    """How many tokens a text may keep. A sentence-transformers model often has fewer than it has positions for."""
    sentence = checkpoint.source.extras.sentence if checkpoint.source else None
    limits = (fixed, checkpoint.description.max_length, sentence.max_length if sentence else None)
    return min(filter(None, limits), default=None)


def tokenize(checkpoint: Checkpoint, texts: Sequence[Text], most: int | None) -> list[Tokens]:
    """The ids of each text, special tokens included. One that is cut to `most` keeps its closing token."""
    tokenizer = processor_of(checkpoint, TOKENIZER)
    inputs = [_as_encoded(checkpoint, text) for text in texts]
    options = {"return_token_type_ids": True} if checkpoint.description.reads_pairs else {}
    with checkpoint.working():
        whole = encoded = tokenizer(inputs, **options)
        if most and any(len(ids) > most for ids in whole["input_ids"]):
            encoded = tokenizer(inputs, truncation=True, max_length=most, **options)
    rows = []
    for index, ids in enumerate(encoded["input_ids"]):
        segments = encoded[TOKEN_TYPES][index][:most] if TOKEN_TYPES in encoded else None
        rows.append(Tokens(ids[:most], segments, was_cut=len(ids[:most]) < len(whole["input_ids"][index])))
        _check_ids(checkpoint, tokenizer, rows[-1].ids)
    return rows


def spell(checkpoint: Checkpoint, ids: Sequence[int]) -> list[str]:
    """The text of each token."""
    tokenizer = processor_of(checkpoint, TOKENIZER)
    return [tokenizer.decode([token]) for token in ids]


def _check_text(checkpoint: Checkpoint, text: object) -> None:
    is_pair = isinstance(text, tuple | list) and len(text) == 2 and all(isinstance(part, str) for part in text)
    if not isinstance(text, str) and not is_pair:
        message = f"{checkpoint.name} reads text, but got a {type(text).__name__}"
        raise HNDLError("E_ARGUMENT", message, help="pass a string, a list of strings, or a list of pairs of them")


def _as_encoded(checkpoint: Checkpoint, text: Text) -> Text:
    """With what sentence-transformers' `encode` does to a text before the tokenizer sees it."""
    parts = [text] if isinstance(text, str) else list(text)
    if settings := checkpoint.source.extras.sentence if checkpoint.source else None:
        parts[0] = settings.prompt + parts[0]
        if settings.lower_case:
            parts = [part.lower() for part in parts]
    return parts[0] if isinstance(text, str) else tuple(parts)


def _check_ids(checkpoint: Checkpoint, tokenizer: Any, ids: Sequence[int]) -> None:
    rows = checkpoint.description.vocabulary
    if not rows or max(ids, default=0) < rows:
        return
    unknown = next(number for number in ids if number >= rows)
    token = tokenizer.convert_ids_to_tokens(unknown)
    if token in tokenizer.get_added_vocab():
        message = f"the token {brief(token)} was added to the tokenizer of {checkpoint.name}, but not to its table"
        remedy = "call model.resize_token_embeddings(len(tokenizer)) before save_pretrained, or do without the token"
    else:
        message = f"the tokenizer of {checkpoint.name} is not that of its weights"
        remedy = "save the tokenizer that the model was trained with beside it"
    raise refuse(f"{message}: it gives the id {unknown}, and the embedding table has {rows} rows", remedy)


def _pad_id(checkpoint: Checkpoint) -> int:
    """A padding token is often added to a tokenizer alone, and then has no row in the table."""
    tokenizer = processor_of(checkpoint, TOKENIZER)
    known = checkpoint.description
    fillers = (tokenizer.pad_token_id, known.pad_id, tokenizer.eos_token_id, 0)
    return next(filler for filler in fillers if filler is not None and filler < (known.vocabulary or filler + 1))


def _padded(rows: Sequence[list[int]], width: int, filler: int) -> torch.Tensor:
    return torch.tensor([row + [filler] * (width - len(row)) for row in rows])


def _segments(checkpoint: Checkpoint, rows: Sequence[Tokens], width: int) -> dict[str, torch.Tensor]:
    """The tensor for the port `token_type_ids`, if the call has that."""
    if TOKEN_TYPES not in checkpoint.request.ports:
        if checkpoint.description.reads_pairs and any(any(row.segments or ()) for row in rows):
            warn_caller(
                f"{checkpoint.name} tells the texts of a pair apart by their token_type_ids, but the call has none; "
                "add an input for them, and write pretrained(..., token_type_ids=segments)"
            )
        return {}
    assert checkpoint.source
    # Without a table of its own for them, a model would add the first word's vector for each 0.
    if rows[0].segments is None and "type_vocab_size" not in checkpoint.source.config:
        message = f"the tokenizer of {checkpoint.name} gives no token_type_ids"
        raise refuse(message, "remove token_type_ids= from the call, or make the tensors yourself")
    return {TOKEN_TYPES: _padded([row.segments or [] for row in rows], width, 0)}
