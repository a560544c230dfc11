"""Write facts: check each, and keep a log so that a node's writes can be taken back."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import NamedTuple

from ..limits import Limits
from ..registry import Registry
from ..shapes import Dim, Size, axis_noun, decide, same
from ..shapes.conditions import Condition, Conditions
from ..shapes.dim import bounds
from ..shapes.text import MAX_RANK, MIN_RANK
from ..text import count
from .facts import RANK, Fact, Failure, Mismatch, NodeState, Tensor

_RELATIONS: dict[str, Callable[[int, int], bool]] = {
    "==": operator.eq,
    ">=": operator.ge,
    "<=": operator.le,
    "%": lambda left, right: left % right == 0,
}
_MIRRORED = {"==": "==", ">=": "<=", "<=": ">="}


class Narrowing(NamedTuple):
    """A change of an axis's bounds."""

    tensor: Tensor
    axis: int
    previous: tuple[int | None, int | None] | None


class Store:
    def __init__(self, registry: Registry, limits: Limits, dtype: str) -> None:
        self.registry = registry
        self.limits = limits
        self.dtype = dtype
        self.conditions = Conditions()
        self.log: list[Fact] = []
        """The facts of the current visit."""
        self.narrowed: list[Narrowing] = []
        self.waiting: list[tuple[int, int]] = []
        """A heap of the nodes that asked to run again once nothing else can be deduced: their rounds and indices."""
        self.cacheable = True
        """Whether the current visit has done nothing but add facts, and so can be replayed for an equal node."""
        self.argument_texts: dict[int, str] = {}
        """By the `id` of a call's `args`, which the graph holds: their text, which `memo.py` keeps here."""

    def write(self, fact: Fact) -> None:
        """Add a fact. Raises `Mismatch` if it contradicts an earlier one, and `Failure` if it is impossible."""
        holder = fact.holder
        key = fact.key
        old = holder.argument(str(key)) if isinstance(holder, NodeState) else holder.facts.get(key)
        if old is not None:
            if not self._agree(old, fact):
                raise Mismatch(old, fact)
            return
        if isinstance(holder, NodeState):
            holder.args[str(key)] = fact.value
        else:
            if isinstance(key, int):
                self._check_size(fact, holder, key)
            elif key == RANK:
                self._check_rank(fact, holder)
            holder.memo_key = ""
        holder.facts[key] = fact
        self.log.append(fact)

    def _agree(self, old: Fact, new: Fact) -> bool:
        if same(old.value, new.value):
            return True
        are_sizes = isinstance(old.value, int | Dim) and isinstance(new.value, int | Dim)
        return are_sizes and self.holds(old.value, "==", new.value, new.node)

    def holds(self, left: Size, relation: str, right: Size, node: NodeState | None) -> bool:
        """Whether a relation can hold. One that depends on a free axis is added to the conditions."""
        if type(left) is int and type(right) is int:
            return _RELATIONS[relation](left, right)
        answer = decide(left % right, "==", 0) if relation == "%" else decide(left, relation, right)
        if answer is not None:
            return answer

        self.cacheable = False
        nodes = (node.call.id,) if node else ()
        if relation == "%":
            return self.conditions.add(Condition(left, "%", right, (0,), nodes))
        if isinstance(left, int):  # a condition is written with its free side first
            return self.conditions.add(Condition(right, _MIRRORED[relation], left, (), nodes))
        return self.conditions.add(Condition(left, relation, right, (), nodes))

    def commit(self) -> list[Tensor]:
        """Keep the writes, and return the tensors that they touched."""
        touched = [fact.holder for fact in self.log if isinstance(fact.holder, Tensor)]
        touched += [narrowing.tensor for narrowing in self.narrowed]
        self.log.clear()
        self.narrowed.clear()
        return list(dict.fromkeys(touched))

    def roll_back(self) -> None:
        for fact in self.log:
            del fact.holder.facts[fact.key]
            if isinstance(fact.holder, NodeState):
                del fact.holder.args[str(fact.key)]
            else:
                fact.holder.memo_key = ""
        for tensor, axis, previous in reversed(self.narrowed):
            tensor.bounds[axis] = previous or (None, None)
        self.log.clear()
        self.narrowed.clear()

    def _check_size(self, fact: Fact, tensor: Tensor, axis: int) -> None:
        value = fact.value
        node = fact.node
        if isinstance(value, Dim) and value.name:
            return
        least = value if isinstance(value, int) else bounds(value)[0]
        if least < 1 and not self.holds(value, ">=", 1, node):
            side = "an input" if node and tensor.producer is not node else "an output"
            message = f"{_who(node)} would have {side} whose {axis_noun(tensor.get(RANK), axis)} is {value}"
            raise Failure("E_CONSTRAINT", message, fact.causes, "every size must be at least 1")
        if least > self.limits.max_dimension:
            error = self.limits.exceeded("max_dimension", f"{_who(node)} makes an axis of {least:,}")
            raise Failure(error.code, error.message, fact.causes, error.diagnostics[0].help)

    def _check_rank(self, fact: Fact, tensor: Tensor) -> None:
        rank = fact.value
        if not MIN_RANK <= rank <= MAX_RANK:
            message = f"{_who(fact.node)} would make a tensor with {count(rank, 'axis', 'axes')}"
            remedy = f"tensors have {MIN_RANK} to {MAX_RANK} axes, the batch included"
            raise Failure("E_CONSTRAINT", message, help=remedy)
        if beyond := [key for key in tensor.facts if isinstance(key, int) and key >= rank]:
            last = max(beyond)
            implied = Fact(tensor, RANK, f"at least {last + 1}", node=tensor.facts[last].node)
            raise Mismatch(implied, fact)


def _who(node: NodeState | None) -> str:
    return node.call.alias if node else "the network"
