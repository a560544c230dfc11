"""The statements that give the layers their initial values, dtype, ties and frozen parts, as `build` does."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from torch import nn
from torch.nn.utils import parametrize

from ..module_paths import covering, is_under
from ..plan import ResolvedPlan
from ..torch.freezing import frozen_nodes, keep_frozen_parts_in_eval
from ..torch.state.initialization import init_function, refresh_estimates, replaces_weights, row_starting_at_zero
from ..torch.state.survey import Survey
from ..values import Initializer
from . import support
from .codegen import INDENT, Code, after, call, is_plain, member, quoted
from .copy_definitions import Bundle
from .layers import Layer


def place_of(key: str) -> str:
    """The code for a layer's module."""
    return f"self.nodes.{key}" if is_plain(key) else f"self.nodes[{quoted(key)}]"


class State:
    def __init__(self, plan: ResolvedPlan, survey: Survey, layers: Sequence[Layer], bundle: Bundle) -> None:
        self._plan = plan
        self._survey = survey
        self._bundle = bundle
        self._all_layers = layers
        self._layers = [layer for layer in layers if not layer.form.expression]
        """Those that are modules in the exported file."""

    def statements(self) -> Iterator[Code]:
        """Layers are made and initialized in the builder's order, so that one seed gives both the same weights."""
        for layer in self._layers:
            if owner := layer.node.options.share:
                yield f"{place_of(layer.key)} = {place_of(f'n_{owner}')}"
                continue
            yield after(f"{place_of(layer.key)} = ", layer.form.code)
            yield from self._initializations(layer)
        yield from self._casts()
        for layer in self._layers:
            if not layer.node.options.share:
                yield from self._freezing(layer)
        yield from self._ties()
        for layer in self._layers:
            if replaces_weights(layer.node) and any(map(parametrize.is_parametrized, layer.form.module.modules())):
                yield f"{self._bundle.include(refresh_estimates)}({place_of(layer.key)})"

    def _initializations(self, layer: Layer) -> Iterator[Code]:
        paths = self._survey.inventories[layer.node.id].paths
        for path, value in layer.node.options.init.items():
            parameter = member(place_of(layer.key), paths[path].names[0], "get_parameter")
            scheme, keywords = value if isinstance(value, Initializer) else ("constant", {"val": value})
            function = f"{self._bundle.nn}.init.{init_function(scheme).__name__}"
            written = {name: self._bundle.literal(item) for name, item in keywords.items()}
            if paths[path].dtype.itemsize < 4 and _chooses_own_dtype(layer):  # it is in half precision already
                yield call(self._bundle.include(support.initialize_in_float32), function, parameter, **written)
            else:
                yield call(function, parameter, **written)
            if (row := row_starting_at_zero(layer.form.module, path)) is not None:
                yield f"{self._bundle.nn}.init.zeros_({parameter}[{row}])"

    def _casts(self) -> Iterator[str]:
        if self._plan.dtype == "float32":
            return
        dtype = f"{self._bundle.torch}.{self._plan.dtype}"
        with_state = [layer for layer in self._layers if _has_state(layer.form.module)]
        if any(map(_chooses_own_dtype, with_state)):
            for layer in with_state:
                if not _chooses_own_dtype(layer):
                    yield f"{place_of(layer.key)}.to({dtype})"
        elif with_state:
            yield f"self.to({dtype})"

    def _freezing(self, layer: Layer) -> Iterator[str]:
        wanted: dict[str, bool] = {}
        changing: set[str] = set()
        for entry in self._survey.inventories[layer.node.id].entries:
            trains = self._survey.arrangement.trainable[layer.node.id, entry]
            wanted |= dict.fromkeys(entry.names, trains)
            if trains != entry.requires_grad:
                changing.update(entry.names)
        for path in covering(changing, wanted):
            part = member(place_of(layer.key), path, "get_parameter" if path in wanted else "get_submodule")
            trains = next(wanted[name] for name in wanted if is_under(name, path))
            yield f"{part}.requires_grad_({trains})"

    def _ties(self) -> Iterator[str]:
        for (node_id, entry), (owner_id, owner) in self._survey.arrangement.owners.items():
            shared = member(place_of(f"n_{owner_id}"), owner.names[0], "get_parameter")
            for path in entry.names:
                parent, _, name = path.rpartition(".")
                holder = member(place_of(f"n_{node_id}"), parent, "get_submodule")
                if is_plain(name):
                    yield f"{holder}.{name} = {shared}"
                else:
                    yield f"setattr({holder}, {quoted(name)}, {shared})"

    def holding_frozen(self) -> list[str]:
        """The part of `train` that keeps frozen layers in eval mode."""
        # Equal layers share one module here, so each gets a holder by which it can be told apart.
        holders = nn.ModuleDict({layer.key: nn.ModuleList([layer.form.module]) for layer in self._all_layers})
        keys = {holder: key for key, holder in holders.items()}
        frozen = frozen_nodes(self._plan.nodes, [layer.operator for layer in self._all_layers], holders)
        lines = []
        for layer in self._layers:
            if layer.key not in frozen:
                continue
            whole, leader = frozen[layer.key]
            statement = f"{self._bundle.include(keep_frozen_parts_in_eval)}({place_of(layer.key)}, whole={whole})"
            if leader is None:
                lines.append(statement)
            else:
                leader_trains = f"any(parameter.requires_grad for parameter in {place_of(keys[leader])}.parameters())"
                lines += [f"if not {leader_trains}:", INDENT + statement]
        return lines


def _has_state(module: nn.Module) -> bool:
    return bool([*module.parameters(), *module.buffers()])


def _chooses_own_dtype(layer: Layer) -> bool:
    return "compute_dtype" in layer.operator.injected
