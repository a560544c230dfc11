"""Of the source's layers that are left over, tell a head from a part of the network that the model lacks."""

from __future__ import annotations

from .candidates import Candidates
from .layers import BATCH_NORM, BIAS, MATRIX, NORM, RECURRENT, Layer
from .search import NOTHING, Pairing
from .structure import members, set_of
from .words import telling_words

_WORDS_OF_HEADS = {"head", "mask"}
"""A mask token serves a head too."""


def lacking(candidates: Candidates, best: Pairing) -> list[Layer]:
    sources = candidates.sources
    tree = candidates.tree
    in_doubt = set_of(index for _, index in best.rivals if index != NOTHING)
    left = candidates.counted & ~best.taken & ~in_doubt

    inside = best.passed | best.blocks
    for series in tree.series:
        if series.layers & best.taken:
            inside |= sum(item for item in series.items if not item & best.taken)
    projections = set_of(index for index, layer in enumerate(sources) if layer.kind in (MATRIX, RECURRENT))

    def is_lacking(index: int) -> bool:
        layer = sources[index]
        if inside >> index & 1:
            return True
        if layer.kind in (NORM, BATCH_NORM):  # a head's norm is in a module with a projection, none of which is taken
            path = tree.paths[index]
            modules = (tree.modules[path[:depth]] for depth in range(len(path) + 1))
            return not next((module for module in modules if not module & best.taken), 0) & projections
        # A state dict does not say what comes first, but a table beside the layers that are taken is an embedding.
        is_table = BIAS not in layer.entries and not telling_words(layer.name) & _WORDS_OF_HEADS
        return not candidates.has_run and is_table and layer.main.tensor.dim() > 1 and bool(best.siblings >> index & 1)

    return [sources[index] for index in members(left) if is_lacking(index)]
