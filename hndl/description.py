"""A network and its costs as plain data. Every display is drawn from a `Description`, whoever made it.

`hndl.torch.describe` makes one from a plan, an analysis or a model. Nothing here needs a plan, or PyTorch:

>>> fc = NodeInfo(
...     id="fc",
...     op="Linear",
...     inputs={"x": Ref(None, "x")},
...     outputs=(TensorInfo("out", ("B", 8)),),
...     cost=Cost(parameters=40),
... )
>>> description = Description(
...     inputs=(TensorInfo("x", ("B", 4)),),
...     body=(BlockInfo(label="Head", name="head", body=(fc,)),),
...     outputs=(TensorInfo("out", ("B", 8), source=Ref("fc", "out")),),
... )
>>> [node.id for node in description.nodes], description.cost.parameters
(['fc'], 40)

Texts are stored as they are. Each display escapes and shortens them for itself.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, TypeAlias

from .caching import cached_property
from .errors import Diagnostic
from .graph import Ref
from .shapes import Shape

FIGURES = ("parameters", "trainable_parameters", "macs", "parameter_bytes", "activation_bytes")
"""The fields of `Cost` that add up over nodes, in their order there."""

figures_of = operator.attrgetter(*FIGURES)
_NOTHING = (0,) * len(FIGURES)

Origin: TypeAlias = Literal["written", "inferred", "open", "default"]
Status: TypeAlias = Literal["resolved", "open", "warned", "failed"]
Part: TypeAlias = "NodeInfo | BlockInfo | LoopInfo"


class ReceptiveField(NamedTuple):
    """What one position of a node's output sees, with an entry for each spatial axis of the network's input."""

    size: tuple[int, ...] | None
    """In pixels, or `None` if it could not be worked out."""
    stride: tuple[float | None, ...] | None
    is_whole: tuple[bool, ...] = ()
    """Whether it takes in all of an axis, whatever its length, as after a global pool."""


UNKNOWN_FIELD = ReceptiveField(size=None, stride=None)


@dataclass(frozen=True)
class Cost:
    """The cost of one node, or a total. A figure that could not be measured is `None`, never 0.

    A shared parameter counts once, at the node that owns it. MACs are those of matrix products and convolutions in
    one forward pass, and `activation_bytes` is the size of the node's outputs.
    """

    id: str = ""
    parameters: int | None = None
    trainable_parameters: int | None = None
    macs: int | None = None
    parameter_bytes: int | None = None
    activation_bytes: int | None = None
    sees: ReceptiveField | None = field(default=None, repr=False)
    """`None` if the network has no spatial axes, or if the node does not depend on them."""

    @property
    def receptive_field(self) -> tuple[int, ...] | None:
        """For each spatial axis, how many pixels of the input one position of the output spans."""
        return self.sees.size if self.sees else None

    @property
    def stride(self) -> tuple[float | None, ...] | None:
        """For each spatial axis, how many pixels of the input lie between two positions of the output."""
        return self.sees.stride if self.sees else None


def total(costs: Iterable[Cost], sees: ReceptiveField | None = None) -> Cost:
    """Add costs up. A figure that is unknown for one of them is unknown for the sum."""
    columns = zip(_NOTHING, *map(figures_of, costs))
    figures: list[Any] = [*map(_sum_if_known, columns), sees]
    return Cost("total", *figures)


def _sum_if_known(figures: Iterable[int]) -> int | None:
    try:
        return sum(figures)
    except TypeError:  # one is `None`, which takes longer to look for than the sum does
        return None


class TensorInfo(NamedTuple):
    """An input or an output of the network, or an output of a node. What is unknown is `None`."""

    name: str
    """The port's name. A node's only output is called `out`."""
    shape: Shape | None
    dtype: str | None = None
    source: Ref | None = None
    """For an output of the network, the tensor that it is."""


class ArgumentInfo(NamedTuple):
    name: str
    value: str
    """As a config would write it, or `?` if it is still open."""
    origin: Origin = "written"


class ParameterInfo(NamedTuple):
    path: str
    shape: tuple[int, ...]
    trainable: bool = True
    tied_to: str = ""
    """The `node.parameter` that it shares its values with, if any."""


class ReasonInfo(NamedTuple):
    """One step in explaining a size. Nodes share their steps, so that their number grows only as the network does."""

    sentence: str
    node: int | None = None
    """The position in `Description.nodes` of the node that the sentence is about."""
    causes: tuple[int, ...] = ()
    """The positions in `Description.reasons` of the earlier steps that it follows from."""


class SourceLine(NamedTuple):
    """A line of Python code."""

    file: str
    """A short name, such as `models/net.py`, or `In[3]` for a notebook's cell."""
    line: int
    text: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(slots=True, kw_only=True)  # not frozen, which would make each several times slower to create
class NodeInfo:
    """One call of a layer or a function."""

    id: str
    """Unique in the network, so a module that runs twice has two ids."""
    op: str
    inputs: Mapping[str, Ref | None] = field(default_factory=dict)
    """By port: an earlier node's output, `Ref(None, name)` for an input of the network, or `None` if unknown."""
    outputs: tuple[TensorInfo, ...] = ()
    arguments: tuple[ArgumentInfo, ...] = ()
    cost: Cost = Cost()
    parameters: tuple[ParameterInfo, ...] = ()
    status: Literal["resolved", "open", "failed"] = "resolved"
    """`open` means that some of its sizes are unknown."""
    category: str = ""
    """One of the operators' categories, such as `convolution`. It chooses the colour."""
    symbol: str = ""
    """For arithmetic, its sign and any number, as in `* 0.5`. The diagram draws a joint with this, and no box."""
    summary: str = ""
    """What the operation does, in a sentence."""
    line: int | None = None
    """Its line in `Description.source`, counted from 1."""
    place: SourceLine | None = None
    """For a call in a traced module, the code that made it."""
    auto_named: bool = False
    """Whether its id is just a running number, which the diagram leaves out."""
    reasons: Mapping[str, int] = field(default_factory=dict)
    """For each size, by a title such as `in_features = 8`: the position of its last step in `Description.reasons`."""
    inside: Description | None = None
    """The layers of the checkpoint or the user's module that it runs. That has the node's ports, and ids of its own."""


@dataclass(frozen=True, kw_only=True)
class BlockInfo:
    """One call of a block, or of a module that has others inside it."""

    label: str
    """The name of its definition or class."""
    name: str
    """The name of this call. The diagram leaves it off the front of the names inside."""
    body: tuple[Part, ...]
    line: int | None = None
    place: SourceLine | None = None
    auto_named: bool = False
    """Whether `name` is just a running number. Several such calls in a row that are alike are shown as a loop."""
    folded: bool = False
    """Whether it starts closed even where there is room."""
    shares: str = ""
    """The name of the earlier call whose modules it runs again."""
    node: NodeInfo | None = None
    """The node whose inside it is, in a description that `render.opening` has made."""
    results: tuple[Ref | None, ...] = ()
    """For such a block, the tensor inside it that each of the node's outputs is."""


@dataclass(frozen=True, kw_only=True)
class LoopInfo:
    """A loop, with what each of its passes did."""

    label: str
    """Its heading, such as `for _ in range(12)`."""
    passes: tuple[tuple[Part, ...], ...]
    repeats: int
    """How often it ran. A pass that made no node is not in `passes`."""
    line: int | None = None

    @property
    def body(self) -> tuple[Part, ...]:
        """All the passes, one after another."""
        return tuple(part for one_pass in self.passes for part in one_pass)


@dataclass(frozen=True, kw_only=True, eq=False)
class Description:
    """All that a display shows of a network. One with no inputs or nodes shows only its remarks and diagnostics."""

    inputs: tuple[TensorInfo, ...] = ()
    body: tuple[Part, ...] = ()
    """The nodes in the order in which they run, nested in their blocks and loops."""
    outputs: tuple[TensorInfo, ...] = ()
    name: str = ""
    dtype: str = "float32"
    """The network's usual dtype, which is not written beside each shape."""
    weight_dtype: str | None = None
    """The dtype of the weights, if that is not `dtype`: a model may have been cast."""
    device: str | None = None
    conditions: tuple[str, ...] = ()
    """What the free axes must meet, such as `H % 16 == 0`."""
    sizes: Mapping[str, int] = field(default_factory=dict)
    """The size of each free axis at which MACs and activations were measured."""
    macs_skipped: bool = False
    """Whether MACs were left uncounted to save time."""
    diagnostics: tuple[Diagnostic, ...] = ()
    remarks: tuple[str, ...] = ()
    """Sentences to show under the header."""
    reasons: tuple[ReasonInfo, ...] = ()
    source: str = ""

    @property
    def has_network(self) -> bool:
        return bool(self.inputs or self.body)

    @cached_property
    def nodes(self) -> tuple[NodeInfo, ...]:
        """Every node, in the order in which they run."""
        return tuple(nodes_in(self.body))

    @cached_property
    def cost(self) -> Cost:
        """The total over all nodes."""
        return total([node.cost for node in self.nodes])

    def status(self, node: NodeInfo) -> Status:
        """A node's own status, unless a diagnostic names it."""
        if node.status == "failed":
            return "failed"
        return self._diagnosed.get(node.id, node.status)

    @cached_property
    def _diagnosed(self) -> dict[str | None, Status]:
        found: dict[str | None, Status] = {}
        for diagnostic in self.diagnostics:
            if diagnostic.severity == "error":
                found[diagnostic.node] = "failed"
            else:
                found.setdefault(diagnostic.node, "warned")
        return found


def nodes_in(parts: Iterable[Part]) -> list[NodeInfo]:
    """The nodes among these parts, and inside them at any depth."""
    nodes = []
    for part in parts:
        if isinstance(part, NodeInfo):
            nodes.append(part)
        else:
            nodes += nodes_in(part.body)
    return nodes


def with_nodes_changed(parts: Iterable[Part], change: Callable[[NodeInfo], Part]) -> tuple[Part, ...]:
    """The same loops and blocks, with `change(node)` in place of each node."""

    def changed(part: Part) -> Part:
        if isinstance(part, NodeInfo):
            return change(part)
        if isinstance(part, LoopInfo):
            return replace(part, passes=tuple(with_nodes_changed(one_pass, change) for one_pass in part.passes))
        return replace(part, body=with_nodes_changed(part.body, change))

    return tuple(map(changed, parts))
