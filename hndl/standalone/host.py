"""The user's own code that a network needs. It becomes the arguments of the exported constructor."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from ..operator.construction import Construction, FromCaller, IfLoadingWeights
from ..torch.state.inventory import Recipe
from .codegen import Names

_WEIGHTS_MEANING = "Whether to read the checkpoints' weights. Pass False only to load a state dict."


class Host:
    """The arguments of the exported constructor. Their names are chosen first, so most are the ones the user knows."""

    def __init__(self, recipes: list[Recipe], constructions: Mapping[Recipe, Construction], names: Names) -> None:
        self._names = names
        self._by_key: dict[tuple[str, ...], str] = {}
        self.required: dict[str, str] = {}
        """The meaning of each argument that has no default, by its name."""
        self.weights_switch = ""
        """The name of the argument that says whether to read checkpoints, if there are any."""

        parts = [part for construction in constructions.values() for part in _walk(construction)]
        if any(isinstance(part, IfLoadingWeights) for part in parts):
            self.weights_switch = names.take("pretrained")
        for recipe in recipes:
            if recipe not in constructions and not recipe.operator.capabilities.portable:
                self.operator_class(recipe)
            if recipe not in constructions and "registry" in recipe.operator.injected:
                self.registry()
        for part in parts:
            if isinstance(part, FromCaller):
                self.name_of(part)

    def name_of(self, argument: FromCaller) -> str:
        if argument.key not in self._by_key:
            name = self._by_key[argument.key] = self._names.take(argument.key[-1])
            self.required[name] = argument.meaning
        return self._by_key[argument.key]

    def operator_class(self, recipe: Recipe) -> str:
        return self.name_of(FromCaller(("operator", recipe.node.op), "The class of this operator."))

    def registry(self) -> str:
        return self.name_of(FromCaller(("registry",), "What those classes that ask for a registry are given."))

    @property
    def parameters(self) -> list[str]:
        """The constructor's parameters, as source."""
        parameters = list(self.required)
        if self.weights_switch:
            parameters.append(f"{self.weights_switch}: bool = True")
        return parameters

    @property
    def meanings(self) -> dict[str, str]:
        """What each argument is for, by its name."""
        if not self.weights_switch:
            return self.required
        return {**self.required, self.weights_switch: _WEIGHTS_MEANING}


def _walk(value: object) -> Iterator[object]:
    """A value, and all the arguments inside it."""
    yield value
    if isinstance(value, IfLoadingWeights):
        yield from _walk(value.reader)
    elif isinstance(value, Construction):
        for argument in (*value.args, *value.kwargs.values()):
            yield from _walk(argument)
