"""Write one candidate config for a recorded module, and resolve it."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import torch
from torch import nn

from ...api import analyze
from ...errors import HNDLError
from ...plan import Analysis
from ...text import shorten
from ..model import Model
from ..state.construct import dtype_text
from .attention_idioms import ATTENTION_IDIOMS
from .blocks import flat_program, structured_program
from .checking import culprit
from .idioms import IDIOMS, Rewriter, grow_concatenations
from .inference import infer
from .naming import Names
from .ordering import order_steps
from .runs import Runs
from .sharing import link_shared_weights, mark_frozen
from .steps import UNSAID, Failure, Network
from .subject import Subject
from .translation import translate
from .writing import write


@dataclass(frozen=True)
class Style:
    omits_in_features: bool = True
    omits_widths: bool = True
    has_blocks: bool = True


STYLES = (
    Style(),
    Style(omits_in_features=False),
    Style(omits_in_features=False, omits_widths=False),
    Style(omits_in_features=False, omits_widths=False, has_blocks=False),
)
"""From the best to the plainest. The next is tried if one does not resolve."""


@dataclass(eq=False)
class Draft:
    network: Network
    flags: str
    body: str
    model: Model | None = None
    """The one that it was checked with, in float32 on the CPU."""

    def analysis(self, constants: Mapping[str, nn.Module], dtype: str = "float32") -> Analysis:
        return analyze(f"# hndl: {self.flags}\n{self.body}", constants=constants, dtype=dtype, limits=LIMITS)

    def problem(self, analysis: Analysis) -> Failure | None:
        """Whom to blame, unless the plan has the steps' nodes and shapes."""
        steps = self.network.steps
        root = list(steps[0].scope.lineage())[-1]
        if analysis.plan is None:
            return self.blame(analysis, HNDLError.of(analysis.errors))
        if len(analysis.nodes) != len(steps):
            return Failure(root, "holds an HNDL model that cannot be written out")
        for node, step in zip(analysis.nodes, steps):
            if [shape[1:] for shape in node.output_shapes.values()] != [wire.shape[1:] for wire in step.outputs]:
                return Failure(culprit(step), "gives other shapes when it is written as a config")
        return None

    def blame(self, analysis: Analysis, error: HNDLError) -> Failure:
        steps = self.network.steps
        by_id = dict(zip((node.id for node in analysis.nodes), steps))
        step = by_id.get(error.diagnostics[0].node or "")
        scope = culprit(step) if step else list(steps[0].scope.lineage())[-1]
        return Failure(scope, f"does what a config may not: {shorten(error.message, 200)}")


LIMITS = {"max_state_bytes": 2**62}
"""The module is in memory already."""


def draft(subject: Subject, runs: Runs, kept: Mapping[str, str], style: Style) -> Draft | list[Failure]:
    """The config, or else all that stands in its way."""
    network = translate(subject, runs, kept)
    if any(step.op == UNSAID for step in network.steps):
        return [step.failure for step in network.steps if step.failure]
    _check_inputs_are_used(network, subject)
    Rewriter(network, subject).apply((*ATTENTION_IDIOMS, *IDIOMS))
    grow_concatenations(network)
    if failures := list(link_shared_weights(network, subject)):
        return failures
    mark_frozen(network, subject)
    order_steps(network)
    infer(network, omits_widths=style.omits_widths, omits_in_features=style.omits_in_features)

    names = Names([*kept.values(), *(wire.name for wire in network.inputs), *network.outputs])
    program = structured_program(network, runs.large.flow, names) if style.has_blocks else flat_program(network)
    return Draft(network, header_flags(network, subject), write(program, network.outputs, names))


def _check_inputs_are_used(network: Network, subject: Subject) -> None:
    for wire, readers in network.readers().items():
        if wire.step is None and not readers:
            message = f"no result of {type(subject.module).__name__} depends on its input {wire.name}"
            remedy = "leave it out, or wrap the module in one that does without it: a config reads all of its inputs"
            raise HNDLError("E_CONVERSION", message, help=remedy)


def header_flags(network: Network, subject: Subject, free: Collection[str] = ()) -> str:
    """An axis has its size, unless the name that the user gave it is among `free`."""
    flags = []
    for wire, example in zip(network.inputs, subject.examples.tensors):
        name = "" if wire.name == "x" and len(network.inputs) == 1 else f"{wire.name}="
        sizes = [written if written in free else size for written, size in zip(example.shape, wire.shape)]
        dtype = "" if wire.dtype == torch.float32 else f":{dtype_text(wire.dtype)}"
        flags.append(f"-i {name}{','.join(map(str, ['B', *sizes[1:]]))}{dtype}")
    if len(network.outputs) > 1:
        flags += [f"-o {name}" for name in network.outputs]
    if subject.dtype in (torch.float16, torch.bfloat16):
        flags.append(f"--dtype {dtype_text(subject.dtype)}")
    return " ".join(flags)
