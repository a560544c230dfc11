"""The Python front end: `ops` records the calls that a function makes."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import inspect
import linecache
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from inspect import Parameter
from types import FrameType

from ..errors import HNDLError, Span
from ..graph import Contract, Graph, Site
from ..limits import Limits
from ..operator.checks import INITIALIZERS, OPTIONS
from ..operator.declaration import Operator
from ..registry import Registry
from ..text import did_you_mean, listing
from . import tensor_syntax
from .builder import GraphBuilder
from .finishing import finish
from .options import initializer
from .passed import Passed
from .sharing import takes_share
from .sizes import Shape, SizesSoFar, Unreadable
from .supplied_calls import call_supplied
from .tensors import Tensor, Value, describe, is_tensor

_active: contextvars.ContextVar[GraphBuilder | None] = contextvars.ContextVar("hndl_capture", default=None)


class Ops:
    """The operators as Python functions, for use inside a function given to `resolve_callable`.

    >>> from hndl import resolve_callable
    >>> def mlp(x):
    ...     ops.linear(64)
    ...     ops.relu()
    >>> resolve_callable(mlp, input_shape=("B", 8)).output_shape
    ('B', 64)
    """

    def __getattr__(self, name: str) -> Callable[..., Value]:
        builder = _active.get()
        registry = builder.registry if builder else Registry.builtins()
        if name in registry.supplied:
            return _function(name, None)
        if name in INITIALIZERS:
            return functools.partial(initializer, name)
        if name in registry:
            return _function(name, registry[name])
        if builder is None or name.startswith("_"):
            remedy = did_you_mean(name, registry.aliases, "operators")
            raise AttributeError(f"ops has no {name} (custom operators appear during resolve_callable); {remedy}")
        return _function(name, None)

    def __dir__(self) -> list[str]:
        builder = _active.get()
        return ["scope", *INITIALIZERS, *(builder.registry if builder else Registry.builtins()).aliases]

    def scope(
        self, name: str, *, trainable: bool | None = None, share: str | None = None
    ) -> contextlib.AbstractContextManager[object]:
        """Prefix the ids of the nodes made inside with `name`, as calling a block with these options does."""
        return _builder("ops.scope").block("scope", name, _caller(), trainable, share)

    def __repr__(self) -> str:
        return "hndl.ops"


ops = Ops()


class _Recorder(GraphBuilder):
    """The owner of a function's tensors, to which they pass Python's operators."""

    def arithmetic(self, left: Value, symbol: str, right: Value) -> Value:
        self._check_active(symbol, left, right)
        if type(left) is bool or type(right) is bool:
            message = f"{symbol} gets a bool; here h == 0 is one bool for the whole tensor, and not a mask"
            raise HNDLError("E_CAPTURE", message, help="pass the mask in as an input; for a setting, write int(flag)")
        return tensor_syntax.arithmetic(self, left, symbol, right, Site(_caller()))

    def index(self, tensor: Tensor, key: Value) -> Value:
        self._check_active("[]", tensor)
        return tensor_syntax.index(self, tensor, key, Site(_caller()))

    def shape(self, tensor: Tensor) -> Shape:
        self._check_active("shape", tensor)
        if tensor.ref is None:
            raise HNDLError.of(self.graph.diagnostics)
        return self.shape_of(tensor, _caller())

    def _check_active(self, what: str, *values: Value) -> None:
        _check_owner(values, _builder(what))


def capture(
    function: Callable[..., Value],
    contract: Contract,
    registry: Registry,
    limits: Limits,
    solver: Callable[[Graph], SizesSoFar],
) -> Graph:
    """Call `function` once with stand-ins for its inputs, and return what it described."""
    builder = _Recorder(contract, registry, limits, solver)
    args, kwargs = _inputs_for(function, builder.inputs)
    try:
        with _capturing(builder):
            result = function(*args, **kwargs)
    except Exception as error:
        if builder.graph.broken:  # the exception most likely follows from the earlier mistake
            raise HNDLError.of(builder.graph.diagnostics) from None
        if isinstance(error, Unreadable):  # the solver will find the mistake that hides the size
            builder.report(replace(error.diagnostics[0], span=_caller()), unless_others=True)
            return builder.graph
        if isinstance(error, HNDLError) and error.line is None:
            frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__) if not _in_library(frame)]
            span = _span(frames[-1]) if frames else None
            raise HNDLError.of([replace(error.diagnostics[0], span=span)]) from None
        raise
    names = list(contract.outputs)
    values = _by_output_name(result, names)
    if extra := [key for key in values if key not in names]:
        remedy = f"name each output in output_shape, as in output_shape={{{extra[0]!r}: None}}"
        raise HNDLError("E_OUTPUT", f"the function returns {listing(extra)}, which output_shape lacks", help=remedy)
    _check_owner(values.values(), builder)
    last = builder.graph.calls[-1].site if builder.graph.calls else None
    return finish(builder, {**builder.inputs, **values}, {}, last.call if last else None)


def _by_output_name(result: Value, names: list[str]) -> dict[str, Value]:
    if result is None:
        return {}
    if isinstance(result, Mapping):
        return dict(result)
    if isinstance(result, tuple | list) and len(result) == len(names) > 1:
        return dict(zip(names, result))
    return {names[0]: result}


@contextlib.contextmanager
def _capturing(builder: GraphBuilder) -> Iterator[None]:
    token = _active.set(builder)
    try:
        yield
    finally:
        _active.reset(token)


def _inputs_for(function: object, inputs: Mapping[str, Value]) -> tuple[tuple[Value, ...], Mapping[str, Value]]:
    """Pass the inputs by name if the function knows their names, else by position, else not at all."""
    if not callable(function) or inspect.iscoroutinefunction(function) or inspect.isgeneratorfunction(function):
        remedy = "pass a plain function that calls ops; config text goes to resolve"
        raise HNDLError("E_CAPTURE", f"{describe(function)} cannot describe a network", help=remedy)
    signature = inspect.signature(function)
    # Some names right and some wrong would send tensors to the wrong parameters by position.
    misplaced = any(name in inputs and name != port for name, port in zip(signature.parameters, inputs))
    ways: list[tuple[tuple[Value, ...], Mapping[str, Value]]] = [((), inputs), (tuple(inputs.values()), {}), ((), {})]
    for args, kwargs in ways[:1] if misplaced else ways:
        with contextlib.suppress(TypeError):
            signature.bind(*args, **kwargs)
            return args, kwargs
    message = f"the function takes {signature}, but the inputs are {listing(list(inputs))}"
    raise HNDLError("E_CAPTURE", message, help="give it one parameter for each input, and defaults for the rest")


def _builder(name: str) -> GraphBuilder:
    builder = _active.get()
    if builder is None:
        remedy = (
            "call it inside a function given to resolve_callable or network_from_callable, on that function's thread"
        )
        raise HNDLError("E_CAPTURE", f"{name} is used, but no network is being described", _caller(), help=remedy)
    return builder


def _check_owner(values: Iterable[Value], builder: GraphBuilder) -> None:
    for value in values:
        for item in value if isinstance(value, tuple | list) else (value,):
            if is_tensor(item) and item.owner is not builder:
                remedy = "use only this function's inputs and what its own ops calls return"
                raise HNDLError("E_CAPTURE", "this tensor belongs to another network", _caller(), help=remedy)


@functools.lru_cache(maxsize=512)
def _function(alias: str, operator: Operator | None) -> Callable[..., Value]:
    def call(*args: Value, **kwargs: Value) -> Value:
        builder = _builder(f"ops.{alias}")
        _check_owner((*args, *kwargs.values()), builder)
        passed = [Passed(None, value) for value in args] + [Passed(key, value) for key, value in kwargs.items()]
        if supplied := builder.registry.supplied.get(alias):
            return call_supplied(builder, supplied, passed, Site(_caller()))
        return builder.call(alias, passed, Site(_caller()))

    call.__name__ = alias
    call.__qualname__ = f"ops.{alias}"
    if operator:
        arguments = "\n".join(f"    {name}: {arg.help}" for name, arg in operator.args.items())
        sections = (operator.summary, f"{operator.signature}\n{operator.pattern.text}", operator.doc)
        call.__doc__ = "\n\n".join(filter(None, (*sections, arguments and f"Args:\n{arguments}")))
        call.__signature__ = _signature(operator)  # type: ignore[attr-defined]
    return call


def _signature(operator: Operator) -> inspect.Signature:
    """The call with its tensors left to the current one. Tensors may also be passed in front of the arguments."""
    parameters = []
    optional = False  # Python allows no required parameter after an optional one
    for name in operator.positional:
        optional = optional or not operator.args[name].required
        default = operator.defaults.get(name) if optional else Parameter.empty
        parameters.append(Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, default=default))
    first = operator.pattern.inputs[0]
    share = ("share",) if takes_share(operator) else ()
    if rest := operator.positional_rest or (first.variadic and first.name):
        parameters.append(Parameter(rest, Parameter.VAR_POSITIONAL))
    for name in (*operator.args, *(port.name for port in operator.pattern.inputs), *OPTIONS, *share):
        if name not in (*operator.positional, rest, "input_count"):
            required = name in operator.args and operator.args[name].required
            default = Parameter.empty if required else operator.defaults.get(name)
            parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, default=default))
    return inspect.Signature(parameters)


def _in_library(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__", "").partition(".")[0] in ("hndl", "torch")


def _caller() -> Span:
    """The line of the user's code that called into HNDL."""
    frame = sys._getframe()
    while frame.f_back and _in_library(frame):
        frame = frame.f_back
    return _span(frame)


def _span(frame: FrameType) -> Span:
    text = linecache.getline(frame.f_code.co_filename, frame.f_lineno).rstrip()
    return Span(frame.f_lineno, len(text) - len(text.lstrip()) + 1, frame.f_lineno, len(text) + 1, text)
