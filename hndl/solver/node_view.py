"""The solver's `NodeView`: what a relation calls to read and add facts."""

from __future__ import annotations

import heapq
import math
import operator
from collections.abc import Mapping, Sequence
from typing import NoReturn

from ..operator.arguments import BadValue
from ..operator.view import Advice, Cause
from ..shapes import Dim, axis_noun, names_in, parse_size, same
from ..text import listing
from ..values import brief, dtype_name
from .facts import DTYPE, RANK, Fact, Failure, Key, NodeState, Tensor, Value
from .store import Narrowing, Store


class View:
    """See `hndl.operator.NodeView`, which documents each method."""

    def __init__(self, node: NodeState, store: Store) -> None:
        assert node.call.operator
        self.node = node
        self.store = store
        self.operator = node.call.operator
        self.args: Mapping[str, Value] = node.args
        self.alias = node.call.alias
        self.inputs = tuple(node.call.inputs)
        self.outputs = node.call.outputs
        self.compute_dtype = store.dtype
        self.registry = store.registry
        self.failed = node.failed

    @property
    def by_position(self) -> tuple[str, ...]:
        return self.node.call.by_position

    @property
    def written(self) -> tuple[str, ...]:
        return self.node.call.written

    @property
    def trainable(self) -> bool:
        stated = self.node.call.options.trainable
        if isinstance(stated, dict):
            return self.operator.trainable or any(stated.values())
        return self.operator.trainable if stated is None else stated

    @property
    def policy(self) -> str | None:
        name = self.node.call.policy
        return self.operator.policies[name].identity if name else None

    def _tensor(self, port: str) -> Tensor:
        if port not in self.node.ports:
            message = f"the declaration of {self.alias} uses the port {port!r}, which this call does not have"
            raise Failure("E_REGISTRY", message, help=f"its ports are {listing(list(self.node.ports))}; see s.inputs")
        return self.node.ports[port]

    def _index(self, port: str, index: int) -> int | None:
        """The axis counted from the front, or `None` if it counts from the end of a shape whose rank is unknown."""
        rank = self._tensor(port).get(RANK)
        if rank is None:
            return index if index >= 0 else None
        if not -rank <= index < rank:
            message = f"{self.alias} uses axis {index}, but {self.show(port)} has only {rank} axes"
            raise Failure("E_CONSTRAINT", message, help="axes count from 0, which is the batch")
        return index % rank

    def fact(self, cause: Cause) -> Fact | None:
        if isinstance(cause, str):
            return self.node.argument(cause)
        port, index = cause
        axis = self._index(port, index)
        return None if axis is None else self._tensor(port).facts.get(axis)

    def _facts(self, causes: Sequence[Cause]) -> tuple[Fact, ...]:
        return tuple(filter(None, map(self.fact, causes)))

    def _likely_causes(self, port: str, index: int) -> tuple[Fact, ...]:
        """For a relation that does not say: the same axis on the node's other side, or else all of them."""
        others = self.node.inputs if port in self.outputs else self.node.outputs
        if facing := [tensor.facts[index] for tensor in others if index in tensor.facts]:
            return tuple(facing)
        facts = [fact for tensor in others for fact in tensor.facts.values()]
        return tuple(fact for fact in facts if isinstance(fact.key, int) and fact.key != 0)

    def put(
        self, port: str, key: Key, value: Value, causes: tuple[Fact, ...] = (), rule: str = "", role: str = ""
    ) -> None:
        """Write a fact about a port, unless it is known already."""
        tensor = self.node.ports.get(port) or self._tensor(port)
        old = tensor.facts.get(key)
        if old is None or not (old.value is value or same(old.value, value)):
            self.store.write(Fact(tensor, key, value, "derived", self.node, causes, rule, role))

    def shape(self, port: str) -> tuple[Value, ...] | None:
        return self._tensor(port).shape

    def show(self, port: str) -> str:
        return str(self._tensor(port))

    def variable(self, port: str) -> str | None:
        self.store.cacheable = False  # the memo's key does not hold the call's text
        text = self.node.text_of(port)
        return text if text.isidentifier() else None

    def rank(self, port: str, rank: int | None = None) -> int | None:
        if rank is not None:
            self.put(port, RANK, rank)
        return self._tensor(port).get(RANK)

    def axis(
        self,
        port: str,
        index: int,
        value: Value = None,
        *,
        because: Sequence[Cause] = (),
        rule: str = "",
        role: str = "",
    ) -> Value:
        tensor = self._tensor(port)
        axis = self._index(port, index)
        if axis is None:
            return None
        # A float is refused even if it equals the known size, since it would be wrong at another.
        if value is not None and (isinstance(value, float) or not same(tensor.get(axis), value)):
            value = parse_size(value) if isinstance(value, str) else self._whole(value)
            causes = self._facts(because) if because or rule else self._likely_causes(port, axis)
            self.put(port, axis, value, causes, rule, role)
        return tensor.get(axis)

    def _whole(self, size: Value) -> Value:
        """A size as an int, if it is not free or unknown."""
        try:
            return size if isinstance(size, Dim | None) else operator.index(size)
        except TypeError:
            message = f"the relation of {self.alias} gives the size {brief(size)}, which is not an integer"
            raise Failure("E_REGISTRY", message, help="divide sizes with //, since / always gives a float") from None

    def role(self, port: str, index: int) -> str:
        fact = self.fact((port, index))
        if fact is None:
            return ""
        return "input" if fact.origin.kind == "input" else fact.mark

    def is_written(self, port: str, index: int) -> bool:
        fact = self.fact((port, index))
        return fact is not None and fact.origin.kind == "written"

    def _copy(self, port: str, key: Key | None, other: str, other_key: Key | None) -> None:
        """Make two facts equal, in whichever direction is known."""
        if key is None or other_key is None:
            return
        if first := self._tensor(port).facts.get(key):
            self.put(other, other_key, first.value, (first,))
        elif second := self._tensor(other).facts.get(other_key):
            self.put(port, key, second.value, (second,))

    def same(self, port: str, index: int, other: str, other_index: int) -> None:
        self._copy(port, self._index(port, index), other, self._index(other, other_index))

    def equal(self, port: str, other: str) -> None:
        self._copy(port, RANK, other, RANK)
        for axis in range(self.rank(port) or 0):
            self._copy(port, axis, other, axis)

    def arg(self, name: str, value: Value = None, *, because: Sequence[Cause] = (), rule: str = "") -> Value:
        if name not in self.operator.args:
            message = f"the declaration of {self.alias} uses the argument {name!r}, which it does not have"
            raise Failure("E_REGISTRY", message, help="add it to args")
        if value is not None:
            self.infer(name, value, self._facts(because), rule)
        return self.args[name]

    def infer(self, name: str, value: Value, causes: tuple[Fact, ...], rule: str = "") -> None:
        """Give an argument a value that follows from `causes`, or check the written one against it."""
        parts = value if isinstance(value, tuple | list) else (value,)
        written = self.args[name]
        if free := names_in(*parts):
            if written is None:
                raise depends_on_free_axis(self.alias, name, value, free, causes)
            if isinstance(written, tuple) and len(written) == len(parts):
                if all(self.store.holds(a, "==", b, self.node) for a, b in zip(written, parts)):
                    return
                value = str(value)  # which mismatches, with a message that shows it
        else:
            try:
                value = self.operator.args[name].convert(value)
            except BadValue as error:
                for part in parts:
                    if isinstance(part, float) and self.operator.args[name].type not in (float, "floats"):
                        self._whole(part)  # which blames the relation, not the config
                message = f"{name} of {self.alias} would have to be {brief(value)}, but it must be {error.expected}"
                raise Failure("E_CONSTRAINT", message, causes) from None
        self.store.write(Fact(self.node, name, value, "derived", self.node, causes, rule))

    def dtype(self, port: str, name: str | None = None) -> str | None:
        if name == "compute":
            self.put(port, DTYPE, self.compute_dtype)
        elif name is not None:
            self.put(port, DTYPE, dtype_name(name))
        return self._tensor(port).get(DTYPE)

    def batch(self, port: str) -> Value:
        return self._tensor(port).get(0)

    def share_batch(self, *ports: str) -> None:
        ports = ports or tuple(self.node.ports)
        leader = next((port for port in ports if self.batch(port) is not None), ports[0])
        for port in ports:
            self._copy(leader, 0, port, 0)

    def product(self, port: str, other: str) -> None:
        for source, target in ((port, other), (other, port)):
            full = self.shape(source)
            partial = self.shape(target)
            if full is None or partial is None or any(size is None for size in full[1:]):
                continue
            missing = [axis for axis in range(1, len(partial)) if partial[axis] is None]
            known = [size for size in partial[1:] if size is not None]
            total = math.prod(full[1:])
            rest = math.prod(known)
            because = [(name, axis) for name in (source, target) for axis in range(1, self.rank(name) or 0)]
            if not self.store.holds(total, "%" if missing else "==", rest, self.node):
                held = f"a multiple of {rest}" if missing else rest
                counts = {source: total, target: held}
                message = (
                    f"{self.alias} cannot turn {self.show(port)} into {self.show(other)}: "
                    f"an example has {counts[port]} elements in one, but {counts[other]} in the other"
                )
                self.error("E_RESHAPE", message, because=because)
            if missing and (len(missing) == 1 or same(total, rest)):
                rule = _times(full[1:])
                if known:
                    rule += f" / ({_times(known)})" if len(known) > 1 else f" / {_times(known)}"
                for axis in missing:
                    self.axis(target, axis, total // rest, because=because, rule=rule)
            return

    def interval(self, port: str, index: int, low: Value, high: Value) -> None:
        tensor = self._tensor(port)
        axis = self._index(port, index)
        if axis is None:
            return
        low = self._whole(low)
        high = self._whole(high)
        value = tensor.get(axis)
        old = tensor.bounds.get(axis)
        if value is None and not names_in(low, high):  # only numeric bounds are kept, and narrowed
            old_low, old_high = old or (None, None)
            low = max(1, low or 1, old_low or 1)
            high = min((end for end in (high, old_high) if end is not None), default=None)

        noun = axis_noun(tensor.get(RANK), axis)
        if low is not None and same(low, high):
            self.axis(port, axis, low)
        elif value is not None:
            message = f"{self.alias} needs the {noun} of {self.show(port)} to be {_range_text(low, high)}"
            self.require(value, ">=", low, message, because=[(port, axis)])
            self.require(value, "<=", high, message, because=[(port, axis)])
        elif not names_in(low, high) and (low, high) != old:
            if high is not None and low > high:
                self.error("E_CONSTRAINT", f"no {noun} of {self.show(port)} suits both {self.alias} and its neighbours")
            self.store.narrowed.append(Narrowing(tensor, axis, old))
            tensor.bounds[axis] = (low, high)

    def require(
        self,
        left: Value,
        relation: str,
        right: Value,
        message: str,
        *,
        because: Sequence[Cause] = (),
        help: str = "",
        code: str = "E_CONSTRAINT",
    ) -> None:
        if relation not in ("==", ">=", "<=", "%"):
            raise ValueError(f'require takes "==", ">=", "<=" or "%", not {relation!r}')
        left = self._whole(left)
        right = self._whole(right)
        if left is not None and right is not None and not self.store.holds(left, relation, right, self.node):
            self.error(code, message, because=because, help=help)

    def settled(self, *, last: bool = False) -> bool:
        self.store.cacheable = False
        wanted = 2 if last else 1
        if self.node.settled < wanted:
            heapq.heappush(self.store.waiting, (wanted, self.node.index))
        return self.node.settled >= wanted

    def error(self, code: str, message: str, *, because: Sequence[Cause] = (), help: str = "") -> NoReturn:
        raise Failure(code, message, self._facts(because), help)

    def warn(self, code: str, message: str, *advice: Advice) -> None:
        self.store.cacheable = False
        self.node.warnings[code, message] = advice


def depends_on_free_axis(alias: str, name: str, value: Value, free: Sequence[str], causes: tuple[Fact, ...]) -> Failure:
    axes = listing(free, "or")
    message = f"{name} of {alias} would be {value}, but a layer's size cannot depend on the free axis {axes}"
    remedy = f"give {listing(free)} a fixed size, or pool over it before this layer"
    return Failure("E_CONSTRAINT", message, causes, remedy)


def _range_text(low: object, high: object) -> str:
    if high is None:
        return f"at least {low}"
    if low is None:
        return f"at most {high}"
    return f"from {low} to {high}"


def _times(sizes: Sequence[object]) -> str:
    """A product as explanations write it: `6 × (H//2)`."""
    return " × ".join(f"({size})" if isinstance(size, Dim) and not size.name else str(size) for size in sizes)
