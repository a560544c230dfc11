"""The solver's `NodeView`: what a relation calls to read and add facts."""

from __future__ import annotations

import heapq
import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from ..operator.arguments import BadValue
from ..operator.view import Advice, Cause
from ..shapes import Dim, axis_noun, names_in, parse_size, same
from ..text import listing
from ..values import brief, dtype_name
from .facts import DTYPE, RANK, Fact, Failure, NodeState, Tensor
from .store import Store


class View:
    """See `hndl.operator.NodeView`, which documents each method."""

    def __init__(self, node: NodeState, store: Store) -> None:
        assert node.call.operator
        self.node, self.store, self.operator = node, store, node.call.operator
        self.args: Mapping[str, Any] = node.args
        self.alias, self.inputs, self.outputs = node.call.alias, tuple(node.call.inputs), node.call.outputs
        self.compute_dtype, self.registry, self.failed = store.dtype, store.registry, node.failed

    @property
    def by_position(self) -> tuple[str, ...]:
        return self.node.call.by_position

    @property
    def policy(self) -> str | None:
        return self.operator.policies[self.node.call.policy].identity if self.node.call.policy else None

    def _tensor(self, port: str) -> Tensor:
        if port not in self.node.ports:
            message = f"the declaration of {self.alias} uses the port {port!r}, which this call does not have"
            raise Failure("E_REGISTRY", message, help=f"its ports are {listing(list(self.node.ports))}; see s.inputs")
        return self.node.ports[port]

    def _index(self, port: str, index: int) -> int | None:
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
        return self._tensor(cause[0]).facts.get(self._index(*cause))

    def _facts(self, causes: Sequence[Cause]) -> tuple[Fact, ...]:
        return tuple(filter(None, map(self.fact, causes)))

    def _likely_causes(self, port: str, index: int) -> tuple[Fact, ...]:
        """For a relation that does not say: the same axis on the node's other side, or else all of them."""
        others = [self.node.ports[other].facts for other in (self.inputs if port in self.outputs else self.outputs)]
        facing = tuple(facts[index] for facts in others if index in facts)
        return facing or tuple(fact for facts in others for key, fact in facts.items() if isinstance(key, int) and key)

    def put(
        self, port: str, key: int | str, value: Any, causes: tuple[Fact, ...] = (), rule: str = "", role: str = ""
    ) -> None:
        tensor = self.node.ports.get(port) or self._tensor(port)
        old = tensor.facts.get(key)
        if old is None or not (old.value is value or same(old.value, value)):
            self.store.write(Fact(tensor, key, value, "derived", self.node, causes, rule, role))

    def shape(self, port: str) -> tuple[Any, ...] | None:
        return self._tensor(port).shape

    def show(self, port: str) -> str:
        return str(self._tensor(port))

    def variable(self, port: str) -> str | None:
        span, self.store.plain = self.node.span_of(port), False
        text = span.text[span.column - 1 : span.end_column - 1] if span and span.line == span.end_line else ""
        return text if text.isidentifier() else None

    def rank(self, port: str, rank: int | None = None) -> int | None:
        if rank is not None:
            self.put(port, RANK, rank)
        return self._tensor(port).get(RANK)

    def axis(
        self, port: str, index: int, value: Any = None, *, because: Sequence[Cause] = (), rule: str = "", role: str = ""
    ) -> Any:
        tensor, axis = self._tensor(port), self._index(port, index)
        if axis is None:
            return None
        if value is not None and (isinstance(value, float) or not same(tensor.get(axis), value)):
            if not isinstance(value, Dim):
                value = parse_size(value) if isinstance(value, str) else self._whole(value)
            causes = self._facts(because) if because or rule else self._likely_causes(port, axis)
            self.put(port, axis, value, causes, rule, role)
        return tensor.get(axis)

    def _whole(self, size: Any) -> Any:
        """A size as an int, if it is not free or unknown."""
        try:
            return size if isinstance(size, Dim | None) else operator.index(size)
        except TypeError:
            message = f"the relation of {self.alias} gives the size {brief(size)}, which is not an integer"
            raise Failure("E_REGISTRY", message, help="divide sizes with //, since / always gives a float") from None

    def role(self, port: str, index: int) -> str:
        fact = self.fact((port, index))
        return "" if fact is None else "input" if fact.origin.kind == "input" else fact.mark

    def _copy(self, port: str, key: Any, other: str, other_key: Any) -> None:
        first, second = self._tensor(port).facts.get(key), self._tensor(other).facts.get(other_key)
        if first and other_key is not None:
            self.put(other, other_key, first.value, (first,))
        elif second and key is not None:
            self.put(port, key, second.value, (second,))

    def same(self, port: str, index: int, other: str, other_index: int) -> None:
        self._copy(port, self._index(port, index), other, self._index(other, other_index))

    def equal(self, port: str, other: str) -> None:
        self._copy(port, RANK, other, RANK)
        for axis in range(self.rank(port) or 0):
            self._copy(port, axis, other, axis)

    def arg(self, name: str, value: Any = None, *, because: Sequence[Cause] = (), rule: str = "") -> Any:
        if name not in self.operator.args:
            message = f"the declaration of {self.alias} uses the argument {name!r}, which it does not have"
            raise Failure("E_REGISTRY", message, help="add it to args")
        if value is not None:
            self.infer(name, value, self._facts(because), rule)
        return self.args[name]

    def infer(self, name: str, value: Any, causes: tuple[Fact, ...], rule: str = "") -> None:
        parts = value if isinstance(value, tuple | list) else (value,)
        written = self.args[name]
        if free := names_in(*parts):
            if written is None:
                raise depends_on_free_axis(self.alias, name, value, free, causes)
            if isinstance(written, tuple) and len(written) == len(parts):
                if all(self.store.holds(a, "==", b, self.node) for a, b in zip(written, parts)):
                    return
                value = str(value)
        else:
            try:
                value = self.operator.args[name].convert(value)
            except BadValue as error:
                for part in parts:
                    if isinstance(part, float) and self.operator.args[name].type not in (float, "floats"):
                        self._whole(part)
                message = f"{name} of {self.alias} would have to be {brief(value)}, but it must be {error.expected}"
                raise Failure("E_CONSTRAINT", message, causes) from None
        self.store.write(Fact(self.node, name, value, "derived", self.node, causes, rule))

    def dtype(self, port: str, name: str | None = None) -> str | None:
        if name is not None:
            self.put(port, DTYPE, self.compute_dtype if name == "compute" else dtype_name(name))
        return self._tensor(port).get(DTYPE)

    def batch(self, port: str) -> Any:
        return self._tensor(port).get(0)

    def share_batch(self, *ports: str) -> None:
        ports = ports or tuple(self.node.ports)
        leader = next((port for port in ports if self.batch(port) is not None), ports[0])
        for port in ports:
            self._copy(leader, 0, port, 0)

    def product(self, port: str, other: str) -> None:
        for source, target in ((port, other), (other, port)):
            full, partial = self.shape(source), self.shape(target)
            if full is None or partial is None or any(size is None for size in full[1:]):
                continue
            missing = [axis for axis in range(1, len(partial)) if partial[axis] is None]
            known = [size for size in partial[1:] if size is not None]
            total, rest = math.prod(full[1:]), math.prod(known)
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
                rule = _times(full[1:]) + (f" / {_times(known, True)}" if known else "")
                for axis in missing:
                    self.axis(target, axis, total // rest, because=because, rule=rule)
            return

    def interval(self, port: str, index: int, low: Any, high: Any) -> None:
        tensor, axis = self._tensor(port), self._index(port, index)
        if axis is None:
            return
        value, old, low, high = tensor.get(axis), tensor.bounds.get(axis), self._whole(low), self._whole(high)
        if value is None and not names_in(low, high):
            low = max(1, low or 1, (old and old[0]) or 1)
            high = min((end for end in (high, old and old[1]) if end is not None), default=None)
        noun = axis_noun(tensor.get(RANK), axis)
        wanted = f"at least {low}" if high is None else f"at most {high}" if low is None else f"from {low} to {high}"
        if low is not None and same(low, high):
            self.axis(port, axis, low)
        elif value is not None:
            message = f"{self.alias} needs the {noun} of {self.show(port)} to be {wanted}"
            self.require(value, ">=", low, message, because=[(port, axis)])
            self.require(value, "<=", high, message, because=[(port, axis)])
        elif not names_in(low, high) and (low, high) != old:
            if high is not None and low > high:
                self.error("E_CONSTRAINT", f"no {noun} of {self.show(port)} suits both {self.alias} and its neighbours")
            self.store.narrowed.append((tensor, axis, old))
            tensor.bounds[axis] = (low, high)

    def require(
        self, left: Any, relation: str, right: Any, message: str, *, because: Sequence[Cause] = (), help: str = "",
        code: str = "E_CONSTRAINT",
    ) -> None:  # fmt: skip
        if relation not in ("==", ">=", "<=", "%"):
            raise ValueError(f'require takes "==", ">=", "<=" or "%", not {relation!r}')
        left, right = self._whole(left), self._whole(right)
        if left is not None and right is not None and not self.store.holds(left, relation, right, self.node):
            self.error(code, message, because=because, help=help)

    def settled(self) -> bool:
        self.store.plain = False
        if not self.node.settled:
            heapq.heappush(self.store.waiting, self.node.index)
        return self.node.settled

    def error(self, code: str, message: str, *, because: Sequence[Cause] = (), help: str = "") -> NoReturn:
        raise Failure(code, message, self._facts(because), help)

    def warn(self, code: str, message: str, *advice: Advice) -> None:
        self.store.plain = False
        self.node.warnings[code, message] = advice


def depends_on_free_axis(alias: str, name: str, value: Any, free: Sequence[str], causes: tuple[Fact, ...]) -> Failure:
    message = (
        f"{name} of {alias} would be {value}, but a layer's size cannot depend on the free axis {listing(free, 'or')}"
    )
    return Failure(
        "E_CONSTRAINT", message, causes, f"give {listing(free)} a fixed size, or pool over it before this layer"
    )


def _times(sizes: Sequence[Any], enclose: bool = False) -> str:
    text = " × ".join(f"({size})" if isinstance(size, Dim) and not size.name else str(size) for size in sizes)
    return f"({text})" if enclose and len(sizes) > 1 else text
