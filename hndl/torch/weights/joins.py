"""The order of a concatenation's parts, which decides what each column of the next layer's weight means."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from .layers import Layer
from .structure import layers_by_use, reached, set_of


def crossed(targets: Sequence[Layer], sources: Sequence[Layer], chosen: Mapping[int, int]) -> Iterator[int]:
    """The positions of the model's layers that read the same parts as their counterparts, but in another order.

    `chosen` has the source's index for each position that is paired.
    """
    our_layers = layers_by_use(targets)
    their_layers = layers_by_use(sources)
    taken = set_of(chosen.values())

    def counterparts(after: int) -> int:
        positions = reached(after, our_layers)
        return set_of(index for position, index in chosen.items() if positions >> position & 1)

    for position, index in chosen.items():
        if not targets[position].uses or not sources[index].uses:
            continue
        ours = [(counterparts(part.after), sorted(part.inputs)) for part in targets[position].uses[0].parts]
        theirs = [
            (reached(part.after, their_layers) & taken, sorted(part.inputs)) for part in sources[index].uses[0].parts
        ]
        if ours != theirs and sorted(ours) == sorted(theirs):
            yield position
