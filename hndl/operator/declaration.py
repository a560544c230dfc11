"""An operator's declaration: one description for the solver, the builder, the tests, the docs and the editor."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from ..caching import cached_property
from ..errors import Diagnostic, HNDLError
from ..shapes.pattern import Pattern, PortPattern
from ..values import FrozenDict
from .arguments import REQUIRED, Arg
from .capabilities import Capabilities
from .view import Advice, NodeView

DECLARATION = "__hndl_operator__"
"""The attribute of a class that holds its `Operator`."""

INJECTED = ("input_shapes", "output_shapes", "compute_dtype", "registry")
"""What a constructor gets by naming it as a parameter, besides the symbols of the shape pattern."""


@dataclass(frozen=True)
class Example:
    """A config that uses the operator. The tests run it and the docs show its shape table."""

    source: str
    input_shape: Any
    output_shape: Any = None
    note: str = ""
    _: KW_ONLY
    input_dtype: Any = None
    network: bool = False
    """Whether the example downloads something."""


@dataclass(frozen=True)
class Policy:
    """A named set of arguments, selected with `policy="name"`."""

    identity: str
    requires: Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Operator:
    """A checked declaration and the class that it describes. See `operator` for the fields."""

    alias: str
    module: type[Any]
    """A subclass of `nn.Module`. This package does not import PyTorch."""
    summary: str
    pattern: Pattern
    args: Mapping[str, Arg]
    identity: str
    version: int
    category: str
    examples: tuple[Example, ...]
    relation: Callable[[NodeView], None] | None
    shape_text: str
    batch: str
    outputs_from: str | tuple[str, ...] | None
    positional_rest: str | None
    policies: Mapping[str, Policy]
    validate: Callable[[Mapping[str, Any]], None] | None
    finalize: Callable[..., Mapping[str, Any] | None] | None
    reference: Callable[[Any], Callable[..., Any]] | None
    advice: Callable[[NodeView], Iterable[Advice]] | None
    known_as: tuple[str, ...]
    hints: Mapping[str, str]
    trainable: bool
    traced: bool
    capabilities: Capabilities = Capabilities()
    """The default is for operators that were pickled before there were capabilities."""

    @property
    def doc(self) -> str:
        return inspect.cleandoc(self.module.__dict__.get("__doc__") or "")

    @cached_property
    def builtin(self) -> bool:
        """Whether it came with HNDL. What an operator can do is in its `capabilities`."""
        return self.module.__module__.startswith("hndl.operators.")

    @cached_property
    def defaults(self) -> Mapping[str, Any]:
        return {name: arg.convert(arg.default) for name, arg in self.args.items() if arg.default is not REQUIRED}

    @cached_property
    def positional(self) -> tuple[str, ...]:
        """The arguments that a call may pass without a keyword, in order."""
        hidden = ("input_count", self.positional_rest)
        return tuple(name for name, arg in self.args.items() if arg.positional and name not in hidden)

    @cached_property
    def module_args(self) -> tuple[str, ...]:
        """The arguments that say which module it is, whatever tensors one call of it gets."""
        return tuple(name for name in self.args if name != "input_count")

    @cached_property
    def takes_operands(self) -> bool:
        """Whether it is a built-in such as `div`, which takes two tensors, or a tensor and a number in either order."""
        return self.builtin and "number_first" in self.args

    @cached_property
    def is_function(self) -> bool:
        """Whether it is a built-in with no state and no mode, which a hand-written `forward` would just call."""
        reads_sizes = any(port.name == "like" for port in self.pattern.inputs)
        return self.builtin and (reads_sizes or self.category in ("shape", "arithmetic"))

    @cached_property
    def injected(self) -> tuple[str, ...]:
        """What the constructor asks for besides the arguments: shape symbols, shapes, the dtype, the registry."""
        offered = (self.pattern.symbols | set(INJECTED)) - set(self.args)
        return tuple(name for name in inspect.signature(self.module).parameters if name in offered)

    @cached_property
    def signature(self) -> str:
        """The call as the docs write it: `name=?` is inferred when omitted."""

        def written(name: str) -> str:
            if name in self.defaults:
                return f"{name}={self.args[name].show(self.defaults[name])}"
            return f"{name}=?" if self.args[name].inferable else name

        not_keywords = (*self.positional, "input_count", self.positional_rest)
        keywords = [written(name) for name in self.args if name not in not_keywords]
        keywords += [f"{port.name}=None" for port in self.pattern.inputs if port.optional]
        parameters = [written(name) for name in self.positional]
        if self.positional_rest:
            parameters.append(f"*{self.positional_rest}")
        elif keywords:
            parameters.append("*")
        return f"{self.alias}({', '.join(parameters + keywords)})"

    def own_name(self, keyword: str) -> str:
        """The argument that a keyword sets. Libraries disagree on `axis` and `dim`, so each stands for the other."""
        if keyword not in ("axis", "dim") or keyword in self.args:
            return keyword
        for name in ("axis", "dim", "dims"):
            if name in self.args and keyword in self.args[name].known_as:
                return name
        return keyword

    def input_ports(self, args: Mapping[str, Any]) -> dict[str, PortPattern]:
        """The input ports of one call, optional ones included."""
        first = self.pattern.inputs[0]
        if first.variadic:
            return {f"{first.name}{index}": first for index in range(args["input_count"])}
        return {port.name: port for port in self.pattern.inputs}

    @cached_property
    def output_counters(self) -> tuple[str, ...]:
        """The arguments that `outputs_from` names."""
        return (self.outputs_from,) if isinstance(self.outputs_from, str) else tuple(self.outputs_from or ())

    def output_count(self, args: Mapping[str, Any]) -> int:
        """How many tensors a variadic output gives; 0 stands for the single declared port."""
        if not self.pattern.outputs[0].variadic:
            return 0
        values = [args.get(name, ()) for name in self.output_counters]  # a pickled plan lacks the newer arguments
        return sum(value if isinstance(value, int) else len(value) for value in values)

    def output_ports(self, args: Mapping[str, Any]) -> dict[str, PortPattern]:
        """The output ports of one call."""
        first = self.pattern.outputs[0]
        if number := self.output_count(args):
            return {f"{first.name}{index}": first for index in range(number)}
        switched_on = any(args.get(name) for name in self.output_counters)  # a pickled plan may lack the switch
        return {port.name: port for port in self.pattern.outputs if not port.optional or switched_on}

    def objection(self, args: Mapping[str, Any]) -> Diagnostic | None:
        """What the `validate` hook finds wrong, if anything. Text after a `; ` in its message becomes the help."""
        if self.validate is None:
            return None
        try:
            self.validate(FrozenDict({name: args.get(name) for name in self.args}))
        except HNDLError as error:
            return error.diagnostics[0]
        except ValueError as error:
            message, _, remedy = str(error).partition("; ")
            return Diagnostic("E_ARGUMENT", f"{self.alias}: {message}", help=remedy or f"its form is {self.signature}")
        except Exception as error:
            message = f"the validate hook of {self.alias} raised {type(error).__name__}: {error}"
            remedy = "refuse with ValueError; an argument not yet inferred is None"
            return Diagnostic("E_REGISTRY", message, help=remedy)
        return None

    def returns_tuple(self, args: Mapping[str, Any]) -> bool:
        return self.output_count(args) > 0 or len(self.output_ports(args)) > 1


def declaration_of(cls: object) -> Operator | None:
    """The declaration on a class itself; a subclass does not inherit it."""
    return vars(cls).get(DECLARATION) if isinstance(cls, type) else None
