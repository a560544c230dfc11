"""The host's own code that a network uses. It becomes the arguments of the exported constructor."""

from __future__ import annotations

from ..plan import ResolvedPlan
from ..plan.to_graph import operator_of
from ..pretrained.module import Wrapper
from .codegen import Names


class Host:
    """Each attribute gives the names of arguments. They are chosen first, so they are the host's wherever possible."""

    def __init__(self, plan: ResolvedPlan, names: Names) -> None:
        self.operators: dict[str, str] = {}
        self.providers: dict[str, str] = {}
        self.readouts: dict[tuple[str, str], str] = {}
        self.registry = self.pretrained = ""
        self.required: dict[str, str] = {}
        """What each argument without a default is."""
        nodes = [(node, operator_of(node, plan.registry)) for node in plan.nodes]
        checkpoints = [node.args for node, op in nodes if op.builtin and issubclass(op.module, Wrapper)]
        if checkpoints:
            self.pretrained = names.take("pretrained")

        def require(wish: str, meaning: str) -> str:
            self.required[name := names.take(wish)] = meaning
            return name

        for node, operator in nodes:
            if not operator.builtin and node.op not in self.operators:
                self.operators[node.op] = require(node.op, "The class of this operator.")
            if not operator.builtin and "registry" in operator.injected and not self.registry:
                self.registry = require("registry", "What those classes that ask for a registry are given.")
        for provider, readout in ((args["provider"], args["readout"]) for args in checkpoints):
            if provider and provider not in self.providers:
                self.providers[provider] = require(provider, "This provider: a function that builds its module.")
            if readout and (provider, readout) not in self.readouts:
                self.readouts[provider, readout] = require(readout, "This readout: a function of (module, x).")
