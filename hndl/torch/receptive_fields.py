"""Follow the input's pixels through a network's nodes, and give each its receptive field and stride."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence

from ..description import UNKNOWN_FIELD, ReceptiveField
from ..plan.network import Network
from ..tracing.fields.programs import Fields, Program, run
from ..tracing.fields.steps import UNKNOWN, Field, input_field
from .runtime.free_axes import concrete

Shape = tuple[int, ...]

_IMAGE_RANK = 4


class Pixels:
    """The pixels that fields are measured in: those of the first input with the most axes, and of any of its size.

    Args:
        shapes: Those of the network's inputs, with `None` for one that is unknown.
    """

    def __init__(self, shapes: Sequence[Shape | None]) -> None:
        self._shape = max((shape or () for shape in shapes), key=len, default=())
        self.fields: Fields = tuple(input_field(shape) if shape and self._is_alike(shape) else None for shape in shapes)

    def _is_alike(self, shape: Shape) -> bool:
        if len(shape) != len(self._shape) or len(shape) < 2:
            return False
        return shape[1:] == self._shape[1:] or (len(shape) > 2 and shape[2:] == self._shape[2:])

    @property
    def is_image(self) -> bool:
        return len(self._shape) >= _IMAGE_RANK

    def spatial_axes(self, fields: Iterable[Field | None]) -> tuple[int, ...]:
        """Those along which a window slides, or else all but an image's channels. They count from after the batch."""
        axes = frozenset[int]().union(*(field.spatial for field in set(fields) if field))
        if not axes and self.is_image:
            axes = frozenset(range(1, len(self._shape) - 1))
        is_vector = all(self._shape[axis + 1] == 1 for axis in axes)  # as the noise of a generator is
        return () if is_vector else tuple(sorted(axes))


class NodeFields:
    """The fields of a network's tensors.

    Args:
        network: A plan or an analysis.
        sizes: The sizes of its free axes.
        programs: For each node, what it does to fields, or `None` if that is unknown.
    """

    def __init__(self, network: Network, sizes: Mapping[str, int], programs: Sequence[Program | None]) -> None:
        pixels = Pixels([concrete(port.shape, sizes) for port in network.inputs])
        self._by_tensor: dict[object, Field | None] = {}
        self.axes: tuple[int, ...] = ()
        self.of_nodes: list[ReceptiveField | None] = [None] * len(programs)
        known = [program for program in set(programs) if program]
        if not known or not (pixels.is_image or any(program.slides for program in known)):
            return

        # This runs for each node at each display, so it only looks things up.
        by_tensor = self._by_tensor
        by_tensor.update(zip([port.ref for port in network.inputs], pixels.fields))
        results = []
        for node, program in zip(network.nodes, programs):
            inputs = tuple(map(by_tensor.get, node.inputs.values()))
            outputs = run(program, inputs) if program else (UNKNOWN if any(inputs) else None,) * len(node.output_shapes)
            for port, field in zip(node.output_shapes, outputs):
                by_tensor[node.id, port] = field
            results.append(outputs)
        self.axes = pixels.spatial_axes(by_tensor.values())
        summaries = {outputs: summary(outputs, self.axes) for outputs in set(results)}
        self.of_nodes = list(map(summaries.__getitem__, results))

    def of_tensors(self, refs: Collection[object]) -> Fields:
        return tuple(map(self._by_tensor.get, refs))


def summary(outputs: Fields, axes: tuple[int, ...]) -> ReceptiveField | None:
    """The figures of a node with these outputs. Of several, the one that sees most counts."""
    if not axes:
        return None
    if UNKNOWN in outputs:
        return UNKNOWN_FIELD
    found = []
    for field in filter(None, outputs):
        if axes not in field.figures:
            field.figures[axes] = _figures(field, axes)
        found.append(field.figures[axes])
    return max(filter(None, found), key=lambda figures: figures.size or (), default=None)


def _figures(field: Field, axes: tuple[int, ...]) -> ReceptiveField | None:
    reaches = [field.reaches[axis] for axis in axes]
    size = tuple(reach.extent for reach in reaches)
    if not all(size):
        return None
    strides = [reach.stride for reach in reaches]
    return ReceptiveField(
        size=size,
        stride=tuple(map(_plain, strides)) if any(strides) else None,
        is_whole=tuple(reach.is_whole for reach in reaches),
    )


def _plain(stride: float | None) -> float | None:
    """A whole number as an `int`, and any other without the noise of rounding."""
    if stride is None:
        return None
    return round(stride) if abs(stride - round(stride)) < 1e-6 else round(stride, 12)
