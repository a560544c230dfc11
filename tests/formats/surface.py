"""The public surface as one fact a line. A later release may add lines, but must keep each one that was released."""

import dataclasses
import inspect

import torch

import hndl
import hndl.gallery
import hndl.notebook
import hndl.testing
import hndl.torch
from hndl.cli.arguments import _parsers
from hndl.errors import CODES
from hndl.language import flags
from hndl.limits import Limits
from hndl.registry import RESERVED
from hndl.render import MIME_TYPE

MODULES = (hndl, hndl.gallery, hndl.notebook, hndl.testing, hndl.torch)
# Users make these themselves. The other classes come from functions, so their constructors are not public.
CONSTRUCTED = ("Advice", "Arg", "Diagnostic", "Example", "HNDLError", "Policy", "Registry")
PROTOCOLS = ("__getitem__", "__iter__", "__len__", "__contains__")
# These take or give the solver's own types, and the manual does not mention them.
INTERNAL = {
    "hndl.ResolvedPlan.of",
    "<operator>.injected",
    "<operator>.input_ports",
    "<operator>.objection",
    "<operator>.output_count",
    "<operator>.output_ports",
    "<operator>.pattern",
    "<operator>.returns_tuple",
}


def surface():
    return sorted({*_exports(), *_results(), *_operators(), *_flags(), *_constants()})


def _exports():
    for module in MODULES:
        for name in module.__all__:
            value = getattr(module, name)
            path = f"{module.__name__}.{name}"
            yield path
            if inspect.isclass(value):
                yield from _members(path, value)
            if name in CONSTRUCTED or inspect.isfunction(value):
                yield from _parameters(path, value)
    # This is a subpackage too, and calling it calls its function of the same name.
    yield from _parameters("hndl.operator", hndl.operator.operator)


def _results():
    """What the public functions return, named by what it is, since the classes are not exported."""
    source = "conv(4, 3); relu(); flatten(); linear(2)"
    shape = ("B", 1, 6, 6)
    model = hndl.torch.network(source, shape)
    plan = model.plan
    changes = plan.diff(hndl.resolve("conv(4, 3)", shape))
    diagnostic = hndl.analyze("rleu()", shape).diagnostics[0]
    probe = hndl.notebook.probe(model, torch.full((4, *shape[1:]), torch.nan))
    widgets = {"explore": hndl.notebook.explore(model), "browse": hndl.notebook.browse(), "probe": probe}
    results = {
        "node": plan.nodes[0],
        "port": plan.inputs[0],
        "change": changes[0],
        "cost": plan.profile().rows[0],
        "span": diagnostic.span,
        "fix": diagnostic.fixes[0],
        "edit": diagnostic.fixes[0].edits[0],
        "copy_weights": hndl.torch.copy_weights(model, model),
        "operator": plan.registry["conv"],
        "reading": probe.readings[0],
        "finding": probe.findings[0],
        **widgets,
    }
    for name, result in results.items():
        yield from _members(f"<{name}>", type(result))
    for name in ("readings", "findings", "loss"):
        if hasattr(probe, name):
            yield f"<probe>.{name}"
    for name in ("copy_weights", "span", "edit"):
        yield f"<{name}> unpacks as {', '.join(results[name]._fields)}"
    for widget in widgets.values():
        widget.close()


def _members(path, cls):
    own = [base for base in cls.__mro__ if base.__module__.startswith("hndl")]
    foreign = next(base for base in cls.__mro__ if base not in own)
    if foreign is not object:
        yield f"{path} extends {foreign.__name__}"
    for base in own:
        for name in (*vars(base), *vars(base).get("__annotations__", ())):
            private = name.startswith("_") and name not in PROTOCOLS
            if private or hasattr(foreign, name) or f"{path}.{name}" in INTERNAL:
                continue
            yield f"{path}.{name}"
            member = getattr(cls, name, None)
            if name not in PROTOCOLS and (inspect.isfunction(member) or inspect.ismethod(member)):
                yield from _parameters(f"{path}.{name}", member)


def _parameters(path, function):
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    required = []
    for position, parameter in enumerate(parameters):
        if parameter.kind == parameter.VAR_POSITIONAL:
            yield f"{path} takes *args"
        elif parameter.kind == parameter.VAR_KEYWORD:
            yield f"{path} takes **keywords"
        elif parameter.default is parameter.empty:
            required.append(parameter.name)
        else:
            yield f"{path} has the default {parameter.name}={parameter.default!r}"
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            yield f"{path} takes {parameter.name} at position {position}"
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            yield f"{path} takes {parameter.name}="
    # One line for all, so that a new required parameter is a change too.
    yield f"{path} requires ({', '.join(required)})"


def _operators():
    """`operators.json` has the versions, the defaults and the order of the arguments."""
    registry = hndl.Registry.builtins()
    for alias in registry:
        operator = registry[alias]
        yield f"{alias}() requires ({', '.join(name for name, arg in operator.args.items() if arg.required)})"
        for name, arg in operator.args.items():
            yield f"{alias}() takes {name}="
            for word in (*arg.choices, *arg.words):
                yield f"{alias}() takes {name}={word!r}"
        for name in operator.policies:
            yield f"{alias}() takes policy={name!r}"
        for side, ports in (("input", operator.pattern.inputs), ("output", operator.pattern.outputs)):
            for position, port in enumerate(ports):
                yield f"{alias}() has the {side} {port.name} at position {position}"
    for name in dir(hndl.ops):
        if not name.startswith("_"):
            yield f"hndl.ops.{name}"


def _flags():
    for flag in flags._VALUED:
        yield f"%%hndl {flag} VALUE"
    for flag in flags._SWITCHES:
        yield f"%%hndl {flag}"
    for short, flag in flags._SHORT.items():
        yield f"%%hndl {short} means {flag}"
    top, commands = _parsers()
    parsers = {"hndl": top} | {f"hndl {name}": parser for name, parser in commands.items()}
    for command, parser in parsers.items():
        yield command
        for action in parser._actions:
            for flag in action.option_strings:
                yield f"{command} {flag}" if action.nargs == 0 else f"{command} {flag} VALUE"
            for choice in action.choices or ():
                yield f"{command} {choice}"


def _constants():
    for code in CODES:
        yield f"error code {code}"
    for field in dataclasses.fields(Limits):
        yield f"limit {field.name} = {field.default}"
    for name in hndl.gallery.names():
        yield f"gallery {name}"
    yield f"MIME type {MIME_TYPE}"
    # One line for all: a new reserved word would take a name from a user's variable.
    yield f"reserved words: {' '.join(sorted(RESERVED))}"
