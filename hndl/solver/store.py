"""Writing facts: the checks on each, and the log that lets a node's writes be taken back."""

from __future__ import annotations

import operator
from typing import Any

from ..limits import Limits
from ..registry import Registry
from ..shapes import Dim, axis_noun, decide, same
from ..shapes.conditions import Condition, Conditions
from ..shapes.dim import bounds
from ..shapes.text import MAX_RANK, MIN_RANK
from .facts import RANK, Fact, Failure, Mismatch, NodeState, Tensor

_RELATIONS: dict[str, Any] = {
    "==": operator.eq,
    ">=": operator.ge,
    "<=": operator.le,
    "%": lambda left, right: left % right == 0,
}


class Store:
    def __init__(self, registry: Registry, limits: Limits, dtype: str) -> None:
        self.registry, self.limits, self.dtype = registry, limits, dtype
        self.conditions = Conditions()
        self.log: list[Fact] = []
        self.narrowed: list[tuple[Tensor, int, tuple[Any, Any] | None]] = []
        self.waiting: list[int] = []
        """A heap of the nodes that asked to run again once nothing else can be deduced."""
        self.plain = True
        """Whether the current visit has done nothing but add facts, and so can be repeated for a like node."""

    def write(self, fact: Fact) -> None:
        holder, key = fact.holder, fact.key
        old = holder.argument(str(key)) if isinstance(holder, NodeState) else holder.facts.get(key)
        if old is not None:
            sizes = isinstance(old.value, int | Dim) and isinstance(fact.value, int | Dim)
            if not (same(old.value, fact.value) or (sizes and self.holds(old.value, "==", fact.value, fact.node))):
                raise Mismatch(old, fact)
            return
        if isinstance(holder, NodeState):
            holder.args[str(key)] = fact.value
        elif isinstance(key, int):
            self._check_size(fact, holder, key)
        elif key == RANK:
            self._check_rank(fact, holder)
        holder.facts[key] = fact
        self.log.append(fact)

    def holds(self, left: Any, relation: str, right: Any, node: NodeState | None) -> bool:
        """Whether a relation can hold. One that depends on a free axis is added to the conditions."""
        if type(left) is int and type(right) is int:
            return _RELATIONS[relation](left, right)
        answer = decide(left % right, "==", 0) if relation == "%" else decide(left, relation, right)
        if answer is not None:
            return answer
        self.plain = False
        if relation != "%" and isinstance(left, int):
            left, right, relation = right, left, {"==": "==", ">=": "<=", "<=": ">="}[relation]
        nodes = (node.call.id,) if node else ()
        return self.conditions.add(Condition(left, relation, right, (0,) if relation == "%" else (), nodes))

    def commit(self) -> list[Tensor | NodeState]:
        """Keep the writes, and return what they touched."""
        touched = [fact.holder for fact in self.log] + [tensor for tensor, _, _ in self.narrowed]
        self.log.clear()
        self.narrowed.clear()
        return touched

    def roll_back(self) -> None:
        for fact in self.log:
            del fact.holder.facts[fact.key]
            if isinstance(fact.holder, NodeState):
                del fact.holder.args[str(fact.key)]
        for tensor, axis, old in reversed(self.narrowed):
            tensor.bounds[axis] = old or (None, None)
        self.commit()

    def _check_size(self, fact: Fact, tensor: Tensor, axis: int) -> None:
        value, node = fact.value, fact.node
        if isinstance(value, Dim) and value.name:
            return
        least = value if isinstance(value, int) else bounds(value)[0]
        if least < 1 and not self.holds(value, ">=", 1, node):
            side = "an input" if node and tensor.producer is not node else "an output"
            message = f"{_who(node)} would have {side} whose {axis_noun(tensor.get(RANK), axis)} is {value}"
            raise Failure("E_CONSTRAINT", message, fact.causes, "every size must be at least 1")
        if least > self.limits.max_dimension:
            problem = self.limits.exceeded("max_dimension", f"{_who(node)} makes an axis of {least:,}").diagnostics[0]
            raise Failure(problem.code, problem.message, fact.causes, problem.help)

    def _check_rank(self, fact: Fact, tensor: Tensor) -> None:
        if not MIN_RANK <= fact.value <= MAX_RANK:
            message = f"{_who(fact.node)} would make a tensor with {fact.value} {'axis' if fact.value == 1 else 'axes'}"
            raise Failure(
                "E_CONSTRAINT", message, (), f"tensors have {MIN_RANK} to {MAX_RANK} axes, the batch included"
            )
        if beyond := [other for key, other in tensor.facts.items() if isinstance(key, int) and key >= fact.value]:
            last = max(beyond, key=lambda other: other.key)
            raise Mismatch(Fact(tensor, RANK, f"at least {int(last.key) + 1}", node=last.node), fact)


def _who(node: NodeState | None) -> str:
    return node.call.alias if node else "the network"
