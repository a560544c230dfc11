"""Which node reads which tensor, and which of its inputs carries on the main path."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from ...description import Description, NodeInfo, TensorInfo, with_nodes_changed
from ...graph import Ref
from ...shapes import Shape
from ..opening import opened
from .kinds import argument, family, is_reshape, merges_equals, sign_of
from .sharing import shared_weights

_COPIES = frozenset(["identity", "contiguous", "clone", "to", "typeas", "float", "view", "reshape", "expand"])
"""These change nothing if the shape and the dtype stay."""
_NEUTRAL_SYMBOLS = frozenset(["+ 0", "* 1", "/ 1"])


class Dataflow:
    """The wiring of a network, without the nodes that change nothing, such as a dropout with a rate of 0."""

    def __init__(self, description: Description) -> None:
        self.shared = shared_weights(description.nodes)
        self.description = opened(replace(description, body=with_nodes_changed(description.body, self._openable)))
        self.tensors: dict[Ref, TensorInfo] = {Ref(None, port.name): port for port in description.inputs}
        self.position: dict[str, int] = {}
        """By id, for each node that is drawn."""
        self.inputs: dict[str, list[Ref]] = {}
        """By id: the different tensors that a node reads, in the order of its ports."""
        self.main_input: dict[str, Ref] = {}
        self._last_reader: dict[Ref, int] = defaultdict(int)
        self._steps = dict.fromkeys(self.tensors, 1)
        """The length of the longest path from an input to a tensor, or 0 if there is none."""
        self._same_as: dict[Ref, Ref] = {}
        for node in self.description.nodes:
            if node.outputs:  # a trace also lists the parts that did not run
                self._add(node)
        self.outputs = [(port.name, self._source(port.source)) for port in self.description.outputs if port.source]
        for _, ref in self.outputs:
            self._last_reader[ref] = len(self.position)

    def _openable(self, node: NodeInfo) -> NodeInfo:
        """A node that shares its weights stays whole, since the layers inside it know nothing of that."""
        return replace(node, inside=None) if node.inside and node.id in self.shared else node

    def _source(self, ref: Ref) -> Ref:
        return self._same_as.get(ref, ref)

    def _add(self, node: NodeInfo) -> None:
        given = [self._source(ref) for ref in node.inputs.values() if ref]
        refs = [ref for ref in dict.fromkeys(given) if ref in self.tensors]
        if len(refs) == 1 and self._changes_nothing(node, refs[0]):
            self._same_as[outputs_of(node)[0]] = refs[0]
            return
        self.position[node.id] = len(self.position)
        self.inputs[node.id] = refs
        for ref in refs:
            self._last_reader[ref] = self.position[node.id]
        if refs:
            self.main_input[node.id] = self._main_of(node, refs)
        longest = max(map(self.steps_to, refs), default=0)
        for ref, tensor in zip(outputs_of(node), node.outputs):
            self.tensors[ref] = tensor
            self._steps[ref] = longest + 1 if longest else 0

    def _main_of(self, node: NodeInfo, refs: Sequence[Ref]) -> Ref:
        """Of equals, the one with the longest path to it, unless that is only broadcast, as a bias is."""
        if not merges_equals(node):
            return refs[0]
        whole = [ref for ref in refs if self.shape(ref) == node.outputs[0].shape]
        is_gate = sign_of(node) == "*"  # a gate is worked out from what it multiplies, and stays in line
        return max(refs if is_gate else whole or refs, key=self.steps_to)

    def _changes_nothing(self, node: NodeInfo, given: Ref) -> bool:
        before = self.tensors[given]
        after = node.outputs[0]
        is_kept = before.shape == after.shape and before.dtype == after.dtype
        if not is_kept or len(node.outputs) > 1 or node.parameters or self.description.status(node) != "resolved":
            return False
        if family(node) == "dropout":
            return argument(node, "p") in ("0", "0.0")
        is_whole_slice = family(node) == "index" and is_reshape(node)
        return is_whole_slice or family(node) in _COPIES or node.symbol in _NEUTRAL_SYMBOLS

    def steps_to(self, ref: Ref) -> int:
        return self._steps[ref]

    def is_constant(self, node: NodeInfo) -> bool:
        """Whether it needs none of the network's inputs, as positions made with `arange` do not."""
        return not any(map(self.steps_to, self.inputs[node.id]))

    def shape(self, ref: Ref) -> Shape | None:
        return self.tensors[ref].shape

    def taken_by(self, nodes: Sequence[NodeInfo]) -> list[Ref]:
        """What neighbouring nodes read from outside, in the order in which they first do."""
        ids = {node.id for node in nodes}
        refs = (ref for node in nodes for ref in self.inputs[node.id] if ref.node not in ids)
        return list(dict.fromkeys(refs))

    def given_by(self, nodes: Sequence[NodeInfo]) -> list[Ref]:
        """What neighbouring nodes make that is read after them."""
        return [ref for node in nodes for ref in outputs_of(node) if self.is_read_after(ref, nodes[-1])]

    def is_read_after(self, ref: Ref, node: NodeInfo) -> bool:
        return self._last_reader[ref] > self.position[node.id]

    def main_source(self, nodes: Sequence[NodeInfo], last: str) -> Ref | None:
        """Where the main path to the node `last` enters these nodes."""
        ids = {node.id for node in nodes}
        ref = self.main_input.get(last)
        while ref and ref.node and ref.node in ids:
            ref = self.main_input.get(ref.node)
        return ref

    def follow(self, start: Ref, nodes: Sequence[NodeInfo]) -> None:
        """Let the main path through these nodes come from `start`."""
        reached = {start}
        for node in nodes:
            candidates = [ref for ref in self.inputs[node.id] if ref in reached]
            if not candidates:
                continue
            reached.update(outputs_of(node))
            if self.main_input[node.id] not in candidates:
                self.main_input[node.id] = max(candidates, key=self.steps_to)


def outputs_of(node: NodeInfo) -> list[Ref]:
    return [Ref(node.id, port.name) for port in node.outputs]
