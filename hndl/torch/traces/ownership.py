"""Give each parameter of a traced module to one row: the first that uses it, or else one for what did not run."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from torch import nn

from ...description import ParameterInfo
from .rows import Row, Rows


class Weights(NamedTuple):
    """The parameters of one row. The figures leave out those that an earlier row has."""

    listed: tuple[ParameterInfo, ...] = ()
    parameters: int = 0
    trainable: int = 0
    bytes: int = 0


class Idle(NamedTuple):
    """A submodule that did not run, or a parameter that was not used."""

    path: str
    part: nn.Module | nn.Parameter
    weights: Weights


class Ownership:
    def __init__(self, rows: Rows) -> None:
        root = rows.flow.root.module
        self._by_path = dict(root.named_parameters())
        self._owners: dict[nn.Parameter, str] = {}
        """For each parameter that a row has: its name there."""
        self.weights = {row: self._of_row(row) for row in rows.rows}
        self._ran = {scope.module for scope in rows.flow.scopes if scope.steps or not scope.returned}
        has_rest = len(self._owners) < len(self._by_path)
        self.idle = list(self._idle_in(root, "")) if has_rest else []

    def _of_row(self, row: Row) -> Weights:
        module = row.scope.module
        used = {}
        if row.is_layer:
            own = module.named_parameters() if module._modules else module._parameters.items()
            used = {parameter: name for name, parameter in own if parameter is not None}
        for value in row.state:
            if (parameter := self._by_path.get(value.name)) is not None:
                used.setdefault(parameter, value.name.removeprefix(f"{row.scope.path}."))
        return self._take(used.items(), row.id if row.is_layer else row.scope.path)

    def _take(self, used: Iterable[tuple[nn.Parameter, str]], prefix: str) -> Weights:
        listed = []
        own = []
        for parameter, name in used:
            shape = () if nn.parameter.is_lazy(parameter) else tuple(parameter.shape)
            tied_to = self._owners.get(parameter, "")
            listed.append(ParameterInfo(name, shape, parameter.requires_grad, tied_to))
            if parameter not in self._owners:
                self._owners[parameter] = f"{prefix}.{name}".lstrip(".")
                own += [] if nn.parameter.is_lazy(parameter) else [parameter]
        return Weights(
            listed=tuple(listed),
            parameters=sum([parameter.numel() for parameter in own]),
            trainable=sum([parameter.numel() for parameter in own if parameter.requires_grad]),
            bytes=sum([parameter.numel() * parameter.element_size() for parameter in own]),
        )

    def _idle_in(self, module: nn.Module, prefix: str) -> Iterator[Idle]:
        for name, parameter in module._parameters.items():
            if parameter is not None and parameter not in self._owners:
                yield Idle(prefix + name, parameter, self._take([(parameter, name)], prefix.rstrip(".")))
        for name, child in module.named_children():
            parameters = {parameter: key for key, parameter in child.named_parameters()}
            if all(parameter in self._owners for parameter in parameters):
                continue
            is_partly_used = any(parameter in self._owners for parameter in parameters)
            if is_partly_used or not self._ran.isdisjoint(child.modules()):
                yield from self._idle_in(child, f"{prefix}{name}.")
            else:
                yield Idle(prefix + name, child, self._take(parameters.items(), prefix + name))
