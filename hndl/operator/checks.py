"""Find what is wrong with a declaration. Each fault reads "problem; remedy"."""

from __future__ import annotations

import inspect
import keyword
from collections.abc import Iterator, Mapping
from typing import Any

from .arguments import REQUIRED, TYPES, Arg, BadValue
from .capabilities import Capabilities
from .checkpoints import CheckpointSupport
from .declaration import INJECTED, Operator

OPTIONS = ("name", "policy", "trainable", "init", "tie")
"""The keywords that any call may have."""
INITIALIZERS = (
    "xavier_uniform",
    "xavier_normal",
    "kaiming_uniform",
    "kaiming_normal",
    "truncated_normal",
    "normal",
    "uniform",
    "orthogonal",
)
_TAKEN = ("x", "out", "range", "scope", *INITIALIZERS)
_HOOKS = {
    "relation": ("s",),
    "advice": ("s",),
    "validate": ("args",),
    "reference": ("module",),
    "finalize": ("args", "input_shapes", "output_shapes"),
}
"""The parameters of each function that a declaration may have."""


def is_name(text: object) -> bool:
    return isinstance(text, str) and text.isidentifier() and not keyword.iskeyword(text)


def find_fault(declared: Operator) -> str | None:
    # Lazily, so that each check may rely on those before it.
    checks = (_fields, _arguments, _ports, _policies, _capabilities, _class)
    return next((fault for check in checks for fault in check(declared)), None)


def _call_problem(function: Any, *args: Any, **kwargs: Any) -> str | None:
    """Why `function` cannot be called this way, if it cannot."""
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError as error:
        return str(error)
    return None


def _fields(declared: Operator) -> Iterator[str]:
    if not is_name(declared.alias) or declared.alias.startswith("_"):
        yield "the alias is not a name that a config can call; use letters, digits and _, starting with a letter"
    if declared.alias in _TAKEN:
        yield f"{declared.alias} already has a meaning in configs; choose another alias"
    if not isinstance(declared.summary, str) or not declared.summary.strip():
        yield 'it has no summary; add summary="One sentence that says what it does."'
    if not isinstance(declared.identity, str):
        yield 'the identity is not a string; write identity="package.name"'
    if type(declared.version) is not int or declared.version < 1:
        yield "the version is not a positive integer; write version=1"
    if declared.batch not in ("shared", "relation"):
        yield f'batch={declared.batch!r} is unknown; use "shared" or "relation"'
    hints = declared.hints
    if not isinstance(hints, Mapping) or not all(isinstance(text, str) for item in hints.items() for text in item):
        yield 'hints is not a mapping of strings; write hints={"padding_mode=": "what to write instead"}'
    for name, parameters in _HOOKS.items():
        hook = getattr(declared, name)
        if hook is not None and _call_problem(hook, *parameters):
            yield f"{name} cannot be called as {name}({', '.join(parameters)}); pass a function with those parameters"


def _arguments(declared: Operator) -> Iterator[str]:
    ports = [port.name for port in declared.pattern.inputs]
    for name, arg in declared.args.items():
        if not is_name(name):
            yield f"{name!r} is not a valid argument name; use letters, digits and _"
        if name in ports:
            yield f"the argument {name} has the name of a port; rename it"
        if name in (*OPTIONS, *INJECTED):
            yield f"the argument {name} has the name of a built-in option; rename it"
        if not isinstance(arg, Arg):
            yield f'the argument {name} is not an Arg; write Arg(type, default, help="...")'
        if not isinstance(arg.type, type | str) or arg.type not in TYPES:
            known = ", ".join(getattr(kind, "__name__", repr(kind)) for kind in TYPES)
            yield f"the argument {name} has the type {arg.type!r}; use one of {known}"
        if not isinstance(arg.help, str) or not arg.help.strip():
            yield f'the argument {name} has no help; add help="What it means."'
        if not all(isinstance(bound, int | float | None) for bound in (arg.min, arg.max)):
            yield f"the bounds of {name} are not numbers; write min=1, or leave it out"
        if isinstance(arg.redefines, str):
            yield f"redefines of {name} is one string; write redefines=({arg.redefines!r},)"
        if arg.main_key and arg.type is not dict:
            yield f"the argument {name} has a main_key, but is no dict; remove main_key"
        if arg.min is not None and arg.max is not None and arg.min > arg.max:
            yield f"the argument {name} has min above max; swap them"
        if arg.inferable and arg.default is not REQUIRED:
            yield f"the argument {name} is inferable but has a default, so it would never be inferred; remove one"
        if arg.inferable and not (arg.dim or declared.relation or declared.finalize):
            yield f"nothing can infer the argument {name}; tie it to a shape symbol with dim=, or add a relation"
        if arg.dim is not None and (arg.dim not in declared.pattern.symbols - {"B"} or arg.type is not int):
            symbols = ", ".join(sorted(declared.pattern.symbols - {"B"})) or "there is none yet"
            yield f"{name} is tied to dim={arg.dim!r}; dim needs an int argument and a symbol of the shape ({symbols})"
        if arg.default is not REQUIRED:
            yield from _value(f"the default of {name}", arg, arg.default)
    rest = declared.positional_rest
    if rest is not None and (rest not in declared.args or declared.args[rest].type not in ("ints", "floats", "strs")):
        yield f'positional_rest={rest!r} is not a sequence argument; name an argument of type "ints"'


def _value(what: str, arg: Arg, value: Any) -> Iterator[str]:
    try:
        arg.convert(value)
    except BadValue as error:
        yield f"{what} is {value!r}; it must be {error.expected}"


def _can_count_outputs(arg: Arg | None) -> bool:
    if arg is None or arg.inferable:
        return False
    return arg.type in ("ints", "strs") or (arg.type is int and arg.max is not None)


def _ports(declared: Operator) -> Iterator[str]:
    inputs = declared.pattern.inputs
    outputs = declared.pattern.outputs
    args = declared.args
    if taken := [port.name for port in inputs if port.name in OPTIONS]:
        yield f"the port {taken[0]} has the name of a built-in option; rename it"
    if inputs[0].variadic and ("input_count" not in args or args["input_count"].type is not int):
        yield 'a variadic input needs a count; add "input_count": Arg(int, min=1, help="Set by the call.")'
    counters = [args.get(name) for name in declared.output_counters]
    if outputs[0].variadic:
        if not counters or not all(map(_can_count_outputs, counters)):
            yield "a variadic output needs a count; set outputs_from= to a sequence argument, or an int one with max="
    elif any(port.optional for port in outputs):
        if [counter and counter.type for counter in counters] != [bool]:
            yield "an optional output needs a switch; set outputs_from= to a bool argument"
    elif declared.outputs_from is not None:
        yield "outputs_from is set, but the outputs are fixed; write the output as out*, or remove outputs_from"
    if declared.relation is None:
        if declared.batch == "relation":
            yield 'batch="relation" needs a relation that sets axis 0; add relation='
        if bare := [port.name for port in outputs if not port.head]:
            yield f"nothing gives {bare[0]} a shape; write its axes in brackets, or add relation="
        if any(port.tail is not None for port in outputs) and all(port.tail is None for port in inputs):
            yield "an output has ... but no input does; put ... in an input too, or add relation="


def _policies(declared: Operator) -> Iterator[str]:
    for name, policy in declared.policies.items():
        for argument, value in policy.requires.items():
            if argument not in declared.args:
                yield f"the policy {name} sets {argument}, which is not an argument; declare it in args"
            yield from _value(f"{argument} in the policy {name}", declared.args[argument], value)


def _capabilities(declared: Operator) -> Iterator[str]:
    capabilities = declared.capabilities
    if not isinstance(capabilities, Capabilities):
        yield "capabilities holds something else; write capabilities=hndl.Capabilities(pure=True)"
    if isinstance(capabilities.mask_ports, str):
        yield f"mask_ports is one string; write mask_ports=({capabilities.mask_ports!r},)"
    ports = [port.name for port in declared.pattern.inputs]
    for port in capabilities.mask_ports:
        if port not in ports:
            yield f"mask_ports names {port}, which is not an input port; the input ports are {', '.join(ports)}"
    if not isinstance(capabilities.checkpoint, CheckpointSupport | None):
        yield "checkpoint holds something else; pass an instance of a subclass of hndl.operator.CheckpointSupport"
    for name in capabilities.checkpoint.pinned_args if capabilities.checkpoint else ():
        if name not in declared.args:
            yield f"pinned_args names {name}, which is not an argument; declare it in args"


def _class(declared: Operator) -> Iterator[str]:
    cls: Any = declared.module
    bases = [f"{base.__module__}.{base.__name__}" for base in getattr(cls, "__mro__", ())]
    if "torch.nn.modules.module.Module" not in bases:
        yield "it does not decorate an nn.Module subclass; write class Name(nn.Module) under it"
    keywords = dict.fromkeys((*declared.args, *declared.injected))
    if declared.args and cls.__init__.__qualname__ == "Module.__init__":
        yield f"the class has no constructor; add def __init__(self, {', '.join(declared.args)})"
    if problem := _call_problem(cls, **keywords):
        yield (
            f"the constructor does not fit the declaration ({problem}); it gets every argument by keyword, and may "
            f"also name shape symbols or {', '.join(INJECTED)}"
        )
    if cls.forward.__name__ == "_forward_unimplemented":
        yield "the class has no forward; add one that takes a tensor for each input port"
    ports = [port.name for port in declared.pattern.inputs]
    if not declared.pattern.inputs[0].variadic and _call_problem(cls.forward, "self", *ports):
        yield f"forward does not fit the input ports; write def forward(self, {', '.join(ports)})"
