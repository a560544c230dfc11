"""The statements that give the layers their initial values, dtype, ties and frozen parts, as `build` does."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from torch import nn
from torch.nn.utils import parametrize

from ..plan import ResolvedPlan
from ..torch.costs import Survey
from ..torch.freezing import frozen_nodes, keep_frozen_parts_in_eval
from ..torch.state.options import refresh_estimates, replaces_weights
from ..values import Initializer
from . import support
from .codegen import INDENT, Code, after, call, is_plain, member, quoted
from .copy_definitions import Bundle
from .layers import Layer
from .paths import covering, is_under


def place_of(key: str, nodes: str = "self.nodes") -> str:
    return f"{nodes}.{key}" if is_plain(key) else f"{nodes}[{quoted(key)}]"


class State:
    def __init__(self, plan: ResolvedPlan, survey: Survey, layers: Sequence[Layer], bundle: Bundle) -> None:
        self.plan, self.survey, self.bundle = plan, survey, bundle
        self.all_layers, self.layers = layers, [layer for layer in layers if not layer.form.expression]

    def statements(self) -> Iterator[Code]:
        """Layers are made and initialized in the builder's order, so that one seed gives both the same weights."""
        for layer in self.layers:
            yield after(f"{place_of(layer.key)} = ", layer.form.code)
            yield from self._initialized(layer)
        yield from self._casts()
        for layer in self.layers:
            yield from self._frozen(layer)
        for (node_id, entry), (owner_id, owner) in self.survey.arrangement.owners.items():
            shared = member(place_of(f"n_{owner_id}"), owner.names[0], "get_parameter")
            for parent, _, name in (name.rpartition(".") for name in entry.names):
                holder = member(place_of(f"n_{node_id}"), parent, "get_submodule")
                yield (
                    f"{holder}.{name} = {shared}" if is_plain(name) else f"setattr({holder}, {quoted(name)}, {shared})"
                )
        for layer in self.layers:
            if replaces_weights(layer.node) and any(map(parametrize.is_parametrized, layer.form.module.modules())):
                yield f"{self.bundle.include(refresh_estimates)}({place_of(layer.key)})"

    def _initialized(self, layer: Layer) -> Iterator[Code]:
        spell, paths = self.bundle.literal, self.survey.inventories[layer.node.id].paths
        for path, value in layer.node.options.init.items():
            parameter = member(place_of(layer.key), paths[path].names[0], "get_parameter")
            scheme, keywords = value if isinstance(value, Initializer) else ("constant", {"val": value})
            function = getattr(nn.init, f"{scheme.replace('truncated', 'trunc')}_").__name__
            given: list[Code] = [f"{self.bundle.nn}.init.{function}", parameter]
            if paths[path].dtype.itemsize < 4 and "compute_dtype" in layer.operator.injected:
                given.insert(0, self.bundle.include(support.initialize_in_float32))
            yield call(str(given[0]), *given[1:], **{name: spell(item) for name, item in keywords.items()})

    def _casts(self) -> Iterator[str]:
        if self.plan.dtype == "float32":
            return
        dtype = f"{self.bundle.torch}.{self.plan.dtype}"
        holding = [layer for layer in self.layers if [*layer.form.module.parameters(), *layer.form.module.buffers()]]
        if any("compute_dtype" in layer.operator.injected for layer in holding):  # those have chosen their own
            cast = [layer for layer in holding if "compute_dtype" not in layer.operator.injected]
            yield from (f"{place_of(layer.key)}.to({dtype})" for layer in cast)
        elif holding:
            yield f"self.to({dtype})"

    def _frozen(self, layer: Layer) -> Iterator[str]:
        entries, trainable = self.survey.inventories[layer.node.id].entries, self.survey.arrangement.trainable
        wanted = {name: trainable[layer.node.id, entry] for entry in entries for name in entry.names}
        changing = {name for entry in entries for name in entry.names if wanted[name] != entry.requires_grad}
        for path in covering(changing, wanted):
            part = member(place_of(layer.key), path, "get_parameter" if path in wanted else "get_submodule")
            yield f"{part}.requires_grad_({next(wanted[name] for name in wanted if is_under(name, path))})"

    def holding_frozen(self) -> list[str]:
        """The part of `train` that keeps frozen layers in eval mode."""
        holders = nn.ModuleDict({layer.key: nn.ModuleList([layer.form.module]) for layer in self.all_layers})
        keys = {holder: key for key, holder in holders.items()}
        frozen = frozen_nodes(self.plan.nodes, [layer.operator for layer in self.all_layers], holders)
        lines = []
        for layer in (layer for layer in self.layers if layer.key in frozen):
            whole, leader = frozen[layer.key]
            statement = f"{self.bundle.include(keep_frozen_parts_in_eval)}({place_of(layer.key)}, whole={whole})"
            if leader is None:
                lines.append(statement)
            else:
                thawed = f"any(parameter.requires_grad for parameter in {place_of(keys[leader])}.parameters())"
                lines += [f"if not {thawed}:", INDENT + statement]
        return lines
