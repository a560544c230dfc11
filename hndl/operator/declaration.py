"""The `@operator` declaration: one description for the resolver, the builder, the tests, the docs and the editor."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, TypeVar

from ..errors import Diagnostic, HNDLError
from ..shapes.pattern import Pattern, PortPattern, parse_pattern
from ..values import FrozenDict
from .arguments import REQUIRED, Arg
from .capabilities import Capabilities
from .checks import INJECTED, find_fault
from .view import Advice, NodeView

ModuleClass = TypeVar("ModuleClass", bound=type)

DECLARATION = "__hndl_operator__"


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
    module: type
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
    outputs_from: str | None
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
        return self.module.__module__.startswith("hndl.operators.")

    @cached_property
    def defaults(self) -> Mapping[str, Any]:
        return {name: arg.convert(arg.default) for name, arg in self.args.items() if arg.default is not REQUIRED}

    @cached_property
    def positional(self) -> tuple[str, ...]:
        hidden = ("input_count", self.positional_rest)
        return tuple(name for name, arg in self.args.items() if arg.positional and name not in hidden)

    @cached_property
    def injected(self) -> tuple[str, ...]:
        """What the constructor asks for besides the arguments: shape symbols, shapes, the dtype, the registry."""
        offered = self.pattern.symbols | set(INJECTED)
        return tuple(name for name in inspect.signature(self.module).parameters if name in offered - set(self.args))

    @cached_property
    def signature(self) -> str:
        """The call as the docs write it: `name=?` is inferred when omitted."""

        def written(name: str) -> str:
            if name in self.defaults:
                return f"{name}={self.args[name].show(self.defaults[name])}"
            return f"{name}=?" if self.args[name].inferable else name

        rest = [
            written(name) for name in self.args if name not in (*self.positional, "input_count", self.positional_rest)
        ]
        rest += [f"{port.name}=None" for port in self.pattern.inputs if port.optional]
        star = [f"*{self.positional_rest}"] if self.positional_rest else ["*"] if rest else []
        return f"{self.alias}({', '.join([*map(written, self.positional), *star, *rest])})"

    def input_ports(self, args: Mapping[str, Any]) -> dict[str, PortPattern]:
        """The input ports of one call, optional ones included."""
        first = self.pattern.inputs[0]
        if first.variadic:
            return {f"{first.name}{index}": first for index in range(args["input_count"])}
        return {port.name: port for port in self.pattern.inputs}

    def output_count(self, args: Mapping[str, Any]) -> int:
        """How many tensors a variadic output gives; 0 stands for the single declared port."""
        value = args[self.outputs_from] if self.outputs_from and self.pattern.outputs[0].variadic else 0
        return value if isinstance(value, int) else len(value)

    def output_ports(self, args: Mapping[str, Any]) -> dict[str, PortPattern]:
        first = self.pattern.outputs[0]
        if number := self.output_count(args):
            return {f"{first.name}{index}": first for index in range(number)}
        return {port.name: port for port in self.pattern.outputs if not port.optional or args[self.outputs_from or ""]}

    def objection(self, args: Mapping[str, Any]) -> Diagnostic | None:
        """What the `validate` hook finds wrong, if anything. Text after a `; ` in its message becomes the help."""
        try:
            if self.validate:
                self.validate(FrozenDict({name: args.get(name) for name in self.args}))
        except HNDLError as error:
            return error.diagnostics[0]
        except ValueError as error:
            message, _, remedy = str(error).partition("; ")
            return Diagnostic("E_ARGUMENT", f"{self.alias}: {message}", help=remedy or f"its form is {self.signature}")
        except Exception as error:
            message = f"the validate hook of {self.alias} raised {type(error).__name__}: {error}"
            return Diagnostic(
                "E_REGISTRY", message, help="refuse with ValueError; an argument not yet inferred is None"
            )
        return None

    def returns_tuple(self, args: Mapping[str, Any]) -> bool:
        return self.output_count(args) > 0 or len(self.output_ports(args)) > 1


def operator(
    alias: str,
    *,
    summary: str = "",
    shape: str = "",
    args: Mapping[str, Arg] | None = None,
    examples: Sequence[Example] = (),
    category: str = "custom",
    identity: str | None = None,
    version: int = 1,
    relation: Callable[[NodeView], None] | None = None,
    shape_text: str = "",
    batch: str = "shared",
    outputs_from: str | None = None,
    positional_rest: str | None = None,
    policies: Mapping[str, Policy] | None = None,
    validate: Callable[[Mapping[str, Any]], None] | None = None,
    finalize: Callable[..., Mapping[str, Any] | None] | None = None,
    reference: Callable[[Any], Callable[..., Any]] | None = None,
    advice: Callable[[NodeView], Iterable[Advice]] | None = None,
    known_as: Sequence[str] = (),
    hints: Mapping[str, str] = FrozenDict(),
    trainable: bool = True,
    traced: bool = False,
    capabilities: Capabilities | None = None,
    **unknown: Any,
) -> Callable[[ModuleClass], ModuleClass]:
    """Declare an `nn.Module` subclass as an operator; `Registry.add` then makes it callable as `alias(...)`.

    >>> from torch import nn
    >>> from hndl import Registry, resolve
    >>> @operator("glu", summary="Gate one half with the other.", shape="x[B, ..., 2*D] -> out[B, ..., D]")
    ... class GLU(nn.GLU): ...
    >>> registry = Registry.builtins()
    >>> _ = registry.add(GLU)
    >>> resolve("glu()", input_shape=("B", 8), registry=registry).output_shape
    ('B', 4)

    Args:
        alias: What configs call.
        summary: One sentence for the index. The class docstring is the long description.
        shape: The ports, and how their shapes relate.
        args: The arguments, in positional order.
        examples: Configs that the tests run and the docs show.
        category: The heading in the catalog.
        identity: What saved plans record; the alias by default.
        version: Raise it when the same arguments and weights come to compute something else.
        relation: Rules that `shape` cannot express, written against `NodeView`.
        shape_text: The relation in one line, for the docs.
        batch: `"shared"` gives all ports one batch size; with `"relation"` the relation sets axis 0.
        outputs_from: The argument that counts a variadic output, or the bool that switches optional outputs on.
        positional_rest: The sequence argument that collects leftover positional values.
        policies: Named sets of arguments.
        validate: Checks arguments against each other and raises `ValueError`. Ones not yet inferred read as `None`.
        finalize: `fn(args, input_shapes, output_shapes)` returns arguments to store. It must be idempotent.
        reference: `fn(module)` returns an independent implementation for `check_operator` to compare with.
        advice: Yields `Advice` when the node fails, or supplied a number to a node that did.
        known_as: What other libraries call this, for error messages.
        hints: Help for a habit that needs more than another name. A key is another library's name for a similar
            layer, a keyword with its `=`, `"*"` for too much by position, or `","` for unpacking a single result.
        trainable: Whether parameters train when the call does not say.
        traced: The relation learns shapes by running the module, so it is not repeated for each new input size.
        capabilities: What the operator promises, which lets HNDL cache it, check it less, and export its source.
    """

    def refuse(problem: str) -> HNDLError:
        what, _, remedy = problem.partition("; ")
        return HNDLError("E_REGISTRY", f"cannot declare the operator {alias!r}: {what}", help=remedy)

    if not isinstance(alias, str):
        raise refuse('the alias must be a string; write @operator("alias", summary=..., shape=...)')
    if unknown:
        fields = [name for name in inspect.signature(operator).parameters if name != "unknown"]
        raise refuse(f"there is no field {next(iter(unknown))}; the fields are {', '.join(fields)}")
    try:
        pattern = parse_pattern(shape if isinstance(shape, str) else "")
    except ValueError as error:
        raise refuse(f"shape={shape!r} is malformed; {error}") from None
    if not isinstance(args, Mapping | None):
        raise refuse('args is not a mapping; write args={"name": Arg(...)}')
    if not isinstance(examples, list | tuple) or not all(isinstance(example, Example) for example in examples):
        raise refuse("examples holds something else; write examples=[Example(source, input_shape), ...]")
    if not isinstance(policies, Mapping | None) or not all(isinstance(p, Policy) for p in (policies or {}).values()):
        raise refuse('policies holds something else; write policies={"name": Policy(identity, {"stride": 2})}')

    def decorate(cls: ModuleClass) -> ModuleClass:
        declared = Operator(
            alias, cls, summary, pattern, dict(args or {}), identity or alias, version, category, tuple(examples),
            relation, shape_text, batch, outputs_from, positional_rest, dict(policies or {}), validate, finalize,
            reference, advice, tuple(known_as), hints, trainable, traced, capabilities or Capabilities(),
        )  # fmt: skip
        if fault := find_fault(declared):
            raise refuse(fault)
        if cls.__module__.startswith("torch."):
            raise refuse(f"{cls.__name__} belongs to PyTorch; declare a subclass: class Mine(nn.{cls.__name__}): pass")
        setattr(cls, DECLARATION, declared)
        return cls

    return decorate


def declaration_of(cls: object) -> Operator | None:
    """The declaration on a class itself; a subclass does not inherit it."""
    return vars(cls).get(DECLARATION) if isinstance(cls, type) else None
