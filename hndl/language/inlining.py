"""Rename the calls of a plan or a model, so that they can stand inside another network."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace

from ..graph import Call, Group, Ref, Site
from ..supplied import SuppliedNetwork
from ..text import shorten
from ..values import FrozenDict
from .tensors import Tensor


class NetworkCopy:
    """One call of a supplied network. Its nodes get the call's name in front of their ids, and the call's place."""

    def __init__(
        self,
        network: SuppliedNetwork,
        name: str,
        inputs: Mapping[str, Tensor],
        groups: tuple[Group, ...],
        new_key: Callable[[], int],
        site: Site,
    ) -> None:
        self.network = network
        self._prefix = f"{name}_"
        self._inputs = inputs
        self._groups = groups
        self._keys: dict[int, int] = defaultdict(new_key)
        self._site = site

    def ref(self, ref: Ref | None) -> Ref | None:
        assert ref
        return self._inputs[ref.port].ref if ref.node is None else Ref(self._prefix + ref.node, ref.port)

    def call(self, original: Call) -> Call:
        options = original.options
        tie = FrozenDict({path: self._prefix + target for path, target in options.tie.items()})
        origin = f"in {self.network.name}"
        if original.site and original.site.call.text:
            origin += f", line {original.site.call.line}: {shorten(original.site.call.text.strip(), 100)}"
        return replace(
            original,
            id=self._prefix + original.id,
            inputs=FrozenDict({port: self.ref(ref) for port, ref in original.inputs.items()}),
            options=options._replace(tie=tie, share=options.share and self._prefix + options.share),
            site=self._site,
            groups=(*self._groups, *map(self._group, original.groups)),
            origin=origin,
        )

    def _group(self, group: Group) -> Group:
        name = group.name and self._prefix + group.name
        return group._replace(key=self._keys[group.key], line=self._site.call.line, name=name)
