"""A network's inputs and outputs, with sizes that can be changed, and the `%%hndl` line that declares them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ....errors import HNDLError
from ....language.flags import Flags, header_flags, port_flags
from ....language.source import Source
from ....limits import Limits
from ....plan import ResolvedPlan
from ....plan.network import Network
from ....shapes import Shape, axis_noun
from ....values import FLOAT_DTYPES
from ...origins import cell_flags
from ..common.variables import registry_name


class PortAxis(NamedTuple):
    """One axis of an input or an output."""

    port: str
    position: int


@dataclass(frozen=True)
class AxisGroup:
    """Axes that one control moves together: a square image's sides, ids and their mask, a U-Net's input and output."""

    label: str
    inputs: tuple[PortAxis, ...]
    outputs: tuple[PortAxis, ...]


@dataclass(frozen=True)
class _Extent:
    """A sequence's length or an image's side. Axes with equal extents are taken to belong together."""

    kind: str
    size: int | str | None


class Ports:
    """The shapes of a network's inputs and outputs, and the other flags of its cell.

    Those flags come from the cell that built the network, or else from its source's header.

    Args:
        dtype: What a model has been cast to, if that differs from its plan.
        variable: The name to give the model where the flags give none.
    """

    def __init__(self, network: Network, dtype: str | None = None, variable: str | None = None) -> None:
        for port in network.inputs:
            if port.shape is None or None in port.shape:
                raise HNDLError("E_AMBIGUOUS", f"the input {port.name} has no shape", help="pass input_shape=")
        self.inputs: dict[str, Shape] = {port.name: tuple(port.shape) for port in network.inputs}
        self.outputs: dict[str, Shape | None] = {port.name: port.declared for port in network.outputs}

        header = header_flags(Source(network.source or "", Limits.of(None)))
        cell = cell_flags(network)
        self.flags = cell or header
        self._name = (cell and cell.name) or variable or header.name or "model"
        # Only a cell has looked its --registry up. A header's may name a variable that this notebook lacks.
        self._registry = (cell and cell.registry) or registry_name(network.registry)

        self._dtype = dtype or network.dtype
        self._input_dtypes = {
            port.name: port.dtype for port in network.inputs if port.dtype and port.dtype != network.dtype
        }
        output_flags = self.flags if self.flags.outputs else header
        self._output_dtypes = _output_dtypes(network, output_flags, self._dtype)

    def shape_flags(self) -> str:
        """The start of the `%%hndl` line. It has all that shapes and costs depend on, and reads no variable."""
        words = [f"%%hndl {self._name}"]
        words += port_flags("-i", self.inputs, self._input_dtypes)
        words += port_flags("-o", self.outputs, self._output_dtypes)
        if self._dtype != "float32" or self.flags.dtype:
            words.append(f"--dtype {self._dtype}")
        return " ".join(words)

    def magic(self, use: Sequence[str] = ()) -> str:
        """The whole `%%hndl` line, with these variables after `--use`."""
        flags_with_values = {
            "--device": self.flags.device,
            "--seed": self.flags.seed,
            "--registry": self._registry,
            "--use": " ".join(use) or None,
            "--weights": self.flags.weights,
        }
        switches = {"--keep-weights": self.flags.keep_weights, "--quiet": self.flags.quiet}
        words = [self.shape_flags()]
        words += [f"{flag} {value}" for flag, value in flags_with_values.items() if value is not None]
        words += [flag for flag, given in switches.items() if given]
        return " ".join(words)

    def axis_groups(self) -> list[AxisGroup]:
        """The inputs' numeric axes. Those of equal extent are grouped, and any other stands alone."""
        groups: dict[_Extent | PortAxis, list[PortAxis]] = {}
        for name, shape in self.inputs.items():
            holds_ids = self._input_dtypes.get(name, "float32") not in FLOAT_DTYPES
            for position, size in enumerate(shape):
                if isinstance(size, int):
                    axis = PortAxis(name, position)
                    key = _extent(shape, position, holds_ids) or axis
                    groups.setdefault(key, []).append(axis)

        return [
            AxisGroup(self._label(key, axes), inputs=tuple(axes), outputs=self._output_axes(key))
            for key, axes in groups.items()
        ]

    def _label(self, key: _Extent | PortAxis, axes: list[PortAxis]) -> str:
        """Such as `x: height, width` or `ids, mask: length`."""
        ports = dict.fromkeys(axis.port for axis in axes)
        if isinstance(key, _Extent) and key.kind == "length":
            nouns = {"length": None}
        else:
            nouns = dict.fromkeys(axis_noun(len(self.inputs[axis.port]), axis.position) for axis in axes)
        return f"{', '.join(ports)}: {', '.join(nouns)}"

    def _output_axes(self, key: _Extent | PortAxis) -> tuple[PortAxis, ...]:
        """The axes of the declared outputs that have this extent, and so must follow it."""
        axes = []
        for name, shape in self.outputs.items():
            if shape:
                axes += [PortAxis(name, position) for position in range(len(shape)) if _extent(shape, position) == key]
        return tuple(axes)

    def size(self, group: AxisGroup) -> int:
        name, position = group.inputs[0]
        size = self.inputs[name][position]
        assert isinstance(size, int)
        return size

    def resize(self, group: AxisGroup, size: int) -> None:
        for name, position in group.inputs:
            self.inputs[name] = _resized(self.inputs[name], position, size)
        for name, position in group.outputs:
            self.outputs[name] = _resized(self.outputs[name] or (), position, size)


def _resized(shape: Shape, position: int, size: int) -> Shape:
    return (*shape[:position], size, *shape[position + 1 :])


def _extent(shape: Shape, position: int, holds_ids: bool = False) -> _Extent | None:
    """`None` for an axis that counts features or channels."""
    if len(shape) > 3 and position > 1:
        return _Extent("side", shape[position])
    is_sequence = len(shape) == 3 or (len(shape) == 2 and holds_ids)
    if is_sequence and position == 1:
        return _Extent("length", shape[position])
    return None


def _output_dtypes(network: Network, flags: Flags, dtype: str) -> dict[str, str]:
    """The dtypes that `-o` asks for, without those that a Python argument or a cast has since overruled."""
    if not isinstance(network, ResolvedPlan):
        return flags.output_dtypes
    if dtype != network.dtype:
        return {}
    actual = {port.name: port.dtype for port in network.outputs}
    return {name: wanted for name, wanted in flags.output_dtypes.items() if actual.get(name) == wanted}
