"""The plan itself."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

from ..caching import cached_property
from ..errors import HNDLError
from ..graph import BlockPorts, Borrowed
from ..limits import Limits
from ..registry import Registry, registry_or_default
from ..solver import Node, Solution, solve
from ..text import did_you_mean
from ..values import FrozenDict
from .diff import PlanDiff, diff
from .digest import semantic_digest
from .from_json import read_plan
from .network import Network
from .to_graph import graph_of
from .to_json import write_plan

if TYPE_CHECKING:
    from ..torch.costs import Profile
    from ..torch.memory_use.estimate import Memory
    from ..torch.memory_use.settings import AutocastArgument, OptimizerArgument
    from ..torch.runtime.recompute import Recompute
    from ..torch.state.devices import DeviceLike


@dataclass(frozen=True, eq=False, repr=False)
class ResolvedPlan(Network):
    """A network with every argument and shape settled. `print(plan)` is its shape table.

    >>> from hndl import resolve
    >>> plan = resolve("linear(16); relu(); linear()", input_shape=("B", 4), output_shape=("B", 2))
    >>> plan["n2"].args["in_features"], plan["n2"].output_shapes["out"]
    (16, ('B', 2))

    Two plans are equal when their `semantic_digest`s are.
    """

    limits: Limits = Limits()
    _digest: str = ""
    """Taken at once where there are custom operators, which the user can redefine or a pickle leave behind."""
    constants: Mapping[str, Any] = field(default_factory=FrozenDict)
    """What the caller passed for `source`. A plan restored from JSON has none, since its nodes hold their values."""
    _blocks: Mapping[str, BlockPorts] = field(default_factory=FrozenDict)
    _borrowed: Mapping[str, Borrowed] = field(default_factory=FrozenDict)
    """The nodes whose modules are those of a model in `registry.supplied`."""

    @classmethod
    def of(cls, solution: Solution, registry: Registry, limits: Limits) -> ResolvedPlan:
        graph = solution.graph
        dtype = graph.contract.dtype
        digest = ""
        operators = {call.operator for call in graph.calls}
        if not all(operator and registry.is_builtin(operator) for operator in operators):
            digest = semantic_digest(solution.inputs, solution.outputs, solution.nodes, dtype, registry)
        return cls(
            inputs=solution.inputs,
            outputs=solution.outputs,
            nodes=solution.nodes,
            dtype=dtype,
            requirements=solution.conditions,
            diagnostics=tuple(problem.diagnostic for problem in solution.problems),
            source=graph.source,
            registry=registry,
            limits=limits,
            _digest=digest,
            _blocks=FrozenDict(graph.blocks),
            _borrowed=FrozenDict(graph.borrowed),
        )

    @cached_property
    def semantic_digest(self) -> str:
        """A hash of what the network computes, without comments, layout, policies and arguments at their defaults."""
        return self._digest or semantic_digest(self.inputs, self.outputs, self.nodes, self.dtype, Registry.builtins())

    def __getitem__(self, node_id: str) -> Node:
        return self.nodes[self._index(node_id)]

    __iter__ = None

    def explain(self, node_id: str) -> str:
        """Why each inferred argument and output size of a node is what it is, step by step through the source."""
        index = self._index(node_id)
        return self._solution.explain(index)

    def profile(self, /, **sizes: int) -> Profile:
        """Parameters, MACs and bytes, by node and in total, without allocating weights. `B` is 1 unless given."""
        from ..torch.costs import profile

        return profile(self, sizes)

    def memory(
        self,
        /,
        optimizer: OptimizerArgument = "adam",
        autocast: AutocastArgument = None,
        recompute: Recompute = False,
        device: DeviceLike = None,
        **sizes: int,
    ) -> Memory:
        """Estimate the memory of one training step, or of inference, without allocating weights or activations.

        >>> from hndl import resolve
        >>> resolve("linear(256)", input_shape=("B", 256)).memory(optimizer=None, B=1024).activations
        2097152

        Args:
            optimizer: `"sgd"`, `"momentum"`, `"adam"`, `"adamw"`, or a class or function that makes one from the
                parameters. `None` is inference.
            autocast: `"bfloat16"` or `"float16"`, for mixed precision.
            recompute: Activation checkpointing, as for `build`.
            device: `"cpu"` or `"cuda"`, which need not be present. By default it is PyTorch's default device.
            sizes: A size for each free axis. `B` is 1 unless given.
        """
        from ..torch.plan_memory import memory_of_plan

        return memory_of_plan(self, sizes, optimizer=optimizer, autocast=autocast, recompute=recompute, device=device)

    def diff(self, other: ResolvedPlan) -> PlanDiff:
        """The edits that turn this plan into `other`. Sizes that merely follow from an edit are not listed."""
        if not isinstance(other, ResolvedPlan):
            message = f"diff compares two plans, not a plan and a {type(other).__name__}"
            raise HNDLError("E_ARGUMENT", message, help="pass what resolve returns, or model.plan")
        if self == other:
            return PlanDiff()
        from ..torch.pairing import align_layers

        return diff(self, other, align_layers(self, other).pairs)

    def to_json(self) -> str:
        """The plan as text that `from_json` restores."""
        return write_plan(self, self.semantic_digest, self._blocks)

    def to_python_source(self, class_name: str = "Model") -> str:
        """The network as a Python file that needs PyTorch but not HNDL. Its class loads the model's state dict.

        >>> from hndl import resolve
        >>> source = resolve("linear(8)", input_shape=("B", 4)).to_python_source()
        >>> [line.strip() for line in source.splitlines() if "n_n0" in line]
        ['self.nodes.n_n0 = nn.Linear(4, 8)', 'x = self.nodes.n_n0(x)  # linear [B, 8]']
        """
        from ..standalone import to_python_source

        return to_python_source(self, class_name)

    @classmethod
    def from_json(
        cls,
        text: str | bytes,
        registry: Registry | None = None,
        *,
        limits: Mapping[str, int] | None = None,
        constants: Mapping[str, Any] | None = None,
    ) -> ResolvedPlan:
        """Restore a plan. Nothing in the text is executed, and its shapes are checked against the operators again.

        `constants` has your own modules and functions, if the config called any.
        """
        from ..supplying import supply

        _, registry = supply(constants, registry_or_default(registry))
        bounds = Limits.of(limits)
        return cls.of(read_plan(text, registry, bounds), registry, bounds)

    @cached_property
    def _indices(self) -> dict[str, int]:
        return {node.id: index for index, node in enumerate(self.nodes)}

    def _index(self, node_id: str) -> int:
        if node_id not in self._indices:
            remedy = did_you_mean(str(node_id), self._indices, "nodes")
            raise HNDLError("E_NAME", f"the plan has no node {node_id!r}", help=remedy)
        return self._indices[node_id]

    @cached_property
    def _solution(self) -> Solution:
        """Reasons are many and seldom wanted, so a plan solves itself again to find them."""
        graph = graph_of(self.inputs, self.outputs, self.nodes, self.dtype, self.registry, infer_again=True)
        solution = solve(graph, self.registry, self.limits)
        if solution.errors:
            raise HNDLError.of(solution.errors)
        return solution

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ResolvedPlan) and self.semantic_digest == other.semantic_digest

    def __hash__(self) -> int:
        return hash(self.semantic_digest)

    def __repr__(self) -> str:
        return f"<ResolvedPlan: {len(self.nodes)} nodes, {self.input_shape} -> {self.output_shape}>"

    def __deepcopy__(self, memo: object) -> ResolvedPlan:
        return self

    def __getstate__(self) -> dict[str, Any]:
        # A registry holds the user's code, which may not pickle. `build(plan, registry=...)` supplies it again.
        names = [field.name for field in fields(self) if field.name not in ("registry", "_digest", "_borrowed")]
        return {name: getattr(self, name) for name in (*names, "semantic_digest")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(_blocks=FrozenDict(), _borrowed=FrozenDict())
        self.__dict__.update(state, registry=Registry.builtins(), _digest=state["semantic_digest"])
