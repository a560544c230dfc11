"""Build a graph call by call. Both front ends use this for the current tensor and for binding."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import replace

from ..errors import CertainFix, Diagnostic, Edit, Fix, HNDLError, Span
from ..graph import DEPENDS_ON_UNKNOWNS, NO_OPTIONS, Borrowed, Call, Contract, Graph, Ref, Site
from ..limits import Limits
from ..operator.declaration import Operator
from ..registry import Registry, load_builtin
from ..supplied import SuppliedNetwork
from ..values import FrozenDict
from .binding import Binding, Match
from .inlining import NetworkCopy
from .mistakes.other_libraries import operator_meant
from .passed import Passed
from .scopes import ScopedGraph
from .sharing import check_same_arguments, check_same_operator, find_shared, sharing_options, takes_share
from .sizes import Shape, SizesSoFar
from .source import Source
from .spellings import in_plain_form
from .tensors import PLAIN_TYPES, UNKNOWN, Tensor, Value, holds_tensor, is_sequence, is_tensor

_MOST_MATCHES_PER_NETWORK = 512
_MOST_MATCHES = 2048

matches: dict[Hashable, Match] = {}
"""The right calls of pure operators. They outlive a network, since an edit leaves most of its calls as they were."""


class GraphBuilder(ScopedGraph):
    """Collects the calls of one network.

    Attributes:
        current: The tensor that a call gets if it names none. It is `None` after a call that returned a tuple.
        cleared_by: The call that last returned a tuple, for messages.
        ties: The calls that have `tie=`, each with the prefixes of the blocks around it, innermost first.
        may_lack_blocks: Whether an `import *` has failed, so that any unknown name may be one of its blocks.
    """

    def __init__(
        self,
        contract: Contract,
        registry: Registry,
        limits: Limits,
        solver: Callable[[Graph], SizesSoFar],
        source: Source | None = None,
    ) -> None:
        super().__init__(Graph(contract, source=source.text if source else None), limits)
        self.registry = registry
        self.source = source
        self.inputs = {name: Tensor(Ref(None, name), self) for name in contract.inputs}
        self.unknowns = contract.unknowns
        self.inputs.update({name: Tensor(None, self, vague=True) for name in self.unknowns.inputs})
        self.current: Tensor | None = next(iter(self.inputs.values()))
        self.cleared_by = ""
        self.ties: list[tuple[Call, list[str]]] = []
        self.may_lack_blocks = False
        self.solver = functools.cache(lambda: solver(self.graph))  # only a config that reads a size needs it
        self._inlined: dict[SuppliedNetwork, str] = {}
        """The name of the first call of each model that the user supplied."""
        self._impure_matches: dict[Hashable, Match] = {}
        self._matches_left = _MOST_MATCHES_PER_NETWORK
        self._has_met_unknown = False
        if self.unknowns.constants or self.unknowns.inputs or self.unknowns.outputs:
            self.meet_unknown()

    def meet_unknown(self) -> None:
        """Go on as after a mistake, so that nothing is reported that the unknown may explain."""
        if not self._has_met_unknown:
            self._has_met_unknown = True
            self.report(Diagnostic("E_UNRESOLVED", DEPENDS_ON_UNKNOWNS))

    def lose_current(self) -> None:
        """After a mistake, make the current tensor one that fits anywhere."""
        self.current = Tensor(None, self, vague=True)

    def produced(self, value: Value, by: str, span: Span) -> None:
        """Make a call's result current, or clear the current tensor if it is a tuple."""
        if is_tensor(value):
            self.current = value
        elif value is UNKNOWN:
            self.lose_current()
        elif holds_tensor(value):
            self.current = None
            self.cleared_by = f"{by} (line {span.line})"

    def take_current(self, alias: str, span: Span) -> Tensor:
        if self.current is not None:
            return self.current
        message = f"{alias} has no current tensor: {self.cleared_by} returned a tuple"
        remedy = f"unpack the tuple and pass the part that you mean, as in {alias}(a)"
        self.report(Diagnostic("E_CURRENT", message, span, help=remedy))
        return Tensor(None, self)

    def shape_of(self, tensor: Tensor, span: Span) -> Shape:
        return Shape(tensor, self.solver(), self.graph, span)

    def call(
        self, alias: str, passed: list[Passed], site: Site, blocks: Iterable[str] = ()
    ) -> Tensor | tuple[Tensor, ...]:
        """Add a node, and return its results. `blocks` are other names that a misspelt alias may stand for."""
        if alias not in self.registry:
            problems = []
            if self.unknowns.registry:
                self.meet_unknown()
            elif not self.may_lack_blocks and self.has_room_for("E_OPERATOR", site.name):
                problems.append(self._no_operator(alias, passed, site, blocks))
            return self.failed_call(alias, passed, site, problems)
        for item in passed:
            if item.value is UNKNOWN:
                return self.failed_call(alias, passed, site)
        try:
            operator = self.registry[alias]
        except HNDLError as error:
            return self.failed_call(alias, passed, site, [replace(error.diagnostics[0], span=site.name)])
        if alias == "concat" and (only := _only_item(passed)) is not None:
            self.current = only
            return only
        return self.call_operator(operator, alias, passed, site)

    def call_builtin(self, name: str, passed: list[Passed], site: Site, alias: str = "") -> Tensor | tuple[Tensor, ...]:
        """For `a / b` and the like, which mean the same even if the user has an operator with that name."""
        return self.call_operator(load_builtin(name), alias or name, passed, site)

    def call_operator(
        self, operator: Operator, alias: str, passed: list[Passed], site: Site
    ) -> Tensor | tuple[Tensor, ...]:
        place = site.call
        try:
            plain = in_plain_form(operator, passed)
            owner = self._owner_in_block(operator, alias)
            named = _share_among(plain)
            if named and not owner and takes_share(operator):
                place = written.value if (written := named.place(site)) else place
                owner = self._named_owner(operator, alias, named.value)
            else:
                named = None
            if owner and not owner.operator:
                return self.failed_call(alias, passed, site)
            binding, tensors = self._bind(operator, plain, site, owner if named else None)
            if owner and not (isinstance(binding, Binding) and binding.problems):
                check_same_arguments(operator, binding.args, owner)
                if named and binding.options != NO_OPTIONS:
                    message = f"init, trainable and tie belong on {owner.id}, whose module this call runs again"
                    raise HNDLError("E_BINDING", message, help="move them there")
        except HNDLError as error:
            return self.failed_call(alias, passed, site, [replace(error.diagnostics[0], span=place)])

        if isinstance(binding, Binding) and binding.problems:
            failed = self.failed_call(alias, passed, site, binding.problems)
            if surplus := binding.surplus:  # its remedy is worked out after solving, when the input's shape is known
                self.graph.hindsight[self.graph.calls[-1].id, surplus.problem.message] = surplus.diagnostic
            return failed
        return self._add_bound(operator, alias, binding, tensors, passed, site, owner)

    def inline(
        self, network: SuppliedNetwork, inputs: Mapping[str, Tensor], options: Mapping[str, Value], span: Span
    ) -> dict[str, Tensor]:
        """Copy the nodes of a plan or a model into a block of their own, and return its outputs."""
        share = options.get("share")
        if share is None and network.modules is not None:
            share = self._inlined.get(network)
        trainable = options.get("trainable")
        with self.block(network.name, options.get("name"), span, trainable, share) as block:
            self._inlined.setdefault(network, block.name)
            copy = NetworkCopy(network, block.name, inputs, self._groups, self.new_key, Site(span))
            for original in network.graph.calls:
                self._add_copy(copy, original, span)
            outputs = {name: Tensor(copy.ref(ref), self) for name, ref in network.graph.outputs.items()}
            block.finish(inputs, tuple(outputs.values()) if len(outputs) > 1 else next(iter(outputs.values())))
        return outputs

    def _add_copy(self, copy: NetworkCopy, original: Call, span: Span) -> None:
        assert original.operator
        if len(self.calls) >= self.limits.max_nodes:
            raise self.limits.exceeded("max_nodes", "the network has too many nodes", span)
        call = copy.call(original)
        if call.id in self.calls:
            remedy = "give one of them another name"
            self.report(Diagnostic("E_NAME", f"two nodes are called {call.id}", span, help=remedy))
        stated = self._scopes[-1].trainable
        with self._reporting(span):
            if owner := self._owner_in_block(original.operator, original.alias):
                check_same_arguments(original.operator, call.args, owner)
                call.options = sharing_options(owner)
            elif stated is not None:
                call.options = call.options._replace(trainable=stated)
        if copy.network.modules is not None and not call.options.share and not original.operator.is_function:
            self.graph.borrowed[call.id] = Borrowed(copy.network.name, original.id, keeps_flags=stated is None)
        self._add(call)

    def _owner_in_block(self, operator: Operator, alias: str) -> Call | None:
        shared = self._scopes[-1].shared
        if shared is None or shared.has_failed or operator.is_function:
            return None
        return shared.next_owner(alias)

    def earlier_call(self, name: Value) -> Call | None:
        """The node that `share=name` would run again."""
        ids = [f"{prefix}{name}" for prefix in self._prefixes()] if isinstance(name, str) else []
        return next((self.calls[node_id] for node_id in ids if node_id in self.calls), None)

    def _named_owner(self, operator: Operator, alias: str, name: Value) -> Call:
        owner = self.calls[find_shared(name, self._prefixes(), self.calls, self._block_calls, "layer")]
        check_same_operator(operator, alias, owner)
        return owner

    def _bind(
        self, operator: Operator, passed: list[Passed], site: Site, owner: Call | None
    ) -> tuple[Binding | Match, dict[str, Tensor]]:
        """Match a call, and give its tensors by port. Equal calls differ only in their tensors, and share the rest."""
        if owner:
            inherited = {name: owner.args[name] for name in operator.module_args if name in owner.args}
            binding = Binding(operator, passed, site, self.source, self.limits, inherited)
            return binding, binding.tensors
        key: list[Hashable] = [operator, self.limits.max_dimension]
        tensors: list[Tensor] = []
        for item in passed:
            value = item.value
            if type(value) not in PLAIN_TYPES:
                binding = Binding(operator, passed, site, self.source, self.limits)
                return binding, binding.tensors
            if type(value) is Tensor:
                if value not in tensors:
                    tensors.append(value)
                key += (item.positions, item.keyword, tensors.index(value))
            else:
                key += (item.positions, item.keyword, repr(value))  # as text, since 1 equals True and 0.0 equals -0.0

        cache = matches if operator.capabilities.pure else self._impure_matches
        if cached := cache.get(tuple(key)):
            site.positions = cached.positions
            return cached, {port: passed[index].value for port, index in cached.tensor_indices.items()}
        binding = Binding(operator, passed, site, self.source, self.limits)
        if not binding.problems and self._matches_left:
            self._matches_left -= 1
            if len(cache) >= _MOST_MATCHES:
                cache.clear()
            cache[tuple(key)] = binding.match()
        return binding, binding.tensors

    def _add_bound(
        self,
        operator: Operator,
        alias: str,
        binding: Binding | Match,
        tensors: dict[str, Tensor],
        passed: list[Passed],
        site: Site,
        owner: Call | None,
    ) -> Tensor | tuple[Tensor, ...]:
        input_ports, output_ports, returns_tuple = binding.ports
        if input_ports[0] not in tensors:
            written = [tensor for tensor in tensors.values() if any(item.value is tensor for item in passed)]
            tensors = {**tensors, input_ports[0]: self._implicit_input(alias, written, site)}
        options = binding.options
        inherited = self._scopes[-1].trainable
        if owner and not operator.is_function:  # a function has no module, and takes only the owner's arguments
            options = sharing_options(owner)
        elif options.trainable is None and inherited is not None:
            options = options._replace(trainable=inherited)

        call = Call(
            id=self._new_id(passed, site),
            alias=alias,
            operator=operator,
            args=binding.args,
            written=binding.written,
            inputs=FrozenDict({port: tensors[port].ref for port in input_ports if port in tensors}),
            outputs=output_ports,
            policy=binding.policy,
            options=options,
            site=site,
            groups=self._groups,
            by_position=binding.by_position,
            origin=self.origin,
        )
        self._add(call)
        if options.tie:
            self.ties.append((call, self._prefixes()))
        result: Tensor | tuple[Tensor, ...]
        if returns_tuple:
            result = tuple([Tensor(Ref(call.id, port), self) for port in output_ports])
        else:
            result = Tensor(Ref(call.id, output_ports[0]), self)
        self.produced(result, alias, site.call)
        return result

    def _implicit_input(self, alias: str, explicit: Iterable[Tensor], site: Site) -> Tensor:
        current = self.take_current(alias, site.call)
        if current in explicit and current.ref and current.ref.node:
            message = f"{alias} gets the same tensor twice, because the one that it is passed is also current"
            remedy = f"name its first input, as in {alias}(h, ...)"
            self.report(Diagnostic("E_BINDING", message, site.call, help=remedy, severity="warning"))
        return current

    def _no_operator(self, word: str, passed: list[Passed], site: Site, blocks: Iterable[str]) -> Diagnostic:
        remedy, better, is_certain = operator_meant(word, self.registry, blocks)
        edit = Edit(site.name, better) if better else None
        whole_call = re.fullmatch(r"write (\w+)\((.+)\)", remedy)  # a hint such as clamp(0, 6)
        if whole_call and self.source and all(is_tensor(item.value) and not item.keyword for item in passed):
            places = [item.place(site) for item in passed]
            tensors = [self.source.covered(place.value) for place in places if place]
            alias, arguments = whole_call.groups()
            edit = Edit(site.call, f"{alias}({', '.join([*tensors, arguments])})")
        kind = CertainFix if is_certain else Fix
        fixes = (kind(remedy, (edit,)),) if edit and site.editable else ()
        return Diagnostic("E_OPERATOR", f"there is no operator called {word}", site.name, help=remedy, fixes=fixes)

    def failed_call(self, alias: str, passed: list[Passed], site: Site, problems: Iterable[Diagnostic] = ()) -> Tensor:
        """Add a node that stands for a call that is wrong, so that it still has a row and the rest can go on."""
        tensors = [item.value for item in passed if is_tensor(item.value)]
        names_its_input = any(is_tensor(item.value) and not item.keyword for item in passed)
        if self.current is not None and not names_its_input:
            tensors.insert(0, self.current)
        site.positions = {}  # its arguments have no names that a fix could rely on
        call = Call(
            id=self._new_id(passed, site),
            alias=alias,
            operator=None,
            args={},
            written=(),
            inputs=FrozenDict({f"x{index}": tensor.ref for index, tensor in enumerate(tensors)}),
            outputs=("out",),
            site=site,
            groups=self._groups,
            origin=self.origin,
        )
        self._add(call)
        if shared := self._scopes[-1].shared:
            shared.has_failed = True
        if not self.is_full:
            for problem in problems:
                self.report(replace(problem, node=call.id))
        self.current = Tensor(Ref(call.id, "out"), self, vague=True)
        return self.current


def _share_among(passed: list[Passed]) -> Passed | None:
    for item in passed:
        if item.keyword == "share" and item.value is not None:
            return item
    return None


def _only_item(passed: list[Passed]) -> Tensor | None:
    """The tensor in a list of one, which needs no joining. A list often starts so, and grows in a loop."""
    positional = [item for item in passed if not item.keyword]
    if len(positional) != 1 or any(item.keyword not in (None, "axis", "dim") for item in passed):
        return None
    items = [positional[0].value] if positional[0].is_unpacked else positional[0].value
    return items[0] if is_sequence(items) and len(items) == 1 and is_tensor(items[0]) else None
