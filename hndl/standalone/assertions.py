"""The assertions at the top of the exported `forward`.

Without them, a wrong input could be broadcast or reshaped into a result that looks right.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from ..plan import ResolvedPlan
from ..plan.to_graph import sizes_of
from ..shapes import Dim, Size, format_shape, names_in
from .codegen import Code, call, flat, literal, quoted
from .copy_definitions import Bundle


def input_assertions(plan: ResolvedPlan, bundle: Bundle) -> Iterator[Code]:
    # Unlike an assert statement, this works under torch.fx and torch.export.
    function = f"{bundle.torch}._assert"
    shapes = {port.name: sizes_of(port.shape) for port in plan.inputs}
    axes = _where_axes_are_read(shapes)

    first_of_shape: dict[str, str] = {}
    for name, shape in shapes.items():
        twin = first_of_shape.setdefault(format_shape(shape), name)
        tests = _shape_tests(name, shape, axes) if twin == name else [f"{name}.shape == {twin}.shape"]
        for test in tests:
            yield call(function, test, quoted(f"{name} must be {format_shape(shape)}"))

    for condition in plan.requirements:
        if axes.keys() >= set(condition.names):
            test = condition.as_assertion(axes.__getitem__)
            if " | " not in test:
                test = test[1:-1]  # a single comparison needs no brackets
            yield call(function, test, quoted(f"the network needs {condition}"))


def _where_axes_are_read(shapes: Mapping[str, Sequence[Size]]) -> dict[str, str]:
    """For each free axis, the code that reads it from the first input that has it, such as `x.shape[2]`."""
    axes: dict[str, str] = {}
    for name, shape in shapes.items():
        for axis, size in enumerate(shape):
            if isinstance(size, Dim) and size.name:
                axes.setdefault(size.name, f"{name}.shape[{axis}]")
    return axes


def _shape_tests(name: str, shape: Sequence[Size], axes: Mapping[str, str]) -> list[str]:
    tests = [f"{name}.dim() == {len(shape)}"]
    for axis, size in enumerate(shape):
        if not axes.keys() >= set(names_in(size)):
            continue
        actual = f"{name}.shape[{axis}]"
        expected = size.written(axes.__getitem__) if isinstance(size, Dim) else str(int(size))
        if expected != actual:
            tests.append(f"{actual} == {expected}")
    only_the_batch_is_free = len(tests) == len(shape) and not names_in(*shape[1:])
    if only_the_batch_is_free and len(shape) > 1:  # a scalar's shape[1:] is empty too
        return [f"{name}.shape[1:] == {flat(literal(tuple(shape[1:])))}"]
    return tests
