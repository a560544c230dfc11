"""Open a config, a saved plan or a saved model, and say where its problems are."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

from ..api import analyze_with
from ..errors import Diagnostic, HNDLError
from ..language.source import decode, read_file
from ..limits import Limits
from ..plan import ResolvedPlan
from ..plan.network import Network
from ..solver import Node
from ..text import printable, shorten
from ..torch import Model, load
from ..torch.state.survey import Survey
from .settings import Settings

_OTHER_KINDS = {
    ".ipynb": ("a notebook", "save the cell's text as a .hndl file, with its %%hndl line"),
    ".py": ("Python code, which is never run", "write the network as a .hndl config, or save plan.to_json()"),
    ".onnx": ("an ONNX file", "name the config or the saved model that it was exported from"),
    **dict.fromkeys((".pt", ".pth", ".ckpt", ".pkl"), ("a pickle", "write the model with hndl.torch.save")),
}


@dataclass(frozen=True)
class Opened:
    path: str
    kind: str
    """`"config"`, `"plan"` or `"model"`."""
    diagnostics: tuple[Diagnostic, ...]
    network: Network | None = None
    """What did resolve."""
    plan: ResolvedPlan | None = None
    """`None` if there is an error."""
    model: Model | None = None
    parameters: int | None = None
    definitions: tuple[str, ...] = ()
    """What a right file that has only blocks defines."""

    def described(self, diagnostic: Diagnostic) -> str:
        """The diagnostic after `path:line:column:`, which editors and CI services make a link of."""
        place = f":{diagnostic.line}:{diagnostic.column}" if diagnostic.span and self.kind == "config" else ""
        return f"{printable(self.path)}{place}: {diagnostic}"

    @property
    def problems(self) -> str:
        return "\n\n".join(map(self.described, self.diagnostics))


def open_file(path: str, settings: Settings, weights: bool = True, *, needs_network: bool = True) -> Opened:
    """A wrong file does not raise. Without `weights`, a saved model is opened on the meta device."""
    kind = "config"
    try:
        kind, data = _read(path)
        if kind == "config":
            return _config(path, data, settings, needs_network)
        if settings.shape_the_network:
            message = f"a saved {kind} has its shapes, dtype and constants already"
            raise HNDLError("E_ARGUMENT", message, help="leave out -i, -o, --dtype and --use")
        if kind == "model":
            model = load(path, "cpu" if weights else "meta", settings.registry)
            return replace(_surveyed(path, kind, model.plan, model.plan), model=model)
        plan = ResolvedPlan.from_json(data, settings.registry)
        return _surveyed(path, kind, plan, plan)
    except HNDLError as error:
        return Opened(path, kind, error.diagnostics)


def _read(path: str) -> tuple[str, bytes]:
    """The content decides what a file is, and its suffix only if the content is damaged."""
    if os.path.isdir(path):
        raise HNDLError("E_ARGUMENT", "this is a folder", help="name one file in it")
    limits = Limits()
    start = read_file(path, limits)
    suffix = Path(path).suffix.lower()
    if start[6:9] == b"\0\0{" or suffix == ".safetensors":  # a header's length in 8 bytes, and then its JSON
        return "model", b""
    if suffix in _OTHER_KINDS:
        what, remedy = _OTHER_KINDS[suffix]
        raise HNDLError("E_ARGUMENT", f"this is {what}", help=remedy)
    if suffix == ".json" or re.match(r'\ufeff?\s*\{\s*"', decode(start[:400])):
        is_whole = len(start) <= limits.max_source_bytes  # a plan may be longer than a config
        return "plan", start if is_whole else Path(path).expanduser().read_bytes()
    return "config", start


def _config(path: str, data: bytes, settings: Settings, needs_network: bool) -> Opened:
    flags = settings.flags
    analysis = analyze_with(data, flags, constants=settings.constants, registry=settings.registry, is_file=True)

    def placed(diagnostic: Diagnostic) -> Diagnostic:
        on_command_line = diagnostic.span and flags.span and diagnostic.span.text == flags.span.text != ""
        if on_command_line and flags.span:
            note = f"the command line has {shorten(flags.span.text, 200)}"
            return replace(diagnostic, span=None, notes=(*diagnostic.notes, note))
        return diagnostic

    analysis = replace(analysis, diagnostics=tuple(map(placed, analysis.diagnostics)))
    if analysis.definitions and not analysis.errors:
        if needs_network:
            remedy = "name a file that imports its blocks and calls them"
            raise HNDLError("E_OUTPUT", "this file only defines blocks, and has no network", help=remedy)
        return Opened(path, "config", analysis.diagnostics, definitions=analysis.definitions)
    return _surveyed(path, "config", analysis, analysis.plan)


def _surveyed(path: str, kind: str, network: Network, plan: ResolvedPlan | None) -> Opened:
    """Construct the layers on the meta device, which finds what is wrong with `init`, `tie` and `trainable`."""
    survey = Survey.of(network, network.registry)
    problems = list(survey.problems)
    for node in network.nodes:
        fault = survey.faults.get(node.id)
        if fault is not None and not isinstance(fault, HNDLError):
            problems.append(_crash(node, fault))
    diagnostics = tuple(sorted((*network.diagnostics, *problems), key=lambda found: found.severity != "error"))
    if problems or plan is None:
        return Opened(path, kind, diagnostics, network)
    parameters = sum(survey.weights(node).parameters or 0 for node in plan.nodes)
    return Opened(path, kind, diagnostics, network, plan, parameters=parameters)


def _crash(node: Node, error: Exception) -> Diagnostic:
    message = f"the constructor of {node.op} raised {type(error).__name__}: {shorten(str(error), 200)}"
    remedy = "it must work on the meta device, where tensors have no values"
    return Diagnostic("E_REGISTRY", message, node.span, help=remedy, node=node.id)
