"""Tell whether a traced tensor has the batch as its first axis, and nowhere else."""

from __future__ import annotations

from .checkpoint import Checkpoint

# Primes that few layers have as a size, so that the batch can be recognised in an output.
BATCH = 13
OTHER_BATCH = 17
RANKS = range(2, 6)


def is_batched(checkpoint: Checkpoint, route: str, sizes: tuple[int, ...], name: str, taps: tuple[str, ...]) -> bool:
    shape = checkpoint.trace(route, (BATCH, *sizes), taps).results[name].shape
    if len(shape) not in RANKS or shape[0] != BATCH:
        return False
    if all(size % BATCH for size in shape[1:]):
        return True
    other = checkpoint.trace(route, (OTHER_BATCH, *sizes), taps).results[name].shape
    return list(other) == [OTHER_BATCH, *shape[1:]]
