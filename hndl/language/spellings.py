"""Other ways to write a call, turned into the one that `binding.py` reads."""

from __future__ import annotations

from dataclasses import replace

from ..errors import HNDLError
from ..operator.checks import OPTIONS
from ..operator.declaration import Operator
from ..shapes import same
from .passed import Passed
from .sizes import FreeSize, Shape, common_source
from .tensors import Value, is_sequence, is_tensor


def in_plain_form(operator: Operator, passed: list[Passed]) -> list[Passed]:
    if not operator.builtin:
        return passed
    if operator.takes_operands:
        passed = _with_named_operands(operator, passed)
    elif operator.positional[:1] == ("equation",):
        passed = _with_equation_last(passed)
    elif "sizes" in operator.args and operator.args["sizes"].type is dict:
        passed = _with_gathered_sizes(operator, passed)
    elif operator.category == "spatial" and operator.is_function:
        passed = _with_like_for_sizes(passed)
    return _with_free_sizes_as_text(operator, passed) if operator.is_function else passed


def _with_named_operands(operator: Operator, passed: list[Passed]) -> list[Passed]:
    """`div(a, b)` and `div(1, h)`."""
    if len(passed) < 2 or passed[0].keyword or passed[1].keyword or not is_tensor(passed[1].value):
        return passed
    left, right, *rest = passed
    if is_tensor(left.value):
        return [left, replace(right, keyword="b"), *rest]
    order = [] if operator.capabilities.symbol in "+*" else [Passed("number_first", True)]  # the others do not commute
    return [right, replace(left, keyword="number"), *order, *rest]


def _with_equation_last(passed: list[Passed]) -> list[Passed]:
    """PyTorch's `einsum(equation, a, b)`."""
    if passed and not passed[0].keyword and isinstance(passed[0].value, str):
        return [*passed[1:], replace(passed[0], keyword="equation")]
    return passed


def _with_gathered_sizes(operator: Operator, passed: list[Passed]) -> list[Passed]:
    """einops' `rearrange(pattern, p=7)`."""
    own = (None, *operator.args, *OPTIONS, "share", *(port.name for port in operator.pattern.inputs))
    loose = {item.keyword: item.value for item in passed if item.keyword not in own}
    if not loose:
        return passed
    return [*(item for item in passed if item.keyword in own), Passed("sizes", loose)]


def _with_like_for_sizes(passed: list[Passed]) -> list[Passed]:
    """`resize(*skip.shape[2:])`, where some of those sizes are free, is `resize(like=skip)`."""
    others = [item for item in passed if item.keyword or is_tensor(item.value)]
    sizes = [part for item in passed if not item.keyword and not is_tensor(item.value) for part in _parts(item.value)]
    free = next((size for size in sizes if isinstance(size, FreeSize)), None)
    if free is None:
        return passed
    _, source, shape = free.axes[0]
    wanted = [size.size if isinstance(size, FreeSize) else size for size in sizes]
    if len(wanted) != len(shape[2:]) or not all(map(same, wanted, shape[2:])):
        return passed
    return [*others, Passed("like", source)]


def _with_free_sizes_as_text(operator: Operator, passed: list[Passed]) -> list[Passed]:
    """A free size becomes a formula over the axes of one more input, `like`."""
    passed = [replace(item, value=tuple(item.value)) if isinstance(item.value, Shape) else item for item in passed]
    if not any(arg.free for arg in operator.args.values()):
        return passed
    sizes = [part for item in passed for part in _parts(item.value) if isinstance(part, FreeSize)]
    if not sizes:
        return passed
    first = next((part for item in passed for part in _parts(item.value) if not is_tensor(part)), None)
    if operator.positional_rest and first is sizes[0] and sizes[0].is_batch:
        message = f"{operator.alias} leaves the batch axis out, but its sizes start with {sizes[0]}"
        raise HNDLError("E_ARGUMENT", message, help="write only the sizes after it, as in h.shape[1:]")
    source, formulas = common_source(sizes)
    texts = {id(size): formula for size, formula in zip(sizes, formulas)}

    def written(value: Value) -> Value:
        if is_sequence(value):
            return tuple(texts.get(id(part), part) for part in value)
        if isinstance(value, dict):
            return {key: texts.get(id(part), part) for key, part in value.items()}
        return texts.get(id(value), value)

    return [*(replace(item, value=written(item.value)) for item in passed), Passed("like", source)]


def _parts(value: Value) -> list[Value]:
    if isinstance(value, dict):
        return list(value.values())
    return list(value) if is_sequence(value) else [value]
