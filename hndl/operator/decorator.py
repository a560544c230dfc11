"""The `@operator` decorator, which checks a declaration and attaches it to its class."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from ..errors import HNDLError
from ..shapes.pattern import parse_pattern
from ..values import FrozenDict
from .arguments import Arg
from .capabilities import Capabilities
from .checks import find_fault
from .declaration import DECLARATION, Example, Operator, Policy
from .view import Advice, NodeView

ModuleClass = TypeVar("ModuleClass", bound=type)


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
    outputs_from: str | tuple[str, ...] | None = None,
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
            The counts of several arguments add up.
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

    def refuse(fault: str) -> HNDLError:
        problem, _, remedy = fault.partition("; ")
        return HNDLError("E_REGISTRY", f"cannot declare the operator {alias!r}: {problem}", help=remedy)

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
    if not isinstance(examples, list | tuple) or not _all_are(Example, examples):
        raise refuse("examples holds something else; write examples=[Example(source, input_shape), ...]")
    if policies is not None and not (isinstance(policies, Mapping) and _all_are(Policy, policies.values())):
        raise refuse('policies holds something else; write policies={"name": Policy(identity, {"stride": 2})}')

    def decorate(cls: ModuleClass) -> ModuleClass:
        declared = Operator(
            alias=alias,
            module=cls,
            summary=summary,
            pattern=pattern,
            args=dict(args or {}),
            identity=identity or alias,
            version=version,
            category=category,
            examples=tuple(examples),
            relation=relation,
            shape_text=shape_text,
            batch=batch,
            outputs_from=outputs_from,
            positional_rest=positional_rest,
            policies=dict(policies or {}),
            validate=validate,
            finalize=finalize,
            reference=reference,
            advice=advice,
            known_as=tuple(known_as),
            hints=hints,
            trainable=trainable,
            traced=traced,
            capabilities=Capabilities() if capabilities is None else capabilities,
        )
        if fault := find_fault(declared):
            raise refuse(fault)
        if cls.__module__.startswith("torch."):  # the declaration would change the class for the whole process
            raise refuse(f"{cls.__name__} belongs to PyTorch; declare a subclass: class Mine(nn.{cls.__name__}): pass")
        setattr(cls, DECLARATION, declared)
        return cls

    return decorate


def _all_are(cls: type, values: Iterable[object]) -> bool:
    return all(isinstance(value, cls) for value in values)
