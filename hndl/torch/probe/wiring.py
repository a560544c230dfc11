"""The nodes of a model as the checks see them, and how they are connected."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from ...caching import cached_property
from ...description import NodeInfo
from ...graph import NO_OPTIONS, Options, Ref
from .calls import ActivationCall, Calls, LayerCall
from .hooks import output_ids
from .subject import Subject


@dataclass(eq=False)
class GraphStep:
    """A node, its module and what it called. `inputs` and `outputs` are the ids of readings."""

    node: NodeInfo
    module: nn.Module
    options: Options
    is_custom: bool
    is_checkpoint: bool
    """A checkpoint's inner layers are not examined: whoever published it has trained it."""
    inputs: list[str]
    outputs: list[str]
    calls: Calls = field(default_factory=Calls)

    @property
    def category(self) -> str:
        return self.node.category

    @property
    def at(self) -> str:
        return self.outputs[0]

    @cached_property
    def has_parameters(self) -> bool:
        return any(True for _ in self.module.parameters())

    @cached_property
    def trains(self) -> bool:
        return any(parameter.requires_grad for parameter in self.module.parameters())

    @property
    def batch_norms(self) -> list[_BatchNorm]:
        return [module for module in self.module.modules() if isinstance(module, _BatchNorm)]

    @cached_property
    def has_idle_batch_norm(self) -> bool:
        """Whether one is in eval mode with the statistics that it was made with, and so changes nothing."""
        variances = [norm.running_var for norm in self.batch_norms if not norm.training]
        return any(variance is not None and bool((variance == 1).all()) for variance in variances)

    @property
    def mixes(self) -> bool:
        """Whether it combines features by learned weights, which a norm or a learned scale does not."""
        return bool(self.calls.layers) or self.is_checkpoint

    @property
    def normalizes(self) -> bool:
        """Whether it brings values of any size to about 1. A new batch norm in eval mode does not."""
        if self.category != "normalization":
            return False
        return not self.has_idle_batch_norm

    @property
    def layer(self) -> LayerCall | None:
        """The layer, if the node is one linear map or convolution and no more."""
        is_plain = len(self.calls.layers) == 1 and not self.calls.activations and len(self.inputs) == 1
        return self.calls.layers[0] if is_plain else None

    @property
    def activation(self) -> ActivationCall | None:
        """The activation whose result the node returns."""
        return next((activation for activation in self.calls.activations if activation.is_result), None)


class Wiring:
    """`steps` in the order that they run. Sets of readings are integers with a bit for each."""

    def __init__(self, subject: Subject) -> None:
        description = subject.description
        self.has_config = not subject.sites
        """Whether a remedy can be a change to a config."""
        self.remarks = description.remarks
        taken = {node.id for node in description.nodes}
        names = [port.name for port in description.inputs]
        self.inputs = {name: f"input {name}" if name in taken else name for name in names}
        """The id of each input's reading."""
        ids: dict[Ref | None, str] = {Ref(None, name): at for name, at in self.inputs.items()}
        self.steps: list[GraphStep] = []
        for node in description.nodes:
            ids.update(zip((Ref(node.id, port.name) for port in node.outputs), output_ids(node)))
            step = GraphStep(
                node=node,
                module=subject.layers[node.id],
                options=subject.options.get(node.id, NO_OPTIONS),
                is_custom=node.id not in subject.known,
                is_checkpoint=node.id in subject.checkpoints,
                inputs=[ids[ref] for ref in node.inputs.values()],
                outputs=output_ids(node),
            )
            self.steps.append(step)
        self.outputs = {port.name: ids[port.source] for port in description.outputs}
        """The id of each output's reading."""
        self.makers = {at: step for step in self.steps for at in step.outputs}
        self.readers: dict[str, list[GraphStep]] = {at: [] for at in ids.values()}
        for step in self.steps:
            for at in dict.fromkeys(step.inputs):
                self.readers[at].append(step)

        self.order = {at: index for index, at in enumerate(ids.values())}
        self.unlearned = set(self.inputs.values())
        """The inputs, and what is computed from them before any parameter is."""
        for step in self.steps:
            if not step.has_parameters and self.unlearned.issuperset(step.inputs):
                self.unlearned.update(step.outputs)

        self._bits = {at: 1 << index for at, index in self.order.items()}
        self._upstream = self._spread(operator.or_, list(self.inputs.values()))
        self._trunk = 0
        for source in self.inputs.values():
            unavoidable = self._spread(operator.and_, [source])
            for output in self.outputs.values():
                self._trunk |= unavoidable.get(output, 0)

    def _spread(self, combine: Callable[[int, int], int], sources: list[str]) -> dict[str, int]:
        """For each reading, those on any path to it from the sources (with `or_`), or on every path (`and_`)."""
        found = {at: self._bits[at] for at in sources}
        for step in self.steps:
            if arriving := [found[at] for at in step.inputs if at in found]:
                before = functools.reduce(combine, arriving)
                found.update({at: before | self._bits[at] for at in step.outputs})
        return found

    def feeds(self, earlier: str, later: str) -> bool:
        """Whether a reading is the later one, or is among what that is computed from."""
        return bool(self._upstream.get(later, 0) & self._bits[earlier])

    def leads_to(self, step: GraphStep, later: str) -> bool:
        return any(self.feeds(at, later) for at in step.outputs)

    def is_on_trunk(self, step: GraphStep) -> bool:
        """Whether no skip connection goes round it."""
        return any(self._trunk & self._bits[at] for at in step.outputs)

    def next_steps(self, step: GraphStep) -> list[GraphStep]:
        return [reader for at in step.outputs for reader in self.readers[at]]

    def after(self, step: GraphStep, stop: Callable[[GraphStep], bool] = lambda step: False) -> Iterator[GraphStep]:
        """The steps that follow, as far as the first on each path for which `stop` holds."""
        waiting = self.next_steps(step)
        seen = set(waiting)
        while waiting:
            current = waiting.pop(0)
            yield current
            if not stop(current):
                waiting += [reader for reader in self.next_steps(current) if reader not in seen]
                seen.update(waiting)

    def is_last_layer(self, step: GraphStep) -> bool:
        """Whether no other layer follows before the output, or before its branch joins another."""
        following = self.after(step, stop=lambda later: len(later.inputs) > 1)
        return not any(later.mixes and len(later.inputs) == 1 for later in following)

    def is_normalized(self, step: GraphStep) -> bool:
        """Whether only norms read it, which undo whatever size its values have."""
        readers = self.next_steps(step)
        return bool(readers) and all(reader.normalizes for reader in readers)

    def is_head(self, step: GraphStep) -> bool:
        """Whether no layer at all follows."""
        return not any(later.mixes for later in self.after(step))
