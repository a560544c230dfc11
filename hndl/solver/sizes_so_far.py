"""Answer `h.shape` from the lines above it, and check afterwards that the later lines agree."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ..errors import Diagnostic
from ..graph import Graph, Ref
from ..limits import Limits
from ..registry import Registry
from ..shapes import Size, evaluate, names_in
from ..supplied import EXAMPLE_BATCH, Example
from .facts import DTYPE, RANK, Tensor
from .problems import Problem
from .propagation import Propagator

_LENGTHS = (224, 64, 12, 4096)


class GrowingSolver:
    """Solves each call once, however often a size is read, so that resolving stays linear.

    It is apart from the solver of the whole graph: it knows nothing of the outputs, and may apply a default early.
    """

    def __init__(self, graph: Graph, registry: Registry, limits: Limits) -> None:
        self._solver = Propagator(graph, registry, limits)
        self._solver.apply_inputs()
        self._sampled = 0

    @property
    def has_problems(self) -> bool:
        return bool(self._solver.problems)

    def shape(self, ref: Ref, axes: Iterable[int] | None) -> tuple[Size | None, ...] | None:
        solver = self._solver
        solver.take_new_calls()
        tensor = solver.tensors[ref]
        if not _has(tensor, axes):
            solver.settle()
            solver.sample(solver.nodes[self._sampled :])
            self._sampled = len(solver.nodes)
        return tensor.shape

    def examples(self, refs: Sequence[Ref]) -> Iterator[list[Example]]:
        shapes: list[Any] = [self.shape(ref, None) or (None,) for ref in refs]
        sizes = [size for shape in shapes for size in shape]
        if any(size is None for size in sizes):
            return
        store = self._solver.store
        dtypes = [self._solver.tensors[ref].get(DTYPE) or store.dtype for ref in refs]
        batch = names_in(*(shape[0] for shape in shapes))
        others = [name for name in names_in(*sizes) if name not in batch]
        for length in _LENGTHS if others else _LENGTHS[:1]:
            wanted = dict.fromkeys(batch, EXAMPLE_BATCH) | dict.fromkeys(others, length)
            values = {name: store.conditions.nearest(name, size) for name, size in wanted.items()}
            yield [(tuple(evaluate(size, values) for size in shape), dtype) for shape, dtype in zip(shapes, dtypes)]


def _has(tensor: Tensor, axes: Iterable[int] | None) -> bool:
    return tensor.complete if axes is None else all(key in tensor.facts for key in (RANK, *axes))


def misread_sizes(solver: Propagator) -> Iterator[Problem]:
    """A read may have rested on a default, such as the rank of `reshape(512)`, that a later line has overruled."""
    for ref, axis, value, span in solver.graph.size_reads:
        tensor = solver.tensors[ref]
        final = tensor.get(RANK if axis is None else axis)
        if type(final) is int and final != value:
            what = f"has {value} axes" if axis is None else f"has the size {value} on axis {axis}"
            message = f"by the lines above, this tensor {what}, but later lines make it {tensor}"
            remedy = "write all of its sizes on the layer that makes it"
            yield Problem(Diagnostic("E_CONSTRAINT", message, span, help=remedy))
            return
