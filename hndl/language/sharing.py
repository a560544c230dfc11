"""`share=`: find the earlier node or block that a call runs again."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Mapping, Sequence

from ..errors import HNDLError
from ..graph import Call, Options
from ..operator.declaration import Operator
from ..text import count, did_you_mean
from .tensors import Value, describe

_SAME_ARGUMENTS = "pass the same arguments both times, or leave share out to get new modules"


def takes_share(operator: Operator) -> bool:
    """A custom operator may have had an argument or a port of that name before the option existed."""
    return "share" not in operator.args and all(port.name != "share" for port in operator.pattern.inputs)


def find_shared(name: Value, prefixes: Iterable[str], wanted: Iterable[str], others: Iterable[str], kind: str) -> str:
    """The full name of an earlier node or block. As for `tie`, the blocks around the call are searched first."""
    if not isinstance(name, str):
        remedy = 'give the first call a name, name="enc", and write share="enc"'
        raise HNDLError("E_ARGUMENT", f"share must be the name of a {kind}, not {describe(name)}", help=remedy)
    candidates = [prefix + name for prefix in prefixes]
    if found := next((candidate for candidate in candidates if candidate in wanted), None):
        return found
    if any(candidate in others for candidate in candidates):
        other = "block" if kind == "layer" else "layer"
        remedy = f"call the same {other} again, with share={describe(name)}"
        raise HNDLError("E_BINDING", f"share names the {other} {name}, but this call is of a {kind}", help=remedy)
    remedy = did_you_mean(name, wanted, f"{kind}s")
    if any(f"{candidate}0" in wanted for candidate in candidates):
        remedy = f"a name in a loop gets the number of its pass, so write share={describe(f'{name}0')}"
    elif not remedy.startswith("did"):
        remedy = f"write name={describe(name)} on the first call"
    raise HNDLError("E_NAME", f"share names {name}, but no {kind} above has that name", help=remedy)


def check_same_operator(operator: Operator, alias: str, owner: Call) -> None:
    if owner.operator and (owner.operator is not operator or owner.alias != alias):
        message = f"{alias} cannot run the module of {owner.id} again, since that is a {owner.alias}"
        raise HNDLError("E_BINDING", message, help=f"call {owner.alias} here too, or leave share out")


def check_same_arguments(operator: Operator, args: Mapping[str, Value], owner: Call) -> None:
    for name in operator.module_args:
        if name in args and name in owner.args and args[name] != owner.args[name]:
            own, other = (operator.args[name].show(each[name]) for each in (args, owner.args))
            message = f"{operator.alias} has {name}={own}, but the module that it shares, {owner.id}, has {other}"
            raise HNDLError("E_ARGUMENT", message, help=_SAME_ARGUMENTS)


def sharing_options(owner: Call) -> Options:
    """The owner decides how the module starts and whether it trains."""
    return Options(trainable=owner.options.trainable, share=owner.options.share or owner.id)


class SharedBlock:
    """A block that is being run again. Its layers are paired, in order, with those of the first call."""

    def __init__(self, name: str, calls: Sequence[Call]) -> None:
        self._name = name
        self._layers = deque(call for call in calls if not (call.operator and call.operator.is_function))
        self.has_failed = any(call.operator is None for call in calls)

    def next_owner(self, alias: str) -> Call:
        owner = self._layers.popleft() if self._layers else None
        if owner is None or owner.alias != alias:
            self.has_failed = True
            theirs = owner.alias if owner else "no more layers"
            message = f"this call shares {self._name}, but runs {alias} where {self._name} has {theirs}"
            raise HNDLError("E_BINDING", message, help=_SAME_ARGUMENTS)
        return owner

    def check_all_used(self) -> None:
        if self._layers and not self.has_failed:
            message = f"this call shares {self._name}, but stops {count(len(self._layers), 'layer')} short of it"
            raise HNDLError("E_BINDING", message, help=_SAME_ARGUMENTS)
